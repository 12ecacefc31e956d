"""Steps in where the program calls an op or a function. That is above metalfix, so it sees mended values."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, execute

from opmatrix.worker.observe.emulator import not_comparing
from opmatrix.worker.observe.flow import PASS_THROUGH
from opmatrix.worker.observe.registry import op_definition
from opmatrix.worker.program.aside import aside, is_aside
from opmatrix.worker.program.endings import current_test
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.launches import eagerly_used
from opmatrix.worker.program.observer import ProgramObserver
from opmatrix.worker.program.operations import CPU, Operation, array_of, copied_to_cpu
from opmatrix.worker.program.origins import Origin, is_called_by_metalfix, running_origin
from opmatrix.worker.program.running import Running
from opmatrix.worker.program.runtime import Runtime
from opmatrix.worker.program.traces import COPY_SUFFIX, ProgramTraces
from opmatrix.worker.program.triggers import draws_from_own_stream
from opmatrix.worker.program.twin.narrowing import Culprit
from opmatrix.worker.program.twin.plans import Body, NotReplayable, Plan, Role, role_of
from opmatrix.worker.program.twin.reference import leaves_its_bounds
from opmatrix.worker.program.twin.replay import recorded_inputs
from opmatrix.worker.program.twin.samples import Sample
from opmatrix.worker.program.twin.schedule import Schedule

# Later inputs are mostly variables, whose shapes do not change.
_INPUTS_OF_A_SIGNATURE = 8
_FEWEST_RANDOM_BYTES = 8
_MOST_DRAWS = 10_000
_REPEATS = "The GPU gave the same random numbers at two calls."
_OUT_OF_BOUNDS = "The GPU gave random numbers outside their bounds."
_UNEXPLAINED = "its results differ from the CPU's by more than rounding, although each op agrees by itself"

Call = Callable[[str], Any]


class Twin:
    def __init__(
        self,
        journal: Journal,
        traces: ProgramTraces,
        observer: ProgramObserver,
        runtime: Runtime,
        running: Running | None,
        is_exposed: Callable[[], bool],
    ) -> None:
        """`is_exposed` says whether the values of the GPU's kernels reach the program."""
        self._is_exposed = is_exposed
        self._journal, self._traces, self._observer = journal, traces, observer
        self._runtime, self._running = runtime, running
        self._plans: dict[str, Plan | None] = {}
        self._of_ops, self._of_functions = Schedule(), Schedule()
        # A token for each call of a function that is under way. A call that overlaps another is not compared.
        self._under_way: dict[str, list[list[bool]]] = {}
        self._draws: dict[object, tuple[object, bytes]] = {}
        self._reported: set[object] = set()
        self._lock = threading.Lock()

    def watch(self) -> None:
        is_quick = execute.execute is execute.quick_execute
        for name in ("quick_execute", "execute_with_cancellation"):
            setattr(execute, name, self._hook(getattr(execute, name)))
        if is_quick:
            execute.execute = execute.quick_execute
        remove = pywrap_tfe.TFE_ContextRemoveFunction
        as_text = os.fsdecode

        def remove_with_copies(handle: Any, name: Any) -> None:
            remove(handle, name)
            # A function that was added twice stays until it has been removed twice.
            if pywrap_tfe and not pywrap_tfe.TFE_ContextHasFunction(handle, as_text(name)):
                self._runtime.forget(as_text(name))
                self._under_way.pop(as_text(name), None)
                for copy in plan.copies if (plan := self._plans.pop(as_text(name), None)) else ():
                    pywrap_tfe.TFE_ContextRemoveFunction(handle, copy)

        pywrap_tfe.TFE_ContextRemoveFunction = remove_with_copies

    def _hook(self, run: Callable[..., Any]) -> Callable[..., Any]:
        # A function and no partial, since metalfix reads its code.
        return lambda *arguments, **keywords: self._execute(run, *arguments, **keywords)

    def _execute(
        self, run: Callable[..., Any], op_name: Any, num_outputs: int, inputs: Any, attrs: Any, ctx: Any,
        *more: Any, **keywords: Any,
    ) -> Any:  # fmt: skip
        def call(name: Any) -> Any:
            return run(name, num_outputs, inputs, attrs, ctx, *more, **keywords)

        if is_aside() or "CPU" in ctx.device_name or not ctx.num_gpus():
            return call(op_name)
        name = tf.compat.as_str(op_name)
        if not all(hasattr(tensor, "backing_device") for tensor in inputs):
            return call(op_name)
        shapes = tuple(tensor._shape_tuple() for tensor in inputs[:_INPUTS_OF_A_SIGNATURE])
        if op_definition(name) is None:
            return self._call_function(call, name, inputs, shapes)
        return self._call_op(call, Operation.of_call(name, attrs), inputs, shapes)

    def _call_op(self, call: Call, operation: Operation, inputs: Sequence[Any], shapes: object) -> Any:
        op = operation.op
        # Making a variable would otherwise count as work on it.
        if op in PASS_THROUGH or op == "AssignVariableOp" or not operation.computes_on_gpu:
            return call(op)
        name, signature = (op, operation.types), (operation, shapes)
        if not self._of_ops.is_due(name, signature):
            return call(op)
        if role_of(operation) is not Role.COMPUTES:
            outputs = call(op)
            if draws_from_own_stream(operation):
                self._note_draw(signature, operation, outputs[0], None)
            if leaves_its_bounds(operation, inputs, outputs or ()):
                self._send_difference(op, operation, running_origin(), _OUT_OF_BOUNDS, None)
            self._of_ops.done(name, signature)
            return outputs
        recorded = self._record(self._of_ops, operation, inputs)
        outputs = call(op)
        self._of_ops.done(name, signature)
        if recorded is not None:
            with self._own_work(self._of_ops, operation):
                used = eagerly_used(operation)
                self._judge(
                    Sample(Plan.of_operation(operation).body, inputs, recorded, {}, outputs, used), ""
                )
        return outputs

    def _call_function(self, call: Call, name: str, inputs: Sequence[Any], shapes: object) -> Any:
        if name not in self._plans:
            self._plans[name] = None
            if context.context().has_function(name) and not is_called_by_metalfix():
                with self._own_work(self._of_functions, None):
                    self._plans[name] = Plan.of_function(name)
        if (plan := self._plans.get(name)) is None:
            return call(name)
        with self._alone(name) as is_alone:
            is_due = is_alone[0] and self._of_functions.is_due(name, (name, shapes))
            recorded = self._record(self._of_functions, None, inputs) if is_due else None
            if recorded is None:
                return _call_copy(call, plan.body.name)
            tapped = {tap: deque[Sequence[Any]]() for tap in plan.taps}
            try:
                for tap, values in tapped.items():
                    tap.values = values
                outputs = _call_copy(call, plan.body.name)
            finally:
                for tap in tapped:
                    tap.values = None
            with self._own_work(self._of_functions, None):
                if not is_alone[0]:
                    raise NotReplayable("two threads called the function at once")
                self._of_functions.done(name, (name, shapes))
                self._note_draws(plan.body, tapped, "")
                self._judge(Sample(plan.body, inputs, recorded, tapped, outputs or (), None), name, is_alone)
        return outputs

    @contextlib.contextmanager
    def _alone(self, name: str) -> Iterator[list[bool]]:
        """Yields a list whose one item says whether no other call of the function has overlapped this one."""
        with self._lock:
            others = self._under_way.setdefault(name, [])
            is_alone = [not others]
            for other in others:
                other[0] = False
            others.append(is_alone)
        try:
            yield is_alone
        finally:
            with self._lock:
                others[:] = [other for other in others if other is not is_alone]

    def _record(
        self, schedule: Schedule, operation: Operation | None, inputs: Sequence[Any]
    ) -> list[Any] | None:
        with self._own_work(schedule, operation):
            return recorded_inputs(inputs)
        return None

    @contextlib.contextmanager
    def _own_work(self, schedule: Schedule, operation: Operation | None) -> Iterator[None]:
        """Whatever goes wrong in here is never the program's error."""
        if self._running:
            self._running.set(is_twins=True)
        try:
            with schedule.spending(), aside(), not_comparing(), tf.device(CPU):
                yield
        except Exception as error:
            self._unchecked(operation, running_origin(), error)
        finally:
            if self._running:
                self._running.clear()
            with self._observer.lock:
                self._observer.read_log()

    def _judge(self, sample: Sample, function: str, is_alone: Sequence[bool] = (True,)) -> None:
        verdict = sample.judge(self._runtime.outlines.get(function), only_fusions=not self._is_exposed())
        launches = verdict.replay.launches
        self._journal.send(Told.COMPARED, ops=sorted(launches), launches=sum(launches.values()))
        for name, (operation, error) in verdict.replay.on_gpu.items():
            self._unchecked(operation, self._origin(name, function), error)
        for name, operation in verdict.replay.out_of_bounds.items():
            self._send_difference(operation.op, operation, self._origin(name, function), _OUT_OF_BOUNDS, None)
        for culprit in verdict.culprits:
            self._report(culprit, self._origin(culprit.step.name, function))
        if verdict.is_unexplained and is_alone[0]:
            raise NotReplayable(_UNEXPLAINED)

    def _origin(self, node: str, function: str) -> Origin:
        traced = self._traces.running_node(node) if function else None
        return traced.origin if traced else running_origin()

    def _report(self, culprit: Culprit, origin: Origin) -> None:
        key = (culprit.op, culprit.step.operation.dtype, origin, current_test())
        if key in self._reported:
            return
        piece = os.path.join(self._journal.folder, f"{self._journal.process}-{culprit.op}.piece")
        # One script shows an op, however many places it is wrong in.
        if not os.path.exists(piece):
            with open(piece, "wb") as file:
                pickle.dump(culprit.piece, file)
        self._reported.add(key)
        self._send_difference(culprit.op, culprit.step.operation, origin, culprit.sentence, piece)

    def _send_difference(
        self, op: str, operation: Operation, origin: Origin, message: str, piece: str | None
    ) -> None:
        fields = {
            "op": op,
            "dtype": operation.dtype,
            "message": message,
            "piece": piece,
            "test": current_test(),
        }
        self._journal.send_once(Told.DIFFERED, **fields, **origin.fields())

    def _note_draws(self, body: Body, tapped: Any, prefix: str) -> None:
        for one in body.instructions:
            if one.tap and tapped[one.tap] and draws_from_own_stream(one.operation) and not one.on_cpu:
                self._note_draw(one.tap, one.operation, tapped[one.tap][0][0], prefix + one.name)
            for inner in one.bodies:
                self._note_draws(inner, tapped, f"{prefix}{one.name}/")

    def _note_draw(self, kernel: object, operation: Operation, numbers: Any, node: str | None) -> None:
        """Random numbers cannot be compared with the CPU's, but one kernel must not give the same twice."""
        if (
            not numbers.dtype.is_floating
            or numbers._num_elements() * numbers.dtype.size < _FEWEST_RANDOM_BYTES
        ):
            return
        # tf.random.set_seed starts every stream afresh, and replaces this generator.
        stream = getattr(context.context(), "_rng", None)
        draw = (stream, hashlib.sha256(array_of(copied_to_cpu(numbers)).tobytes()).digest())
        if self._draws.get(kernel) == draw:
            self._send_difference(
                operation.op, operation, self._origin(node or "", node or ""), _REPEATS, None
            )
        if len(self._draws) > _MOST_DRAWS:
            self._draws.clear()
        self._draws[kernel] = draw

    def _unchecked(self, operation: Operation | None, origin: Origin, error: Exception) -> None:
        text = " ".join(str(getattr(error, "message", error)).split())[:200]
        why = text if isinstance(error, (NotReplayable, NotImplementedError)) else f"the CPU failed: {text}"
        op, dtype = (operation.op, operation.dtype) if operation else ("tf.function", None)
        self._journal.send_once(Told.UNCHECKED, op=op, dtype=dtype, message=why, **origin.fields())


def _call_copy(call: Call, name: str) -> Any:
    try:
        return call(name)
    except tf.errors.OpError as error:
        # So that the error is as it would be without the twin, and TensorFlow finds its source lines.
        error._message = COPY_SUFFIX.sub("", error.message)
        raise

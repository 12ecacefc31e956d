"""Answers the stand-in's requests with Apple's code, and reports findings and gaps as events."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from opmatrix.emulator.errors import CrashKind, EmulationError, Gap, GuestCrash, KernelError
from opmatrix.emulator.graph_pass import PROTOBUF_INITIALISERS, GraphPass
from opmatrix.emulator.plugin import Kernel, Plugin, Result
from opmatrix.emulator.server.comparison import (
    Comparer,
    Launch,
    described,
    draws_random_numbers,
    holding,
    paired,
    repetition_in,
    undocumented,
)
from opmatrix.emulator.server.reserves import PRIVATE, Reserves
from opmatrix.emulator.server.wire import (
    Connection,
    Fields,
    Node,
    read_forwardable,
    read_node,
    read_tensors,
    tensor_fields,
)
from opmatrix.emulator.tensorflow_api import Input, Variable
from opmatrix.model import KernelTrace, Reason
from opmatrix.worker.observe.emulator import GRAPH_PASS, EventKind

_INTERNAL = 13
# In place of a TF_Code, for an error that a program cannot outlive. link.h has the same two.
_ABORTED, _UNKNOWN_OUTCOME = -1, -2
# From this TensorFlow on, TF_Dim aborts past the rank.
_CHECKS_DIMENSIONS_FROM = (2, 14)
_MOST_SHOWN_INTEGERS = 16
_LOG_TIME = re.compile(r"^\d{4}-[\d-]+ [\d:.]+: ")
_GRAPH_PASS = Node(GRAPH_PASS, (), (), ())


def load_plugin(libraries: Sequence[Path]) -> Plugin:
    """`libraries` is the plugin, then TensorFlow's macOS library if the release needs it."""
    plugin, *others = libraries
    return Plugin(plugin, libraries=others, initialisers=PROTOBUF_INITIALISERS if others else ())


def _missing_output(position: int, node: Node, result: Result) -> KernelError:
    """What TensorFlow raises when a kernel returns without an output that the graph uses."""
    error = KernelError(_INTERNAL, f"Missing {position}-th output from {{{{node {node.op}}}}}")
    error.operations = result.operations
    return error


def _launch(
    kernel: Kernel, node: Node, inputs: Sequence[Any], fill: int = 0, forwardable: Collection[int] = ()
) -> Result:
    result = kernel.compute(list(map(Input, node.input_names, inputs)), node.outputs, fill, forwardable)
    if result.outputs and all(output is None for output in result.outputs):
        raise _missing_output(0, node, result)
    takes_reference = any(isinstance(given, Variable) and given.is_ref for given in inputs)
    # Handing TensorFlow a value for such an output would end its process.
    if takes_reference and len(result.forwarded_refs) < len(node.outputs):
        raise Gap("a kernel that does not forward its reference variable")
    return result


def _with_values(given: Any) -> str:
    """Scalars and short lists of integers are axes, sizes and rates, which the triggers of faults read."""
    most = _MOST_SHOWN_INTEGERS
    is_setting = given is not None and (not given.ndim or (given.dtype.kind in "iu" and given.size <= most))
    return f"{described(given)} = [{', '.join(map(str, given.flat))}]" if is_setting else described(given)


@dataclasses.dataclass
class _Subject:
    """What the current request is about, for its events."""

    node: Node
    name: str = ""
    inputs: Sequence[Any] = ()


class Session:
    def __init__(
        self, libraries: Sequence[Path], tensorflow: tuple[int, ...], connection: Connection
    ) -> None:
        self._tensorflow_pid = os.getppid()
        self._connection = connection
        self._comparer = Comparer()
        self._reserves = Reserves(self._compute_once)
        self._subject = _Subject(_GRAPH_PASS)
        self._plugin = load_plugin(libraries)
        self._plugin.machine.checks_dimensions = tensorflow >= _CHECKS_DIMENSIONS_FROM
        self._graph_pass = GraphPass(self._plugin, self._ask)
        self._kernels: dict[bytes, Kernel] = {}
        self._must_restart = False
        self._events: list[dict[str, Any]] = [
            {"event": EventKind.LOADED, "plugin_sha256": self._plugin.sha256}
        ]
        self._verbs: dict[bytes, Callable[[Fields], Fields]] = {
            b"hello": lambda fields: [],
            b"restart": self._restart,
            b"create": self._create,
            b"compute": self._compute,
            b"compare": functools.partial(self._compare, audit=False),
            b"audit": functools.partial(self._compare, audit=True),
            b"repeat": self._repeat,
            b"optimize": self._optimize,
        }

    def serve_until_restart(self) -> None:
        """Returns when the worker asks for a restart, or when Apple's code has crashed."""
        while not self._must_restart:
            self._answer_next()

    def _answer_next(self) -> None:
        """A reply is a TF_Code, a message, the events as lines of JSON, then the request's own values."""
        verb, *fields = self._connection.receive()
        code, message = 0, ""
        try:
            values = self._verbs[verb](fields)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            code, message = self._report(error)
            values, self._must_restart = [], isinstance(error, GuestCrash)
        lines = "".join(json.dumps({**event, "pid": self._tensorflow_pid}) + "\n" for event in self._events)
        self._events = []
        self._connection.send([b"%d" % code, message.encode(errors="replace"), lines.encode(), *values])

    def _restart(self, fields: Fields) -> Fields:
        self._must_restart = True
        return []

    def _create(self, fields: Fields) -> Fields:
        self._begin(fields)
        self._kernel(fields[0])
        return []

    def _compute(self, fields: Fields) -> Fields:
        inputs = self._begin(fields)
        forwardable = read_forwardable(fields[4:])
        result = _launch(self._kernel(fields[0]), self._subject.node, inputs, forwardable=forwardable)
        reply = []
        for index, output in enumerate(result.outputs):
            forwarded = result.forwarded_refs.get(index, -1)
            reply += tensor_fields(output if forwarded < 0 else None, forwarded + 1)
        for index, given in enumerate(inputs):
            updated = isinstance(given, Variable) and given.changed
            copies = isinstance(given, Variable) and given.copies_on_read
            value = given.value if updated else result.changed_inputs.get(index)
            reply += tensor_fields(value, -1 - index if copies else 0)
        return reply

    def _compare(self, fields: Fields, audit: bool) -> Fields:
        """The kernel lives on between launches, as in TensorFlow, and so keeps the graphs that it cached."""
        inputs = self._begin(fields)
        node, references_start = self._subject.node, 4 + 2 * len(inputs)
        inputs = self._reserves.restored(node, inputs)
        kernel = self._kernel(fields[0])

        def launch_again(values: Sequence[Any], fill: int) -> Sequence[Any]:
            fresh = self._reserves.restored(node, holding(values, inputs))
            outputs = _launch(kernel, node, fresh, fill).outputs
            return [*outputs, *(given.value for given in fresh if isinstance(given, Variable))]

        result = _launch(kernel, node, inputs, forwardable=read_forwardable(fields[4:references_start]))
        pairs = paired(node, inputs, result.outputs, read_tensors(fields[references_start:]))
        for position, pair in enumerate(pairs[: len(node.outputs)]):
            if pair.apple is None and pair.cpu is not None and not PRIVATE.match(pair.name):
                raise _missing_output(position, node, result)
        launch = Launch(node, self._subject.inputs, pairs, result.operations, launch_again)
        difference = self._comparer.difference(launch)
        repetition = None if difference else repetition_in(launch)
        if repetition and audit:
            self._add(EventKind.REPEATED, repetition, None, result.operations)
        elif fault := difference or repetition:
            self._add(EventKind.FINDING, fault, Reason.WRONG_RESULT, result.operations)
        elif not draws_random_numbers(node):
            self._add(EventKind.AGREED, "", None, result.operations)
        elif not (audit and undocumented(launch)):
            self._add(EventKind.DREW, "", None, result.operations)
        return []

    def _repeat(self, fields: Fields) -> Fields:
        """Another node has a signature that was found wanting."""
        name = fields[0].decode(errors="replace")
        for event in map(json.loads, fields[1].splitlines()):
            if event["event"] in (EventKind.FINDING, EventKind.GAP) and event["node"] != name:
                proof = [{**trace, "node": name} for trace in event.get("proof", ())]
                self._events.append({**event, "node": name, "proof": proof})
        return []

    def _optimize(self, fields: Fields) -> Fields:
        self._subject = _Subject(_GRAPH_PASS)
        graph, _, *environment = fields
        variables = dict(os.fsdecode(entry).partition("=")[::2] for entry in environment)
        return [self._graph_pass.optimize(graph, variables)]

    def _ask(self, function: str, argument: bytes) -> Fields:
        self._connection.send([b"ask", function.encode(), argument])
        return self._connection.receive()

    def _begin(self, fields: Fields) -> Sequence[Any]:
        """Read a request about a kernel: its id, name and node, the ids of deleted kernels, then tensors."""
        node = read_node(fields[2])
        self._subject = _Subject(node, fields[1].decode(errors="replace"))
        for deleted in fields[3].split():
            if kernel := self._kernels.pop(deleted, None):
                kernel.close()
        inputs = read_tensors(fields[4 : 4 + 2 * len(node.input_names)])
        self._subject.inputs = [given.value if isinstance(given, Variable) else given for given in inputs]
        return inputs

    def _kernel(self, id: bytes) -> Kernel:
        if id not in self._kernels:
            self._kernels[id] = self._new_kernel(self._subject.node)
        return self._kernels[id]

    def _new_kernel(self, node: Node) -> Kernel:
        return self._plugin.create_kernel(node.op, node.attributes(), name=self._subject.name)

    def _compute_once(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        with contextlib.closing(self._new_kernel(node)) as kernel:
            return _launch(kernel, node, inputs).outputs

    def _report(self, error: Exception) -> tuple[int, str]:
        """Add the event for an error, and return the status that TensorFlow gets."""
        if isinstance(error, KernelError):
            # TensorFlow goes on without a pass that reports an error.
            if self._subject.node is not _GRAPH_PASS:
                self._add(EventKind.FINDING, error.message, Reason.REJECTED, error.operations)
            return error.code, error.message
        if isinstance(error, GuestCrash):
            message = _LOG_TIME.sub("", error.message)
            if error.kind == CrashKind.UNSOUND:
                self._add(EventKind.FINDING, message, Reason.UNSOUND, error.operations)
                return (
                    _UNKNOWN_OUTCOME,
                    f"Apple's code is unsound, and only a Mac can tell what follows: {message}",
                )
            self._add(EventKind.FINDING, message, Reason.CRASH, error.operations)
            return _ABORTED, f"Apple's code aborted, which ends the process on a Mac: {message}"
        known = isinstance(error, EmulationError)
        name = error.name if isinstance(error, Gap) else str(error) if known else repr(error)
        self._add(EventKind.GAP, name)
        return _UNKNOWN_OUTCOME, f"[emulator] {error}"

    def _add(
        self, kind: EventKind, message: str, reason: Reason | None = None, operations: Sequence[str] = ()
    ) -> None:
        node, name = self._subject.node, self._subject.name
        event: dict[str, Any] = {
            "event": kind,
            "op": node.op,
            "dtype": node.dtype(),
            "node": name,
            "message": message,
        }
        if kind != EventKind.GAP:
            inputs = tuple(map(_with_values, self._subject.inputs))
            trace = KernelTrace(node.op, node.attribute_texts(), inputs, tuple(operations), name)
            event.update(reason=reason, proof=[dataclasses.asdict(trace)])
        self._events.append(event)

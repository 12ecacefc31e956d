"""Answers the sweep's driver: with the definitions of ops, or with the outcome of a generated program."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.model import PLACEMENT_REASONS, MetalfixResult, Outcome, Reason, Status
from opmatrix.worker.judge.compare import Arrays, value_difference
from opmatrix.worker.judge.emulated import weighed_outcome
from opmatrix.worker.judge.failures import error_text, gpu_failure
from opmatrix.worker.observe.emulator import is_emulated, restart_emulator, take_events
from opmatrix.worker.observe.traces import Traces
from opmatrix.worker.ops.opdefs import has_gradient, retirement, signature
from opmatrix.worker.sweep import helpers

Send = Callable[[dict[str, Any]], None]


def answer(request: Mapping[str, Any], send: Send, metalfix: ModuleType | None) -> None:
    if request["sweep"] == "start":
        # Nothing reads the log of placements here, and it would grow by every call.
        tf.debugging.set_log_device_placement(False)
        send({"event": "definitions", "ops": {op: _definition(op) for op in request["ops"]}})
        return
    if request["restart"]:
        restart_emulator()
    *earlier, last = (_Program(**program) for program in request["programs"])
    moment = metalfix and metalfix.moment()
    outcome = _outcome(earlier, last, send, metalfix)
    if metalfix:
        mends = tuple(sorted({mend.kind for mend in metalfix.mended(since=moment)}))
        mended = MetalfixResult(outcome.status, outcome.reason, mends, outcome.message)
        outcome = dataclasses.replace(outcome, metalfix=mended)
    send({"event": "result", "outcome": dataclasses.asdict(outcome)})


def _definition(op: str) -> dict[str, Any] | None:
    """None if this TensorFlow cannot run the op."""
    if (known := signature(op)) is None or retirement(op):
        return None
    inputs = [
        [keyword, arg.type_attr or tf.as_dtype(arg.type).name, arg.is_ref]
        for keyword, arg in known.inputs.items()
    ]
    return {
        "inputs": inputs,
        "keywords": known.keywords,
        "flags": {attr.name: attr.default_value.b for attr in known.definition.attr if attr.type == "bool"},
        "types": known.type_attrs,
        "main_type": known.main_attr,
        "usual_dtype": known.dtypes(None)[0],
        "has_outputs": bool(known.definition.output_arg),
        "has_gradient": has_gradient(op),
    }


class _Program:
    def __init__(
        self, source: str, dtype: str, mode: str, widens: bool, kernel: str, is_random: bool
    ) -> None:
        self.dtype, self.mode, self.kernel, self.is_random = dtype, mode, kernel, is_random
        self._cpu_dtype = "float32" if widens and "float16" in dtype else dtype
        self.inputs: list[Any] = []
        self._nudged: list[Any] = []
        self._names = {**vars(helpers), "values": self._values}
        exec(source, self._names)

    def on_gpu(self) -> Arrays:
        return [helpers.as_array(output) for output in tf.nest.flatten(self._names["work"](self.dtype))]

    def on_cpu(self, nudged: Arrays = ()) -> Arrays:
        self.inputs, self._nudged = [], list(nudged)
        tf.config.run_functions_eagerly(True)
        try:
            with tf.device("/CPU:0"):
                outputs = self._names.get("reference", self._names["work"])(self._cpu_dtype)
                return [helpers.as_array(output) for output in tf.nest.flatten(outputs)]
        finally:
            tf.config.run_functions_eagerly(False)

    def _values(self, *arguments: Any) -> Any:
        self.inputs.append(tf.constant(self._nudged.pop(0)) if self._nudged else helpers.values(*arguments))
        return self.inputs[-1]


def _outcome(earlier: Sequence[_Program], last: _Program, send: Send, metalfix: ModuleType | None) -> Outcome:
    """Only the last program is judged. The earlier ones leave their traces in the plugin."""

    def on_cpu(nudged: Arrays = ()) -> Arrays:
        with metalfix.suspended() if metalfix else contextlib.nullcontext():
            return last.on_cpu(nudged)

    def attempt() -> Outcome:
        try:
            actual = last.on_gpu()
        except FloatingPointError as error:
            return Outcome(Status.ERROR, Reason.PROBE, message=str(error))
        except Exception as error:
            # The CPU ran eagerly, and so was spared the checks of a graph's shapes.
            if last.mode == "graph" and isinstance(error, ValueError) and "with input shapes" in str(error):
                return Outcome(Status.SKIP, Reason.UNSUPPORTED_ON_CPU, message=error_text(error)[:300])
            return gpu_failure(error, Traces(), last.dtype)
        rounded = [_rounded(cpu, gpu, last.dtype) for cpu, gpu in zip(expected, actual)]
        if difference := value_difference(
            rounded, actual, case_dtype=last.dtype, inputs=inputs, rerun=on_cpu
        ):
            return Outcome(Status.FAIL, Reason.WRONG_RESULT, last.kernel or None, message=difference)
        return Outcome(Status.PASS, gpu_ops=(last.kernel,) if last.kernel else ())

    try:
        expected = on_cpu()
    except (tf.errors.OpError, ValueError) as error:
        return Outcome(Status.SKIP, Reason.UNSUPPORTED_ON_CPU, message=error_text(error)[:300])
    except Exception as error:
        return Outcome(Status.ERROR, Reason.PROBE, message=f"On the CPU: {error_text(error)}")
    inputs = [x.numpy() for x in last.inputs]
    send({"event": "phase"})
    for program in earlier:
        with contextlib.suppress(Exception):
            program.on_gpu()
    take_events()
    with np.errstate(all="ignore"):
        outcome = weighed_outcome(attempt, last.is_random) if is_emulated() else attempt()
    stayed_away = is_emulated() and outcome.ran and last.kernel not in ("", *outcome.emulated_kernels)
    if outcome.reason in PLACEMENT_REASONS or (stayed_away and not metalfix):
        return Outcome(
            Status.SKIP, Reason.ABSENT, message="TensorFlow does not give this call to the plugin."
        )
    return outcome


def _rounded(cpu: Any, gpu: Any, dtype: str) -> Any:
    """The CPU computes narrow floats in 32 bits, since some of its own kernels round after every addition."""
    return cpu.astype(gpu.dtype) if gpu.dtype.name == dtype and cpu.dtype == np.float32 else cpu

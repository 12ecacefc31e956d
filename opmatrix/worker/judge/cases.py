"""Run one case: on the CPU for reference, then as a user would, observed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Union

import tensorflow as tf

from opmatrix.model import PLACEMENT_REASONS, Outcome, Reason, Status
from opmatrix.worker.api import Close, Probe, Random
from opmatrix.worker.judge.compare import Arrays, structure_difference, value_difference
from opmatrix.worker.judge.emulated import emulated_outcome
from opmatrix.worker.judge.execution import Instance, Plan, as_arrays, leaves, leaving_no_seed
from opmatrix.worker.judge.failures import ON_THE_CPU, cpu_failure, error_text, gpu_failure
from opmatrix.worker.judge.performance import leak, step_milliseconds
from opmatrix.worker.judge.placement import computing, placement_outcome
from opmatrix.worker.judge.randomness import random_difference
from opmatrix.worker.observe.emulator import is_emulated
from opmatrix.worker.observe.functions import union
from opmatrix.worker.observe.logtext import OutputLog, executed_ops, placed_nodes
from opmatrix.worker.observe.observer import Observer
from opmatrix.worker.observe.registry import has_gpu_kernels
from opmatrix.worker.observe.traces import Traces, listening

# The CPU's values, or the outcome that their absence leads to.
Reference = Union[Arrays, Outcome]
_UNSEEDED = (
    "The probe is unseeded: two runs on the CPU give different values. Take its inputs and weights from "
    "np.random.RandomState(0), or declare judge=Random() if its work draws random numbers."
)


class ProbeRun:
    """Runs the cases of one probe, sharing CPU references between modes."""

    def __init__(self, probe: Probe, log: OutputLog, timing: bool, is_mended: bool = False) -> None:
        self._probe = probe
        self._is_mended = is_mended
        self._has_met_a_fault = False
        self._log = log
        self._timing = timing
        family, _, name = probe.id.partition("/")
        self._subject = name if family == "ops" else None
        self._references: dict[tuple[int, str, str], Reference] = {}

    def run(self, variant_name: str, dtype: str, mode: str, announce: Callable[[str], None]) -> Outcome:
        """`announce` is told the device before work starts on it, so that a crash can be attributed."""
        variant = next(
            variant
            for variant in self._probe.variants
            if variant.name == variant_name and dtype in variant.dtypes and mode in variant.modes
        )
        plan = Plan(variant, dtype, mode)
        self._log.clear()
        with leaving_no_seed():
            cheap_mode = _cheapest_reference_mode(plan)
            cpu = replace(plan, mode=cheap_mode, on_cpu=True)
            outcome = self._against(cpu, plan, announce)
            unexplained = (
                outcome.status in (Status.FAIL, Status.ERROR) and outcome.reason not in PLACEMENT_REASONS
            )
            if unexplained and not outcome.proof and cheap_mode != mode:
                # The mode, not the device, may be what makes the difference.
                again = self._against(replace(plan, on_cpu=True), plan, announce)
                # The lack of a second reference does not excuse values that differ from the first.
                if again.status != Status.SKIP or outcome.reason not in (
                    Reason.WRONG_RESULT,
                    Reason.EMULATOR,
                ):
                    outcome = again if self._lacks_reference(cpu) else _noting_untraceable(again, mode)
            differs = outcome.reason in (Reason.WRONG_RESULT, Reason.EMULATOR) and not outcome.proof
            if differs and self._is_unseeded(cpu, announce):
                return Outcome(Status.ERROR, Reason.PROBE, message=_UNSEEDED)
        return outcome

    def _lacks_reference(self, cpu: Plan) -> bool:
        return isinstance(self._references.get(_key(cpu)), Outcome)

    def _is_unseeded(self, cpu: Plan, announce: Callable[[str], None]) -> bool:
        """Whether the CPU disagrees with itself."""
        judge, first = cpu.variant.judge, self._references.get(_key(cpu))
        if not isinstance(judge, Close) or first is None or isinstance(first, Outcome):
            return False
        announce("cpu")
        second = self._reference(cpu)
        return not isinstance(second, Outcome) and bool(value_difference(first, second, judge, cpu.dtype))

    def _against(self, cpu: Plan, gpu: Plan, announce: Callable[[str], None]) -> Outcome:
        key = _key(cpu)
        if key not in self._references:
            announce("cpu")
            if fallback := self._whole_fallback(gpu):
                return fallback
            self._references[key] = self._reference(cpu)
        expected = self._references[key]
        if isinstance(expected, Outcome):
            return expected
        announce("gpu")
        attempt = functools.partial(self._on_gpu, cpu, expected, gpu)
        if not is_emulated():
            return attempt()
        outcome = emulated_outcome(attempt, isinstance(gpu.variant.judge, Random), self._has_met_a_fault)
        self._has_met_a_fault |= bool(outcome.proof)
        return outcome

    def _whole_fallback(self, plan: Plan) -> Outcome | None:
        """In a simulation, an op that has no GPU kernel gives the CPU's values, and so needs no reference.

        None unless the case is seen to fall back. It then runs in the usual way.
        """
        variant = plan.variant
        needs_more_runs = variant.reference or variant.leak_steps or variant.timed or self._is_mended
        if (
            not (self._subject and _is_plain_simulation())
            or needs_more_runs
            or has_gpu_kernels(self._subject)
        ):
            return None
        traces = Traces()
        with contextlib.suppress(Exception):
            with listening(traces.on_op):
                outcome, _ = self._observe(plan.build(), traces)
            if outcome.status == Status.FALLBACK and not outcome.gpu_ops:
                return outcome
        self._log.clear()
        return None

    def _on_gpu(self, cpu: Plan, expected: Arrays, gpu: Plan) -> Outcome:
        traces = Traces()
        try:
            with listening(traces.on_op):
                instance = gpu.build()
                outcome, actual = self._observe(instance, traces)
            if outcome.status == Status.ERROR:
                return outcome
            return self._examine(outcome, cpu, expected, instance, actual)
        except Exception as error:
            if _raised_by_observer(error):
                return Outcome(Status.ERROR, Reason.PROBE, message=f"While observing: {error_text(error)}")
            return gpu_failure(error, traces, gpu.dtype)

    def _reference(self, cpu: Plan) -> Reference:
        try:
            outputs = cpu.build().call()
            values = as_arrays(outputs)
        except Exception as error:
            last_op = executed_ops(self._log.read_new())[-1:]
            return cpu_failure(error, left_the_cpu=any(device == "GPU" for _, device in last_op))
        # Some ops have no values, and an op's generated work returns whatever there is.
        if not (self._subject and cpu.variant.source) and (mistake := _why_not_comparable(outputs, values)):
            return Outcome(Status.ERROR, Reason.PROBE, message=mistake)
        text = self._log.read_new()
        if self._subject and "GPU" in text:
            placed = [(op, device) for _, op, device in placed_nodes(text)] + executed_ops(text)
            if (self._subject, "GPU") in placed and (self._subject, "CPU") not in placed:
                return Outcome(
                    Status.SKIP, Reason.UNSUPPORTED_ON_CPU, message="The CPU has no kernel to compare with."
                )
        return values

    def _observe(self, instance: Instance, traces: Traces) -> tuple[Outcome, Arrays]:
        observer = Observer(self._log.read_new, traces)
        observer.mark_as_data(tf.nest.flatten(instance.inputs) + leaves(instance.inputs))
        with listening(observer.on_op):
            outputs = instance.call()
        return self._placement(observer, instance.plan, outputs), as_arrays(outputs)

    def _placement(self, observer: Observer, plan: Plan, outputs: object) -> Outcome:
        if observer.unlogged:
            return Outcome(
                Status.ERROR,
                Reason.ENVIRONMENT,
                message=f"{min(observer.unlogged)} is not in the placement log.",
            )
        results = leaves(outputs)
        # Once values have left TensorFlow, any eager result may have gone into them.
        traceable = results and all(map(tf.is_tensor, results)) and not plan.variant.self_driven
        trail = union(map(observer.trail_of, results)) if traceable else observer.everything
        on_data = observer.flow.work_on(trail | observer.effects)
        pipeline = observer.pipeline_work()
        counted = computing(on_data)
        if own := [work for work in (*observer.flow.bits, *pipeline) if work.op == self._subject]:
            counted = own + counted if "gradient" in plan.variant.name else own
        # metalfix computes some ops by others, which are then judged in their place.
        elif self._subject and not self._is_mended:
            return Outcome(Status.ERROR, Reason.PROBE, message=f"The probe never ran {self._subject}.")
        elif not counted and not pipeline:
            counted = on_data
        if plan.mode == "dataset" and not plan.variant.self_driven:
            counted = []
        return placement_outcome(counted, observer.flow.bits, pipeline)

    def _examine(
        self, outcome: Outcome, cpu: Plan, expected: Arrays, gpu: Instance, actual: Arrays
    ) -> Outcome:
        """What placement cannot show: values, memory and speed."""
        variant = gpu.plan.variant
        if isinstance(variant.judge, Random):
            # A seed needs a second build, so one mode stands for all.
            check_seed = gpu.plan.mode == variant.modes[0]
            difference = random_difference(cpu, expected, gpu, actual, variant.judge, check_seed)
        elif isinstance(variant.judge, Close):
            difference = value_difference(expected, actual, variant.judge, cpu.dtype)
        else:
            difference = structure_difference(expected, actual)
        if difference:
            return self._failed(outcome, Reason.WRONG_RESULT, difference, cpu.dtype)
        if variant.leak_steps and (growth := leak(gpu.values, variant.leak_steps)):
            return self._failed(outcome, Reason.MEMORY, growth, cpu.dtype)
        return replace(outcome, metrics=self._metrics(gpu)) if variant.timed else outcome

    def _failed(self, outcome: Outcome, reason: Reason, message: str, dtype: str) -> Outcome:
        culprit = self._subject if outcome.gpu_ops == (self._subject,) else None
        return replace(
            outcome,
            status=Status.FAIL,
            reason=reason,
            culprit=culprit,
            culprit_dtype=dtype if culprit else None,
            message=message,
        )

    def _metrics(self, gpu: Instance) -> dict[str, float]:
        # A later call, since the first also creates variables.
        observer = Observer(self._log.read_new, Traces())
        with listening(observer.on_op):
            gpu.call()
        metrics: dict[str, float] = {"launches": observer.launches}
        if self._timing:
            metrics["gpu_step_ms"] = step_milliseconds(gpu.values)
            metrics["cpu_step_ms"] = step_milliseconds(replace(gpu.plan, on_cpu=True).build().values)
        return metrics


def _key(cpu: Plan) -> tuple[int, str, str]:
    return id(cpu.variant), cpu.dtype, cpu.mode


def _why_not_comparable(outputs: object, values: Arrays) -> str | None:
    flat = tf.nest.flatten(outputs)
    missing = [index for index, output in enumerate(flat) if output is None]
    if not values:
        hint = " A gradient is None if its source is not watched, or not used." if missing else ""
        return f"The work returns no values, so nothing can be compared. Return what it computes.{hint}"
    if missing:
        return (
            f"Output {missing[0]} of the work is None, so it cannot be compared. "
            "A gradient is None if its source is not watched, or not used."
        )
    return None


def _noting_untraceable(outcome: Outcome, mode: str) -> Outcome:
    """For a case that runs eagerly on the CPU."""
    if outcome.status == Status.SKIP or outcome.message.startswith(ON_THE_CPU):
        note = f"The work runs eagerly, but cannot be run in {mode} mode on any device."
        return replace(outcome, message=f"{note} {outcome.message.removeprefix(ON_THE_CPU)}")
    return outcome


def _is_plain_simulation() -> bool:
    has_faults = bool(os.environ.get("OPMATRIX_STANDIN_FAULTS"))
    return bool(os.environ.get("OPMATRIX_STANDIN")) and not has_faults and not is_emulated()


def _cheapest_reference_mode(plan: Plan) -> str:
    variant = plan.variant
    depends_on_mode = "mode" in inspect.signature(variant.reference or variant.build).parameters
    return "eager" if "eager" in variant.modes and not depends_on_mode else plan.mode


def _raised_by_observer(error: Exception) -> bool:
    entry = error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_code in (Observer.on_op.__code__, ProbeRun._placement.__code__):
            return True
        entry = entry.tb_next
    return False

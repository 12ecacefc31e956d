"""One call that the program made, with all that is needed to repeat it, and its comparison with the CPU."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Close
from opmatrix.worker.judge.compare import how_it_differs, is_more_than_rounding, nudged
from opmatrix.worker.program.operations import array_of, copied_to_cpu, read_variable
from opmatrix.worker.program.optimised import Outline
from opmatrix.worker.program.twin.narrowing import Culprit, Narrowing
from opmatrix.worker.program.twin.pieces import wrong_elements
from opmatrix.worker.program.twin.plans import Body, Tap
from opmatrix.worker.program.twin.reference import holds_numbers
from opmatrix.worker.program.twin.replay import Replay, Variable

_RERUNS = 3
# A whole function sums many roundings.
_SLACK, _SLACK_IN_16_BITS = 20, 3


# "output" or "variable", and its place among the outputs or the inputs.
Key = tuple[str, int]


class Verdict(NamedTuple):
    replay: Replay
    culprits: Sequence[Culprit] = ()
    # The results differ by more than rounding, and each op is right by itself.
    is_unexplained: bool = False


class Sample(NamedTuple):
    body: Body
    # The program's own tensors, and the copies that were taken before the call.
    inputs: Sequence[Any]
    recorded: Sequence[Any]
    tapped: Mapping[Tap, Sequence[Sequence[Any]]]
    outputs: Sequence[Any]
    # The outputs that count, or None for all.
    used: Collection[int] | None

    def judge(self, outline: Outline | None, only_fusions: bool) -> Verdict:
        """Only what leaves the function is compared, so that the GPU runs it with all its fusions.

        `only_fusions`: single ops give the CPU's values here, so only the graph pass can be at fault.
        """
        replay = Replay(self.body, self.recorded, self.tapped)
        cpu = dict(_results(replay))
        fusions = outline.fusions(replay.launches) if outline and only_fusions else set()
        if (only_fusions and not fusions) or not any(self._differing(cpu, cpu, replay)):
            return Verdict(replay)
        narrowing = Narrowing(outline, self.used, fusions if only_fusions else None)
        places = Replay(self.body, self.recorded, self.tapped, narrowing.watch).places
        if narrowing.culprits:
            return Verdict(replay, narrowing.culprits)
        updates = {("variable", places[handle]): update for handle, update in narrowing.updates.items()}
        suspects = dict(
            self._differing([key for key in cpu if key in updates or not only_fusions], cpu, replay)
        )
        gross = self._beyond_rounding(suspects, replay, updates)
        # Every op before it is right, so a variable that a fused op updates is wrong through that op.
        culprits = []
        for key in (key for key in gross if key in updates):
            op, steps = updates[key]
            gpu = suspects[key]
            sentence = f"A variable {how_it_differs(~np.isclose(gpu, cpu[key], 1e-6, 0), cpu[key], gpu)}"
            culprits.append(Culprit(op, steps[-1], narrowing.piece(op, steps, is_graph=True), sentence))
        return Verdict(replay, culprits, is_unexplained=bool(gross) and not culprits)

    def _beyond_rounding(
        self, values: Mapping[Key, Any], replay: Replay, by_change: Collection[Key]
    ) -> list[Key]:
        """The results that differ by far more than they move when the inputs are nudged."""

        def measured(key: Key, value: Any) -> Any:
            return value - array_of(self.recorded[key[1]].value) if key in by_change else value

        def is_gross(key: Key, reruns: Sequence[Any]) -> bool:
            moved = [measured(key, rerun) for rerun in reruns]
            return is_more_than_rounding(measured(key, cpu[key]), measured(key, values[key]), moved)

        cpu = dict(_results(replay))
        gross = [key for key in values if is_gross(key, [])]
        for seed in range(_RERUNS):
            rerun = dict(_results(self._nudged(seed, replay))) if gross else {}
            gross = [key for key in gross if key not in rerun or is_gross(key, [rerun[key]])]
        return gross

    def _differing(
        self, keys: Iterable[Key], cpu: Mapping[Key, Any], replay: Replay
    ) -> Iterator[tuple[Key, Any]]:
        """One at a time, since together they are as large as the model and its optimizer."""
        return ((key, gpu) for key in keys if (gpu := self._other_value(key, cpu[key], replay)) is not None)

    def _other_value(self, key: Key, cpu: Any, replay: Replay) -> Any:
        """The GPU's value of that result, if it is not the CPU's."""
        kind, place = key
        if kind == "output" and self.used is not None and place not in self.used:
            return None
        tensor = copied_to_cpu(self.outputs[place]) if kind == "output" else read_variable(self.inputs[place])
        if tensor is None:
            return None
        gpu = array_of(tensor)
        value = self.recorded[place].value if kind == "variable" else None
        before = None if value is None else array_of(value)
        slack = _SLACK_IN_16_BITS if replay.narrowest else _SLACK
        judge = Close(slack if len(self.body.instructions) > 1 else 1, replay.narrowest)
        differs = (gpu.dtype, gpu.shape) != (cpu.dtype, cpu.shape) or wrong_elements(
            0, cpu, gpu, judge, [cpu], before
        ).any()
        return gpu if differs else None

    def _nudged(self, seed: int, replay: Replay) -> Replay:
        random = np.random.default_rng(seed)
        moved: dict[int, Any] = {}

        def move(one: Any) -> Any:
            if isinstance(one, Variable):
                return moved.setdefault(id(one), one._replace(value=move(one.value)))
            if one is None or not one.dtype.is_floating:
                return one
            return tf.constant(nudged(array_of(one), random, [replay.narrowest]))

        tapped = {tap: [list(map(move, tensors)) for tensors in runs] for tap, runs in self.tapped.items()}
        return Replay(self.body, list(map(move, self.recorded)), tapped)


def _results(replay: Replay) -> Iterator[tuple[Key, Any]]:
    for kind, tensors in (("output", dict(enumerate(replay.results))), ("variable", replay.variables)):
        for place, tensor in tensors.items():
            if tensor is not None and holds_numbers(tensor.dtype):
                yield (kind, place), array_of(tensor)

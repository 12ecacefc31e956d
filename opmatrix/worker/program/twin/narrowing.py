"""Finds the ops and fused groups that are wrong, while a function is replayed on the CPU.

Each is tried on the GPU with the CPU's inputs, so one wrong op neither hides nor blames those after it.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from opmatrix.worker.observe.flow import PASS_THROUGH
from opmatrix.worker.program.operations import GPU, array_of, copied_to_cpu
from opmatrix.worker.program.optimised import FUSED, Outline
from opmatrix.worker.program.twin.pieces import Piece
from opmatrix.worker.program.twin.reference import PRIVATE, holds_numbers, specified_outputs
from opmatrix.worker.program.twin.replay import Step

_MOST_ROUNDS_OF_A_LOOP = 32
_LARGEST_GROUP = 40
# A fusion takes in steps that ran shortly before its last.
_REMEMBERED_STEPS = 300
_LARGEST_CONSTANT = 16
_COMPUTE_NOTHING = (*PASS_THROUGH, "Switch", "Merge", "Enter", "Exit", "NextIteration")


class Culprit(NamedTuple):
    # The op as the GPU runs it, which for a group is the fused one.
    op: str
    step: Step
    piece: Piece
    sentence: str


class Narrowing:
    """`outline` is None for an eager op, of which only the `used` outputs count.

    With `only`, nothing is tried but the groups that become these ops.
    """

    def __init__(
        self, outline: Outline | None, used: Collection[int] | None, only: Collection[str] | None
    ) -> None:
        self._outline, self._used, self._only = outline, used, only
        self._tries: Counter[str] = Counter()
        self._absorbed: deque[Step] = deque(maxlen=_REMEMBERED_STEPS)
        # By the id of each small constant: the tensor, and its node's name.
        self._constants: dict[int, tuple[Any, str]] = {}
        # By the id of the CPU's private tensor: that tensor, and what the GPU's kernel gave in its place.
        self._private: dict[int, tuple[Any, Any]] = {}
        self.culprits: list[Culprit] = []
        # By the id of a variable's handle: the fused op that updates it, and the steps that this replaces.
        self.updates: dict[int, tuple[str, Sequence[Step]]] = {}

    def watch(self, step: Step) -> None:
        op = step.operation.op
        if op == "Const":
            if step.outputs[0]._num_elements() <= _LARGEST_CONSTANT:
                self._constants[id(step.outputs[0])] = (step.outputs[0], step.name)
            return
        becomes = self._outline.ops.get(step.name) if self._outline else op
        self._tries[step.name] += 1
        if self._tries[step.name] <= _MOST_ROUNDS_OF_A_LOOP and not step.on_cpu:
            if becomes not in (None, op, *_COMPUTE_NOTHING) and self._may_launch(str(becomes)):
                self._try_group(str(becomes), self._group_ending_in(step))
            elif op not in PASS_THROUGH and step.operation.computes_on_gpu and self._may_launch(op):
                self._keep(self._try(op, [step], is_graph=False))
        if becomes is None or op == "ReadVariableOp":
            self._absorbed.append(step)

    def _may_launch(self, op: str) -> bool:
        if self._only is not None:
            return op in self._only
        return self._outline is None or self._outline.may_launch(op)

    def _group_ending_in(self, last: Step) -> list[Step]:
        """With the steps behind it that the optimised graph no longer has."""
        group, wanted = [last], set(map(id, last.inputs))
        for step in reversed(self._absorbed):
            written = () if step.outputs else step.variables
            if len(group) < _LARGEST_GROUP and not wanted.isdisjoint([*map(id, step.outputs), *written]):
                group.append(step)
                wanted.update(map(id, step.inputs))
        return group[::-1]

    def _try_group(self, op: str, steps: Sequence[Step]) -> None:
        """A graph that updates variables is not tried here, since Apple's pass can abort on one."""
        written = [handle for step in steps if not step.outputs for handle in step.variables]
        if written:
            self.updates.update(dict.fromkeys(written, (op, steps)))
            return
        # By itself a group may not be rewritten as it was, and then shows an op that the program never ran.
        culprit = self._try(op, steps, is_graph=True)
        unfused = (
            step for step in steps if not op.startswith(FUSED) and step.operation.op not in PASS_THROUGH
        )
        if culprit and not any(self._try(op, [step], is_graph=False) for step in unfused):
            self._keep(culprit)

    def _keep(self, culprit: Culprit | None) -> None:
        if culprit:
            self.culprits.append(culprit)
            self._tries[culprit.step.name] = _MOST_ROUNDS_OF_A_LOOP

    def _try(self, op: str, steps: Sequence[Step], is_graph: bool) -> Culprit | None:
        last = steps[-1]
        try:
            piece = self.piece(op, steps, is_graph)
            is_known = not (is_graph or last.variables)
            difference = piece.difference(
                [array_of(last.outputs[at]) for at in piece.outputs] if is_known else None
            )
            self._keep_private_outputs(last)
        except Exception:
            # The GPU ran it in the program, so it is refused only as we call it, as for a list of tensors.
            return None
        return Culprit(op, last, piece, difference.sentence) if difference else None

    def _keep_private_outputs(self, step: Step) -> None:
        """The GPU's gradient kernel needs what the GPU's forward kernel passed on."""
        places = [place for place, (name, _) in enumerate(step.operation.outputs) if PRIVATE.match(name)]
        if places:
            on_gpu = step.operation.run(step.inputs, GPU)
            self._private.update((id(step.outputs[at]), (step.outputs[at], on_gpu[at])) for at in places)

    def piece(self, op: str, steps: Sequence[Step], is_graph: bool) -> Piece:
        made = [id(output) for step in steps for output in step.outputs]
        given: dict[int, Any] = {}
        for step in steps:
            for tensor in step.inputs:
                if id(tensor) not in made:
                    value = self._private.get(id(tensor), (None, step.variables.get(id(tensor), tensor)))[1]
                    given.setdefault(id(tensor), value)
        if not all(holds_numbers(value.dtype) for value in given.values()):
            raise TypeError("only numbers can be written into a script")
        places = {key: place for place, key in enumerate([*given, *made])}
        handles = {id(one) for step in steps for one in step.inputs if one.dtype == tf.resource}
        outputs = specified_outputs(steps[-1].operation)
        return Piece(
            operations=[step.operation for step in steps],
            wiring=[[places[id(tensor)] for tensor in step.inputs] for step in steps],
            arrays=[array_of(copied_to_cpu(value)) for value in given.values()],
            variables=[places[key] for key in given if key in handles],
            constants={
                places[key]: self._constants[key][1] for key in given if key in self._constants and is_graph
            },
            is_graph=is_graph,
            is_fused=is_graph and op.startswith(FUSED),
            names=[step.name for step in steps],
            outputs=[place for place in outputs if self._used is None or place in self._used],
        )

"""Applies each known fault's predicate to the ops and the optimised graphs that run on the GPU."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorflow.python.eager import context

from opmatrix.faults.known import by_kernel
from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault
from opmatrix.faults.releases import RELEASES
from opmatrix.worker.observe.library import Library, Node
from opmatrix.worker.program.endings import current_test
from opmatrix.worker.program.inlined import Inlined, constant_of
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.launches import OnDemand, eager_launch, flat_values
from opmatrix.worker.program.operations import Operation
from opmatrix.worker.program.optimised import OptimisedGraph, traced_name
from opmatrix.worker.program.origins import Origin, running_origin
from opmatrix.worker.program.traces import ProgramTraces

_MOST_EARLIER = 200
_LARGEST_KEPT = 64

# Reports the triggers of a function's random ops.
AtSecondCall = Callable[[], None]


class Triggers:
    def __init__(self, journal: Journal, traces: ProgramTraces, metal: str) -> None:
        self._journal, self._traces, self._metal = (
            journal,
            traces,
            metal if metal in RELEASES else RELEASES[-1],
        )
        self._earlier: dict[str, dict[str, Launch]] = {}
        self._drawn: tuple[object, set[Operation]] = (None, set())

    def on_op(self, operation: Operation, inputs: Sequence[Any], is_data: Callable[[Any], bool]) -> None:
        """After an eager op has run on the GPU."""
        faults = self._faults_of(operation.op)
        if not faults or (draws_from_own_stream(operation) and self._is_first_draw(operation)):
            return
        launch = self._with_history(eager_launch(operation, inputs), operation)
        # What a later batch may change is left open, to see whether other data can meet the trigger.
        fixed = OnDemand(lambda place: None if is_data(inputs[place]) else launch.values.get(place))
        with_other_data = dataclasses.replace(launch, values=fixed)
        for fault in faults:
            if fault.holds(launch):
                self._send(fault, operation, running_origin(), is_met=True)
            elif fault.ordinary_data and fault.holds(with_other_data) is None:
                self._send(fault, operation, running_origin(), is_met=False)

    def on_function(
        self, library: Library, name: str, graph: OptimisedGraph, inputs: Sequence[Any]
    ) -> AtSecondCall:
        """Before a function's first call. A random op can repeat itself only from the second on."""
        later = []
        for operation, node, launch, is_data in self._launches(Inlined(library, name), graph, inputs):
            traced = self._traces.running_node(traced_name(node.name))
            origin = traced.origin if traced else running_origin()
            if traced and traced.op == node.op:
                launch = dataclasses.replace(launch, shapes=traced.shapes)
            launch = self._with_history(launch, operation)
            for fault in self._faults_of(node.op):
                launch.values.clear()  # type: ignore[attr-defined]
                holds = fault.holds(launch)
                left_open = [place for place, value in launch.values.items() if value is None]
                if holds or (holds is None and fault.ordinary_data and all(map(is_data, left_open))):
                    if draws_from_own_stream(operation):
                        later.append((fault, operation, origin, bool(holds)))
                    else:
                        self._send(fault, operation, origin, bool(holds))
                elif holds is None and launch.fused and not node.has_outputs:
                    self._send(fault, operation, origin, is_met=False, only_explains=True)

        def at_second_call() -> None:
            for found in later:
                self._send(*found)

        return at_second_call

    def _launches(
        self, inlined: Inlined, graph: OptimisedGraph, inputs: Sequence[Any]
    ) -> Iterator[tuple[Operation, Node, Launch, Callable[[int], bool]]]:
        """The ops that were written and will run, then those that the optimisers made."""
        outline = graph.outline()
        used: dict[str, list[int]] = {}
        for name, index in inlined.used:
            used.setdefault(name, []).append(index)

        def written(node: Node) -> tuple[Operation, Node, Launch, Callable[[int], bool]]:
            operation = Operation.of_node(node.definition)
            values = OnDemand(lambda place: inlined.constant(node.inputs[place]))
            launch = Launch(node.op, operation.plain_attributes, (), values, used.get(node.name, ()))
            return operation, node, launch, lambda place: inlined.derives_from_data(node.inputs[place])

        def made(node: Node) -> tuple[Operation, Node, Launch, Callable[[int], bool]]:
            def value(place: int) -> Any:
                producer = graph.nodes[node.inputs[place][0]]
                if producer.op == "_Arg":
                    return flat_values(inputs[producer.definition.attr["index"].i])
                return constant_of(producer)

            operation = Operation.of_node(node.definition)
            launch = Launch(node.op, operation.plain_attributes, (), OnDemand(value), fused=True)
            return operation, node, launch, lambda place: True

        candidates = [node for node in inlined.nodes.values() if self._faults_of(node.op)]
        for node in candidates:
            is_read = node.name in used or not node.has_outputs
            if is_read and outline.may_launch(node.op) and (found := written(node))[0].computes_on_gpu:
                yield found
        traced = {traced_name(name): node.op for name, node in inlined.nodes.items()}
        for node in graph.on_gpu():
            is_new = node.op.startswith("_") or traced.get(traced_name(node.name), node.op) != node.op
            if is_new and self._faults_of(node.op):
                yield made(node)

    def _faults_of(self, op: str) -> list[Fault]:
        """A trigger alone fails a program, so the fault must have shown on this release."""
        return [fault for fault in by_kernel(op) if fault.affects(self._metal)]

    def _is_first_draw(self, operation: Operation) -> bool:
        """tf.random.set_seed starts every stream afresh, and replaces this generator."""
        generator = getattr(context.context(), "_rng", None)
        if self._drawn[0] is not generator or len(self._drawn[1]) > _MOST_EARLIER:
            self._drawn = (generator, set())
        is_first = operation not in self._drawn[1]
        self._drawn[1].add(operation)
        return is_first

    def _with_history(self, launch: Launch, operation: Operation) -> Launch:
        """Some kernels answer from a graph that they cached for an earlier launch."""
        small = [
            place
            for place, (shape, (_, dtype)) in enumerate(zip(launch.shapes, operation.inputs))
            if dtype.is_integer
            and shape is not None
            and None not in shape
            and math.prod(filter(None, shape)) <= _LARGEST_KEPT
        ]
        values = {place: value for place in small if (value := launch.values.get(place)) is not None}
        kept = Launch(launch.op, launch.attributes, launch.shapes, values)
        earlier = self._earlier.setdefault(launch.op, {})
        with_history = dataclasses.replace(launch, earlier=list(earlier.values()))
        if len(earlier) < _MOST_EARLIER:
            earlier[repr(kept)] = kept
        return with_history

    def _send(
        self, fault: Fault, operation: Operation, origin: Origin, is_met: bool, only_explains: bool = False
    ) -> None:
        """`only_explains`: it is no finding by itself, but the likely cause if values differ there."""
        self._journal.send_once(
            Told.TRIGGERED,
            fault=fault.id,
            op=operation.op,
            dtype=operation.dtype,
            is_met=is_met,
            only_explains=only_explains,
            test=current_test(),
            **origin.fields(),
        )


def draws_from_own_stream(operation: Operation) -> bool:
    return "seed2" in operation.attributes and len(operation.inputs) == 1

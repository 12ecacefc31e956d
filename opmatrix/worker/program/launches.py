"""Describes what the program runs as launches, which the predicates of faults and of public reports read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from opmatrix.faults.launch import Launch
from opmatrix.faults.reported import REPORTED
from opmatrix.worker.observe.registry import op_definition
from opmatrix.worker.program.aside import aside
from opmatrix.worker.program.operations import Operation, array_of, copied_to_cpu, read_variable
from opmatrix.worker.program.origins import running_frames


class OnDemand(dict):  # type: ignore[type-arg]
    """Facts that are worked out only if a predicate asks for them."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def get(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = self._find(key)
        return self[key]


def reports_met(launch: Launch) -> list[str]:
    return [report.id for report in REPORTED if report.holds(launch)]


def flat_values(tensor: Any) -> Any:
    """Of an eager tensor, or of the variable that it is the handle of."""
    with aside():
        value = read_variable(tensor) if tensor.dtype == tf.resource else copied_to_cpu(tensor)
    return None if value is None else array_of(value).ravel().tolist()


def eager_launch(operation: Operation, inputs: Sequence[Any]) -> Launch:
    shapes = [tensor._shape_tuple() for tensor in inputs]
    values = OnDemand(lambda place: flat_values(inputs[place]))
    return Launch(operation.op, operation.plain_attributes, shapes, values, eagerly_used(operation))


def eagerly_used(operation: Operation) -> Collection[int]:
    """Any output may be read, but a tape says which inputs of a recurrent op it wants no gradient for."""
    frames = (frame for frame, _ in running_frames()) if operation.op.startswith("CudnnRNNBackprop") else ()
    asking = next((frame for frame in frames if frame.f_code.co_name == "_gradient_function"), None)
    unwanted = (asking and asking.f_locals.get("skip_input_indices")) or ()
    return [place for place in range(len(operation.outputs)) if place not in unwanted]


def traced_launch(node: Any) -> Launch:
    """Of a tf.Operation, while its graph is being built."""

    def attribute(name: str) -> Any:
        if name not in {attr.name for attr in op_definition(node.type).attr}:
            return None
        value = node.get_attr(name)
        return getattr(value, "name", value)

    def constant(place: int) -> Any:
        producer = node.inputs[place].op
        return (
            tf.make_ndarray(producer.get_attr("value")).ravel().tolist() if producer.type == "Const" else None
        )

    shapes = [tensor._shape_tuple() for tensor in node.inputs]
    return Launch(node.type, OnDemand(attribute), shapes, OnDemand(constant))

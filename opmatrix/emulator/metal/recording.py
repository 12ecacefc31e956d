"""A graph as MPSGraph records it: its tensors, their types and shapes, and how a run computes them."""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, Unsound
from opmatrix.emulator.metal.data_types import describe, working_type
from opmatrix.emulator.metal.marks import mark_open, marking, open_behaviour
from opmatrix.emulator.metal.operations.table import Operation, Refusal
from opmatrix.emulator.runtime.objc import NSObject

# An unrolled recurrent layer has thousands of operations, and its first ones show what it does.
MAX_TRACE_LINES = 120
# Shape inference keeps results up to this size, since a small tensor may hold another tensor's shape.
_MAX_SHAPE_TENSOR = 16


class Tensor(NSObject):
    """A placeholder, or one result of a step."""

    def __init__(self, number: int, dtype: np.dtype, step: Step | None = None) -> None:
        super().__init__()
        self.number, self.dtype, self.step = number, dtype, step
        # A placeholder's shape: None if its rank is free, with -1 for a size that is free.
        self.declared: tuple[int, ...] | None = None
        # An array of this tensor's shape and working type, once that is known.
        self.specimen: np.ndarray | None = None
        # Whether its values follow from constants and shapes alone.
        self.is_constant: bool = step is not None and (
            step.operation.name == "shape" or all(tensor.is_constant for tensor in step.inputs)
        )

    def __repr__(self) -> str:
        return f"t{self.number}"

    def inferred_shape(self) -> tuple[int, ...] | None:
        if self.step is None:
            return self.declared
        for step in _steps_to([self], lambda tensor: tensor.specimen is not None):
            step.infer()
        assert self.specimen is not None
        return tuple(self.specimen.shape)


class Step:
    """One recorded operation with its arguments."""

    def __init__(self, operation: Operation, arguments: Sequence[Any]) -> None:
        self.operation, self.arguments = operation, arguments
        self.inputs = list(_tensors_in(arguments))
        self.results: list[Tensor] = []
        # The open behaviour that recording it met. Every run meets it too.
        self.marks: list[str] = []

    def compute(self, values: Mapping[Tensor, np.ndarray]) -> list[np.ndarray]:
        for phrase in open_behaviour(self.marks):
            mark_open(phrase)
        try:
            computed = self.operation.compute(*(_filled(argument, values) for argument in self.arguments))
        except (Refusal, ValueError, IndexError, TypeError) as error:
            raise self._failure(error, values) from error
        arrays = computed if self.operation.returns_list else [computed]
        return [
            np.asarray(array).astype(working_type(tensor.dtype), copy=False)
            for tensor, array in zip(self.results, arrays)
        ]

    def _failure(self, error: Exception, values: Mapping[Tensor, np.ndarray]) -> Exception:
        """NumPy refuses shapes and axes that do not fit, as Apple does. Its rules for types are its own."""
        inputs = ", ".join(describe(tensor.dtype, values[tensor].shape) for tensor in self.inputs)
        call = f"{self.operation.name}({inputs}) where {str(error).strip()}"
        if isinstance(error, Refusal):
            return GuestCrash(CrashKind.ABORT, f"MPSGraph aborts on {call}")
        if any(values[tensor].size == 0 for tensor in self.inputs):
            return Gap(f"what {self.operation.name} does with an empty tensor")
        return Gap(call) if isinstance(error, TypeError) else Unsound(f"it asks MPSGraph for {call}")

    def infer(self) -> None:
        """Finds the results' shapes from the operation's rule, or else by computing it on zeros."""
        specimens = {tensor: tensor.specimen for tensor in self.inputs if tensor.specimen is not None}
        if specimens.keys() != set(self.inputs):
            raise Gap(f"the shape of {self.operation.name} of a tensor whose shape is not fixed")
        for parameter, argument in zip(self.operation.parameters, self.arguments):
            if parameter.annotation == "ShapeTensor" and not argument.is_constant:
                raise Gap(f"the shape of {self.operation.name} when it depends on values that are fed later")
        with marking([]):
            if self.operation.shape and any(array.size > _MAX_SHAPE_TENSOR for array in specimens.values()):
                try:
                    shape = self.operation.shape(*_filled(list(self.arguments), specimens))
                except ValueError as error:
                    raise self._failure(error, specimens) from error
                arrays = [_zeros(shape, self.results[0].dtype)]
            else:
                arrays = self.compute(specimens)
        for tensor, array in zip(self.results, arrays):
            tensor.specimen = array if array.size <= _MAX_SHAPE_TENSOR else _zeros(array.shape, tensor.dtype)

    def line(self, arrays: Sequence[np.ndarray]) -> str:
        arguments = ", ".join(
            _shown(value) if next(_tensors_in([value]), None) else f"{parameter.name}={_shown(value)}"
            for parameter, value in zip(self.operation.parameters, self.arguments)
            if value is not None and not isinstance(value, np.dtype)
        )
        types = ", ".join(describe(tensor.dtype, array.shape) for tensor, array in zip(self.results, arrays))
        return f"{', '.join(map(repr, self.results))} = {self.operation.name}({arguments}) -> {types}"


class Recording:
    """The tensors of one graph, numbered in the order in which they were made."""

    def __init__(self, tensor_class: type[Tensor] = Tensor) -> None:
        self._tensor_class = tensor_class
        self.tensors: list[Tensor] = []

    def placeholder(self, shape: Sequence[int] | None, dtype: np.dtype) -> Tensor:
        tensor = self._new_tensor(dtype, None)
        if shape is not None:
            tensor.declared = tuple(shape)
            if all(size >= 0 for size in shape):
                tensor.specimen = _zeros(shape, dtype)
        return tensor

    def add(self, operation: Operation, arguments: Sequence[Any]) -> list[Tensor]:
        step = Step(operation, arguments)
        with marking(step.marks):
            step.results = [self._new_tensor(dtype, step) for dtype in operation.result_types(*arguments)]
        return step.results

    def _new_tensor(self, dtype: np.dtype, step: Step | None) -> Tensor:
        self.tensors.append(self._tensor_class(len(self.tensors), dtype, step))
        return self.tensors[-1]


def run(feeds: Mapping[Tensor, np.ndarray], targets: Sequence[Tensor], trace: list[str]) -> list[np.ndarray]:
    """Computes the targets, and appends the operations and any marks of open behaviour to `trace`."""
    steps = _steps_to(targets, feeds.__contains__)
    uses = Counter([*targets, *(tensor for step in steps for tensor in step.inputs)])
    values = {}
    with marking(trace):
        for tensor in sorted(uses, key=lambda tensor: tensor.number):
            if tensor in feeds:
                values[tensor] = _fed(tensor, feeds[tensor])
                if len(values) <= MAX_TRACE_LINES:
                    trace.append(f"{tensor} = placeholder -> {describe(tensor.dtype, values[tensor].shape)}")
            elif tensor.step is None:
                raise Unsound("it runs a graph that is not fed one of its placeholders")
        for count, step in enumerate(steps):
            arrays = step.compute(values)
            values.update(zip(step.results, arrays))
            if count < MAX_TRACE_LINES:
                trace.append(step.line(arrays))
            for tensor in step.inputs:
                uses[tensor] -= 1
                if not uses[tensor]:
                    del values[tensor]
        if len(steps) > MAX_TRACE_LINES:
            trace.append(f"... and {len(steps) - MAX_TRACE_LINES} more operations")
        trace.append(f"output {', '.join(map(repr, targets))}")
        return [values[target].astype(target.dtype) for target in targets]


def inputs_of(targets: Iterable[Tensor], without: Tensor) -> set[Tensor]:
    """The tensors that the targets are computed from, if `without` is known already."""
    return {tensor for step in _steps_to(targets, lambda tensor: tensor is without) for tensor in step.inputs}


def _fed(tensor: Tensor, array: np.ndarray) -> np.ndarray:
    mark_open("what a graph does with an empty tensor", array.size == 0)
    if array.dtype != tensor.dtype:
        raise Unsound(f"it feeds {array.dtype.name} to a placeholder of {tensor.dtype.name}")
    declared = tensor.declared
    if declared is not None and not _fits(array.shape, declared):
        if tensor.specimen is None or tensor.specimen.size != array.size:
            raise Unsound(f"it feeds shape {list(array.shape)} to a placeholder of shape {list(declared)}")
        mark_open("what a placeholder does with data of another shape", array.size > 1)
        array = array.reshape(declared)
    return array.astype(working_type(tensor.dtype), copy=False)


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    return len(shape) == len(declared) and all(wanted in (size, -1) for size, wanted in zip(shape, declared))


def _steps_to(targets: Iterable[Tensor], known: Callable[[Tensor], bool]) -> list[Step]:
    """The steps that lead from known tensors to the targets, in the order in which they were recorded."""
    needed: set[Step] = set()
    waiting = list(targets)
    while waiting:
        tensor = waiting.pop()
        if tensor.step and tensor.step not in needed and not known(tensor):
            needed.add(tensor.step)
            waiting += tensor.step.inputs
    return sorted(needed, key=lambda step: step.results[0].number)


def _zeros(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), working_type(dtype)), shape)


def _tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        for value in argument if isinstance(argument, list) else [argument]:
            if isinstance(value, Tensor):
                yield value


def _filled(argument: Any, values: Mapping[Tensor, np.ndarray]) -> Any:
    if isinstance(argument, list):
        return [_filled(item, values) for item in argument]
    return values[argument] if isinstance(argument, Tensor) else argument


def _shown(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    if dataclasses.is_dataclass(value):
        fields = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        changed = [f"{field.name}={_shown(item)}" for field, item in fields if item != field.default]
        return "{" + ", ".join(changed) + "}"
    return repr(value)

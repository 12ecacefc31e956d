"""MPSGraph as Objective-C sees it: a method for each operation, and the ways to run a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opmatrix.emulator.errors import Gap, Unsound
from opmatrix.emulator.metal.arrays import MPSGraphTensorData, store
from opmatrix.emulator.metal.data_types import numpy_type, type_code
from opmatrix.emulator.metal.descriptors import Descriptor
from opmatrix.emulator.metal.marks import mark_open, marking
from opmatrix.emulator.metal.operations import OPERATIONS
from opmatrix.emulator.metal.operations.table import Operation, Parameter, member
from opmatrix.emulator.metal.recording import Recording, Tensor, inputs_of, run
from opmatrix.emulator.runtime import Runtime
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.runtime.objc import NSObject, Property, method

Bindings = Mapping[Tensor, MPSGraphTensorData]

_SCALARS = {
    "int": t.LONG, "bool": t.BOOL, "float": t.DOUBLE, "CFloat": t.FLOAT,
    "BitMask": t.UINT, "DataType": t.UINT,
}  # fmt: skip


class MPSGraphTensor(Tensor):
    @method("shape", t.OBJECT)
    def shape(self) -> Sequence[int] | None:
        return self.inferred_shape()

    @method("copyWithZone:", t.OBJECT)
    def as_key(self) -> MPSGraphTensor:
        return self

    @method("dataType", t.UINT)
    def data_type(self) -> int:
        return type_code(self.dtype)


class MPSGraphShapedType(NSObject):
    @method("initWithShape:dataType:", t.OBJECT, t.OBJECT, t.UINT)
    def with_shape(self, _shape: Sequence[int] | None, _code: int) -> MPSGraphShapedType:
        return self


class MPSGraphCompilationDescriptor(NSObject):
    """Its options change how quickly a graph runs, not what it computes."""

    optimization_level = Property(t.ULONG, default=1)

    @method("disableTypeInference", t.VOID)
    def disable_type_inference(self) -> None:
        pass


class MPSGraphExecutableExecutionDescriptor(NSObject):
    completion_handler: Callable[..., object] | None = None

    @method("setCompletionHandler:", t.VOID, t.BLOCK)
    def set_completion_handler(self, handler: Callable[..., object] | None) -> None:
        self.completion_handler = handler


class MPSGraphExecutionDescriptor(MPSGraphExecutableExecutionDescriptor):
    compilation_descriptor = Property(t.OBJECT, default=None)


def _execute(
    runtime: Runtime,
    feeds: Bindings,
    results: Bindings,
    execution: MPSGraphExecutableExecutionDescriptor | None,
) -> None:
    # Every result is computed before any is stored, since a variable is often both read and written.
    arrays = run({tensor: data.values for tensor, data in feeds.items()}, list(results), runtime.trace)
    with marking(runtime.trace):
        _mark_races(feeds, results)
        for array, data in zip(arrays, results.values()):
            store(array, data.values)
    if execution and (handler := execution.completion_handler):
        as_dictionary = isinstance(execution, MPSGraphExecutionDescriptor)
        runtime.defer(lambda: handler(dict(results) if as_dictionary else list(results.values()), None))


def _mark_races(feeds: Bindings, results: Bindings) -> None:
    """A result may be written before another result has read the input whose memory it takes."""
    for result, data in results.items() if len(results) > 1 else ():
        overwritten = {fed for fed, given in feeds.items() if np.may_share_memory(given.values, data.values)}
        others = [other for other in results if other.step is not result.step]
        racing = overwritten and overwritten & inputs_of(others, without=result)
        mark_open("whether a graph reads an input before it overwrites it", racing)


class MPSGraphExecutable(NSObject):
    def __init__(self, feeds: Sequence[Tensor] = (), targets: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self._feeds, self._targets = list(feeds), list(targets)

    @method("feedTensors", t.OBJECT)
    def feeds(self) -> list[Tensor]:
        return self._feeds

    @method("targetTensors", t.OBJECT)
    def targets(self) -> list[Tensor]:
        return self._targets

    @method("encodeToCommandBuffer:inputsArray:resultsArray:executionDescriptor:", t.OBJECT, *[t.OBJECT] * 4)
    def encode(
        self,
        _commands: object,
        inputs: list[MPSGraphTensorData],
        results: list[MPSGraphTensorData],
        execution: MPSGraphExecutableExecutionDescriptor | None,
    ) -> list[MPSGraphTensorData]:
        if (len(inputs), len(results)) != (len(self._feeds), len(self._targets)):
            raise Unsound("it runs a graph with too few or too many tensors")
        _execute(self.runtime, dict(zip(self._feeds, inputs)), dict(zip(self._targets, results)), execution)
        return results


class MPSGraph(NSObject):
    # They choose between logging and synchronising with the CPU, which changes no value.
    options = Property(t.ULONG, default=1)

    def __init__(self) -> None:
        super().__init__()
        self.recording = Recording(MPSGraphTensor)

    @method("placeholderWithShape:dataType:name:", t.OBJECT, t.OBJECT, t.UINT, t.POINTER)
    def placeholder(self, shape: Sequence[int] | None, code: int, _name: int) -> Tensor:
        return self.recording.placeholder(shape, numpy_type(code))

    @method(
        "compileWithDevice:feeds:targetTensors:targetOperations:compilationDescriptor:",
        t.OBJECT,
        *[t.OBJECT] * 5,
    )
    def compile(
        self,
        _device: object,
        feeds: Mapping[Tensor, object],
        targets: list[Tensor],
        operations: object,
        _: object,
    ) -> MPSGraphExecutable:
        _refuse_target_operations(operations)
        return MPSGraphExecutable(list(feeds), targets)

    @method(
        "encodeToCommandBuffer:feeds:targetOperations:resultsDictionary:executionDescriptor:",
        t.VOID,
        *[t.OBJECT] * 5,
    )
    @method(
        "runAsyncWithMTLCommandQueue:feeds:targetOperations:resultsDictionary:executionDescriptor:",
        t.VOID,
        *[t.OBJECT] * 5,
    )
    def encode(
        self,
        _commands: object,
        feeds: Bindings | None,
        operations: object,
        results: Bindings,
        execution: MPSGraphExecutionDescriptor | None,
    ) -> None:
        _refuse_target_operations(operations)
        _execute(self.runtime, feeds or {}, results, execution)


def _refuse_target_operations(operations: object) -> None:
    if operations:
        raise Gap("a graph's target operations")


def _argument(operation: Operation, parameter: Parameter, value: Any) -> Any:
    if parameter.choices:
        return member(parameter.choices, value)
    if parameter.annotation == "DataType":
        return numpy_type(value)
    if value is None and not parameter.annotation.endswith("| None"):
        raise Unsound(f"it gives MPSGraph's {operation.name} nil for {parameter.name}")
    if parameter.annotation == "Sequence[Array]" and not value:
        raise Unsound(f"it gives MPSGraph's {operation.name} no tensors")
    return value.options if isinstance(value, Descriptor) else value


def add_method_for(operation: Operation) -> None:
    def record(graph: MPSGraph, *values: Any) -> Tensor | list[Tensor]:
        arguments = [_argument(operation, *pair) for pair in zip(operation.parameters, values)]
        results = graph.recording.add(operation, arguments)
        return results if operation.returns_list else results[0]

    # The last argument, `name:`, only labels the operation and is left unread.
    kinds = [
        t.LONG if each.choices else _SCALARS.get(each.annotation, t.OBJECT) for each in operation.parameters
    ]
    MPSGraph.add_method(operation.selector, record, t.OBJECT, *kinds)


for _operation in OPERATIONS.values():
    add_method_for(_operation)

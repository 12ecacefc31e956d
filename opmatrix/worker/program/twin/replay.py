"""Runs a function op by op on the CPU, on copies of the variables that it was called with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from opmatrix.worker.observe.flow import PASS_THROUGH
from opmatrix.worker.program.operations import (
    CPU,
    GPU,
    Operation,
    array_of,
    copied_to_cpu,
    read_variable,
    variable_dtype,
)
from opmatrix.worker.program.twin.plans import Body, Instruction, NotReplayable, Role, Tap
from opmatrix.worker.program.twin.reference import NARROW, leaves_its_bounds, on_cpu, specified_outputs

# The ops on a variable that leave it as it is.
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp")


class Variable(NamedTuple):
    """The value that a variable had, or None if it had none."""

    dtype: Any
    value: Any


class Step(NamedTuple):
    """One op that the replay ran. Its `name` has those of its callers in front."""

    name: str
    operation: Operation
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    # The values that its variables had before, by the id of each handle.
    variables: Mapping[int, Any]
    on_cpu: bool


def recorded_inputs(inputs: Sequence[Any]) -> list[Any]:
    """Copies on the CPU. None stands for a resource that is no variable, which the twin never touches."""
    copies: dict[int, Any] = {}
    for tensor in inputs:
        if tensor.dtype != tf.resource:
            copies[id(tensor)] = copied_to_cpu(tensor)
        elif id(tensor) not in copies:
            dtype = variable_dtype(tensor)
            copies[id(tensor)] = None if dtype is None else Variable(dtype, read_variable(tensor))
    return [copies[id(tensor)] for tensor in inputs]


def new_variable(value: Any) -> Any:
    """Not through tf.Variable, which the program's scopes and strategies would hear of."""
    return ResourceVariable(value, trainable=False)


class Replay:
    """Make it under tf.device(CPU). `watch` hears of each step."""

    def __init__(
        self,
        body: Body,
        inputs: Sequence[Any],
        tapped: Mapping[Tap, Sequence[Sequence[Any]]],
        watch: Callable[[Step], None] | None = None,
    ) -> None:
        self._tapped = {tap: iter(values) for tap, values in tapped.items()}
        self._watch = watch
        self._written: set[int] = set()
        self._unspecified: dict[int, Any] = {}
        # How often each op ran that the GPU computes.
        self.launches: Counter[str] = Counter()
        self.narrowest = ""
        # The steps that only the GPU could run, each with the CPU's error.
        self.on_gpu: dict[str, tuple[Operation, Exception]] = {}
        self.out_of_bounds: dict[str, Operation] = {}
        copies = {
            id(one): new_variable(tf.zeros([], one.dtype) if one.value is None else one.value)
            for one in inputs
            if isinstance(one, Variable)
        }
        # The place among the inputs of each variable, by the id of its copy's handle.
        self.places = {id(copies[id(one)].handle): at for at, one in enumerate(inputs) if id(one) in copies}
        results = self._call(
            body, [copies[id(one)].handle if id(one) in copies else one for one in inputs], ""
        )
        # None stands for a result that has no values to compare.
        self.results = [None if id(result) in self._unspecified else result for result in results]
        # The new value of each variable that changed, by its place among the inputs.
        self.variables = {
            place: read_variable(copies[id(inputs[place])].handle)
            for handle, place in self.places.items()
            if handle in self._written
        }

    def _call(self, body: Body, arguments: Sequence[Any], prefix: str) -> list[Any]:
        values: dict[str, Sequence[Any]] = {name: [one] for name, one in zip(body.arguments, arguments)}
        readers = Counter(name for one in body.instructions for name, _ in one.inputs)
        readers.update(name for name, _ in body.results)

        def take(name: str, index: int) -> Any:
            """A swapped-in function may have fewer outputs. A value is dropped after its last reader."""
            outputs = values[name]
            readers[name] -= 1
            if not readers[name]:
                del values[name]
            return outputs[index] if index < len(outputs) else None

        for instruction in body.instructions:
            outputs = self._run(
                instruction, [take(*one) for one in instruction.inputs], prefix + instruction.name
            )
            if readers[instruction.name]:
                values[instruction.name] = outputs
        return [take(*one) for one in body.results]

    def _run(self, instruction: Instruction, inputs: list[Any], name: str) -> Sequence[Any]:
        role, bodies = instruction.role, instruction.bodies
        if role is Role.PASSES_ON:
            return inputs
        if role is Role.OUTSIDE:
            taken = self._from_outside(instruction)
            if leaves_its_bounds(instruction.operation, inputs, taken):
                self.out_of_bounds[name] = instruction.operation
            return taken
        if role is Role.CALLS:
            return self._call(bodies[0], inputs, f"{name}/")
        if role is Role.BRANCHES:
            is_case = "Case" in instruction.operation.op
            choice = int(array_of(inputs[0])) if is_case else int(not _is_true(inputs[0]))
            return self._call(bodies[choice if 0 <= choice < len(bodies) else -1], inputs[1:], f"{name}/")
        if role is Role.LOOPS:
            while _is_true(self._call(bodies[0], inputs, f"{name}/")[0]):
                inputs = self._call(bodies[1], inputs, f"{name}/")
            return inputs
        if any(one is None for one in inputs):
            raise NotReplayable(f"{instruction.operation.op} works on something that the twin cannot copy")
        handles = [one for one in inputs if one.dtype == tf.resource]
        before = {id(handle): read_variable(handle) for handle in handles} if self._watch else {}
        if handles and instruction.operation.op not in _READS:
            self._written.update(map(id, handles))
        outputs = self._compute(instruction, inputs, name, may_use_gpu=not handles)
        if self._watch and name not in self.on_gpu:
            self._watch(Step(name, instruction.operation, inputs, outputs, before, instruction.on_cpu))
        return outputs

    def _compute(
        self, instruction: Instruction, inputs: list[Any], name: str, may_use_gpu: bool
    ) -> list[Any]:
        operation = instruction.operation
        if instruction.role is Role.CONSTANT:
            value = operation.attributes["value"]
            return [tf.constant(tf.make_ndarray(value), operation.attributes["dtype"])]
        if instruction.on_cpu or operation.op in PASS_THROUGH or not operation.computes_on_gpu:
            return operation.run(inputs, CPU)
        try:
            outputs = on_cpu(operation, inputs)
        except Exception as error:
            if not may_use_gpu:
                raise
            self.on_gpu[name] = (operation, error)
            return list(map(copied_to_cpu, operation.run(inputs, GPU)))
        self.launches[operation.op] += 1
        for _, dtype in operation.outputs:
            if dtype in NARROW and self.narrowest != "bfloat16":
                self.narrowest = dtype.name
        if len(outputs) > 1:
            specified = specified_outputs(operation)
            self._unspecified.update((id(one), one) for at, one in enumerate(outputs) if at not in specified)
        return outputs

    def _from_outside(self, instruction: Instruction) -> list[Any]:
        outputs: list[Any] = [None] * len(instruction.operation.outputs)
        if tap := instruction.tap:
            # TensorFlow may have left out a node whose value the caller does not use.
            for place, tensor in zip(tap.places, next(self._tapped[tap], ())):
                outputs[place] = tensor
        return outputs


def _is_true(condition: Any) -> bool:
    value = array_of(condition)
    return bool(value) if value.ndim == 0 else bool(value.size)

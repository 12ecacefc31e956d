"""TF_OpKernelContext: the inputs, outputs and variables of one launch of a kernel."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, KernelError
from opmatrix.emulator.machine import Machine
from opmatrix.emulator.runtime import Functions
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.tensorflow_api.status import Code, error_in, set_status
from opmatrix.emulator.tensorflow_api.tensors import Array, Tensor, Tensors, describe_shape

FUNCTIONS = Functions()
_P = t.POINTER


@dataclass(eq=False)
class Variable:
    """A resource variable, or a reference variable if `is_ref`. Its value is None before it is assigned."""

    value: Array | None
    is_ref: bool = False
    # Whether another tensor holds its buffer, so that an update must copy it first.
    is_shared: bool = False
    # TensorFlow turns this on at the first sparse access.
    copies_on_read: bool = False
    # Whether the last launch gave it another value.
    changed: bool = False


class Input(NamedTuple):
    """One tensor. `name` is the argument's in the op's definition, so a list argument repeats it."""

    name: str
    value: Array | Variable


class Output(NamedTuple):
    name: str
    dtype: int


class Launch:
    """There is one launch at a time."""

    def __init__(self, machine: Machine, tensors: Tensors) -> None:
        self._machine, self._tensors = machine, tensors
        self.stream = 0
        self.begin((), (), ())

    def begin(
        self, inputs: Sequence[Input], outputs: Sequence[Output], host_memory: Collection[str],
        fill: int = 0, forwardable: Collection[int] = (),
    ) -> None:  # fmt: skip
        self.failure: KernelError | None = None
        # For each output that is a reference, the input that it came from.
        self.forwarded_refs: dict[int, int] = {}
        self._inputs, self._outputs, self._host_memory = inputs, outputs, host_memory
        self._fill, self._forwardable = fill, set(forwardable)
        self._results: dict[int, Tensor] = {}
        self._variables: dict[Variable, Tensor] = {}
        self._values: dict[int, Tensor] = {}
        for position, (name, value) in enumerate(inputs):
            if not isinstance(value, Variable):
                self._values[position] = self._tensors.from_array(np.asarray(value), name in host_memory)
            elif value.value is not None and value not in self._variables:
                # For a resource, host memory means its handle. The value is on the device.
                on_host = value.is_ref and name in host_memory
                self._variables[value] = self._tensors.from_array(np.asarray(value.value), on_host)

    def collect(self) -> list[Array | None]:
        """Bring the variables up to date and return the outputs."""
        for variable, tensor in self._variables.items():
            old, new = variable.value, self._tensors.to_array(tensor)
            variable.changed = old is None or _identity(np.asarray(old)) != _identity(new)
            variable.value = new
        for output, source in self.forwarded_refs.items():
            self._results[output] = self._input(source)
        results = (self._results.get(position) for position in range(len(self._outputs)))
        return [tensor and self._tensors.to_array(tensor) for tensor in results]

    def changed_inputs(self) -> dict[int, Array]:
        return {
            position: self._tensors.to_array(tensor)
            for position, tensor in self._values.items()
            if self._machine.read(tensor.storage.contents, tensor.byte_size)
            != np.asarray(self._inputs[position].value).tobytes()
        }

    def _input(self, position: int) -> Tensor:
        value = self._inputs[position].value
        if not isinstance(value, Variable):
            return self._values[position]
        return self._value_of(position) if value.is_ref else self._tensors.resource_handle

    def _is_reference(self, position: int) -> bool:
        value = self._inputs[position].value
        return isinstance(value, Variable) and value.is_ref

    def _variable(self, position: int) -> Variable:
        value = self._inputs[position].value
        if not isinstance(value, Variable):
            raise Gap(f"the use of the tensor {self._inputs[position].name} as a variable")
        return value

    def _value_of(self, position: int) -> Tensor:
        variable = self._variable(position)
        if variable not in self._variables:
            raise Gap("the use of a variable that has no value")
        return self._variables[variable]

    def _answer(self, answer: int, tensor: Tensor, status: int) -> None:
        self._machine.write_word(answer, self._result(tensor, status))

    def _result(self, tensor: Tensor, status: int) -> int:
        set_status(self._machine, status, Code.OK)
        return self._tensors.new_handle(tensor)

    @FUNCTIONS.add("_TF_OpKernelContext_Failure", t.VOID, _P, _P)
    def _fail(self, _context: int, status: int) -> None:
        self.failure = self.failure or error_in(self._machine, status)

    @FUNCTIONS.add("_TF_GetStream", _P, _P, _P)
    def _get_stream(self, _context: int, status: int) -> int:
        set_status(self._machine, status, Code.OK)
        return self.stream

    @FUNCTIONS.add("_TF_NumInputs", t.INT)
    def _count_inputs(self) -> int:
        return len(self._inputs)

    @FUNCTIONS.add("_TF_NumOutputs", t.INT)
    def _count_outputs(self) -> int:
        return len(self._outputs)

    @FUNCTIONS.add("_TF_GetInput", t.VOID, _P, t.INT, _P, _P)
    def _get_input(self, _context: int, position: int, answer: int, status: int) -> None:
        if not 0 <= position < len(self._inputs):
            return set_status(self._machine, status, Code.OUT_OF_RANGE, b"input index out of range")
        if self._is_reference(position):
            # As OpKernelContext::input does, which serves only values.
            raise GuestCrash(CrashKind.ABORT, "Check failed: !input_is_ref(index)")
        self._answer(answer, self._input(position), status)

    @FUNCTIONS.add("_TF_GetInputByName", t.VOID, _P, t.TEXT, _P, _P)
    def _get_input_by_name(self, _context: int, name: str, answer: int, status: int) -> None:
        positions = [position for position, argument in enumerate(self._inputs) if argument.name == name]
        if not positions:
            message = f"Unknown input name: {name}"
        elif len(positions) > 1:
            message = f"OpKernel used list-valued input name '{name}' when single-valued input was expected"
        elif self._is_reference(positions[0]):
            message = f"OpKernel used ref input name '{name}' when non-ref input was expected"
        else:
            return self._answer(answer, self._input(positions[0]), status)
        set_status(self._machine, status, Code.INVALID_ARGUMENT, message.encode())

    def _output(self, position: int) -> Output:
        if not 0 <= position < len(self._outputs):
            raise GuestCrash(
                CrashKind.ABORT, f"it uses output {position} of an op that has {len(self._outputs)}"
            )
        return self._outputs[position]

    @FUNCTIONS.add("_TF_ExpectedOutputDataType", t.INT, _P, t.INT)
    def _output_type(self, _context: int, position: int) -> int:
        return self._output(position).dtype

    def _allocate_output(self, position: int, dimensions: int, rank: int, status: int) -> int:
        if not 0 <= position < len(self._outputs):
            raise Gap(f"allocating output {position} of an op that has {len(self._outputs)}")
        name, dtype = self._outputs[position]
        tensor = self._tensors.allocate(
            dtype, self._tensors.shape_at(dimensions, rank), name in self._host_memory
        )
        if self._fill:
            self._machine.write(tensor.storage.contents, bytes([self._fill]) * tensor.byte_size)
        self._results[position] = tensor
        return self._result(tensor, status)

    @FUNCTIONS.add("_TF_AllocateOutput", _P, _P, t.INT, t.INT, _P, t.INT, t.ULONG, _P)
    def _allocate(
        self, _context: int, position: int, _dtype: int, dimensions: int, rank: int, _size: int, status: int
    ) -> int:
        """TensorFlow too ignores the type and size that the kernel passes."""
        return self._allocate_output(position, dimensions, rank, status)

    @FUNCTIONS.add("_TF_ForwardInputOrAllocateOutput", _P, _P, _P, t.INT, t.INT, _P, t.INT, _P, _P)
    def _forward_or_allocate(
        self, _context: int, candidates: int, count: int, position: int, dimensions: int, rank: int,
        forwarded: int, status: int,
    ) -> int:  # fmt: skip
        shape = self._tensors.shape_at(dimensions, rank)
        offered = self._machine.unpack(f"<{count}i", candidates)
        source = next((each for each in offered if self._can_forward(each, position, shape)), -1)
        if forwarded:
            self._machine.pack("<i", forwarded, source)
        if source < 0:
            return self._allocate_output(position, dimensions, rank, status)
        self._forwardable.remove(source)
        self._results[position] = self._values[source]._replace(shape=shape)
        return self._result(self._results[position], status)

    def _can_forward(self, source: int, position: int, shape: tuple[int, ...]) -> bool:
        if source not in self._forwardable:
            return False
        (name, dtype), given = self._output(position), self._values[source]
        same_memory = (name in self._host_memory) == (self._inputs[source].name in self._host_memory)
        is_free = same_memory and not self._tensors.has_handle(given)
        return is_free and given.dtype == dtype and math.prod(given.shape) == math.prod(shape)

    @FUNCTIONS.add("_TF_AllocateTemp", _P, _P, t.INT, _P, t.INT, _P, _P)
    def _allocate_temporary(
        self, _context: int, dtype: int, dimensions: int, rank: int, attributes: int, status: int
    ) -> int:
        (on_host,) = self._machine.unpack("<8x?", attributes)
        return self._result(
            self._tensors.allocate(dtype, self._tensors.shape_at(dimensions, rank), on_host), status
        )

    @FUNCTIONS.add("_TF_SetOutput", t.VOID, _P, t.INT, _P, _P)
    def _set_output(self, _context: int, position: int, tensor: int, status: int) -> None:
        if 0 <= position < len(self._outputs):
            self._results[position] = self._tensors.at(tensor)
            set_status(self._machine, status, Code.OK)
        else:
            set_status(self._machine, status, Code.OUT_OF_RANGE, b"output index out of range")

    @FUNCTIONS.add("_TF_OpKernelContext_ForwardRefInputToRefOutput", t.VOID, _P, t.INT, t.INT)
    def _forward_ref(self, _context: int, source: int, output: int) -> None:
        """TensorFlow does nothing for a resource."""
        if self._variable(source).is_ref:
            self.forwarded_refs[output] = source

    @FUNCTIONS.add(
        "_TF_MaybeLockVariableInputMutexesInOrder", t.VOID, _P, t.BOOL, t.BOOL, _P, t.ULONG, _P, _P, _P
    )
    def _lock_variables(
        self, context: int, _lock: bool, sparse: bool, inputs: int, count: int, copy: int, holder: int,
        status: int,
    ) -> None:  # fmt: skip
        for position in self._machine.unpack(f"<{count}i", inputs) if sparse else ():
            self._prepare(context, position, copy, sparse=True)
        self._machine.write_word(holder, self._machine.stub("the fields of a TF_VariableInputLockHolder"))
        set_status(self._machine, status, Code.OK)

    FUNCTIONS.add_without_effect("_TF_ReleaseVariableInputLockHolder")

    @FUNCTIONS.add("_TF_GetInputTensorFromVariable", t.VOID, _P, t.INT, t.BOOL, t.BOOL, t.BOOL, _P, _P, _P)
    def _get_variable(
        self, context: int, position: int, _locked: bool, _variant: bool, sparse: bool, copy: int,
        answer: int, status: int,
    ) -> None:  # fmt: skip
        self._answer(answer, self._prepare(context, position, copy, sparse), status)

    def _prepare(self, context: int, position: int, copy: int, sparse: bool) -> Tensor:
        """The variable's value, which TensorFlow first has the plugin copy if others might read it."""
        variable, value = self._variable(position), self._value_of(position)
        if variable.is_ref or (sparse and variable.copies_on_read):
            return value
        if variable.is_shared or variable.copies_on_read:
            value = self._variables[variable] = self._copied(context, value, copy)
        variable.is_shared = False
        variable.copies_on_read |= sparse
        return value

    def _copied(self, context: int, source: Tensor, copy: int) -> Tensor:
        """The plugin's function owns both handles."""
        target = self._tensors.allocate(source.dtype, source.shape, on_host=False)
        self._machine.call(copy, context, *map(self._tensors.new_handle, (source, target)))
        return target

    @FUNCTIONS.add("_TF_AssignVariable", t.VOID, _P, t.INT, t.INT, _P, _P, _P)
    def _assign(self, context: int, position: int, source: int, fourth: int, fifth: int, sixth: int) -> None:
        # Later versions of TensorFlow put `validate_shape` before the copy function and the status.
        has_flag = not self._machine.is_in_library(fourth)
        variable, value = self._variable(position), self._input(source)
        old = self._variables.get(variable, value)
        if has_flag and fourth & 0xFF and old.shape != value.shape:
            shapes = f"Expected {describe_shape(old.shape)} got {describe_shape(value.shape)}"
            return self._refuse(f"Trying to assign to variable with tensor with wrong shape. {shapes}")
        if variable.copies_on_read:
            value = self._copied(context, value, fifth if has_flag else fourth)
        self._variables[variable] = value
        set_status(self._machine, sixth if has_flag else fifth, Code.OK)

    @FUNCTIONS.add("_TF_AssignUpdateVariable", t.VOID, _P, t.INT, t.INT, t.INT, t.INT, _P, _P, _P)
    def _update(
        self, context: int, position: int, source: int, operation: int, _variant: int, copy: int,
        update: int, status: int,
    ) -> None:  # fmt: skip
        old, value = self._value_of(position), self._input(source)
        if old.shape != value.shape:
            return self._refuse(
                f"Cannot update variable with shape {describe_shape(old.shape)} using a Tensor with shape "
                f"{describe_shape(value.shape)}, shapes must be equal."
            )
        old = self._prepare(context, position, copy, sparse=False)
        self._machine.call(update, context, *map(self._tensors.new_handle, (old, value)), operation)
        set_status(self._machine, status, Code.OK)

    def _refuse(self, message: str) -> None:
        self.failure = self.failure or KernelError(Code.INVALID_ARGUMENT, message)


def _identity(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()

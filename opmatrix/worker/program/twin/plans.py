"""Prepares a traced function for the twin.

What a function takes from outside cannot be had a second time: batches, random numbers, the answers of
Python callbacks. So the program runs a copy of the function, in which a tap passes each such value on.
"""

from __future__ import annotations

import enum
import itertools
import re
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import script_ops

from opmatrix.worker.observe.library import (
    BRANCHES,
    CALLS,
    LOOPS,
    TAP,
    Library,
    Node,
    Reference,
    function_attributes,
    must_compile,
    swapped_inputs,
)
from opmatrix.worker.program.mending import introduce_copy
from opmatrix.worker.program.operations import Operation
from opmatrix.worker.program.twin.recurrent import RECURRENT_OPS

_VARIABLE_OP = re.compile(
    r"\w*Variable(Op|Shape)|VarIsInit|Resource(?!Acc|Cond)|Rng|DisableCopy|Stateful[URST]"
)
# These have no state, but differ from device to device, act on the world, or overwrite their input.
_NOT_REPEATABLE = re.compile(
    r"Stateless|\w*PyFunc|\w*Dataset|Inplace|Xla|CheckNumerics|ReadFile|MatchingFiles|_"
)
_copy_numbers = itertools.count(1)


class NotReplayable(Exception):
    """Its message continues the words "not compared, because"."""


class Role(enum.Enum):
    COMPUTES = enum.auto()
    CONSTANT = enum.auto()
    PASSES_ON = enum.auto()
    CALLS = enum.auto()
    BRANCHES = enum.auto()
    LOOPS = enum.auto()
    # The twin never runs it, and takes its outputs from the program's own run.
    OUTSIDE = enum.auto()


class Tap:
    """Keeps a node's outputs, from each time that it runs, while `values` is not None."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places
        self.values: deque[Sequence[Any]] | None = None

    def __call__(self, *tensors: Any) -> None:
        if (values := self.values) is not None:
            values.append(tensors)


class Instruction(NamedTuple):
    name: str
    role: Role
    operation: Operation
    inputs: Sequence[Reference]
    # The program asked for the CPU.
    on_cpu: bool = False
    bodies: Sequence[Body] = ()
    tap: Tap | None = None


class Body(NamedTuple):
    arguments: Sequence[str]
    instructions: Sequence[Instruction]
    results: Sequence[Reference]
    # The function that the program runs.
    name: str = ""


def role_of(operation: Operation) -> Role:
    op, definition = operation.op, operation.definition
    for role, ops in (
        (Role.CONSTANT, ("Const",)),
        (Role.PASSES_ON, ("Identity", "IdentityN", "NoOp")),
        (Role.CALLS, CALLS),
        (Role.BRANCHES, BRANCHES),
        (Role.LOOPS, LOOPS),
        (Role.COMPUTES, RECURRENT_OPS),
    ):
        if op in ops:
            return role
    dtypes = [dtype for _, dtype in operation.inputs]
    if tf.resource in dtypes and _VARIABLE_OP.match(op):
        return Role.COMPUTES
    has_reference = any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg))
    is_outside = (
        definition.is_stateful or has_reference or function_attributes(op) or _NOT_REPEATABLE.match(op)
    )
    return Role.OUTSIDE if is_outside else Role.COMPUTES


class Plan:
    """How to replay one function or one eager op."""

    def __init__(self) -> None:
        self.body = Body((), (), ())
        self.taps: list[Tap] = []
        # The tapped copies, which TensorFlow holds until they are removed.
        self.copies: list[str] = []
        self._library = Library()
        self._untapped: dict[tuple[str, bool], Body] = {}

    @classmethod
    def of_function(cls, name: str) -> Plan:
        plan = cls()
        plan.body = plan._read(name, False, ())
        del plan._library, plan._untapped
        return plan

    @classmethod
    def of_operation(cls, operation: Operation) -> Plan:
        plan = cls()
        arguments = [f"input{place}" for place in range(len(operation.inputs))]
        only = Instruction(operation.op, role_of(operation), operation, [(name, 0) for name in arguments])
        plan.body = Body(arguments, [only], [(only.name, place) for place in range(len(operation.outputs))])
        return plan

    def _read(self, name: str, on_cpu: bool, callers: tuple[str, ...]) -> Body:
        """A function with taps is copied for each of its callers, so that their values stay apart."""
        if known := self._untapped.get((name, on_cpu)):
            return known
        if name in callers:
            raise NotReplayable("the function calls itself")
        function, first_tap = self._library.read(name), len(self.taps)
        instructions = [self._instruction(node, on_cpu, (*callers, name)) for node in function.live_nodes()]
        body = Body(function.arguments, instructions, function.results, name)
        if len(self.taps) == first_tap:
            self._untapped[name, on_cpu] = body
            return body
        if function.interface:
            raise NotReplayable("a function that TensorFlow swaps for each device draws random numbers")
        return body._replace(name=self._tapped_copy(function.definition, instructions))

    def _instruction(self, node: Node, on_cpu: bool, callers: tuple[str, ...]) -> Instruction:
        on_cpu = on_cpu or "CPU" in node.definition.device
        is_direct_call = node.op != node.definition.op
        operation = Operation(node.op, {}) if is_direct_call else Operation.of_node(node.definition)
        role, inputs = role_of(operation), list(node.inputs)
        callees = [name for names in node.functions.values() for name in names]
        if operation.attributes.get("validate_shape"):
            # The copy of a variable that has no value yet has another shape.
            operation = operation.with_attributes(validate_shape=False)
        if node.op == "ReduceDataset":
            raise NotReplayable("the function loops over a dataset")
        if role is Role.CALLS:
            callees = [self._library.implementation(callees[0], "CPU" if on_cpu else "GPU")]
            callee = self._library.read(callees[0])
            inputs = swapped_inputs(node, len(callee.arguments))
            if on_cpu and must_compile(callee.definition) and not is_direct_call:
                # XLA could not compile a tap.
                role = Role.OUTSIDE
        if role is not Role.OUTSIDE:
            bodies = [self._read(name, on_cpu, callers) for name in callees]
            return Instruction(node.name, role, operation, inputs, on_cpu, bodies)
        places = [
            place
            for place, (_, dtype) in enumerate(operation.outputs)
            if dtype != tf.resource and (dtype != tf.variant or node.op.startswith("IteratorGetNext"))
        ]
        tap = (
            Tap(places) if places and not any(one.is_ref for one in operation.definition.output_arg) else None
        )
        self.taps += [tap] if tap else []
        return Instruction(node.name, role, operation, inputs, on_cpu, (), tap)

    def _tapped_copy(self, original: Any, instructions: Sequence[Instruction]) -> str:
        copy = type(original)()
        copy.CopyFrom(original)
        copy.signature.name += f"_tapped{next(_copy_numbers)}"
        copy.signature.is_stateful = True
        nodes = {node.name: node for node in copy.node_def}
        for instruction in instructions:
            if instruction.tap:
                _add_tap(copy, instruction, instruction.tap)
            elif any(body.name in self.copies for body in instruction.bodies):
                _call_copies(nodes[instruction.name], instruction)
        context.context().add_function_def(copy)
        introduce_copy(copy.signature.name, original.signature.name)
        self.copies.append(copy.signature.name)
        return str(copy.signature.name)


def _add_tap(function: Any, instruction: Instruction, tap: Tap) -> None:
    """No node waits for the tap, since that would change what the graph pass fuses."""
    outputs = instruction.operation.outputs
    name = f"{TAP}{len(function.node_def)}"
    node = function.node_def.add(name=name, op="EagerPyFunc", device="/device:CPU:0")
    for place in tap.places:
        argument, dtype = outputs[place]
        index = sum(other == argument for other, _ in outputs[:place])
        node.input.append(f"{instruction.name}:{argument}:{index}")
        node.attr["Tin"].list.type.append(dtype.as_datatype_enum)
    node.attr["Tout"].list.SetInParent()
    node.attr["is_async"].b = False
    node.attr["token"].s = script_ops._py_funcs.insert(tap).encode()
    function.control_ret[name] = name
    function.signature.control_output.append(name)


def _call_copies(node: Any, instruction: Instruction) -> None:
    names = (body.name for body in instruction.bodies)
    if node.op != instruction.operation.op:
        node.op = next(names)
        return
    for attribute in function_attributes(node.op):
        for function in node.attr[attribute].list.func or [node.attr[attribute].func]:
            function.name = next(names)
    if instruction.role is Role.LOOPS:
        # Otherwise the values of two rounds could arrive in either order.
        node.attr["parallel_iterations"].i = 1

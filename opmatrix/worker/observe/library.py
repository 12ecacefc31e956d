"""Read the definitions of TensorFlow functions into plain tuples."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context

from opmatrix.worker.observe.registry import Types, op_definition, types_of

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")
# The names of the nodes that `check` adds to a function start with this.
TAP = "opmatrix_tap"

# A node or an argument, and which of its outputs.
Reference = tuple[str, int]


class Node(NamedTuple):
    name: str
    op: str
    types: Types
    inputs: tuple[Reference, ...]
    # The functions that its attributes name, by attribute.
    functions: dict[str, list[str]]
    has_outputs: bool
    # Its NodeDef.
    definition: Any

    @property
    def after(self) -> list[str]:
        """The nodes that must run first although it takes nothing from them."""
        return [text[1:] for text in self.definition.input if text.startswith("^")]


class Function(NamedTuple):
    arguments: tuple[str, ...]
    nodes: tuple[Node, ...]
    results: tuple[Reference, ...]
    # What it shares with the functions that may be swapped for it, and the device that it is meant for.
    interface: tuple[object, ...] | None
    preferred_device: str
    # Its FunctionDef.
    definition: Any = None

    def live_nodes(self) -> list[Node]:
        """Those that a call runs, each after all that it waits for."""
        ends = [*(name for name, _ in self.results), *self.definition.control_ret.values()]
        by_name = {node.name: node for node in self.nodes}
        live = {
            node.name
            for node in producers_first(self.nodes, [by_name[end] for end in ends if end in by_name])
        }
        return producers_first([node for node in self.nodes if node.name in live])


class Library:
    """Functions, read while TensorFlow still holds them."""

    def __init__(self, definition_of: Callable[[str], Any] | None = None) -> None:
        """`definition_of` gives a FunctionDef by its name, for functions that are not the eager context's."""
        self._definition_of = definition_of or (lambda name: context.context().get_function_def(name))
        self._functions: dict[str, Function] = {}

    def read(self, name: str) -> Function:
        if name not in self._functions:
            function = self._functions[name] = _read(self._definition_of(name), self._definition_of)
            for node in function.nodes:
                for callees in node.functions.values():
                    for callee in callees:
                        self.read(callee)
        return self._functions[name]

    def implementation(self, name: str, device: str) -> str:
        """The function that really runs when `name` is called on `device`.

        Keras 2 traces LSTM and GRU once for each device, and Grappler picks one after placement.
        """
        function = self.read(name)
        if function.interface is None or function.preferred_device == device:
            return name
        for other in sorted(context.context().list_function_names()):
            with contextlib.suppress(tf.errors.NotFoundError):
                attributes = context.context().get_function_def(other).attr
                if (_interface(attributes), _preferred_device(attributes)) == (function.interface, device):
                    return str(other)
        return name


def _interface(attributes: Any) -> tuple[object, ...] | None:
    if "api_implements" not in attributes:
        return None
    passes = [name for name in ("forward_function_name", "backward_function_name") if name in attributes]
    return attributes["api_implements"].s, *passes


def _preferred_device(attributes: Any) -> str:
    return str(attributes["api_preferred_device"].s.decode()) if "api_preferred_device" in attributes else ""


def must_compile(definition: Any) -> bool:
    return "_XlaMustCompile" in definition.attr and bool(definition.attr["_XlaMustCompile"].b)


def producers_first(nodes: Sequence[Node], ends: Sequence[Node] | None = None) -> list[Node]:
    """With `ends`, only the nodes that lead to those."""
    by_name = {node.name: node for node in nodes}
    ordered = []
    stack = [(node, False) for node in reversed(nodes if ends is None else ends)]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered.append(node)
        elif by_name.pop(node.name, None):
            stack.append((node, True))
            waits_for = (*(name for name, _ in node.inputs), *node.after)
            stack.extend((by_name[name], False) for name in waits_for if name in by_name)
    return ordered


def _read(definition: Any, definition_of: Callable[[str], Any]) -> Function:
    nodes = {node.name: node for node in definition.node_def if not node.name.startswith(TAP)}

    def reference(text: str) -> Reference:
        """An argument is `name`. A node's output is `name:output:index`, where the output may be a list."""
        name, *output = text.split(":")
        if len(output) < 2:
            return name, 0
        node, offset = nodes[name], 0
        for argument in (op_definition(node.op) or definition_of(node.op).signature).output_arg:
            if argument.name == output[0]:
                break
            if argument.type_list_attr:
                offset += len(node.attr[argument.type_list_attr].list.type)
            else:
                offset += node.attr[argument.number_attr].i if argument.number_attr else 1
        return name, offset + int(output[1])

    return Function(
        arguments=tuple(argument.name for argument in definition.signature.input_arg),
        nodes=tuple(read_node(node, reference) for node in nodes.values()),
        results=tuple(reference(definition.ret[result.name]) for result in definition.signature.output_arg),
        interface=_interface(definition.attr),
        preferred_device=_preferred_device(definition.attr),
        definition=definition,
    )


def _graph_reference(text: str) -> Reference:
    name, _, index = text.partition(":")
    return name, int(index or 0)


@functools.cache
def function_attributes(op: str) -> tuple[str, ...]:
    return tuple(attr.name for attr in op_definition(op).attr if attr.type in ("func", "list(func)"))


def swapped_inputs(node: Node, count: int) -> list[Reference]:
    """The inputs of a call whose function takes `count`.

    A swapped-in backward pass takes more or fewer of its forward pass's outputs than the traced one.
    """
    producer, last = node.inputs[-1] if node.inputs else ("", 0)
    more = ((producer, last + step) for step in range(1, count - len(node.inputs) + 1))
    return [*node.inputs, *more][:count]


def read_node(node: Any, reference: Callable[[str], Reference] = _graph_reference) -> Node:
    inputs = tuple(reference(text) for text in node.input if not text.startswith("^"))
    definition = op_definition(node.op)
    if definition is None:
        return Node(node.name, CALLS[0], (), inputs, {"f": [node.op]}, True, node)
    attributes = node.attr
    functions = {
        name: [
            function.name
            for function in (attributes[name].func, *attributes[name].list.func)
            if function.name
        ]
        for name in function_attributes(node.op)
    }
    types = types_of(node.op, attributes.get)
    return Node(node.name, node.op, types, inputs, functions, bool(definition.output_arg), node)

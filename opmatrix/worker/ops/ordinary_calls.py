"""Observe which op an ordinary call of each public function runs, and write ordinary_calls.json.

    opmatrix stacks python 1.2.0-tf2.19 -- -m opmatrix.worker.ops.ordinary_calls

The table is stored, because guessed arguments can abort an old TensorFlow. A test traces it again.
"""

from __future__ import annotations

import inspect
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .composites import COMPOSITES, INSTANCES, name_called_by
from .public_names import ORDINARY_CALLS, leading_names, public_functions

_DTYPES = ("float32", "int32", "bool", "complex64", "string")
_SHAPES: tuple[list[int], ...] = ([4, 4], [1, 4, 4, 3], [4], [], [1, 4, 4, 4, 3])
# What people pass for parameters that are not data. Every other required parameter gets a tensor.
_USUAL: dict[str, Any] = {
    "axis": 0, "begin": [0, 0], "block_size": 2, "delta": 0.1, "depth": 4, "dims": [2, 2], "end": [2, 2],
    "dtype": "float32",
    "indices": [0, 1, 2, 3], "k": 2, "ksize": 2, "message": "", "multiples": [2, 2], "num_or_size_splits": 2,
    "num_segments": 4, "padding": "SAME", "paddings": [[1, 1], [1, 1]], "segment_ids": [0, 0, 1, 1],
    "seed": [1, 2], "shape": [2, 8], "shift": 1, "size": [2, 2], "start": 4, "strides": 1,
}  # fmt: skip


def ops_of_example(example: str) -> set[str]:
    """The ops that one of COMPOSITES puts into a graph."""
    names = {"variable": tf.Variable(tf.ones([4, 4])), "generator": tf.random.Generator.from_seed(1)}
    assert names.keys() == INSTANCES.keys()
    specs = tf.TensorSpec([4, 4]), tf.TensorSpec([1, 4, 4, 3]), tf.TensorSpec([2], tf.int32)
    return _traced(
        lambda x, image, seed: eval(example, dict(names, tf=tf, x=x, image=image, seed=seed)), specs
    )


def _traced(call: Callable[..., object], specs: Any) -> set[str]:
    def discarding(*tensors: Any) -> None:
        call(*tensors)

    graph = tf.function(discarding, autograph=False).get_concrete_function(*specs).graph.as_graph_def()
    nested = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in (*graph.node, *nested)}


def _ops_of_plain_call(function: Callable[..., object]) -> set[str]:
    """Give only the required arguments. The first kind of tensor that the function accepts decides."""
    parameters = inspect.signature(function).parameters.values()
    required = [
        each.name for each in parameters if each.default is each.empty and each.kind < each.VAR_POSITIONAL
    ]
    for dtype, shape, as_list in itertools.product(_DTYPES, _SHAPES, (False, True)):
        with tf.Graph().as_default() as graph:
            tensor = tf.compat.v1.placeholder(dtype, shape)
            try:
                function(*(_USUAL.get(name, [tensor, tensor] if as_list else tensor) for name in required))
            except Exception:
                continue
        # A function may hand one tensor back as it is, as tf.concat does.
        ops = {operation.type for operation in graph.get_operations()[1:]} - {"Const"}
        if ops - {"Identity"} or function is tf.identity:
            return ops
    return set()


def _calls() -> Iterator[tuple[str, set[str]]]:
    functions = {name: eval(name) for name, _ in public_functions()}
    examples: dict[object, str] = {}
    for example in COMPOSITES:
        name = name_called_by(example)
        examples.setdefault(functions.get(name, name), example)
    observed: dict[object, set[str]] = {}
    for name in sorted(set().union(*leading_names().values())):
        function = functions.get(name, name)
        if function not in observed and function in examples:
            observed[function] = ops_of_example(examples[function])
        elif function not in observed:
            observed[function] = _ops_of_plain_call(functions[name])
        yield name, observed[function]


def observe() -> dict[str, list[str]]:
    """For each op, those of the names that lead to it whose ordinary call runs it."""
    table = defaultdict(list)
    for name, ops in _calls():
        for op in ops:
            if name in leading_names().get(op, ()):
                table[op].append(name)
    return dict(sorted(table.items()))


if __name__ == "__main__":
    lines = ",\n".join(f"{json.dumps(op)}: {json.dumps(names)}" for op, names in observe().items())
    ORDINARY_CALLS.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")

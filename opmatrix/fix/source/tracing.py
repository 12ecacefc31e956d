"""Turns a replacement into a TensorFlow function.

A replacement is another way to compute an op. It takes the op's node and inputs, and returns its outputs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from opmatrix.fix.source.kernels import _SETTLED, _attributes, _definition, _eager, _flat_dtypes, tf

_traced: dict[tuple[Any, ...], Any] = {}
# The names of the functions that try out Apple's kernels, and so must not be mended.
_trials: set[str] = set()


def _as_function(
    replacement: Callable[..., list[Any]], node: Any, shapes: Sequence[Any], *settings: Any
) -> str:
    """The name of a function that computes the node by the replacement, for inputs of these shapes."""
    bare = tf.compat.v1.NodeDef(op=node.op, attr=_attributes(node))
    key = (replacement, bare.SerializeToString(deterministic=True), tuple(shapes), *settings)
    if key not in _traced:

        def compute(*inputs: Any) -> list[Any]:
            # Inlining names these nodes `node/Const` and so on, and TensorFlow would mistake a node of the
            # caller with that name for ours. The scope stays open for the nodes that end the function.
            until_traced.enter_context(tf.compat.v1.get_default_graph().name_scope("metalfix"))
            return replacement(bare, list(inputs), *settings)

        compute.__name__ = f"{node.op}_metalfix"
        dtypes = _flat_dtypes(_definition(node.op).input_arg, node)
        # Some ops take the shape of a handle for that of its variable, so it is left unknown.
        inputs = [
            tf.TensorSpec(None if dtype == tf.resource else shape, dtype)
            for shape, dtype in zip(shapes or [None] * len(dtypes), dtypes)
        ]
        with _eager.eager_mode(), contextlib.ExitStack() as until_traced:
            function = tf.function(compute, autograph=False).get_concrete_function(*inputs)
            function.add_to_graph()
        _traced.setdefault(key, function)
    return str(tf.compat.as_str(_traced[key].name))


def _add_op(node: Any, inputs: Sequence[Any], op: str = "", settled: bool = True, **changed: Any) -> Any:
    """Add the node's op, or another op with the same attributes, to the graph that is being traced.

    A replacement's ops are mended like any others, apart from a `settled` one.
    """
    op = op or node.op
    given = {**_attributes(node), **changed}
    attributes = {known.name: given[known.name] for known in _definition(op).attr if known.name in given}
    if settled:
        attributes[_SETTLED] = tf.compat.v1.AttrValue(b=True)
    return tf.compat.v1.get_default_graph().create_op(op, list(inputs), attrs=attributes, name=op)


def _either(condition: Any, if_true: Callable[[], Any], otherwise: Callable[[], Any]) -> list[Any]:
    """tf.cond for branches that return a list of tensors and ops. Its last result waits for all of them."""

    def finished(branch: Callable[[], Any]) -> list[Any]:
        results = list(branch())
        with tf.control_dependencies(results):
            return [*filter(tf.is_tensor, results), tf.constant(0)]

    results = tf.cond(condition, lambda: finished(if_true), lambda: finished(otherwise))
    return list(tf.nest.flatten(results))


def _unmended(compute: Callable[..., Any], *inputs: Any) -> Any:
    """Runs `compute` on Apple's kernels as they are."""

    def trial_metalfix(*inputs: Any) -> Any:
        with tf.device("/device:GPU:0"):
            return compute(*inputs)

    function = tf.function(trial_metalfix, autograph=False).get_concrete_function(*inputs)
    _trials.add(tf.compat.as_str(function.name))
    return function(*inputs)

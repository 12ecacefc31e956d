"""Keeps the graph optimisers of TensorFlow from joining two ops into one that Metal lacks.

A barrier is an Identity that optimisers may not remove. It copies nothing, and both ops stay on the GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from opmatrix.fix.source.journal import Mend, _switched_on
from opmatrix.fix.source.kernels import _dtype_name, _has_kernel, _main_dtype, _runs_on, tf

_KEEP = "_grappler_do_not_remove"
_ADDITIONS = ("Add", "AddV2")
_DIVISIONS = ("Div", "RealDiv")
_CONSTANTS = ("Const", "Fill", "OnesLike")
# Optimisers may remove these, which makes neighbours of the ops on either side.
_TRANSPARENT = ("Identity", "Reshape", "Cast", "StopGradient", "EnsureShape", "Snapshot")


class _Rewrite(NamedTuple):
    """TensorFlow turns `outer(inner(...))` into `result`, without asking whether the GPU has that."""

    result: str
    outer: tuple[str, ...]
    # The input of the outer op that the inner op gives.
    place: int
    inner: tuple[str, ...]
    # It happens only if one of the two ops has a constant operand, as in exp(x) - 1.
    needs_constant: bool = False


_REWRITES = (
    _Rewrite("Expm1", ("Sub",), 0, ("Exp",), needs_constant=True),
    _Rewrite("Log1p", ("Log",), 0, _ADDITIONS, needs_constant=True),
    _Rewrite("LogSoftmax", ("Log",), 0, ("Softmax",)),
    _Rewrite("SquaredDifference", ("Square",), 0, ("Sub",)),
    _Rewrite("Rsqrt", _DIVISIONS, 1, ("Sqrt",)),
    _Rewrite("AddN", _ADDITIONS, 0, _ADDITIONS),
    _Rewrite("AddN", _ADDITIONS, 1, _ADDITIONS),
)
# By an op, the place of an operand and that operand's constant value: the op that TensorFlow makes of it.
_SIMPLIFICATIONS: dict[tuple[str, int, float], str] = {
    **{
        ("Pow", 1, power): op
        for power, op in ((2, "Square"), (0.5, "Sqrt"), (-0.5, "Rsqrt"), (-1, "Reciprocal"))
    },
    **{(op, 0, 1): "Reciprocal" for op in _DIVISIONS},
    **{(op, place, 0): "BroadcastTo" for op in _ADDITIONS for place in (0, 1)},
    **{("Mul", place, 1): "BroadcastTo" for place in (0, 1)},
}
_SIMPLIFIED_OPS = {op for op, _, _ in _SIMPLIFICATIONS}
_OUTER_OPS = {"Pack", *(op for rewrite in _REWRITES for op in rewrite.outer)}


class _Producers:
    """Finds the op that gives each input of some nodes."""

    def __init__(self, nodes: Any) -> None:
        self._nodes = {node.name: node for node in nodes}
        self._argument = tf.compat.v1.NodeDef(op="argument")

    def of(self, node: Any) -> list[Any]:
        return [self._behind(reference) for reference in node.input if not reference.startswith("^")]

    def _behind(self, reference: str) -> Any:
        node = self._nodes.get(reference.partition(":")[0])
        while node is not None and node.op in _TRANSPARENT and _KEEP not in node.attr:
            node = self._nodes.get(node.input[0].partition(":")[0])
        return self._argument if node is None else node


def _needed_barriers(node: Any, producers: _Producers) -> Iterator[tuple[int, Mend]]:
    """The inputs of the node that need a barrier. Whether an optimiser would really act is not known."""
    if node.op not in _OUTER_OPS or "rewrite" not in _switched_on or not _runs_on(node, "GPU"):
        return
    dtype, operands = _main_dtype(node), producers.of(node)
    repeats_one_tensor = node.op == "Pack" and len(operands) > 1 and node.input[0] == node.input[1]
    if repeats_one_tensor and not _has_kernel("Tile", "GPU", T=dtype):
        yield 0, _rewrite_mend("Tile", node)
    for result, outer, place, inner, needs_constant in _REWRITES:
        if node.op not in outer or operands[place].op not in inner or _has_kernel(result, "GPU", T=dtype):
            continue
        nearby = [*operands, *producers.of(operands[place])]
        if not needs_constant or any(operand.op in _CONSTANTS for operand in nearby):
            yield place, _rewrite_mend(result, node)


def _needed_move(node: Any, producers: _Producers) -> Mend | None:
    """Optimisers see a constant through any barrier, so an op that they would simplify goes to the CPU."""
    if node.op not in _SIMPLIFIED_OPS or "rewrite" not in _switched_on or not _runs_on(node, "GPU"):
        return None
    for (op, place, value), result in _SIMPLIFICATIONS.items():
        if op == node.op and not _has_kernel(result, "GPU", T=_main_dtype(node)):
            operand = producers.of(node)[place]
            is_scalar = operand.op == "Const" and not operand.attr["value"].tensor.tensor_shape.dim
            if _is_filled_with(value, operand, producers) and not (result == "BroadcastTo" and is_scalar):
                return _rewrite_mend(result, node)
    return None


def _is_filled_with(value: float, node: Any, producers: _Producers) -> bool:
    if node.op == "Fill":
        node = producers.of(node)[1]
    return bool(node.op == "Const" and (tf.make_ndarray(node.attr["value"].tensor) == value).all())


def _rewrite_mend(result: str, node: Any) -> Mend:
    return Mend("rewrite", "no-kernel", result, _dtype_name(node), precaution=True)


def _add_barrier(nodes: Any, node: Any, place: int, first_output: str) -> None:
    """`first_output` is what follows an Identity's name where another node reads it."""
    name = f"{node.name}/metalfix_{place}"
    if node.input[place] != name + first_output:
        barrier = nodes.add(name=name, op="Identity", input=[node.input[place]], device=node.device)
        barrier.attr["T"].type = _main_dtype(node)
        barrier.attr[_KEEP].b = True
        node.input[place] = name + first_output

"""The launches that meet Metal's reported limits. No run of ours shows these, so they only add marks.

A report about one of the known faults needs no entry, since the fault's `known_issue` names it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from opmatrix.faults.launch import Launch


class Reported(NamedTuple):
    # The report's id in analysis/data/known_issues.json, which has its words and sources.
    id: str
    # None stands for every op.
    kernels: tuple[str, ...] | None
    when: Callable[[Launch], Any] = lambda launch: True

    def holds(self, launch: Launch) -> bool | None:
        return (self.kernels is None or launch.op in self.kernels) and launch.meets(self.when)


_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "_FusedMatMul", "_FusedBatchMatMulV2")
_CONVOLUTIONS = ("Conv2D", "_FusedConv2D")


def _is_deep_product(op: Launch) -> bool:
    """Whether it sums 32,767 terms or more, for at least 16 rows and 16 columns."""
    first, second = ("adj_x", "adj_y") if "Batch" in op.op else ("transpose_a", "transpose_b")
    terms, columns = (-1, -2) if op[second] else (-2, -1)
    return (
        op.size(1, terms) >= 32767 and op.size(1, columns) >= 16 and op.size(0, -1 if op[first] else -2) >= 16
    )


def _pads_before_a_large_block(op: Launch) -> bool:
    if op.rank(0) <= 4:
        return False
    padded = {place // 2 for place, width in enumerate(op.value(1)) if width}
    return any(
        math.prod(op.size(0, later) for later in range(axis + 1, op.rank(0))) >= 65536 for axis in padded
    )


def _has_size_above(limit: int, op: Launch, *places: int) -> bool:
    return any((size or 0) > limit for place in places for size in op.sizes(place))


def _is_over_an_outer_axis(op: Launch) -> bool:
    return op.rank(0) > 4 and any(axis % op.rank(0) < op.rank(0) - 4 for axis in op.value(1))


def _is_huge(op: Launch) -> bool:
    return any(math.prod(size or 0 for size in shape) > 2**31 for shape in op.shapes if shape)


_EXTREMES = tuple(
    f"{family}{end}"
    for family in ("TensorScatter", "ResourceScatter", "ResourceScatterNd", "UnsortedSegment")
    for end in ("Min", "Max")
)

REPORTED = (
    Reported("top-k-zeros", ("TopKV2",), lambda op: op.value(1)[0] > 16),
    Reported("wide-convolution-wraps", _CONVOLUTIONS, lambda op: op.size(1, -1) > 65536),
    Reported("deep-product", _PRODUCTS, _is_deep_product),
    Reported("large-product", _PRODUCTS, lambda op: _has_size_above(32768, op, 0, 1)),
    Reported("large-pad", ("Pad", "PadV2"), _pads_before_a_large_block),
    Reported("long-convolution", _CONVOLUTIONS, lambda op: _has_size_above(65536, op, 0)),
    Reported("outer-axis-aborts", ("Cumsum", "Any", "All"), _is_over_an_outer_axis),
    Reported("huge-tensor-aborts", None, _is_huge),
    Reported("bfloat16-needs-macos-14", None, lambda op: op.attributes.get("T") == "bfloat16"),
    Reported(
        "integer-scatter-extremes", _EXTREMES, lambda op: "int" in (op.attributes.get("dtype") or op["T"])
    ),
)

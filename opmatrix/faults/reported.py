"""The launches that public reports are about. No run of ours shows these, so they only add marks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from opmatrix.faults.launch import Launch


class Reported(NamedTuple):
    # The report's id in analysis/data/known_issues.json, which has its words and sources.
    id: str
    kernels: tuple[str, ...]
    when: Callable[[Launch], Any] = lambda launch: True

    def holds(self, launch: Launch) -> bool | None:
        return launch.op in self.kernels and launch.meets(self.when)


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


REPORTED = (
    Reported("dense-relu-skipped", ("_FusedMatMul",), lambda op: len(op["fused_ops"]) > 1),
    Reported("top-k-zeros", ("TopKV2",), lambda op: op.value(1)[0] > 16),
    Reported("random-repeats", ("RandomUniform",)),
    Reported("wide-convolution-wraps", _CONVOLUTIONS, lambda op: op.size(1, -1) > 65536),
    Reported("batch-norm-5d", ("FusedBatchNormV3",), lambda op: "D" in op["data_format"]),
    Reported("stateless-int-bounds", ("StatelessRandomUniformIntV2",)),
    Reported("deep-product", _PRODUCTS, _is_deep_product),
    Reported("large-product", _PRODUCTS, lambda op: _has_size_above(32768, op, 0, 1)),
    Reported("large-pad", ("Pad", "PadV2"), _pads_before_a_large_block),
    Reported("long-convolution", _CONVOLUTIONS, lambda op: _has_size_above(65536, op, 0)),
)

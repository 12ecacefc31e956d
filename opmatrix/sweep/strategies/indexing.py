"""Gathers, scatters, segments and one-hot encoding."""

from __future__ import annotations

import math

from opmatrix.sweep.call import FINITE, Call, Integers, Values
from opmatrix.sweep.choices import Shape
from opmatrix.sweep.strategies.table import calls_of
from opmatrix.sweep.strategies.updates import update_references


def _index_shape(call: Call, most: int = 24) -> Shape:
    return call.shape("indices", most_rank=4, most=most, ordinary_rank=1)


@calls_of("Gather GatherV2 ResourceGather")
def gather(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=1, most=300))
    rank = len(x.shape)
    batch = 0 if call.name == "Gather" else call.pick("batch_dims", (0, 0, *range(rank)))
    axis = call.pick("axis", (*range(batch, rank), *range(batch - rank, 0))) if "V2" in call.name else batch
    indices = call.indices([*x.shape[:batch], *_index_shape(call, 8)], [x.shape[axis]])
    if batch and "V2" in call.name and call.rarely("batch_dims from the end") and len(indices.shape) > batch:
        batch -= len(indices.shape)
    call.op(x, indices, axis, batch_dims=batch)


def _coordinates(call: Call, shape: Shape, least: int) -> tuple[Integers, Shape]:
    """Indices whose last axis holds coordinates, and the shape of what they name."""
    depth = call.pick("depth", (*range(1, len(shape) + 1), *range(1, len(shape) + 1), *[0] * (not least)))
    # Which of several values an update leaves at one place is not defined.
    distinct = call.name.endswith("Update")
    outer = _index_shape(call, min(24, math.prod(shape[:depth])) if distinct else 24)
    return call.indices([*outer, depth], shape[:depth], distinct), [*outer, *shape[depth:]]


@calls_of("GatherNd")
def gather_nd(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=1, most=300))
    call.op(x, _coordinates(call, x.shape, 0)[0])


@calls_of("ScatterNd")
def scatter_into_zeros(call: Call) -> None:
    shape = call.shape("result", least_rank=1, most=300)
    indices, updates = _coordinates(call, shape, 1)
    call.op(indices, call.values(updates), shape)


@calls_of("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
@calls_of("ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub")
@calls_of("ResourceScatterNdUpdate ScatterNdNonAliasingAdd")
@calls_of("ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdSub ScatterNdUpdate")
def scatter_nd(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=1, most=300), FINITE)
    indices, updates = _coordinates(call, x.shape, 1)
    if call.definition.inputs[0][2]:
        update_references(call, [x], [indices, call.values(updates)])
    else:
        call.op(x, indices, call.values(updates))


@calls_of("ResourceScatterAdd ResourceScatterDiv ResourceScatterMax ResourceScatterMin ResourceScatterMul")
@calls_of("ResourceScatterSub ResourceScatterUpdate")
def scatter_rows(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=1, most=300), FINITE)
    distinct = call.name.endswith("Update")
    outer = _index_shape(call, min(24, x.shape[0]) if distinct else 24)
    updates = [] if call.rarely("one update for all") else [*outer, *x.shape[1:]]
    call.op(x, call.indices(outer, x.shape[:1], distinct), Values(updates, "mixed"))


@calls_of("UnsortedSegmentSum")
def segments(call: Call) -> None:
    x = call.values(call.shape("x", most=300))
    rank, count = len(x.shape), call.size("segments", most=33)
    ids = call.indices(x.shape[: call.pick("ids rank", (min(rank, 1), *range(rank + 1)))], [count])
    if call.rarely("negative ids") or not count:
        ids = ids._replace(flat=[each - 1 for each in ids.flat])
    call.op(x, ids, count)


@calls_of("OneHot")
def one_hot(call: Call) -> None:
    depth, margin = call.size("depth", 4, 33), call.rarely("indices out of range")
    indices = call.indices(call.shape("indices", most_rank=5, most=60), [depth + 2 * margin])
    on, off = call.pick("on", (1.0, 0.875, -3.0, 0.0)), call.pick("off", (0.0, 0.125, 1.0, -1000.0))
    axis = call.pick("axis", range(-1, len(indices.shape) + 1))
    call.op(indices._replace(flat=[each - margin for each in indices.flat]), depth, on, off, axis=axis)

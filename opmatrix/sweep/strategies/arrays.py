"""Ops that make, join, cut, pad and rearrange tensors."""

from __future__ import annotations

from typing import Any

from opmatrix.sweep.call import Call, Code, Integers, Values
from opmatrix.sweep.choices import Shape
from opmatrix.sweep.strategies.table import calls_of, graphs_of

_RANGES = (
    "::1",
    "1::1",
    ":-1:1",
    "::2",
    "::-1",
    "-2::1",
    "1:99:3",
    "1::-1",
    "99:0:-1",
    "-1:-99:-1",
    "::-2",
    "1:1:1",
)
_SCALARS = (1.5, 0.0, -2.0, 1000.0)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    changed = list(shape)
    changed[axis] = size
    return changed


def _parts(call: Call) -> list[int]:
    count = call.pick("parts", (2, 1, 3, 2, 3, 4, 7))
    return [call.size(f"part {place}", 2 + place % 3, 8) for place in range(count)]


@calls_of("Concat ConcatV2")
def concat(call: Call) -> None:
    shape = call.shape("x", least_rank=1, most=200)
    axis = call.axis("axis", len(shape))
    parts = [
        call.values(_with(shape, axis, size)) for size in [*_parts(call), 1][: max(call.made["parts"], 2)]
    ]
    call.op(*((axis, parts) if call.name == "Concat" else (parts, axis)))


@calls_of("Split")
def split(call: Call) -> None:
    shape = call.shape("part", least_rank=1, most=300)
    axis, count = call.axis("axis", len(shape)), call.pick("parts", (2, 1, 3, 5))
    call.op(axis, call.values(_with(shape, axis, shape[axis] * count)), num_split=count)


@calls_of("SplitV")
def split_by_sizes(call: Call) -> None:
    shape = call.shape("x", least_rank=1, most=200)
    axis, sizes = call.axis("axis", len(shape)), _parts(call)
    x = call.values(_with(shape, axis, sum(sizes)))
    if call.rarely("one size is left open", 3):
        sizes[call.pick("open size", range(len(sizes)))] = -1
    call.op(x, sizes, axis, num_split=len(sizes))


@calls_of("Slice")
def slice_(call: Call) -> None:
    x = call.values(call.shape("x"))
    begin, sizes = [], []
    for axis, size in enumerate(x.shape):
        begin.append(call.pick(f"begin {axis}", (0, *range(min(size, 5)), max(size - 1, 0))))
        left = size - begin[-1]
        sizes.append(call.pick(f"length {axis}", (*(left, -1, min(left, 1), (left + 1) // 2) * 6, 0)))
    call.op(x, begin, sizes)


@calls_of("StridedSlice StridedSliceGrad")
def strided_slice(call: Call) -> None:
    """As Python's indexing writes it, with ranges, single places, new axes and one ellipsis."""
    shape = call.shape("x", least_rank=1)
    left, result = list(shape), []
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    entries: list[tuple[int, int, int]] = []
    while left and len(entries) < 8:
        place, size = len(entries), left[0]
        kinds = ["range"] * 6 + ["new_axis"] + ["shrink_axis"] * bool(size) * 2 + ["rest"] * bool(place)
        kind = call.pick(f"entry {place}", kinds + ["ellipsis"] * (not masks["ellipsis"]))
        if kind == "rest":
            break
        if kind != "range":
            masks[kind] |= 1 << place
        index = call.axis(f"index {place}", min(size, 4)) if kind == "shrink_axis" else 0
        entries.append((index, index + 1, 1))
        if kind == "range":
            part = _range(call, place, size)
            masks["begin"] |= (part.start is None) << place
            masks["end"] |= (part.stop is None) << place
            entries[-1] = (part.start or 0, part.stop or 0, part.step)
            result.append(len(range(size)[part]))
        elif kind == "new_axis":
            result.append(1)
        taken = call.pick("ellipsis", range(len(left))) if kind == "ellipsis" else kind != "new_axis"
        result += left[:taken] if kind == "ellipsis" else []
        del left[:taken]
    bounds = [list(each) for each in zip(*entries)]
    inputs = (
        [call.values(shape), *bounds]
        if call.name == "StridedSlice"
        else [shape, *bounds, call.values(result + left)]
    )
    attributes: dict[str, Any] = {f"{name}_mask": mask for name, mask in masks.items() if mask}
    call.op(*inputs, **attributes)


def _range(call: Call, place: int, size: int) -> slice:
    written = call.pick(f"range {place}", (*_RANGES, *["any"] * 6))
    if written != "any":
        return slice(*(int(part) if part else None for part in written.split(":")))
    low, high = (call.pick(f"{end} {place}", range(-size - 2, size + 3)) for end in ("from", "to"))
    stride = call.pick(f"stride {place}", (1, 2, 3, -1, -2))
    start, stop = sorted((low, high), key=lambda at: stride * (at + size * (at < 0)))
    return slice(start, stop, stride)


@calls_of("Tile")
def tile(call: Call) -> None:
    x = call.values(call.shape("x", most=60))
    ways = (*(1, 2, 1, 3) * 8, 0)
    call.op(x, [call.pick(f"multiple {axis}", (2 - min(axis, 1), *ways)) for axis in range(len(x.shape))])


@calls_of("Transpose")
def transpose(call: Call) -> None:
    x = call.values(call.shape("x"))
    rank = len(x.shape)
    left = list(range(rank))[::-1]
    order = [left.pop(call.pick(f"axis {place}", range(rank - place))) for place in range(rank)]
    call.op(x, order)


@calls_of("Pad PadV2 MirrorPad MirrorPadGrad")
def pad(call: Call) -> None:
    shape = call.shape("x", most=80)
    mode = call.pick("mode", ("REFLECT", "SYMMETRIC")) if "Mirror" in call.name else ""
    flat = []
    for axis, size in enumerate(shape):
        most = max(size - (mode == "REFLECT"), 0) if mode else 3
        widths = [min(width, most) for width in (1 - min(axis, 1), 0, 0, 1, 1, 2, 3 if len(shape) > 3 else 9)]
        flat += [call.pick(f"{side} {axis}", widths) for side in ("before", "after")]
    if call.name == "MirrorPadGrad":
        shape = [size + sum(flat[2 * axis : 2 * axis + 2]) for axis, size in enumerate(shape)]
    constant = call.pick("constant", _SCALARS) if call.name == "PadV2" else 0
    call.op(call.values(shape), Integers(flat, [len(shape), 2]), constant, mode=mode)


@calls_of("BroadcastTo")
def broadcast(call: Call) -> None:
    shape = call.shape("result")
    call.op(call.values(call.broadcast_from("x", shape)), shape)


@calls_of("Fill")
def fill(call: Call) -> None:
    call.op(call.shape("result"), call.values([]))


@calls_of("Range")
def range_(call: Call) -> None:
    is_float = "float" in call.dtype
    far = 2**33 if call.dtype == "int64" else 1000
    start = call.pick("start", (0, 1, -3, 7, far, *([0.5, -2.25] if is_float else [2**24 + 1, -100])))
    delta = call.pick("delta", (1, 2, 3, -1, -2, 1000, *([0.25, -0.5] if is_float else [7, -5])))
    limit = start + delta * call.size("count")
    overshoot = call.pick("overshoot", (0, 0.5, 0.25)) * delta
    call.op(start, limit + (overshoot if is_float else int(overshoot)), delta)


@calls_of("ReverseSequence")
def reverse_sequence(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=2))
    axes = list(range(len(x.shape)))
    batch = axes.pop(call.pick("batch axis", range(len(axes))))
    time = call.pick("time axis", axes)
    call.op(x, call.indices([x.shape[batch]], [x.shape[time] + 1]), seq_dim=time, batch_dim=batch)


@calls_of("DataFormatVecPermute")
def permute_layout(call: Call) -> None:
    layouts = call.pick("axes", (4, 5))
    names = ("NHWC", "NCHW", "HWNC", "WHCN") if layouts == 4 else ("NDHWC", "NCDHW", "DHWNC")
    size = layouts - 2 * call.rarely("only spatial axes", 3)
    x: Any = call.values([size, 2] if call.rarely("pairs", 3) else [size], ("mixed", "large", "whole"))
    call.op(x, src_format=call.pick("from", names), dst_format=call.pick("to", names[::-1]))


@graphs_of("ops/ParallelConcat", "_ParallelConcatUpdate")
def parallel_stack(call: Call) -> None:
    """TensorFlow itself rewrites this op into two that the plugin has kernels for."""
    call.mode = "graph"
    x = Values(call.shape("x", most_rank=5, most=300), "mixed")
    names = ", ".join(call.let(f"x{place}", x) for place in range(call.pick("count", (2, 1, 3, 5))))
    stack = Code("tf.stack" if call.for_the_cpu() else "tf.parallel_stack")
    call.returns(f"in_a_graph(lambda *parts: {stack}(parts), {names})")

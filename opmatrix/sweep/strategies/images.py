"""Convolutions, pooling, batch normalisation and the ops that resize or regroup pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opmatrix.sweep.call import FINITE, Call, Code, Values
from opmatrix.sweep.choices import Shape
from opmatrix.sweep.strategies.table import calls_of


class Layout:
    """Strategies think of images with their channels last. Most of the CPU's kernels take no others."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.is_first = call.pick("data_format", ("NHWC", "NCHW")) == "NCHW" and not call.for_the_cpu()
        self.name = "NCHW" if self.is_first else "NHWC"

    def image(self, shape: Shape, kinds: Sequence[str] = FINITE) -> Values:
        return self._call.values(shape, kinds)._replace(is_channels_first=self.is_first)

    def ordered(self, entries: Sequence[Any]) -> list[Any]:
        """From one entry for each axis."""
        return [entries[0], entries[-1], *entries[1:-1]] if self.is_first else list(entries)

    def output(self, name: str = "result") -> str:
        return f"channels_last({name})" if self.is_first else name


class Window(NamedTuple):
    """Each list has an entry for the height and one for the width."""

    image: Shape
    sizes: Shape
    result: Shape
    dilations: Shape
    attributes: dict[str, Any]


def _along(call: Call, side: str, padding: str, dilates: bool, is_square: bool) -> tuple[Any, ...]:
    """The sizes of the image, the window and the result, then the dilation, the stride and the padding."""
    size = call.pick(f"window {side}", (2 if side == "height" else 3, 1, 2, 3, 4))
    stride = call.pick("stride" if is_square else f"stride {side}", (1, 1, 2, 2, 3, 5))
    dilation = call.pick(f"dilation {side}", (1, 1, 1, 2, 3)) if dilates else 1
    span = (size - 1) * dilation + 1
    widths = range(size) if "Pool" in call.name else (0, 1, 2, 4)
    edge = [call.pick(f"{end} {side}", widths) if padding == "EXPLICIT" else 0 for end in ("before", "after")]
    least = 1 if padding == "SAME" else max(span - sum(edge), 1)
    # One less than the least gives an empty result, which the CPU's forward kernels accept.
    may_be_empty = call.name in ("Conv2D", "DepthwiseConv2dNative", "AvgPool", "MaxPool")
    length = least + call.pick(side, (3, *range(7), *range(7), *range(4), *[-1] * may_be_empty))
    result = -(-length // stride) if padding == "SAME" else (length + sum(edge) - span) // stride + 1
    return length, size, result, dilation, stride, edge


def window(call: Call, layout: Layout, dilates: bool, pads: bool, is_square: bool = False) -> Window:
    padding = call.pick("padding", ("VALID", "SAME", *["EXPLICIT"] * pads))
    sides = [_along(call, side, padding, dilates, is_square) for side in ("height", "width")]
    image, sizes, result, dilations, strides, edges = map(list, zip(*sides))
    attributes = {"strides": layout.ordered([1, *strides, 1]), "padding": padding, "data_format": layout.name}
    if dilations != [1, 1]:
        attributes["dilations"] = layout.ordered([1, *dilations, 1])
    if padding == "EXPLICIT":
        attributes["explicit_paddings"] = [
            n for edge in layout.ordered([[0, 0], *edges, [0, 0]]) for n in edge
        ]
    return Window(image, sizes, result, dilations, attributes)


@calls_of("Conv2D Conv2DBackpropFilter Conv2DBackpropInput")
@calls_of("DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput")
def convolution(call: Call) -> None:
    # The CPU's depthwise kernels ignore dilations, and take only equal strides.
    is_depthwise, layout = call.name.startswith("Depthwise"), Layout(call)
    moves = window(call, layout, dilates=not is_depthwise, pads=True, is_square=is_depthwise)
    batch, inputs, outputs = (call.size(name, size, 5) for size, name in enumerate(("batch", "in", "out"), 2))
    # The CPU's own kernel leaves this gradient unwritten for an empty batch.
    batch = max(batch, 1) if is_depthwise and call.name.endswith("Filter") else batch
    groups = 1 if is_depthwise else call.pick("groups", (1, 1, 1, 2, 3))
    x, weights = [batch, *moves.image, inputs * groups], [*moves.sizes, inputs, outputs * groups]
    y = layout.image([batch, *moves.result, outputs * (inputs if is_depthwise else groups)])
    attributes, spread = moves.attributes, [*moves.dilations, groups]
    is_plain = "Backprop" in call.name and spread != [1, 1, 1] and call.for_the_cpu()
    if is_plain:
        attributes.pop("dilations", None)
    if call.name.endswith("Filter") and is_plain:
        spans = [(size - 1) * rate + 1 for size, rate in zip(moves.sizes, moves.dilations)]
        result = f"from_plain_filter(result, *{spread})"
        call.op(layout.image(x), [*spans, x[3], weights[3]], y, outputs=result, **attributes)
    elif call.name.endswith("Filter"):
        call.op(layout.image(x), weights, y, **attributes)
    elif call.name.endswith("Input"):
        is_short = not is_depthwise and groups == 1 and call.rarely("only the image's sizes", 12)
        named = call.let("weights", call.values(weights))
        given = Code(f"plain_filter({named}, *{spread})") if is_plain else named
        call.op(
            moves.image if is_short else layout.ordered(x), given, y, outputs=layout.output(), **attributes
        )
    else:
        call.op(layout.image(x), call.values(weights), outputs=layout.output(), **attributes)


@calls_of("AvgPool AvgPoolGrad MaxPool MaxPoolGrad")
def pooling(call: Call) -> None:
    layout, batch, channels = Layout(call), call.size("batch", 2, 5), call.size("channels", 3, 8)
    if call.name == "MaxPool" and call.rarely("across channels", 10):
        size = call.pick("window", (2, 3))
        across = layout.ordered([1, 1, 1, size])
        x = layout.image([batch, 2, 3, channels * size])
        call.op(
            x, outputs=layout.output(), ksize=across, strides=across, padding="VALID", data_format=layout.name
        )
        return
    moves = window(call, layout, dilates=False, pads="explicit_paddings" in call.definition.keywords)
    attributes = {"ksize": layout.ordered([1, *moves.sizes, 1]), **moves.attributes}
    x, y = layout.image([batch, *moves.image, channels]), layout.image([batch, *moves.result, channels])
    inputs: list[Any] = [x]
    if call.name == "AvgPoolGrad":
        inputs = [layout.ordered(x.shape), y]
    elif call.name == "MaxPoolGrad":
        inputs = [call.let("x", x), Code(f"tf.raw_ops.MaxPool(input=x, **{attributes})"), y]
    call.op(*inputs, outputs=layout.output(), **attributes)


@calls_of("FusedBatchNormV3 FusedBatchNormGradV3")
def batch_norm(call: Call) -> None:
    layout, is_training = Layout(call), call.flag("is_training")
    shape = [
        *call.shape("image", 3, 3, 100),
        *[2] * call.rarely("five axes", 12),
        call.size("channels", 3, 8),
    ]
    name = layout.name if len(shape) == 4 else layout.name.replace("HW", "DHW")
    attributes = {"epsilon": call.pick("epsilon", (0.001, 0.25, 1e-5)), "data_format": name}
    x, scale, positive = (
        layout.image(shape, ("mixed",)),
        Values(shape[-1:], "mixed"),
        Values(shape[-1:], "positive"),
    )
    if call.name == "FusedBatchNormV3":
        share = call.pick("exponential_avg_factor", (1.0, 0.25, 0.0))
        is_bare = is_training and share == 1 and call.rarely("no statistics", 3)
        statistics = [Values([0], "mixed")] * 2 if is_bare else [scale, positive]
        outputs = layout.output("result[0]") + ", result[1:3]" * is_training
        call.op(x, scale, scale, *statistics, outputs=outputs, exponential_avg_factor=share, **attributes)
        return
    call.let("x", x)
    for name, given in (("scale", scale), ("mean", scale), ("variance", positive)):
        call.let(name, given, '"float32"')
    settings = {**attributes, "is_training": is_training}
    forward = "tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=scale, mean=mean, variance=variance"
    call.lines.append(f"forward = {forward}, **{settings})")
    # TensorFlow's own gradient passes on these.
    reserves = ("forward[3]", "forward[4]") if is_training else ("mean", "variance")
    inputs = map(Code, ("x", "scale", *reserves, "forward[5]"))
    call.op(x, *inputs, outputs=f"{layout.output('result[0]')}, result[1:3]", **attributes)


@calls_of("DepthToSpace SpaceToDepth")
def blocks(call: Call) -> None:
    layout, block = Layout(call), call.pick("block_size", (2, 3, 4))
    batch, height, width, channels = call.shape("x", 4, 4, 100)
    spread, stacked = (1, block**2) if call.name == "DepthToSpace" else (block, 1)
    x = layout.image([batch, height * spread, width * spread, channels * stacked])
    call.op(x, outputs=layout.output(), block_size=block, data_format=layout.name)


@calls_of("ResizeBilinear")
def resize(call: Call) -> None:
    size = [call.size(side, 5, 17, least=1) for side in ("height", "width")]
    call.op(call.values(call.shape("x", 4, 4, 300), FINITE), size)

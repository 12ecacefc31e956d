"""Elementwise ops, reductions, matrix products and the ops over classes."""

from __future__ import annotations

from typing import Any

from opmatrix.sweep.call import FINITE, Call, Values
from opmatrix.sweep.strategies.table import calls_of

_SLOPES = (0.25, 0.0, 1.0, -0.5, 2.0)


@calls_of("Abs Erf Exp Floor L2Loss LogicalNot Neg OnesLike Reciprocal Relu Relu6 Sigmoid Sign Snapshot")
@calls_of("Log Log1p Rsqrt Sqrt Square Tanh ZerosLike")
def unary(call: Call) -> None:
    call.op(call.values(call.shape("x")))


@calls_of("LeakyRelu")
def leaky_relu(call: Call) -> None:
    call.op(call.values(call.shape("x")), alpha=call.pick("alpha", _SLOPES))


@calls_of("Cast")
def cast(call: Call) -> None:
    call.widens = False
    # A float that an integer cannot hold has no defined cast.
    is_bounded = "float" in call.dtype and "int" in call.type("DstT")
    shape = call.shape("x")
    call.op(call.values(shape, ("mixed", "whole", "small")) if is_bounded else call.values(shape))


@calls_of("LeakyReluGrad Relu6Grad ReluGrad RsqrtGrad SigmoidGrad TanhGrad")
def unary_gradient(call: Call) -> None:
    x = call.values(call.shape("x"), FINITE)
    call.op(x, x, alpha=call.pick("alpha", _SLOPES) if call.name == "LeakyReluGrad" else None)


@calls_of("Add AddV2 Div DivNoNan Maximum Minimum Mul Pow RealDiv SquaredDifference Sub TruncateDiv")
@calls_of("Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr NotEqual")
def binary(call: Call) -> None:
    shape = call.shape("result")
    x, y = (call.broadcast_from(name, shape) for name in "xy")
    if "incompatible_shape_error" in call.definition.flags and call.rarely("shapes clash", 12):
        x, y = [*x, 2], [*y, 3]
    call.op(call.values(x), call.values(y, name="y values"))


@calls_of("AddN")
def add_n(call: Call) -> None:
    call.op([call.values(call.shape("x"))] * call.pick("count", (2, 1, 3, 4, 9)))


@calls_of("Select")
def select(call: Call) -> None:
    x = call.values(call.shape("x"))
    condition = x.shape[: call.pick("condition rank", (len(x.shape), 1, 0))]
    call.op(Values(condition, "mixed"), x, x)


@calls_of("SelectV2")
def broadcasting_select(call: Call) -> None:
    shape = call.shape("result")
    call.op(*(call.values(call.broadcast_from(name, shape)) for name in ("condition", "t", "e")))


@calls_of("BiasAdd BiasAddV1 BiasAddGrad")
def bias(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=2))
    layout = "NHWC" if call.name == "BiasAddV1" else call.pick("data_format", ("NHWC", "NCHW"))
    bias = call.values([x.shape[-1 if layout == "NHWC" else 1]])
    # The CPU's kernel of TensorFlow 2.5 gets several shapes of this gradient wrong.
    if call.name == "BiasAddGrad" and layout == "NCHW" and call.for_the_cpu():
        call.returns(f"tf.reduce_sum({call.let('out_backprop', x)}, {[0, *range(2, len(x.shape))]})")
    else:
        call.op(x, bias, data_format=layout)


@calls_of("Max Mean Min Prod Sum")
def reduction(call: Call) -> None:
    shape = call.shape("x")
    rank, axes = len(shape), {}
    for place in range(call.pick("axes", [count for count in (1, 0, 1, 2, 2, 3, 4, 6) if count <= rank])):
        axis = call.axis(f"axis {place}", rank, place)
        axes[axis % rank] = axis
    listed: Any = list(axes.values())
    if len(listed) == 1 and call.rarely("scalar axis"):
        listed = listed[0]
    elif listed and call.rarely("repeated axis", 20):
        listed.append(listed[0])
    # A long product overflows or not by the order of its factors.
    is_long_product = call.name == "Prod" and any(size > 8 for size in shape)
    call.op(Values(shape, "whole") if is_long_product else call.values(shape), listed)


@calls_of("ArgMax ArgMin")
def position(call: Call) -> None:
    x = call.values(call.shape("x", least_rank=1), FINITE)
    call.op(x, call.axis("axis", len(x.shape)))


def matrices(call: Call, turned: tuple[bool, bool], is_batched: bool, broadcasts: bool) -> list[list[int]]:
    """The shapes of two factors, and of their product."""
    batch = call.shape("batch", most_rank=4, most=24) if is_batched else []
    rows, terms, columns = (
        call.size(name, size, 33) for size, name in enumerate(("rows", "terms", "columns"), 2)
    )
    x, y = (call.broadcast_from(name, batch) if broadcasts else batch for name in "xy")
    return [
        [*x, *([terms, rows] if turned[0] else [rows, terms])],
        [*y, *([columns, terms] if turned[1] else [terms, columns])],
        [*batch, rows, columns],
    ]


@calls_of("MatMul BatchMatMul BatchMatMulV2")
def product(call: Call) -> None:
    first, second = ("transpose_a", "transpose_b") if call.name == "MatMul" else ("adj_x", "adj_y")
    turned = call.flag(first), call.flag(second)
    x, y, _ = matrices(call, turned, call.name != "MatMul", call.name.endswith("V2"))
    call.op(call.values(x, FINITE), call.values(y, FINITE))


@calls_of("LogSoftmax Softmax")
def softmax(call: Call) -> None:
    call.op(call.values(call.shape("x", least_rank=1)))


@calls_of("SoftmaxCrossEntropyWithLogits")
def cross_entropy(call: Call) -> None:
    shape = call.shape("result", 2, 2)
    logits, labels = (call.broadcast_from(name, shape) for name in ("logits", "labels"))
    call.op(call.values(logits), Values(labels, "positive"))


@calls_of("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(call: Call) -> None:
    rows, classes = call.shape("logits", 2, 2)
    call.op(call.values([rows, classes]), call.indices([rows], [classes]))


@calls_of("TopKV2")
def top_k(call: Call) -> None:
    shape = [
        *call.shape("batch", most_rank=5, most=36),
        call.pick("classes", (5, 1, 2, 3, 16, 17, 33, 40, 0)),
    ]
    k = call.pick("k", [k for k in (2, 1, 3, 16, 17, 32, 33, shape[-1], 0) if k <= shape[-1]])
    outputs = "result" if call.flag("sorted") else "np.sort(result[0])"
    call.op(call.values(shape, FINITE), k, outputs=outputs)


@calls_of("InTopKV2")
def in_top_k(call: Call) -> None:
    rows, classes = call.shape("predictions", 2, 2)
    k = call.pick("k", (1, 2, 3, classes, classes + 1, 17, 0))
    targets = call.indices([rows], [classes + 2 * call.rarely("unknown classes")])
    call.op(call.values([rows, classes]), targets, k)

"""Small graphs around each pattern that the plugin's graph pass fuses, and near misses of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opmatrix.sweep.call import Call, Values
from opmatrix.sweep.choices import Shape
from opmatrix.sweep.strategies.arithmetic import matrices
from opmatrix.sweep.strategies.images import Layout, window
from opmatrix.sweep.strategies.table import graphs_of

_ACTIVATIONS = ("", "", "", "relu", "relu", "relu", "relu6", "elu", "leaky_relu", "tanh", "sigmoid")
# Each update as Keras 2 writes it, with the slots that it keeps.
_ADAM = """
step = tf.cast(count + 1, dtype)
alpha = lr * tf.sqrt(1 - tf.pow(tf.cast(0.875, dtype), step)) / (1 - tf.pow(tf.cast(0.75, dtype), step))
m.assign_add((g - m) * (1 - 0.75))
v.assign_add((tf.square(g) - v) * (1 - 0.875))
"""
_MOMENTUM = "m.assign(-g * lr + m * tf.cast(0.75, dtype))\n"
_UPDATES = {
    "adagrad": "v.assign_add(g * g)\nw.assign_sub(lr * g / tf.sqrt(v + EPSILON))",
    "adam": _ADAM + "w.assign_sub((m * alpha) / (tf.sqrt(v) + EPSILON))",
    "amsgrad": _ADAM
    + "peak.assign(tf.maximum(peak, v))\nw.assign_sub((m * alpha) / (tf.sqrt(peak) + EPSILON))",
    "momentum": _MOMENTUM + "w.assign_add(m)",
    "nesterov": _MOMENTUM + "w.assign_add(-g * lr + m * tf.cast(0.75, dtype))",
    "rmsprop": """
v.assign(0.75 * v + (1 - 0.75) * tf.square(g))
m.assign(0.5 * m + lr * g * tf.math.rsqrt(v + EPSILON))
w.assign_add(-m)""",
}
_OTHER_WORDS = {
    "0.75": "0.625", "0.875": "0.9375", "0.5": "0.25", "1": "2", "+": "*", "-": "+", "m": "w", "v": "w",
    "g": "(2 * g)", "lr": "(2 * lr)", "assign_add": "assign", "assign_sub": "assign_add",
}  # fmt: skip


def _with_bias(call: Call, product: str, channels: int, layout: Layout | None = None) -> None:
    """Ends a graph in which a bias and an activation follow the `product` of x and w."""
    call.mode = "graph"
    is_first = bool(layout and layout.is_first)
    form = call.pick(
        "bias", ("bias_add", "bias_add", "bias_add", "added", "added first", "reshaped", "scalar", "twice")
    )
    call.let("b", Values([] if form == "scalar" else [channels], "mixed"))
    b = "b[:, None, None]" if is_first and form != "scalar" else "b"
    if form == "reshaped":
        # As Keras 3 adds the bias of a convolution.
        b = f"tf.reshape(b, {layout.ordered([1, 1, 1, channels]) if layout else [1, channels]})"
    bias_add = f'tf.nn.bias_add({{}}, b, "{"NCHW" if is_first else "NHWC"}")'.format
    sums = {
        "bias_add": bias_add("product"),
        "twice": bias_add(bias_add("product")),
        "added first": f"{b} + product",
    }
    steps = [f"product = {product}", f"sums = {sums.get(form, f'product + {b}')}"]
    activation = call.pick("activation", _ACTIVATIONS)
    steps.append(f"y = tf.nn.{activation}(sums)" if activation else "y = sums")
    results = [call.pick("afterwards", ("2 * y", "2 * y", "y", "y + product", "y * sums"))]
    results += [name for name in ("product", "sums") if call.rarely(f"{name} is returned", 8)]
    call.lines += [
        "def graph(x, w, b):",
        *(f"    {step}" for step in steps),
        f"    return [{', '.join(results)}]",
    ]
    if call.dtype == "float32" and not layout and call.rarely("training", 8):
        return call.returns("in_a_graph(lambda *inputs: gradients_of(graph, *inputs), x, w, b)")
    result = "tf.function(graph, autograph=False)(x, w, b)"
    return call.returns(f"[{layout.output('y')} for y in {result}]" if layout else result)


def _matrix_graph(call: Call, op: str, flags: Sequence[str], inputs: str) -> None:
    turned = call.rarely(flags[0], 3), call.rarely(flags[1], 3)
    x, w, result = matrices(call, turned, op != "MatMul", True)
    call.let("x", Values(x, "mixed"))
    call.let("w", Values(w, "mixed"))
    settings = "".join(f", {flag}=True" for flag, is_set in zip(flags, turned) if is_set)
    _with_bias(call, f"tf.raw_ops.{op}({inputs}{settings})", result[-1])


@graphs_of("workloads/fusion-matmul", "_FusedMatMul")
def dense(call: Call) -> None:
    _matrix_graph(call, "MatMul", ("transpose_a", "transpose_b"), "a=x, b=w")


@graphs_of("workloads/fusion-batch-matmul", "_FusedBatchMatMulV2")
def batched_dense(call: Call) -> None:
    _matrix_graph(call, "BatchMatMulV2", ("adj_x", "adj_y"), "x=x, y=w")


@graphs_of("workloads/fusion-conv", "_FusedConv2D")
def convolution(call: Call) -> None:
    layout = Layout(call)
    moves = window(call, layout, dilates=True, pads=True)
    batch, inputs, outputs = (call.size(name, size, 5) for size, name in enumerate(("batch", "in", "out"), 2))
    groups = call.pick("groups", (1, 1, 1, 2))
    call.let("x", layout.image([batch, *moves.image, inputs * groups], ("mixed",)))
    call.let("w", Values([*moves.sizes, inputs, outputs * groups], "mixed"))
    _with_bias(call, f"tf.raw_ops.Conv2D(input=x, filter=w, **{moves.attributes})", outputs * groups, layout)


@graphs_of("workloads/fusion-adagrad", "ResourceApplyAdagradV2")
def optimizer(call: Call) -> None:
    """All the optimizers that the pass knows, for one or several variables."""
    call.mode = "graph"
    update = _UPDATES[call.pick("optimizer", list(_UPDATES))].strip()
    update = _near_miss(call, update.replace("EPSILON", str(call.pick("epsilon", (1e-7, 1e-7, 0.25)))))
    slots = [name for name in ("w", "m", "v", "peak") if f"{name}.assign" in update]
    count = call.pick("variables", (1, 1, 2, 3))
    shapes: list[Shape] = [call.shape(f"variable {place}", most_rank=4, most=60) for place in range(count)]
    listed = ", ".join(slots)
    has_own_rates = count > 1 and call.rarely("a rate for each", 3)
    rates = (
        f"[tf.Variable(2.0**-n) for n in range({count})]"
        if has_own_rates
        else f"[tf.Variable(0.125)] * {count}"
    )
    call.lines += [
        f"shapes = {shapes}",
        'count = tf.Variable(2, dtype="int64")',
        f"rates = {rates}",
        f"slots = range({len(slots)})",
        'state = [[tf.Variable(values(shape, dtype, "positive", n)) for n in slots] for shape in shapes]',
        "def graph(*slopes):",
        f"    for g, rate, [{listed}] in zip(slopes, rates, state):",
        "        lr = tf.cast(rate, dtype)",
        *(f"        {line}" for line in update.splitlines()),
        "    count.assign_add(1)",
        f"    return {call.pick('afterwards', ('[]', '[]', '[]', '2 * w', f'2 * {slots[-1]}', '2 * g'))}",
        f'slopes = [values(s, dtype, "mixed", {9 + call.seed()} + n) for n, s in enumerate(shapes)]',
    ]
    call.returns("tf.function(graph, autograph=False)(*slopes)", "state", "slopes")


def _near_miss(call: Call, update: str) -> str:
    """Changes one number, one operator or one name, so that the fused kernel's formula is no longer right."""
    if not call.rarely("near miss", 3):
        return update
    words = re.finditer(r"\b(?:[\d.]+|assign_\w+|g|lr)\b|(?<= )[+-](?= )|\b[mv]\b(?!\.)", update)
    spots = [word for word in words if word[0] in _OTHER_WORDS]
    spot = spots[call.pick("changed word", range(len(spots)))]
    return update[: spot.start()] + _OTHER_WORDS[spot[0]] + update[spot.end() :]

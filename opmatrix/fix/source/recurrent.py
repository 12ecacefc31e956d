"""Ways round the faults of Metal's LSTM and GRU kernels, for one layer in one direction, as in Keras.

An op and its gradient must be mended alike, so each way depends only on the release and the attributes.
"""

from __future__ import annotations

import functools
from typing import Any

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending
from opmatrix.faults.recurrent import BACKWARD_RNNS, FORWARD_RNNS
from opmatrix.fix.source.kernels import _definition, _eager, tf
from opmatrix.fix.source.launches import _faults_of, _plain_attributes
from opmatrix.fix.source.stepwise import _is_lstm_node, _step_by_step, _time_axis, _weights_of
from opmatrix.fix.source.tracing import _add_op, _unmended

_RECURRENT_OPS = (*FORWARD_RNNS, *BACKWARD_RNNS)
_GRU_ACTIVATIONS = {
    f"{side}{state}{part}"
    for side in ("input", "output")
    for state in ("", "_h")
    for part in ("", "_backprop")
}
# A gate whose input is this large is fully open, whatever the state adds. It fits float16.
_WIDE_OPEN = 10000


def _recurrent_faults(node: Any) -> list[Fault]:
    """Those that the op or its gradient can meet, with those of the op itself first."""
    forward = node.op.replace("Backprop", "")
    ops = dict.fromkeys([node.op, forward, forward.replace("RNN", "RNNBackprop")])
    attributes = {"is_training": True, **_plain_attributes(node)}
    return [
        fault for op in ops for fault in _faults_of(op) if fault.holds(Launch(op, attributes)) is not False
    ]


def _is_as_in_keras(node: Any) -> bool:
    attributes = _plain_attributes(node)
    form = (attributes["direction"], attributes["input_mode"], attributes.get("num_proj", 0))
    return attributes["rnn_mode"] in ("lstm", "gru") and form == ("unidirectional", "linear_input", 0)


def _recurrent_way(node: Any) -> tuple[Any, ...]:
    """The replacement and its settings."""
    is_gradient = "Backprop" in node.op
    # The loop reserves nothing for the kernel's gradient, but its own gradient can follow the kernel.
    faults = [fault for fault in _recurrent_faults(node) if is_gradient or node.op in fault.kernels]
    if any(fault.mend is Mending.STEPWISE for fault in faults):
        return (_step_by_step,)
    return _around_the_kernel, is_gradient and _is_lstm_node(node) and _swaps_state_gradients(node.op)


def _around_the_kernel(node: Any, inputs: list[Any], swaps: bool) -> list[Any]:
    """The kernel also runs over the padding, so the results are taken from each sequence's last real step.

    The padding may hold NaN, so it is left out by selecting, and never by multiplying.
    """
    if not node.op.endswith("V3"):
        return _lstm(node, inputs, swaps) if _is_lstm_node(node) else _gru(node, inputs)
    x, first_state, time = inputs[0], inputs[1], _time_axis(node)
    steps = tf.expand_dims(tf.range(1, tf.shape(x)[time] + 1)[:, None], 1 - time)
    lengths = tf.expand_dims(inputs[4][:, None], time)
    is_real, is_last, has_no_step = steps <= lengths, tf.equal(steps, lengths), tf.equal(lengths, 0)

    def only(condition: Any, values: Any) -> Any:
        return tf.where(condition, values, tf.zeros([], x.dtype))

    inputs[0], inputs[4] = only(is_real, x), tf.fill(tf.shape(inputs[4]), tf.shape(x)[time])
    if is_gradient := "Backprop" in node.op:
        of_output, of_state = inputs[8:10]
        inputs[8:10] = only(is_real, of_output) + only(is_last, of_state), tf.zeros_like(of_state)
    if _is_lstm_node(node):
        outputs = _lstm(node, inputs, swaps, tf.cast(steps > lengths, x.dtype))
    else:
        outputs = _gru(node, inputs)
    if is_gradient:
        outputs[1] += only(has_no_step, of_state)
    else:
        last = tf.reduce_sum(only(is_last, outputs[0]), time, keepdims=True)
        outputs[:2] = only(is_real, outputs[0]), tf.where(has_no_step, first_state, last)
    return outputs


def _as_in_training(node: Any, inputs: list[Any], **others: Any) -> list[Any]:
    """The kernel aborts outside training. Without dropout, that mode gives the same results."""
    value, is_training = tf.compat.v1.AttrValue, _plain_attributes(node).get("is_training", True)
    changed = {} if is_training else {"is_training": value(b=True), "dropout": value(f=0)}
    return list(_add_op(node, inputs, **changed, **others).outputs)


def _joined(*tensors: Any) -> Any:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def _lstm(node: Any, inputs: list[Any], swaps: bool, is_padding: Any = None) -> list[Any]:
    """The kernel reads only the state's bias, so that gets the sum of both."""
    features, units = tf.shape(inputs[0])[2], tf.shape(inputs[1])[2]
    of_input, of_state, input_bias, state_bias = _weights_of(inputs[3], 4, features, units)
    if is_padding is not None:
        # One more input marks the padding, and there shuts the input gate and opens the forget gate.
        marker = tf.constant([-_WIDE_OPEN, _WIDE_OPEN, 0, 0], inputs[0].dtype, [4, 1, 1])
        of_input = tf.concat([of_input, marker + tf.zeros_like(input_bias)], 2)
        inputs[0] = tf.concat([inputs[0], is_padding], 2)
    inputs[3] = _joined(of_input, of_state, tf.zeros_like(input_bias), input_bias + state_bias)
    outputs = _as_in_training(node, inputs)
    if "Backprop" in node.op:
        of_input, of_state, _, of_bias = _weights_of(outputs[3], 4, tf.shape(inputs[0])[2], units)
        if is_padding is not None:
            outputs[0], of_input = outputs[0][:, :, :-1], of_input[:, :, :-1]
        outputs[3] = _joined(of_input, of_state, of_bias, of_bias)
        if swaps:
            outputs[1], outputs[2] = outputs[2], outputs[1]
    return outputs


def _gru(node: Any, inputs: list[Any]) -> list[Any]:
    """The kernel gets no biases, since it drops one and misplaces the other.

    They become the weights of one more input and of one more unit, both of which are always 1.
    """
    definition, dtype = _definition(node.op), inputs[0].dtype
    features, units = tf.shape(inputs[0])[2], tf.shape(inputs[1])[2]
    of_input, of_state, input_bias, state_bias = _weights_of(inputs[3], 3, features, units)
    of_input, of_state = tf.concat([of_input, input_bias], 2), tf.concat([of_state, state_bias], 2)
    # The new unit keeps its value because its update and reset gates are wide open.
    new_unit = tf.concat(
        [tf.zeros([3, 1, features], dtype), tf.constant([_WIDE_OPEN, _WIDE_OPEN, 0], dtype, [3, 1, 1])], 2
    )
    inputs[3] = _joined(
        tf.concat([of_input, new_unit], 1),
        tf.concat([of_state, tf.zeros([3, 1, units + 1], dtype)], 1),
        tf.zeros([6 * (units + 1)], dtype),
    )
    # With the batch first, release 0.4.0 uses a private call of Metal, and its gradient comes out wrong.
    layout = {"time_major": tf.compat.v1.AttrValue(b=True)} if _time_axis(node) else {}

    def turned(tensor: Any) -> Any:
        return tf.transpose(tensor, [1, 0, 2]) if layout else tensor

    for place, argument in enumerate(definition.input_arg):
        if argument.name in _GRU_ACTIVATIONS:
            column = tf.concat([tf.shape(inputs[place])[:2], [1]], 0)
            fill = tf.constant(0 if argument.name.endswith("backprop") else 1, dtype)
            inputs[place] = turned(tf.concat([inputs[place], tf.fill(column, fill)], 2))
    outputs = [
        turned(output[:, :, :-1]) if argument.name in _GRU_ACTIVATIONS else output
        for argument, output in zip(definition.output_arg, _as_in_training(node, inputs, **layout))
    ]
    if "Backprop" in node.op:
        of_input, of_state = (
            part[:, :-1] for part in _weights_of(outputs[3], 3, features + 1, units + 1)[:2]
        )
        outputs[3] = _joined(
            of_input[:, :, :-1], of_state[:, :, :-1], of_input[:, :, -1:], of_state[:, :, -1:]
        )
    return outputs


@functools.lru_cache(maxsize=None)
def _swaps_state_gradients(op: str) -> bool:
    """Swapping them back would spoil a kernel that is right, so this tries the kernel on one unit."""

    def gradient_of_h(x: Any, h: Any, c: Any, parameters: Any) -> Any:
        forward = getattr(tf.raw_ops, op.replace("Backprop", ""))
        lengths = {"sequence_lengths": [1]} if op.endswith("V3") else {}
        cell = forward(input=x, input_h=h, input_c=c, params=parameters, **lengths)[2]
        return tf.gradients(cell, h)[0]

    with _eager.eager_mode():
        zeros = [tf.constant(0.0, shape=shape) for shape in ([1, 1, 1], [1, 1, 1], [1, 1, 1], [16])]
        # With weights of 0, the new cell does not depend on h.
        return bool(_unmended(gradient_of_h, *zeros).numpy().any())

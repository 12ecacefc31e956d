"""An LSTM or GRU of one layer and one direction, as a loop of ordinary ops."""

from __future__ import annotations

from typing import Any

from opmatrix.fix.source.kernels import _CPU, _attributes, _definition, tf


def _is_lstm_node(node: Any) -> bool:
    return bool(_attributes(node)["rnn_mode"].s == b"lstm")


def _time_axis(node: Any) -> int:
    return int(node.op.endswith("V3") and not _attributes(node)["time_major"].b)


def _weights_of(flat: Any, gates: int, features: Any, units: Any) -> list[Any]:
    """For each gate: the weights of the input, those of the state, the input's bias and the state's."""
    parts, start = [], 0
    for width in (features, units, 1):
        parts.append(tf.reshape(flat[start : start + gates * units * width], [gates, units, width]))
        start += gates * units * width
    # With more than one layer too much is left, and the op stops here.
    return [*parts, tf.reshape(flat[start:], [gates, units, 1], name="metalfix_mends_only_one_layer")]


def _step_by_step(node: Any, inputs: list[Any]) -> list[Any]:
    """The gradient repeats the forward pass, so it needs nothing that a kernel reserved."""
    definition = _definition(node.op)
    named = {argument.name: tensor for argument, tensor in zip(definition.input_arg, inputs)}
    sources = [tf.identity(tensor) for tensor in inputs[:4]]
    outputs = _loop_over_steps(node, sources, named.get("sequence_lengths"))
    if "Backprop" not in node.op:
        reserved = [tf.zeros([0], each.type or inputs[0].dtype) for each in definition.output_arg[3:]]
        return [*outputs[:2], outputs[2] if _is_lstm_node(node) else tf.zeros([], inputs[0].dtype), *reserved]
    upstream = [named[f"output{part}_backprop"] for part in ("", "_h", "_c")[: len(outputs)]]
    return list(tf.gradients(outputs, sources, upstream, unconnected_gradients="zero"))


def _step_by_step_on_the_cpu(node: Any, inputs: list[Any]) -> list[Any]:
    with tf.device(_CPU):
        return _step_by_step(node, inputs)


def _loop_over_steps(node: Any, sources: list[Any], lengths: Any) -> list[Any]:
    """The sequence of outputs, and the last states."""
    x, h, c, flat = sources
    gates = 4 if _is_lstm_node(node) else 3
    order = [1, 0, 2] if _time_axis(node) else [0, 1, 2]
    x, zero = tf.transpose(x, order), tf.zeros([], x.dtype)
    steps, batch, features = tf.unstack(tf.shape(x), 3)
    units = tf.shape(h)[2]
    of_input, of_state, input_bias, state_bias = (
        tf.transpose(tf.reshape(part, [gates * units, tf.shape(part)[2]]))
        for part in _weights_of(flat, gates, features, units)
    )
    lengths = tf.fill([batch], steps) if lengths is None else lengths
    is_real = tf.range(steps)[:, None, None] < tf.reshape(lengths, [1, batch, 1])
    from_inputs = tf.reshape(tf.where(is_real, x, zero), [steps * batch, features]) @ of_input + input_bias

    def step(states: Any, given: Any) -> Any:
        from_input, counts = given
        from_state = states[0] @ of_state + state_bias
        if gates == 4:
            enter, forget, candidate, leave = tf.split(from_input + from_state, 4, 1)
            cell = tf.sigmoid(forget) * states[1] + tf.sigmoid(enter) * tf.tanh(candidate)
            fresh = [tf.sigmoid(leave) * tf.tanh(cell), cell]
        else:
            update, reset, candidate = zip(tf.split(from_input, 3, 1), tf.split(from_state, 3, 1))
            new = tf.tanh(candidate[0] + tf.sigmoid(reset[0] + reset[1]) * candidate[1])
            fresh = [new + tf.sigmoid(update[0] + update[1]) * (states[0] - new)]
        return [tf.ensure_shape(tf.where(counts, new, old), old.shape) for new, old in zip(fresh, states)]

    first = [tf.reshape(state, [batch, units]) for state in (h, c)[: gates - 2]]
    states = tf.scan(step, (tf.reshape(from_inputs, [steps, batch, gates * units]), is_real), first)
    sequence = tf.transpose(tf.where(is_real, states[0], zero), order)
    return [sequence, *(tf.reshape(state[-1], tf.shape(h)) for state in states)]

"""The CudnnRNN ops in plain ops, since the CPU has no kernel for them. One layer in one direction."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe

from opmatrix.worker.program.operations import Operation

RECURRENT_OPS = tuple(f"CudnnRNN{kind}{version}" for kind in ("", "Backprop") for version in ("", "V2", "V3"))
GATES = {b"lstm": 4, b"gru": 3}


def run_recurrent(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    attributes = operation.attributes
    given = {name: tensor for (name, _), tensor in zip(operation.inputs, inputs)}
    is_plain = (attributes["direction"], attributes["input_mode"]) == (b"unidirectional", b"linear_input")
    is_plain &= attributes["rnn_mode"] in GATES and 1 in given["input_h"].shape[:2]
    if not is_plain or attributes["dropout"] or attributes.get("num_proj"):
        raise NotImplementedError("the CPU has no kernel for this kind of recurrent layer")
    sources = [given[name] for name in ("input", "input_h", "input_c", "params")]
    with _recording(), tf.GradientTape() as tape:
        tape.watch(sources if "Backprop" in operation.op else [])
        results = _forward(attributes, given.get("sequence_lengths"), *sources)
    if "Backprop" not in operation.op:
        reserves = [tf.zeros([0], dtype) for _, dtype in operation.outputs[3:]]
        return [*results, *[tf.zeros_like(given["input_c"])] * (3 - len(results)), *reserves]
    upstream = [given[f"{name}_backprop"] for name in ("output", "output_h", "output_c")][: len(results)]
    return list(tape.gradient(results, sources, upstream, unconnected_gradients="zero"))


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    """TensorFlow stops all tapes while it calls a function."""
    was_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped()
    pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
    try:
        yield
    finally:
        if was_stopped:
            pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def _forward(attributes: Any, lengths: Any, sequence: Any, hidden: Any, cell: Any, params: Any) -> list[Any]:
    """Keras gives Metal a GRU's update gate before its reset gate."""
    gates, time_axis = GATES[attributes["rnn_mode"]], 0 if attributes.get("time_major", True) else 1
    features, units = sequence.shape[-1], hidden.shape[-1]
    width = gates * units
    kernel, recurrent, bias, recurrent_bias = tf.split(
        params, [width * features, width * units, width, width]
    )
    from_inputs = tf.tensordot(sequence, tf.reshape(kernel, [width, features]), [[2], [1]]) + bias
    recurrent = tf.transpose(tf.reshape(recurrent, [width, units]))
    state = [tf.reshape(one, [-1, units]) for one in ([hidden, cell] if gates == 4 else [hidden])]
    outputs = []
    for time, from_input in enumerate(tf.unstack(from_inputs, axis=time_axis)):
        from_state = state[0] @ recurrent + recurrent_bias
        if gates == 4:
            enter, forget, candidate, leave = tf.split(from_input + from_state, 4, axis=1)
            new_cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(candidate)
            new = [tf.sigmoid(leave) * tf.tanh(new_cell), new_cell]
        else:
            update, reset = tf.split(tf.sigmoid(from_input + from_state)[:, : 2 * units], 2, axis=1)
            candidate = tf.tanh(from_input[:, 2 * units :] + reset * from_state[:, 2 * units :])
            new = [update * state[0] + (1 - update) * candidate]
        is_inside = True if lengths is None else time < lengths[:, None]
        state = [tf.where(is_inside, after, before) for after, before in zip(new, state)]
        outputs.append(tf.where(is_inside, new[0], tf.zeros_like(new[0])))
    return [tf.stack(outputs, time_axis), *(tf.reshape(one, hidden.shape) for one in state)]

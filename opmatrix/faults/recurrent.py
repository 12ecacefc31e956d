"""Faults of the kernels behind LSTM and GRU layers."""

from __future__ import annotations

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import FROM_ITS_CELL, Fault, Mending

FORWARD_RNNS = ("CudnnRNNV3", "CudnnRNN", "CudnnRNNV2")
BACKWARD_RNNS = ("CudnnRNNBackpropV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2")
_RUNS_OVER_PADDING = (
    "The kernel never passes the lengths of the sequences on to MPSGraph, so it also runs over the padding."
)
_MASKED = (
    "layer with its default settings gets sequences that are padded at the end and masked, as after Masking "
    "or Embedding(mask_zero=True)."
)


def _is_lstm(op: Launch) -> bool:
    return bool(op["rnn_mode"] == "lstm")


def _is_gru(op: Launch) -> bool:
    return bool(op["rnn_mode"] == "gru")


def _is_padded(op: Launch) -> bool:
    return any(length < op.size(0, 0 if op["time_major"] else 1) for length in op.value(4))


OF_RECURRENT_KERNELS = (
    Fault(
        id="gru-ignores-input-bias",
        title="GRU ignores its input bias",
        trigger="A GRU layer with its default settings is trained, or has biases that are not zero.",
        cause="A GRU has one bias for its input and one for its state. The kernel hands MPSGraph only the "
        "second, and in the place of the first, so that the reset gate does not scale it either.",
        ordinary=True,
        signs=("learns-badly",),
        kernels=FORWARD_RNNS,
        when=_is_gru,
        program="""result = tf.keras.layers.GRU(1, bias_initializer="ones")(tf.zeros([1, 1, 1]))""",
        right=[[0.11378]],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-ignores-mask",
        title="LSTM ignores its mask",
        trigger=f"An LSTM {_MASKED}",
        cause=_RUNS_OVER_PADDING,
        ordinary=True,
        signs=("learns-badly",),
        kernels=("CudnnRNNV3",),
        when=lambda op: _is_lstm(op) and _is_padded(op),
        ordinary_data=True,
        program="""
            layer = tf.keras.layers.LSTM(1, kernel_initializer="ones", recurrent_initializer="ones")
            padded = layer(tf.ones([1, 2, 1]), mask=tf.constant([[True, False]]))
            result = padded - layer(tf.ones([1, 1, 1]))
        """,
        right=[[0]],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="gru-ignores-mask",
        title="GRU ignores its mask",
        trigger=f"A GRU {_MASKED}",
        cause=_RUNS_OVER_PADDING,
        ordinary=True,
        signs=("learns-badly",),
        kernels=("CudnnRNNV3",),
        when=lambda op: _is_gru(op) and _is_padded(op),
        ordinary_data=True,
        program="""
            layer = tf.keras.layers.GRU(1, kernel_initializer="ones", recurrent_initializer="ones")
            result = layer(tf.ones([1, 2, 1]), mask=tf.constant([[True, False]]))
        """,
        right=[[0.204824]],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-swaps-state-gradients",
        title="LSTM swaps the gradients of its two initial states",
        trigger="Training flows back through the `initial_state` of an LSTM layer, as from a decoder into "
        "its encoder.",
        cause="The kernel takes MPSGraph's gradients of the initial state and the initial cell in the wrong "
        "order.",
        signs=("learns-badly",),
        kernels=BACKWARD_RNNS,
        when=lambda op: _is_lstm(op) and op.uses(1, 2),
        program="""
            layer = tf.keras.layers.LSTM(1, recurrent_initializer="zeros")
            h, c = tf.zeros([1, 1]), tf.zeros([1, 1])
            with tf.GradientTape() as tape:
                tape.watch([h, c])
                output = layer(tf.zeros([1, 2, 1]), initial_state=[h, c])
            result = tape.gradient(output, h)
        """,
        right=[[0]],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-misorders-gates",
        title="LSTM reads its gates in the wrong order",
        trigger="An LSTM layer with its default settings runs. Weights that it learns on the GPU give other "
        "results on the CPU.",
        cause="Keras stores the gates as input, forget, cell, output. The kernel reads them as cell, input, "
        "forget, output.",
        ordinary=True,
        kernels=FORWARD_RNNS,
        when=_is_lstm,
        program="""
            layer, x = tf.keras.layers.LSTM(1), tf.zeros([1, 1, 1])
            layer(x)
            layer.weights[2].assign([0, 0, 1, 0])
            result = layer(x)
        """,
        right=[[0.1817]],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="gru-miscalculates-gradients",
        title="GRU has wrong gradients",
        trigger="A GRU layer with its default settings is trained.",
        cause="The kernel multiplies the candidate state by the update gate once too often in that gate's "
        "gradient.",
        ordinary=True,
        signs=("learns-badly",),
        kernels=BACKWARD_RNNS,
        when=_is_gru,
        program="""
            layer = tf.keras.layers.GRU(1, kernel_initializer="ones", recurrent_initializer="zeros")
            x = tf.ones([1, 2, 1])
            with tf.GradientTape() as tape:
                tape.watch(x)
                output = layer(x)
            result = tape.gradient(output, x)
        """,
        right=[[[-0.026896], [0.003481]]],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="gru-swaps-biases",
        title="GRU swaps its two biases",
        trigger="A GRU layer with its default settings has different biases for its input and its state, as "
        "after training.",
        cause="The kernel adds the state's bias to the product of the input, and the input's bias to the "
        "product of the state, which the reset gate then scales.",
        ordinary=True,
        kernels=FORWARD_RNNS,
        when=_is_gru,
        program="""
            layer, x = tf.keras.layers.GRU(1, recurrent_initializer="zeros"), tf.zeros([1, 1, 1])
            layer(x)
            layer.weights[2].assign([[0, 0, 0.5], [0, 0, 1]])
            result = layer(x)
        """,
        right=[[0.380797]],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="gru-shares-bias-gradient",
        title="GRU gives its two biases the same gradient",
        trigger="A GRU layer with its default settings is trained.",
        cause="The kernel computes one gradient for the biases, and returns it for both the input's and the "
        "state's. The state's should also be scaled by the reset gate.",
        ordinary=True,
        signs=("learns-badly",),
        kernels=BACKWARD_RNNS,
        when=_is_gru,
        program="""
            layer = tf.keras.layers.GRU(1, recurrent_initializer="zeros")
            with tf.GradientTape() as tape:
                output = layer(tf.zeros([1, 2, 1]))
            result = tape.gradient(output, layer.weights[2]).numpy()[:, 2]
        """,
        right=[0.75, 0.375],
        mend=Mending.REPLACED,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-drops-cell-gradient",
        title="LSTM drops the gradient of its final cell state",
        trigger="Training flows back through the cell state that an LSTM layer returns with "
        "`return_state=True`, as from a decoder into its encoder.",
        cause="The kernel multiplies that gradient by zero before it adds it.",
        signs=("learns-badly",),
        kernels=BACKWARD_RNNS,
        when=lambda op: _is_lstm(op) and any(op.value(10 if op.op.endswith("V3") else 9)),
        ordinary_data=True,
        program="""
            weights = {"kernel_initializer": "ones", "recurrent_initializer": "zeros"}
            layer, x = tf.keras.layers.LSTM(1, return_state=True, **weights), tf.zeros([1, 2, 1])
            with tf.GradientTape() as tape:
                tape.watch(x)
                cell = layer(x)[2]
            result = tape.gradient(cell, x)
        """,
        right=[[[0.365529], [0.5]]],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-skips-first-forget-gate",
        title="LSTM gives its initial cell state too large a gradient",
        trigger="Training flows back through the `initial_state` of an LSTM layer, as from a decoder into "
        "its encoder.",
        cause="The kernel returns the gradient of the cell state after the first step, without multiplying "
        "it by that step's forget gate.",
        signs=("learns-badly",),
        kernels=BACKWARD_RNNS,
        when=lambda op: _is_lstm(op) and op.uses(2),
        program="""
            layer = tf.keras.layers.LSTM(1, recurrent_initializer="zeros", unit_forget_bias=False)
            h, c = tf.zeros([1, 1]), tf.zeros([1, 1])
            with tf.GradientTape() as tape:
                tape.watch([h, c])
                output = layer(tf.zeros([1, 2, 1]), initial_state=[h, c])
            result = sum(tape.gradient(output, [h, c]))
        """,
        right=[[0.125]],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="lstm-ignores-input-bias",
        title="The raw LSTM op ignores its input bias",
        trigger="CudnnRNN gets parameters whose first set of biases is not zero, as those of a checkpoint "
        "from cuDNN are. The LSTM layer of Keras leaves that set at zero.",
        cause="The op has two sets of biases, which should be added. The kernel reads only the second.",
        kernels=FORWARD_RNNS,
        when=lambda op: _is_lstm(op) and any(op.value(3)[-8 * op.size(1, 2) : -4 * op.size(1, 2)]),
        program="""
            zeros, parameters = tf.zeros([1, 1, 1]), [0.0] * 8 + [1.0] * 4 + [0.0] * 4
            result = tf.raw_ops.CudnnRNN(input=zeros, input_h=zeros, input_c=zeros, params=parameters)[0]
        """,
        right=[[[0.369606]]],
        mend=Mending.REPLACED,
        remedy="Add the first set of biases to the second, and set the first to zero.",
    ),
    Fault(
        id="rnn-gradient-aborts-on-one-step",
        title="Training an LSTM or a GRU on sequences of one step aborts the process",
        trigger="An LSTM or GRU layer with its default settings is trained on sequences of length 1.",
        cause="The gradient's kernel slices off all steps but the last, which leaves no elements, and "
        "MPSGraph aborts on that.",
        kernels=BACKWARD_RNNS,
        when=lambda op: op.size(0, 0 if op.attributes.get("time_major", True) else 1) == 1,
        reason="crash",
        other_reasons=("unsound",),
        message="the result has no elements",
        program="""
            x, result = tf.zeros([1, 1, 1]), []
            for layer in (tf.keras.layers.LSTM(1), tf.keras.layers.GRU(1)):
                with tf.GradientTape() as tape:
                    tape.watch(x)
                    output = layer(x)
                result.append(tape.gradient(output, x).shape[1])
        """,
        right=[1, 1],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="gru-has-four-gates",
        title="GRU hands Metal an invalid graph",
        trigger="A GRU layer with its default settings runs.",
        cause="The kernel broadcasts the weights of the GRU's three gates to a shape with four, which an "
        "LSTM has.",
        ordinary=True,
        kernels=FORWARD_RNNS,
        when=_is_gru,
        reason="unsound",
        message="cannot be broadcast",
        certain=False,
        program="result = tf.keras.layers.GRU(1)(tf.zeros([1, 2, 1]))",
        right=[[0]],
        mend=Mending.STEPWISE,
        remedy=FROM_ITS_CELL,
    ),
    Fault(
        id="rnn-traps-outside-training",
        title="The raw recurrent ops abort the process outside training",
        trigger="CudnnRNN has is_training=False, as in inference with TensorFlow 1's CudnnLSTM. Keras always "
        "passes True.",
        cause="The kernel runs into a trap instruction after it has allocated an empty reserve space.",
        kernels=FORWARD_RNNS,
        when=lambda op: not op["is_training"],
        reason="crash",
        message="reaches a trap",
        program="""
            zeros = tf.zeros([1, 1, 1])
            inputs = {"input": zeros, "input_h": zeros, "input_c": zeros, "params": tf.zeros([16])}
            result = tf.raw_ops.CudnnRNN(**inputs, is_training=False)[0]
        """,
        right=[[[0]]],
        mend=Mending.REPLACED,
        remedy="Pass is_training=True.",
    ),
)

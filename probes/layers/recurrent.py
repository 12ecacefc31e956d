"""Recurrent layers. On a GPU, Keras gives LSTM and GRU one fused kernel, and another when they are masked."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, declare, probe

from .._arrays import normal, seed_weights
from .._layers import inner, layer, layer_variant

STEPS = (2, 3, 4)

for name in ("LSTM", "GRU"):
    layer(name, STEPS, units=3, fused=True)
    layer(name, STEPS, units=3, fused=True, variant="masked", call="masked")
    declare(
        f"layers/{name}",
        layer_variant(
            "workaround-cell",
            {"spec": inner("RNN", cell=inner(f"{name}Cell", units=3)), "inputs": [STEPS], "call": "masked"},
            gradient=True,
            modes=["graph"],
            workaround=f"Write `RNN({name}Cell(units))` for `{name}(units)`: the same layer, "
            "without the fused kernel.",
            mends=["default", "gradient", "masked", "masked-gradient"],
        ),
    )


@probe("layers/LSTM", "state-gradient", modes=["eager"])
def passed_state() -> Built:
    """Training flows back through the layer's states, as from a decoder into its encoder."""
    lstm = tf.keras.layers.LSTM(3, return_state=True)
    lstm.build(STEPS)
    seed_weights(lstm)

    def work(x: Any, *states: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(states)
            outputs = lstm(x, initial_state=list(states), training=True)
        return tape.gradient(outputs, states, output_gradients=outputs)

    return work, [normal(STEPS), normal((2, 3), seed=1), normal((2, 3), seed=2)]


layer("Bidirectional", STEPS, layer=inner("LSTM", units=3), fused=True)
layer("Bidirectional", STEPS, layer=inner("LSTM", units=3), fused=True, variant="masked", call="masked")
layer("Bidirectional", STEPS, layer=inner("GRU", units=3), fused=True, variant="gru")
layer("Bidirectional", STEPS, layer=inner("GRU", units=3), fused=True, variant="masked-gru", call="masked")
layer("RNN", STEPS, cell=inner("SimpleRNNCell", units=3), return_sequences=True)
layer("SimpleRNN", STEPS, units=3)

layer("GRUCell", (2, 2, 4), is_cell=True, units=3)
layer("LSTMCell", (2, 2, 4), is_cell=True, units=3)
layer("SimpleRNNCell", (2, 2, 4), is_cell=True, units=3)
layer("StackedRNNCells", (2, 2, 4), is_cell=True, cells=[inner("SimpleRNNCell", units=n) for n in (3, 2)])

layer("ConvLSTM1D", (2, 2, 3, 2), filters=2, kernel_size=2)
layer("ConvLSTM2D", (2, 2, 3, 3, 2), filters=2, kernel_size=2)
layer("ConvLSTM3D", (2, 2, 3, 2, 3, 2), filters=2, kernel_size=2)

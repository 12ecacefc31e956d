"""LSTM and GRU layers with their gradients, over tensors of shape [time, batch, features].

The options that the plugin never sets keep Apple's defaults: one direction, sigmoid gates and tanh.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from opmatrix.emulator.metal.operations.elementwise import sigmoid
from opmatrix.emulator.metal.operations.table import Array, DataType, assume, operation, require, shared


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """The properties of the descriptors of LSTM and GRU."""

    training: bool = False
    produce_cell: bool = False
    reset_after: bool = False


def _or_zeros(x: Array | None, *shape: int) -> Array:
    return np.zeros(shape, np.float32) if x is None else x.reshape(shape)


def _projected(x: Array, recurrent: Array, weights: Array | None, bias: Array | None, gates: int) -> Array:
    """What the input adds to the gates at every step."""
    require(
        x.ndim == 3 and recurrent.shape == (gates * recurrent.shape[-1], recurrent.shape[-1]), "bad shapes"
    )
    return (x if weights is None else x @ weights.T) + _or_zeros(bias, len(recurrent))


def _masks(mask: Array | None, x: Array, units: int) -> Array:
    return np.broadcast_to(np.float32(1) if mask is None else mask, (*x.shape[:2], units))


def _before(states: Array, initial: Array | None) -> Array:
    """The state that each step started from."""
    return np.concatenate([_or_zeros(initial, 1, *states.shape[1:]), states[:-1]])


def _outer_sum(gradient: Array, x: Array) -> Array:
    return np.tensordot(gradient, x, ((0, 1), (0, 1)))


def _gradients(
    x: Array, weights: Array | None, of_gates: Array, of_recurrent: Array, *rest: Any
) -> list[Array]:
    """Lists the gradients in Apple's order. `rest` pairs each further input with its gradient."""
    of_input = [of_gates] if weights is None else [of_gates @ weights, _outer_sum(of_gates, x)]
    further = [gradient.reshape(given.shape) for given, gradient in rest if given is not None]
    return [of_input[0], of_recurrent, *of_input[1:], *further]


def _one_for_each(*inputs: Array | None) -> list[DataType]:
    return shared(*inputs) * sum(given is not None for given in inputs)


@operation(
    "LSTMWithSourceTensor:recurrentWeight:inputWeight:bias:initState:initCell:mask:peephole:descriptor:name:",
    lambda *given: shared(*given) * (1 + given[-1].produce_cell + given[-1].training),
)
def lstm(
    x: Array, recurrent: Array, weights: Array | None, bias: Array | None, state: Array | None,
    cell: Array | None, mask: Array | None, peephole: Array | None, options: Recurrence,
) -> list[Array]:  # fmt: skip
    """The gates are in the order input, forget, cell, output."""
    assume(peephole is None, "an LSTM with a peephole")
    assume(options.produce_cell or not options.training, "the training of an LSTM that returns no cell")
    gates, units = _projected(x, recurrent, weights, bias, 4), recurrent.shape[1]
    h, c = _or_zeros(state, x.shape[1], units), _or_zeros(cell, x.shape[1], units)
    states, cells = np.empty((2, *x.shape[:2], units), gates.dtype)
    for step, kept in enumerate(_masks(mask, x, units)):
        i, f, z, o = np.split(gates[step] + (h * kept) @ recurrent.T, 4, -1)
        i, f, z, o = activated = sigmoid(i), sigmoid(f), np.tanh(z), sigmoid(o)
        gates[step] = np.concatenate(activated, -1)
        cells[step] = c = f * c + i * z
        states[step] = h = o * np.tanh(c)
    return [states, cells, gates]


@operation(
    "LSTMGradientsWithSourceTensor:recurrentWeight:sourceGradient:zState:cellOutputFwd:stateGradient:"
    "cellGradient:inputWeight:bias:initState:initCell:mask:peephole:descriptor:name:",
    lambda *given: _one_for_each(*given[:2], *given[7:11]),
)
def lstm_gradients(
    x: Array, recurrent: Array, gradient: Array, gates: Array, cells: Array, of_state: Array | None,
    of_cell: Array | None, weights: Array | None, bias: Array | None, state: Array | None,
    cell: Array | None, mask: Array | None, peephole: Array | None, options: Recurrence,
) -> list[Array]:  # fmt: skip
    assume(peephole is None, "an LSTM with a peephole")
    require(gradient.shape == cells.shape, "the gradient lacks the result's shape")
    i, f, z, o = np.split(gates, 4, -1)
    squashed, earlier, masks = np.tanh(cells), _before(cells, cell), _masks(mask, x, cells.shape[2])
    dh, dc = _or_zeros(of_state, *cells.shape[1:]), _or_zeros(of_cell, *cells.shape[1:])
    of_gates = np.concatenate(
        [z * i * (1 - i), earlier * f * (1 - f), i * (1 - z * z), squashed * o * (1 - o)], -1
    )
    for step in reversed(range(len(x))):
        dh = dh + gradient[step]
        dc = dc + dh * o[step] * (1 - squashed[step] ** 2)
        of_gates[step] *= np.concatenate([dc, dc, dc, dh], -1)
        dh, dc = of_gates[step] @ recurrent * masks[step], dc * f[step]
    of_recurrent = _outer_sum(of_gates, _before(o * squashed, state) * masks)
    return _gradients(
        x, weights, of_gates, of_recurrent, (bias, of_gates.sum((0, 1))), (state, dh), (cell, dc)
    )


def _gru_types(*given: Any) -> list[DataType]:
    return shared(*given) * (2 if given[-1].training else 1)


@operation(
    "GRUWithSourceTensor:recurrentWeight:inputWeight:bias:initState:mask:secondaryBias:descriptor:name:",
    _gru_types,
)
def gru(
    x: Array, recurrent: Array, weights: Array | None, bias: Array | None, state: Array | None,
    mask: Array | None, second_bias: Array | None, options: Recurrence,
) -> list[Array]:  # fmt: skip
    """The gates are in the order update, reset, output.

    Apple lists three parts of the training state, but the plugin reserves four and hands four to the
    gradient, their only reader. The fourth here is the recurrent product that the reset gate scales.
    """
    assume(options.reset_after, "a GRU that resets before the product")
    gates, units = _projected(x, recurrent, weights, bias, 3), recurrent.shape[1]
    h, second_bias = _or_zeros(state, x.shape[1], units), _or_zeros(second_bias, units)
    states, products = np.empty((2, *x.shape[:2], units), gates.dtype)
    for step, kept in enumerate(_masks(mask, x, units)):
        (xz, xr, xo), (hz, hr, ho) = np.split(gates[step], 3, -1), np.split((h * kept) @ recurrent.T, 3, -1)
        z, r = sigmoid(xz + hz), sigmoid(xr + hr)
        products[step] = ho + second_bias
        o = np.tanh(xo + r * products[step])
        gates[step] = np.concatenate([z, r, o], -1)
        states[step] = h = z * h + (1 - z) * o
    return [states, np.concatenate([gates, products], -1)]


@operation("GRUWithSourceTensor:recurrentWeight:inputWeight:bias:initState:descriptor:name:", _gru_types)
def plain_gru(
    x: Array, recurrent: Array, weights: Array | None, bias: Array | None, state: Array | None,
    options: Recurrence,
) -> list[Array]:  # fmt: skip
    return gru(x, recurrent, weights, bias, state, None, None, options)


@operation(
    "GRUGradientsWithSourceTensor:recurrentWeight:sourceGradient:zState:outputFwd:stateGradient:"
    "inputWeight:bias:initState:mask:secondaryBias:descriptor:name:",
    lambda *given: _one_for_each(*given[:2], *given[6:9], given[10]),
)
def gru_gradients(
    x: Array, recurrent: Array, gradient: Array, gates: Array, states: Array, of_state: Array | None,
    weights: Array | None, bias: Array | None, state: Array | None, mask: Array | None,
    second_bias: Array | None, options: Recurrence,
) -> list[Array]:  # fmt: skip
    assume(options.reset_after, "a GRU that resets before the product")
    require(gradient.shape == states.shape, "the gradient lacks the result's shape")
    units = states.shape[2]
    z, r, o, candidate = np.split(gates, 4, -1)
    earlier, masks = _before(states, state), _masks(mask, x, units)
    of_output = (1 - z) * (1 - o * o)
    of_gates = np.concatenate(
        [(earlier - o) * z * (1 - z), of_output * candidate * r * (1 - r), of_output], -1
    )
    # The recurrent product reaches the output gate through the reset gate.
    of_product = np.concatenate([np.ones_like(z), np.ones_like(r), r], -1)
    dh = _or_zeros(of_state, *states.shape[1:])
    for step in reversed(range(len(x))):
        dh = dh + gradient[step]
        of_gates[step] *= np.tile(dh, 3)
        of_product[step] *= of_gates[step]
        dh = dh * z[step] + of_product[step] @ recurrent * masks[step]
    return _gradients(
        x, weights, of_gates, _outer_sum(of_product, earlier * masks),
        (bias, of_gates.sum((0, 1))), (state, dh), (second_bias, of_product[..., 2 * units :].sum((0, 1))),
    )  # fmt: skip

"""The fused recurrent ops, for one layer in one direction, as Keras calls them."""

from __future__ import annotations

from opmatrix.sweep.call import Call, Code, Values
from opmatrix.sweep.strategies.table import calls_of

_INPUTS = "x, h, c, parameters"


@calls_of("CudnnRNN CudnnRNNV2 CudnnRNNV3 CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3")
def recurrence(call: Call) -> None:
    mode, has_lengths = call.pick("rnn_mode", ("lstm", "gru")), call.name.endswith("V3")
    steps, batch = call.size("steps", 2, 4, least=1), call.size("batch", 3, 5, least=1)
    features, units = call.size("features", 4, 8, least=1), call.size("units", 2, 5, least=1)
    time_major = not has_lengths or call.flag("time_major")
    if "Backprop" not in call.name:
        call.pick("is_training", (*[True] * 11, False))
    lengths = [steps] * batch
    if has_lengths and call.rarely("masked", 4):
        lengths = [steps, *(1 + each for each in call.indices([batch - 1], [steps]).flat)]
    outer = [steps, batch] if time_major else [batch, steps]
    rows, state = (
        (4 if mode == "lstm" else 3) * units,
        Values([*([1, batch] if time_major else [batch, 1]), units], "mixed"),
    )
    call.let("x", Values([*outer, features], "mixed"))
    call.let("h", state)
    # Keras gives a GRU one number for the cell that it lacks.
    call.let("c", state if mode == "lstm" else Values([], "mixed"))
    call.let("parameters", Values([rows * (features + units + 2)], "mixed"))
    # Small weights keep the gates away from their ends. Keras leaves an LSTM's first biases at zero.
    biases = [call.rarely("input biases", 4), not call.rarely("no state biases", 3)]
    scales = (
        f"np.repeat({[0.125, *(0.125 * bias for bias in biases)]}, {[rows * (features + units), rows, rows]})"
    )
    call.lines.append(f"parameters = tf.constant(parameters.numpy().astype(float) * {scales}, dtype)")
    results = 3 if mode == "lstm" else 2
    is_backward = "Backprop" in call.name
    if is_backward:
        upstream = [
            call.let("dy", Values([*outer, units], "mixed")),
            call.let("dh", state),
            call.let("dc", state),
        ]
        wanted = call.pick("gradients", ("0, 3", "0", "1, 2" if mode == "lstm" else "1"))
    if call.for_the_cpu():
        forward = f'unrolled("{mode}", {lengths}, {time_major}, {_INPUTS})'
        if not is_backward:
            return call.returns(forward)
        call.lines += [
            "with tf.GradientTape() as tape:",
            f"    tape.watch([{_INPUTS}])",
            f"    y = {forward}",
        ]
        call.lines.append(f"result = tape.gradient(y, [{_INPUTS}], [{', '.join(upstream[:results])}])")
        return call.returns(f"[result[place] for place in [{wanted}]]")
    inputs = [*map(Code, _INPUTS.split(", ")), *[lengths] * has_lengths]
    if not is_backward:
        return call.returns(f"{call.text(*inputs, rnn_mode=mode)}[:{results}]")
    forward = call.text(*inputs, rnn_mode=mode).replace("Backprop", "")
    call.lines.append(f"y = {forward}")
    outputs = [Code(f"y[{place}]") for place in range(5)]
    call.lines.append(f"result = {call.text(*inputs, *outputs[:3], *upstream, *outputs[3:], rnn_mode=mode)}")
    return call.returns(f"[result[place] for place in [{wanted}]]")

"""Calls each op that metalfix replaces with drawn inputs, and compares it with the CPU. Prints JSON.

Arguments: how many calls of each family, and then the families, or none for all.
"""

import json
import sys
import traceback

import metalfix
import numpy as np
import tensorflow as tf

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function


def pick(rng, *choices):
    return choices[rng.randint(len(choices))]


def batch_size(rng):
    return pick(rng, 0, 1, 2, 2, 3, 3, 4)


def eagerly_or_traced(rng, function, *inputs):
    """In a graph, the first size of each input is open."""
    if rng.rand() < 0.6:
        return function(*inputs)
    specs = [tf.TensorSpec([None, *x.shape[1:]] if x.shape.rank else [], x.dtype) for x in inputs]
    return tf.function(function, specs, autograph=False)(*inputs)


@family
def batch_norm(rng):
    layout, dtype = pick(rng, "NHWC", "NCHW", "NDHWC", "NCDHW"), pick(rng, "float32", "float32", "float16")
    shape = [batch_size(rng), *[2] * (len(layout) - 1)]
    x = (rng.normal(size=shape) * pick(rng, 0.01, 1, 10000)).astype(dtype)
    upstream = rng.normal(size=shape).astype(dtype)
    scale, offset, mean, variance = rng.uniform(0.5, 2, [4, 2]).astype("float32")
    settings = {
        "epsilon": pick(rng, 1e-3, 2e-5, 0.5),
        "is_training": pick(rng, True, False) if dtype == "float32" else True,
        "exponential_avg_factor": pick(rng, 1.0, 0.25),
    }

    def normalise(x, upstream):
        sources = [x, tf.constant(scale), tf.constant(offset)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = tf.compat.v1.nn.fused_batch_norm(
                *sources, mean, variance, data_format=layout, **settings
            )
        return [
            *outputs[: 3 if settings["is_training"] else 1],
            *tape.gradient(outputs[0], sources, upstream),
        ]

    return lambda run: run(normalise, tf.constant(x), tf.constant(upstream)), None


@family
def split(rng):
    sizes = [2, 1, rng.randint(1, 4)]
    shape, axis = [batch_size(rng), 2, 2], pick(rng, 0, 1, -1)
    shape[axis] = sum(sizes)
    sizes[rng.randint(3)] = pick(rng, -1, None)
    sizes = [known if size is None else size for size, known in zip(sizes, [2, 1, shape[axis] - 3])]
    x = rng.choice([1.5, -3e38, np.nan, np.inf, 7], shape).astype(pick(rng, "float32", "float16"))
    return lambda run: run(lambda x: tf.split(x, sizes, axis), tf.constant(x)), None


@family
def pad(rng):
    x = rng.choice([1.5, -6e4, np.nan, np.inf], [batch_size(rng), 2]).astype("float16")
    widths, value = rng.randint(0, 3, [2, 2]), pick(rng, 2, -np.inf)
    return lambda run: run(lambda x: [tf.pad(x, widths, constant_values=value)], tf.constant(x)), None


@family
def half_uniform(rng):
    """Each device has its own stream, so what must hold for every stream is compared."""
    shape, seed = tf.constant([batch_size(rng), 20_000]), rng.randint(0, 99, 2)

    def properties(shape):
        drawn = tf.random.stateless_uniform(shape, seed, dtype=tf.float16)
        with tf.device("/CPU:0"):
            steps = tf.cast(drawn, tf.float32) * 1024
            return [tf.zeros_like(drawn), tf.sort(tf.unique(tf.reshape(steps, [-1]))[0])]

    return lambda run: run(properties, shape), None


@family
def sliced_assignment(rng):
    start = rng.choice([1.5, 3e4, np.nan, -np.inf, 1e-3], [3, 4, 2]).astype(pick(rng, "f4", "f4", "f2"))
    entries = [1, -1, slice(None), slice(1, None), slice(None, None, -1), slice(2, 1), slice(-3, 9, 2)]
    index = [pick(rng, *entries) for _ in range(rng.randint(0, 3))]
    for extra in (None, Ellipsis):
        if rng.rand() < 0.4 or not index:
            index.insert(rng.randint(len(index) + 1), extra)
    value = (rng.normal(size=start[tuple(index)].shape) * pick(rng, 1e-4, 1e4)).astype(start.dtype)

    def assign(run):
        variable = tf.Variable(start)
        return run(lambda: [tf.identity(variable[tuple(index)].assign(value))])

    return assign, None


@family
def sparse_update(rng):
    weights, squares = rng.choice([1.5, 3e30, 1e-20, np.inf], [2, 5, 2], p=[0.5, 0.2, 0.2, 0.1]).astype("f4")
    indices = rng.randint(0, 5, batch_size(rng)).astype(pick(rng, "int32", "int64"))
    gradient = rng.normal(size=[len(indices), 2]).astype("float32")

    def update(run):
        variables = tf.Variable(weights), tf.Variable(squares)

        def step(gradient, indices):
            handles = {"var": variables[0].handle, "accum": variables[1].handle}
            tf.raw_ops.ResourceSparseApplyAdagrad(**handles, lr=1.5, grad=gradient, indices=indices)
            return [tf.identity(variable) for variable in variables]

        return run(step, tf.constant(gradient), tf.constant(indices))

    return update, None


def unrolled(mode, x, h, c, parameters, lengths):
    """In float64, one sequence at a time, so that the padding is never read."""
    gates, features, units = 4 if mode == "lstm" else 3, x.shape[2], h.shape[2]
    w, u, bias, state_bias = tf.split(parameters, [gates * units * size for size in (features, units, 1, 1)])
    w, u = tf.reshape(w, [-1, features]), tf.reshape(u, [-1, units])
    y, last_h, last_c = tf.zeros([*x.shape[:2], units], x.dtype), h, c
    for row, length in enumerate(lengths):
        state, cell = h[0, row], c[0, row]
        for step in range(length):
            a = tf.reshape(tf.linalg.matvec(w, x[step, row]) + bias, [gates, units])
            b = tf.reshape(tf.linalg.matvec(u, state) + state_bias, [gates, units])
            if mode == "lstm":
                cell = tf.sigmoid(a[1] + b[1]) * cell + tf.sigmoid(a[0] + b[0]) * tf.tanh(a[2] + b[2])
                state = tf.sigmoid(a[3] + b[3]) * tf.tanh(cell)
            else:
                keep = tf.sigmoid(a[0] + b[0])
                state = keep * state + (1 - keep) * tf.tanh(a[2] + tf.sigmoid(a[1] + b[1]) * b[2])
            y = tf.tensor_scatter_nd_update(y, [[step, row]], [state])
        last_h = tf.tensor_scatter_nd_update(last_h, [[0, row]], [state])
        last_c = tf.tensor_scatter_nd_update(last_c, [[0, row]], [cell])
    return [y, last_h, last_c]


@family
def recurrent(rng):
    mode, dtype = pick(rng, "lstm", "gru"), pick(rng, "float32", "float32", "float32", "float16", "float64")
    steps, batch, features, units = 3, batch_size(rng), pick(rng, 1, 3), 2
    is_masked, count = rng.rand() < 0.7, 3 if mode == "lstm" else 2
    lengths = rng.randint(0, steps + 1, batch) if is_masked else np.full(batch, steps)
    is_padding = np.arange(steps)[:, None] >= lengths
    x, of_y = rng.normal(size=[steps, batch, features]), rng.normal(size=[steps, batch, units])
    x[is_padding], of_y[is_padding] = pick(rng, np.nan, np.inf, 6e4), pick(rng, np.nan, 1)
    h, c, of_h, of_c = rng.normal(size=[4, 1, batch, units])
    parameters = rng.normal(size=(count + 1) * units * (features + units + 2))
    if dtype != "float16":
        # One large bias, which the marks on the padding must outweigh.
        parameters[-rng.randint(1, (count + 1) * units)] = pick(rng, 1, 300, -300)
    arrays = [array.astype(dtype) for array in (x, h, c, parameters, of_y, of_h, of_c * pick(rng, 0, 1))]
    time_major = not is_masked or pick(rng, True, False)

    def with_gradients(forward, x, h, c, parameters, *upstream):
        sources = [x, h, parameters, c][: count + 1]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = list(forward(x, h, c, parameters))[:count]
        return [*outputs, *tape.gradient(outputs, sources, list(upstream[:count]), "zero")]

    def fused(x, h, c, parameters):
        def turned(tensor):
            return tensor if time_major else tf.transpose(tensor, [1, 0, 2])

        given = {"input": turned(x), "input_h": turned(h), "input_c": turned(c), "params": parameters}
        if not is_masked:
            return tf.raw_ops.CudnnRNN(**given, rnn_mode=mode)
        masking = {"sequence_lengths": lengths.astype("int32"), "time_major": time_major}
        return map(turned, tf.raw_ops.CudnnRNNV3(**given, **masking, rnn_mode=mode)[:count])

    def reference():
        precise = [tf.constant(array, tf.float64) for array in arrays]
        results = with_gradients(lambda *given: unrolled(mode, *given, lengths), *precise)
        return [tf.cast(result, dtype) for result in results]

    return lambda run: run(lambda *given: with_gradients(fused, *given), *map(tf.constant, arrays)), reference


def compare(name, seed):
    rng = np.random.RandomState(seed)
    call, reference = FAMILIES[name](rng)
    with metalfix.suspended(), tf.device("/CPU:0"):
        expected = reference() if reference else call(lambda function, *inputs: function(*inputs))
    actual = call(lambda function, *inputs: eagerly_or_traced(rng, function, *inputs))
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    is_short = any(x.dtype == tf.float16 for x in expected)
    for place, (ours, theirs) in enumerate(zip(actual, expected)):
        ours, theirs = ours.numpy().astype("float64"), theirs.numpy().astype("float64")
        if name in ("batch_norm", "recurrent"):
            size = max(np.abs(theirs[np.isfinite(theirs)]).max(initial=0), 0.1)
            tolerance = size * (2e-2 if is_short else 5e-4)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=f"output {place}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {place}")


report = {}
for name in sys.argv[2:] or FAMILIES:
    start, failures = metalfix.moment(), {}
    for seed in range(int(sys.argv[1])):
        print(name, seed, file=sys.stderr, flush=True)
        try:
            compare(name, seed)
        except Exception:
            failures[seed] = traceback.format_exc()[-700:]
    report[name] = {"failures": failures, "mends": sorted({mend.kind for mend in metalfix.mended(start)})}
print(json.dumps(report))

"""Runs small programs three ways: on the GPU without metalfix, with it, and on the CPU. Prints JSON.

The arguments name the scenarios to run; without any, all run but those marked slow.
"""

import concurrent.futures
import importlib
import json
import sys
import tempfile
import traceback

import metalfix
import numpy as np
import tensorflow as tf

keras = tf.keras
IS_KERAS_3 = hasattr(keras, "ops")
SCENARIOS = {}


def scenario(function=None, *, when=True, slow=False):
    def register(function):
        if when and (function.__name__ in sys.argv[1:] or not (slow or sys.argv[1:])):
            SCENARIOS[function.__name__] = function

    return register(function) if function else register


def numbers(*shape, dtype="float32"):
    return np.random.RandomState(sum(shape)).normal(size=shape).astype(dtype)


def is_on_gpu():
    """For a reference without XLA, where XLA refuses the program or draws other random numbers."""
    return "GPU" in tf.Variable(0.0).device


def keras_2():
    return importlib.import_module("tf_keras") if IS_KERAS_3 else keras


def fused_optimizers():
    return getattr(keras_2().optimizers, "legacy", keras_2().optimizers)


def trained(model, optimizer, x, y, **options):
    model.set_weights([numbers(*weight.shape) / 3 for weight in model.get_weights()])
    model.compile(optimizer, "mse", **options)
    return [model.fit(x, y, epochs=2, shuffle=False, verbose=0).history["loss"], *model.get_weights()]


@scenario
def slice_assignment():
    v = tf.Variable(numbers(2, 3))
    before = v.read_value()
    v[1, 1:].assign([5.0, 6.0])
    return before, v


@scenario
def control_flow():
    v = tf.Variable(tf.zeros(6))

    @tf.function
    def put(i):
        v[i].assign(v[i - 1] + 1)

    @tf.function
    def fill():
        for i in tf.range(6):
            if i % 3 != 2:
                put(i)
        return v * 2

    return fill(), fill(), v


@scenario
def gradients_of_gather_nd():
    v = tf.Variable(numbers(4, 3))

    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(v.gather_nd([[0, 1], [2, 2]]) ** 2)
        return tf.convert_to_tensor(tape.gradient(loss, v))

    with tf.GradientTape() as outside:
        loss = tf.function(lambda: tf.reduce_sum(v.gather_nd([[3, 0]]) ** 3))()
    return gradient(), tf.function(gradient)(), tf.convert_to_tensor(outside.gradient(loss, v))


@scenario
def threads_lose_no_update():
    v = tf.Variable(np.zeros(2))
    add = tf.function(lambda: v.scatter_nd_add([[0]], [1.0]))

    def work(_):
        for _ in range(25):
            add()
            v.scatter_nd_add([[1]], [1.0])

    add()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    return [v]


@scenario
def parallel_pipeline_repeats_no_random_number():
    generator = tf.random.Generator.from_seed(7)

    def draw(_):
        return tf.raw_ops.StatefulUniform(resource=generator.state.handle, algorithm=np.int64(1), shape=[])

    drawn = tf.data.Dataset.range(64).map(draw, num_parallel_calls=8)
    return sorted(drawn.as_numpy_iterator()), generator.state


@scenario
def an_error_leaves_the_variable_usable():
    v = tf.Variable(numbers(3))
    try:
        v[7].assign(1.0)
    except tf.errors.InvalidArgumentError as error:
        if "out of bounds" not in error.message:
            raise
    update = tf.function(lambda i: v[i].assign(2.0))
    for index in (1, 9, 2):
        try:
            update(tf.constant(index))
        except tf.errors.InvalidArgumentError as error:
            if "out of bounds" not in error.message:
                raise
    return [v]


@scenario
def complex_variable():
    v = tf.Variable(numbers(3).astype("complex64") * 1j)
    v.assign_add(v * 2)
    v.scatter_update(tf.IndexedSlices(tf.constant([4j], tf.complex64), [0]))
    return tf.math.real(v), tf.math.imag(v)


@scenario
def float64_optimizer():
    v = tf.Variable(numbers(3, dtype="float64"))
    optimizer = fused_optimizers().RMSprop(0.1, momentum=0.5)
    other = fused_optimizers().RMSprop(0.1, centered=True)

    @tf.function
    def step():
        optimizer.apply_gradients([(v * 2, v)])
        other.apply_gradients([(v * 2, v)])

    step(), step()
    return [v]


@scenario
def sparse_adagrad():
    layers = keras_2().layers
    model = keras_2().Sequential([layers.Embedding(9, 2, input_length=3), layers.Flatten(), layers.Dense(1)])
    return trained(model, fused_optimizers().Adagrad(0.1), np.arange(12).reshape(4, 3) % 7, numbers(4, 1))


@scenario
def xla_with_loops_and_gradients():
    v = tf.Variable(numbers(3, 3) / 3)

    @tf.function(jit_compile=is_on_gpu())
    def power(x):
        for _ in tf.range(3):
            # The inverse has no GPU kernel in any release.
            x = x @ v if x[0, 0] > 0 else tf.linalg.inv(x)
        return tf.reduce_sum(x)

    def gradient():
        with tf.GradientTape() as tape:
            loss = power(tf.constant(numbers(3, 3)))
        return loss, tape.gradient(loss, v)

    return [*gradient(), *tf.function(gradient)()]


@scenario
def xla_only_op():
    from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

    def update(x, start):
        return dynamic_update_slice(x * 2, tf.ones((1, 2)), start)

    x, start = tf.constant(numbers(3, 4)), tf.constant([1, 1])
    compiled = tf.function(update, jit_compile=True)(x, start)
    return [compiled, update(x, start), tf.function(update)(x, start)] if IS_KERAS_3 else [compiled]


@scenario
def grouped_convolutions():
    results = []
    for x, kernel in (
        ((2, 5, 5, 4), (3, 3, 2, 6)),
        ((2, 5, 5, 3), (2, 3, 1, 6)),
        ((1, 3, 3, 3, 4), (2, 2, 2, 2, 4)),
    ):
        x, kernel = tf.constant(numbers(*x)), tf.Variable(numbers(*kernel))
        convolve = tf.function(lambda x, kernel: tf.nn.convolution(x, kernel, 2, "SAME"), jit_compile=True)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = convolve(x, kernel)
            loss = y**2
        results += [y, *tape.gradient(loss, [x, kernel])]
    return results


@scenario(when=tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 9))
def keras_grouped_convolution():
    layers = keras.layers
    convolutions = [layers.Conv2D(4, 3, groups=4), layers.Conv2D(4, 2, groups=2)]
    model = keras.Sequential([keras.Input((6, 6, 4)), *convolutions, layers.Flatten(), layers.Dense(1)])
    return trained(model, "sgd", numbers(4, 6, 6, 4), numbers(4, 1))


@scenario(slow=True)
def default_keras_optimizer():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    return trained(model, keras.optimizers.Adam(amsgrad=True), numbers(4, 3), numbers(4, 2))


@scenario
def ctc_loss():
    def loss(logits):
        return tf.nn.ctc_loss([[1, 2], [2, 1]], logits, [2, 2], [4, 4], logits_time_major=False)

    return [tf.function(loss)(tf.constant(numbers(2, 4, 3)))]


@scenario
def exp_minus_one():
    return [tf.function(lambda x: tf.exp(x / 2) - 1)(tf.constant(numbers(8, 2)))]


@scenario
def other_rewrites():
    def rewritten(x, counts):
        added = tf.math.log(1 + x * x) + tf.tanh(x) + tf.exp(x) + x
        return (
            added * tf.ones((2, 4), x.dtype),
            tf.stack([counts, counts]),
            counts + tf.zeros((2, 2), tf.int64),
        )

    return tf.function(rewritten)(tf.zeros(4, tf.float16), tf.constant([3, 4], tf.int64))


@scenario
def loaded_model():
    module = tf.Module()
    module.v = tf.Variable(numbers(4))
    module.put = tf.function(lambda x: module.v[:2].assign(x) * 2, [tf.TensorSpec([2])])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        loaded = tf.saved_model.load(folder)
    return loaded.put(tf.ones(2)), loaded.v


@scenario
def dense_relu():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, activation="relu")])
    weights = trained(model, "sgd", numbers(4, 8), numbers(4, 16))
    x, kernel, bias = map(tf.constant, (numbers(4, 8), numbers(8, 5), numbers(5)))
    linear = tf.function(lambda x: tf.nn.bias_add(x @ kernel, bias))
    across_functions = tf.function(lambda x: tf.nn.relu6(linear(x)))(x)
    batched = tf.function(lambda x: tf.nn.elu(tf.nn.bias_add(x @ kernel[None], bias)))(x[None])
    return [*weights, model.predict(numbers(4, 8), verbose=0), across_functions, batched]


@scenario
def batch_norm_of_volumes():
    results = []
    for layout, channels in (("NDHWC", 5), ("NCDHW", 3)):
        x, scale = tf.constant(numbers(2, 3, 2, 4, 5)), tf.constant(numbers(channels))

        def normalise(x=x, scale=scale, layout=layout):
            with tf.GradientTape() as tape:
                tape.watch([x, scale])
                outputs = tf.compat.v1.nn.fused_batch_norm(x, scale, scale * 2, data_format=layout)
                loss = outputs[0] * x
            return [*outputs, *tape.gradient(loss, [x, scale])]

        results += [*normalise(), *tf.function(normalise)()]
    return results


@scenario
def batch_norms_with_two_epsilons():
    x, scale = tf.constant(numbers(3, 2, 2, 2)), tf.constant(numbers(2))
    results = []
    for epsilon, training in ((0.001, True), (2.0, True), (0.001, False), (2.0, False)):
        with tf.GradientTape() as tape:
            tape.watch([x, scale])
            moving = {"mean": scale, "variance": scale**2, "exponential_avg_factor": 0.5}
            outputs = tf.compat.v1.nn.fused_batch_norm(
                x, scale, scale, **moving, epsilon=epsilon, is_training=training
            )
            loss = outputs[0] * x
        results += [*outputs[: 3 if training else 1], *tape.gradient(loss, [x, scale])]
    return results


def recurrent_gradients(name, states):
    x = tf.constant(numbers(2, 3, 4))
    state = [tf.constant(numbers(2, 3) * (place + 1)) for place in range(states)]

    def gradients(layer, mask=None):
        with tf.GradientTape() as tape:
            tape.watch([x, *state])
            outputs = layer(x, initial_state=state, training=True, mask=mask)
            loss = sum(output**2 for output in outputs)
        return [*outputs, *tape.gradient(loss, [x, *state, *layer.trainable_weights])]

    def built(layers):
        # Keras 3 takes the GPU's kernel even under tf.device("/CPU:0"), but never for a cell.
        kind, size = (
            (getattr(layers, name), 3) if is_on_gpu() else (layers.RNN, getattr(layers, f"{name}Cell")(3))
        )
        layer = kind(size, return_state=True)
        layer(x)
        layer.set_weights([numbers(*weight.shape) / 2 for weight in layer.get_weights()])
        return layer

    eager, traced = built(keras.layers), built(keras_2().layers)
    masked = gradients(eager, tf.sequence_mask([2, 3]))
    return gradients(eager) + masked + tf.function(lambda: gradients(traced))()


@scenario
def gru_with_biases():
    return recurrent_gradients("GRU", 1)


@scenario
def lstm_with_initial_state():
    return recurrent_gradients("LSTM", 2)


@scenario
def constant_named_after_a_replaced_op():
    """A replacement is inlined under its op's name, where its own constants must not meet this one."""

    @tf.function
    def normalise(x):
        ones = tf.ones([2])
        y = tf.compat.v1.nn.fused_batch_norm(x, ones, ones, data_format="NDHWC", name="norm")[0]
        return y + tf.constant(2.0, name="norm/Const") + tf.identity(x, name="norm/Identity")

    return [normalise(numbers(2, 2, 2, 2, 2))]


@scenario
def seeded_random_numbers():
    tf.random.set_seed(5)
    draw = tf.function(lambda: tf.random.normal([4]))
    numbers = [draw(), draw(), tf.random.uniform([3], seed=2), tf.random.uniform([3], seed=2)]
    tf.random.set_seed(None)
    return numbers


@scenario
def stateless_integers():
    def draw():
        return tf.random.stateless_uniform([20], [3, 4], tf.constant(0), tf.constant(9), tf.int32)

    return draw(), tf.function(draw)()


@scenario
def relu_behind_ops_that_do_nothing():
    x, kernel, bias = map(tf.constant, (numbers(4, 8), numbers(8, 5), numbers(5)))

    def dense_with_metalfix(between):
        return tf.function(lambda x: tf.nn.relu(between(tf.nn.bias_add(x @ kernel, bias))))(x)

    return [dense_with_metalfix(way) for way in (lambda z: z * 1.0, lambda z: z[:], tf.squeeze)]


@scenario
def adagrad_with_a_power():
    weight, squares, rate = tf.Variable(numbers(3)), tf.Variable(tf.zeros(3)), tf.Variable(0.5)

    @tf.function
    def step(gradient):
        squares.assign_add(gradient**2)
        weight.assign_sub(rate * gradient / tf.sqrt(squares + 2.0))

    step(tf.constant(numbers(3)))
    return [weight]


@scenario
def pipeline_and_loop_update_one_variable():
    results = []
    for dtype in (tf.float32, tf.float16):
        counts = tf.Variable([0, 0], dtype=dtype)

        def note(index, counts=counts):
            counts[0].assign(tf.cast(index, counts.dtype))
            return index

        for _ in tf.data.Dataset.range(300).map(note).prefetch(4):
            counts.assign_add([0, 1])
        results.append(counts)
    return results


@scenario
def grouped_updates():
    table = tf.Variable(tf.zeros([2, 2]))

    def both():
        with tf.control_dependencies([tf.group(table[0, 0].assign(5.0), table.assign_add([[0, 1], [1, 1]]))]):
            return tf.constant(0)

    # Unlike tf.function, this does not put the two updates in order.
    step = tf.compat.v1.wrap_function(both, [])
    for _ in range(100):
        step()
    return [table]


@scenario
def stateless_numbers_under_xla():
    @tf.function(jit_compile=True)
    def draw(x, seed):
        return x + tf.random.stateless_normal([5], seed), tf.random.stateless_uniform([5], seed)

    return draw(tf.ones(5), tf.constant([3, 4]))


@scenario
def channels_first_volumes_under_xla():
    x, kernel = tf.constant(numbers(1, 2, 3, 3, 3)), tf.Variable(numbers(2, 2, 2, 2, 3))
    convolve = tf.function(lambda x: tf.nn.conv3d(x, kernel, [1] * 5, "SAME", "NCDHW"), jit_compile=True)
    with tf.GradientTape() as tape:
        loss = convolve(x) ** 2
    return loss, tape.gradient(loss, kernel)


@scenario
def recurrent_layer_under_the_cpus_scope():
    """The op has no CPU kernel, so it runs on the GPU all the same."""
    on_gpu, layer = is_on_gpu(), keras.layers.RNN(keras.layers.GRUCell(2))
    layer(tf.zeros([1, 1, 3]))
    kernel, recurrent, bias = (numbers(*weight.shape) for weight in layer.get_weights())
    layer.set_weights([kernel, recurrent, bias])
    x, state = numbers(4, 1, 3), tf.zeros([1, 1, 2])
    flat = np.concatenate([kernel.T.ravel(), recurrent.T.ravel(), bias.ravel()])
    with tf.device("/CPU:0"):
        if on_gpu:
            return [tf.raw_ops.CudnnRNN(input=x, input_h=state, input_c=0.0, params=flat, rnn_mode="gru")[1]]
        return [layer(x.transpose(1, 0, 2))]


@scenario
def empty_batch_for_a_traced_function():
    @tf.function(input_signature=[tf.TensorSpec([None, 2, 2, 1])])
    def enlarge(images):
        return tf.shape(tf.image.resize(images, [4, 4])), tf.reduce_sum(images, 0)

    return [*enlarge(tf.ones([2, 2, 2, 1])), *enlarge(tf.ones([0, 2, 2, 1]))]


@scenario
def mask_that_selects_nothing():
    @tf.function
    def totals(x):
        chosen = tf.boolean_mask(x, x[:, 0] > 5)
        return tf.reduce_sum(chosen, 0), tf.math.is_nan(tf.reduce_mean(chosen))

    return [*totals(tf.ones([2, 3])), *totals(tf.ones([2, 3]) * 6)]


@scenario
def empty_slice_is_right_or_stops():
    mean = tf.function(lambda x, count: tf.reduce_mean(x[:count]))
    try:
        is_right = np.isnan(mean(tf.ones([3]), tf.constant(0)))
    except tf.errors.InvalidArgumentError as error:
        is_right = "Mean gives wrong values for an empty tensor" in error.message
    return is_right, mean(tf.ones([3]), tf.constant(2))


@scenario
def shapes_that_are_known_only_at_run_time():
    differs = tf.function(lambda x, y: x != y, [tf.TensorSpec([None])] * 2)
    return [differs(tf.ones([2]), tf.range(size, dtype=tf.float32)) for size in (2, 3)]


@scenario
def scatters_with_both_index_dtypes():
    table = tf.Variable(numbers(3, 2))
    for dtype in (tf.int32, tf.int64):
        table.scatter_nd_add(tf.constant([[2], [0]], dtype), numbers(2, 2))
        table.scatter_add(tf.IndexedSlices(tf.constant(numbers(2, 2)), tf.constant([1, 0], dtype)))
    return [table]


@scenario
def momentum_optimizers():
    results = []
    for optimizer in (
        fused_optimizers().SGD(0.1, 0.5, nesterov=True),
        tf.compat.v1.train.MomentumOptimizer(0.1, 0.5),
        tf.compat.v1.train.MomentumOptimizer(0.1, 0.5, use_nesterov=True),
    ):
        v = tf.Variable(numbers(2, 3))
        step = tf.function(lambda v=v, optimizer=optimizer: (optimizer.apply_gradients([(v * v, v)]), 0)[1])
        step(), step()
        results.append(v)
    return results


@scenario
def session():
    """It grows between runs, and has a loop, a function, a variable and ops that need mends."""
    v1 = tf.compat.v1
    config = v1.ConfigProto(device_count={} if is_on_gpu() else {"GPU": 0})
    with tf.Graph().as_default() as graph, v1.Session(config=config) as opened:
        x, table = v1.placeholder(tf.float32, [None, 8]), tf.Variable(numbers(8, 5))
        feeds = {x: numbers(4, 8)}
        opened.run(table.initializer)
        dense = tf.nn.relu(tf.nn.bias_add(x @ table, numbers(5))) * 2
        results = [opened.run(dense, feeds)]
        with tf.control_dependencies([dense.op]):
            update = table[1].assign(dense[0])
        steep = tf.function(lambda x: tf.nn.leaky_relu(x, 3.0))(x)
        looped = tf.while_loop(lambda n, _: n < 2, lambda n, y: (n + 1, tf.nn.leaky_relu(y, 2.0)), (0, x))[1]
        volume, scale = tf.reshape(x, [-1, 2, 1, 2, 2]), numbers(2)
        volume = v1.nn.fused_batch_norm(volume, scale, scale, data_format="NDHWC")[0]
        results += opened.run([update, steep, looped, volume], feeds)
        results.append(opened.make_callable(steep, [x])(numbers(2, 8)))
        assert "metalfix" not in str(graph.as_graph_def())
    return results


@scenario
def parallel_stack():
    stack = tf.function(lambda x, y: tf.parallel_stack([x, y]))
    errors = []
    for dtype in ("float16", "float64", "int32", "int64", "bool"):
        # Unseeded, so that memory which an earlier way has freed cannot hold the answer.
        parts = np.random.default_rng().integers(2, size=(2, 50))
        errors.append(stack(*parts.astype(dtype)).numpy().astype("float64") - parts)
    return errors


@scenario
def needs_nothing():
    layers = keras.layers
    stack = [layers.Conv2D(2, 2, activation="relu"), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((4, 4, 1)), *stack])
    with tf.device("/CPU:0"):
        v = tf.Variable(numbers(3))
        compiled = tf.function(lambda: v * 2, jit_compile=True)()
    v[0].assign(1.0)
    tf.function(lambda: v[1].assign(2.0))()
    return [*trained(model, "sgd", numbers(4, 4, 4, 1), numbers(4, 1)), v, compiled]


def time_series_losses(**options):
    import tensorflow_probability as tfp

    series = np.cumsum(numbers(12, dtype="float64"))
    model = tfp.sts.Sum([tfp.sts.LocalLevel(observed_time_series=series)], observed_time_series=series)
    posterior = tfp.sts.build_factored_surrogate_posterior(model, seed=[1, 2])
    joint = model.joint_distribution(series).log_prob
    optimizer = fused_optimizers().Adam(0.1)
    return [tfp.vi.fit_surrogate_posterior(joint, posterior, optimizer, 4, seed=[3, 4], **options)]


@scenario(slow=True)
def time_series():
    return time_series_losses()


@scenario(slow=True)
def time_series_with_xla():
    return time_series_losses(jit_compile=is_on_gpu())


def attempt(function):
    try:
        return {
            "values": [
                np.asarray(tf.convert_to_tensor(value), "float64").ravel().tolist() for value in function()
            ]
        }
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"}


def three_ways(function):
    start = metalfix.moment()
    mended = attempt(function)
    kinds = sorted({mend.kind for mend in metalfix.mended(since=start)})
    ops = sorted({mend.op for mend in metalfix.mended(since=start)} - {""})
    with metalfix.suspended():
        with tf.device("/CPU:0"):
            cpu = attempt(function)
        plain = attempt(function)
    return {"cpu": cpu, "plain": plain, "mended": mended, "kinds": kinds, "ops": ops}


print(json.dumps({name: three_ways(function) for name, function in SCENARIOS.items()}))

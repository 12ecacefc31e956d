"""Faults of the kernels that draw random numbers."""

from __future__ import annotations

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending

_DRAWS = ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")


def _differs_only_in_the_minimum(op: Launch, old: Launch) -> bool:
    (low,), (high,), (old_low,), (old_high,) = (each.value(place) for each in (op, old) for place in (2, 3))
    return op.value(0) == old.value(0) and low != old_low and high - low == old_high - old_low


OF_RANDOM_KERNELS = (
    Fault(
        id="seeded-random-repeats",
        title="A seeded random op gives the same numbers at every call",
        trigger="tf.random.uniform, normal or truncated_normal runs more than once with a seed: inside a "
        "tf.function after tf.random.set_seed, or anywhere with `seed=`. The layers of Keras 3 use other "
        "ops.",
        cause="The kernel builds its random state from the seed at each launch, and keeps no advanced state.",
        ordinary=True,
        signs=("same-random-numbers",),
        kernels=_DRAWS,
        when=lambda op: op["seed"] or op["seed2"],
        program="""
            draw = tf.function(lambda: tf.random.uniform([3], seed=7), autograph=False)
            result = len({draw().numpy().tobytes() for _ in range(2)})
        """,
        right=2,
    ),
    Fault(
        id="unseeded-random-repeats",
        title="A random op without a seed gives the same numbers at every call",
        trigger="tf.random.uniform, normal or truncated_normal runs more than once, as in Dropout, on macOS "
        "12.1 or later.",
        cause="The kernel builds one seed into its graph, with an MPSGraph operation that keeps no state and "
        "gives equal streams for equal seeds.",
        ordinary=True,
        signs=("same-random-numbers",),
        kernels=_DRAWS,
        when=lambda op: not (op["seed"] or op["seed2"]),
        program="""
            draw = tf.function(lambda: tf.random.uniform([3]), autograph=False)
            result = len({draw().numpy().tobytes() for _ in range(2)})
        """,
        right=2,
        reports=(
            "https://github.com/tensorflow/tensorflow/issues/53505",
            "https://github.com/tensorflow/tensorflow/issues/56122",
        ),
        known_issue="random-repeats",
    ),
    Fault(
        id="generator-ignores-state",
        title="tf.random.Generator ignores its seed and state",
        trigger="A tf.random.Generator on the GPU draws numbers, as the random image layers of Keras 2 do.",
        cause="RngReadAndSkip should return the generator's state, but never writes its output. The numbers "
        "then follow from whatever was in that memory, so they can repeat at every call.",
        ordinary=True,
        signs=("same-random-numbers",),
        kernels=("RngReadAndSkip",),
        program="result = tf.random.Generator.from_seed(7).skip(1)",
        right=[7, 0, 0],
    ),
    Fault(
        id="stateless-integers-refuse-bounds",
        title="Stateless random integers are refused",
        trigger="tf.random.stateless_uniform draws integers between two bounds.",
        cause="The kernel reads its bounds from the positions that they have in the older op, where this op "
        "has its counter.",
        ordinary=True,
        kernels=("StatelessRandomUniformIntV2",),
        reason="rejected",
        message="minval must be 0-D",
        program="result = tf.random.stateless_uniform([2], seed=[1, 2], minval=4, maxval=5, dtype=tf.int32)",
        right=[4, 4],
        reports=(
            "https://github.com/tensorflow/tensorflow/issues/60597",
            "https://github.com/tensorflow/tensorflow/issues/87972",
        ),
        known_issue="stateless-int-bounds",
    ),
    Fault(
        id="rng-skip-refuses-delta",
        title="The RngSkip op is always refused",
        trigger="A program calls tf.raw_ops.RngSkip.",
        cause="The kernel demands a uint64 for `delta`, which the op defines as int64.",
        kernels=("RngSkip",),
        reason="rejected",
        message="must be uint64",
        program="""
            state, one = tf.Variable([7, 0, 0], dtype=tf.int64), tf.constant(1, tf.int64)
            tf.raw_ops.RngSkip(resource=state.handle, algorithm=one, delta=one)
            result = state.numpy()
        """,
        right=[263, 0, 0],
    ),
    Fault(
        id="stateless-integers-reuse-minimum",
        title="Stateless random integers keep the bounds of an earlier call",
        trigger="The op StatelessRandomUniformInt draws twice with one shape and span, and other bounds. "
        "tf.random.stateless_uniform uses a newer op.",
        cause="The kernel builds the lower bound into its graph, and caches that graph under a key which has "
        "only the span.",
        kernels=("StatelessRandomUniformInt",),
        when=lambda op: any(_differs_only_in_the_minimum(op, old) for old in op.before()),
        program="""
            for low in (0, 100):
                bounds = {"minval": low, "maxval": low + 9}
                drawn = tf.raw_ops.StatelessRandomUniformInt(shape=[9], seed=[1, 2], **bounds)
            result = drawn.numpy().min() >= 100
        """,
        right=1,
        mend_when=lambda op: True,
    ),
    Fault(
        id="half-uniform-reaches-one",
        title="Uniform random numbers in float16 can equal their upper bound",
        trigger="tf.random.uniform or stateless_uniform draws float16 numbers. About one in 4,000 is the "
        "upper bound, which TensorFlow excludes. Dropout takes no harm from that.",
        cause="The kernel draws in float32, and has MPSGraph store that in a buffer of float16. Apple does "
        "not document how, and the usual rounding turns the largest numbers into 1.",
        kernels=("StatelessRandomUniformV2", "StatelessRandomUniform", "RandomUniform"),
        when=lambda op: op["dtype"] == "float16",
        program="result = tf.random.stateless_uniform([100_000], [1, 2], dtype=tf.float16).numpy().max() < 1",
        right=1,
        certain=False,
        mend=Mending.REPLACED,
    ),
    Fault(
        id="random-int64-unsupported",
        title="Random int64 numbers are asked of Metal, which has none",
        trigger="A stateless op draws 64-bit integers, as for make_seeds and split of tf.random.Generator.",
        cause="The kernel asks MPSGraph for a random tensor of int64. Apple's header allows only float16, "
        "float32 and int32.",
        kernels=(
            "StatelessRandomUniformFullIntV2",
            "StatelessRandomUniformFullInt",
            "StatelessRandomUniformInt",
        ),
        when=lambda op: "int64" in op["dtype"],
        reason="unsound",
        message="Apple lists no random",
        certain=False,
        program="""
            drawn = tf.random.stateless_uniform([8], [1, 2], minval=None, maxval=None, dtype=tf.int64)
            result = abs(drawn.numpy()).max() > 2**32
        """,
        right=1,
    ),
)

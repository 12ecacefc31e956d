"""Random tensors, each a function of the seed or state that it is given and of nothing else.

Apple documents the generator, Philox, but neither the layout of its state nor how its bits become samples.
The state is read as the plugin writes it: a tag, four words of counter and two of key. Samples are made as
TensorFlow makes them. Every result is therefore marked as open.
"""

from __future__ import annotations

import dataclasses
import enum
import math

import numpy as np

from opmatrix.emulator.metal.data_types import FLOAT32, INT32
from opmatrix.emulator.metal.marks import mark_open
from opmatrix.emulator.metal.operations.table import Array, DataType, Shape, always, operation, require

RANDOM_STREAM = "the stream of random numbers"
_WORD = 0xFFFFFFFF
_STATE_WORDS = 7
_FRACTION_BITS = {"float32": 23, "float16": 10, "bfloat16": 7}
# Four truncated samples are picked from the start of a stretch of this many blocks of the stream.
_BLOCKS_RESERVED, _BLOCKS_TRIED = 256, 4


class Distribution(enum.Enum):
    UNIFORM = 0
    NORMAL = 1
    TRUNCATED_NORMAL = 2


class SamplingMethod(enum.Enum):
    INVERSE_CDF = 0
    BOX_MULLER = 1


@dataclasses.dataclass(frozen=True)
class Sampling:
    """The properties of MPSGraphRandomOpDescriptor. The two methods differ only in their streams."""

    distribution: Distribution = Distribution.UNIFORM
    dtype: DataType = FLOAT32
    min_integer: int = 0
    max_integer: int = 2**31 - 1
    sampling_method: SamplingMethod = SamplingMethod.INVERSE_CDF


def philox(counter: int, key: int, blocks: Array) -> Array:
    """Philox4x32-10: four 32-bit words for each of the blocks, which are counted from `counter`."""
    words, carry = [], blocks.astype(np.uint64)
    for shift in (0, 32, 64, 96):
        carry = carry + np.uint64(counter >> shift & _WORD)
        words.append(carry & _WORD)
        carry = carry >> 32
    a, b, c, d = words
    for turn in range(10):
        low_key, high_key = key + turn * 0x9E3779B9 & _WORD, (key >> 32) + turn * 0xBB67AE85 & _WORD
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
    return np.stack([a, b, c, d], -1)


def _fractions(words: Array, bits: int = 23) -> Array:
    return (words & (1 << bits) - 1).astype(np.float32) / (1 << bits)


def _normals(words: Array) -> Array:
    """The Box-Muller transform of each pair of words."""
    radius = np.sqrt(-2 * np.log(np.maximum(_fractions(words[..., ::2]), 1e-7)))
    angle = 2 * np.pi * _fractions(words[..., 1::2])
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], -1).reshape(words.shape)


def _samples(count: int, sampling: Sampling, counter: int, key: int) -> tuple[Array, int]:
    """At least `count` samples, and the number of blocks that they used up."""
    mark_open(RANDOM_STREAM)
    blocks = np.arange(-(-count // 4))
    if sampling.distribution is Distribution.TRUNCATED_NORMAL:
        tried = blocks[:, None] * _BLOCKS_RESERVED + np.arange(_BLOCKS_TRIED)
        normals = _normals(philox(counter, key, tried)).reshape(len(blocks), 4 * _BLOCKS_TRIED)
        accepted = np.argsort(np.abs(normals) >= 2, kind="stable")[:, :4]
        return np.take_along_axis(normals, accepted, 1).ravel(), len(blocks) * _BLOCKS_RESERVED
    words = philox(counter, key, blocks).ravel()
    if sampling.distribution is Distribution.NORMAL:
        return _normals(words), len(blocks)
    if sampling.dtype.name in _FRACTION_BITS:
        return _fractions(words, _FRACTION_BITS[sampling.dtype.name]), len(blocks)
    require(sampling.dtype == INT32, f"Apple lists no random {sampling.dtype.name}")
    # Apple's range of integers includes its maximum.
    choices = sampling.max_integer - sampling.min_integer + 1
    require(0 < choices <= 1 << 32, "the range of integers is empty or too wide")
    return sampling.min_integer + (words % choices).astype(np.int64), len(blocks)


@operation(
    "randomTensorWithShape:descriptor:stateTensor:name:", lambda _, how, state: [how.dtype, state.dtype]
)
def random(shape: Shape, sampling: Sampling, state: Array) -> list[Array]:
    require(state.size == _STATE_WORDS and state.itemsize == 4, "this is not the state of Philox")
    raw, count = state.tobytes(), math.prod(shape)
    counter, key = int.from_bytes(raw[4:20], "little"), int.from_bytes(raw[20:], "little")
    samples, used = _samples(count, sampling, counter, key)
    advanced = raw[:4] + ((counter + used) % (1 << 128)).to_bytes(16, "little") + raw[20:]
    return [samples[:count].reshape(shape), np.frombuffer(advanced, state.dtype).reshape(state.shape)]


@operation("randomUniformTensorWithShape:stateTensor:name:", lambda _, state: [FLOAT32, state.dtype])
def uniform(shape: Shape, state: Array) -> list[Array]:
    return random(shape, Sampling(), state)


@operation("randomUniformTensorWithShape:seed:name:", always(FLOAT32))
def uniform_from_seed(shape: Shape, seed: int) -> Array:
    """Apple documents that this keeps no state, so every run of the graph gives the same numbers."""
    count = math.prod(shape)
    return _samples(count, Sampling(), 0, seed % (1 << 64))[0][:count].reshape(shape)

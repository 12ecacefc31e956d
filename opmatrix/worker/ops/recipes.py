"""Recipes: descriptions of an op's inputs, which `source` turns into Python.

A recipe names no dtype unless it must: it takes the one that the OpDef asks for where it is used.
Within one entry, a recipe object that is used twice is one value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace


class Recipe:
    def __getitem__(self, index: int | slice) -> Code:
        """Some of the outputs of an op."""
        if isinstance(index, slice):
            return code(f"{{}}[{index.start or ''}:{index.stop or ''}]", self)
        return code(f"{{}}[{index}]", self)


@dataclass(frozen=True, eq=False)
class Data(Recipe):
    """A NumPy expression, passed to the work as an argument so that nothing is folded into a constant."""

    expression: str
    converter: str = "cast"
    dtype: str | None = None
    differentiable: bool = True

    def of(self, dtype: str) -> Data:
        """The same in a dtype of its own; the word "dtype" stands for the case's."""
        return replace(self, dtype=dtype)

    def fixed(self) -> Data:
        """The same, but no gradient is taken with respect to it."""
        return replace(self, differentiable=False)


@dataclass(frozen=True, eq=False)
class Code(Recipe):
    template: str
    parts: Sequence[object]


@dataclass(frozen=True, eq=False)
class Call(Recipe):
    op: str
    inputs: Sequence[object]
    arguments: Mapping[str, object]
    pinned: bool = False

    def on_cpu(self) -> Call:
        return replace(self, pinned=True)


@dataclass(frozen=True, eq=False)
class Prepared(Recipe):
    recipe: Recipe


@dataclass(frozen=True, eq=False)
class Variable(Recipe):
    initial: Data


def normal(*shape: int) -> Data:
    return Data(f"rng.normal(size={shape})")


def uniform(low: float, high: float, *shape: int) -> Data:
    return Data(f"rng.uniform({low}, {high}, {shape})")


def positive(*shape: int) -> Data:
    return uniform(0.5, 2, *shape)


def distinct(*shape: int) -> Data:
    """No two alike, in any dtype up to 256 elements: for ops that pick or order elements."""
    size = 1
    for length in shape:
        size *= length
    return Data(f"(rng.permutation({size}).reshape({shape}) - {size // 3}) / 4")


def integers(low: int, high: int, *shape: int) -> Data:
    """Whole numbers from `low` up to, but without, `high`."""
    return Data(f"rng.randint({low}, {high}, {shape})", "exact")


def matrices(*shape: int) -> Data:
    """Symmetric, positive definite and well conditioned."""
    return Data(f"positive_definite(rng.normal(size={shape}))", "exact")


def values(literal: object) -> Data:
    return Data(repr(literal), "exact")


def numpy(expression: str) -> Data:
    """Any expression in `np` and the seeded `rng`."""
    return Data(expression, "exact")


def variable(initial: Data) -> Variable:
    """A variable, of the resource or the reference kind as the op demands. Its last value is compared."""
    return Variable(initial)


def call(op: str, /, *inputs: object, **arguments: object) -> Call:
    """The result of another op, written as an entry is."""
    return Call(op, inputs, arguments)


def code(template: str, *parts: object) -> Code:
    """An expression in `tf`, `np` and `dtype`, with `{}` for each of `parts`."""
    return Code(template, parts)


def prepared(recipe: Recipe) -> Prepared:
    """A tensor that the CPU computes beforehand, so that both runs get the very same input."""
    return Prepared(recipe)


DTYPE = code("tf.as_dtype(dtype)")
# What the op under test returned, for `then`.
RESULT = code("result")
# For a `shared_name`. Queues and tables outlive a case, and the next must not find their contents.
FRESH_NAME = code("np.random.default_rng().bytes(8).hex()")

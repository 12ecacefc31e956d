"""Writes one generated call as Python. The op's definition gives names, dtypes and boolean attributes."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opmatrix.sweep.choices import Choices, Shape

# `values` in worker/sweep/helpers.py makes each kind.
FINITE = (*["mixed"] * 8, "whole", "whole", "positive", "large", "small")
_KINDS = (*FINITE, *FINITE, "infinite", "nan")
_INDEX_TYPES = ("int32", "int64")


class Definition(NamedTuple):
    """An OpDef as the worker exports it, with the plugin's kernels."""

    # Each input's keyword, its dtype or the attribute that holds that, and whether it is a reference.
    inputs: Sequence[tuple[str, str, bool]]
    keywords: Sequence[str]
    # Each boolean attribute with its default.
    flags: Mapping[str, bool]
    # Each type attribute with the dtypes that it allows, and the one that a case's dtype stands for.
    types: Mapping[str, Sequence[str]]
    main_type: str | None
    usual_dtype: str
    has_outputs: bool
    has_gradient: bool
    # For each kernel, the dtypes that it demands.
    kernels: Sequence[Mapping[str, str]]

    def dtypes(self) -> list[str]:
        """Those of the kernels that a node can match, float32 first."""
        if not self.main_type:
            return [self.usual_dtype]
        allowed = self.types[self.main_type]
        found = {kernel[self.main_type] for kernel in self.kernels if self.main_type in kernel}
        usable = (dtype for dtype in found if not allowed or dtype in allowed)
        return sorted(usable, key=lambda dtype: (dtype != "float32", dtype))


class Values(NamedTuple):
    """A tensor of generated numbers."""

    shape: Shape
    kind: str
    is_channels_first: bool = False


class Integers(NamedTuple):
    flat: Sequence[int]
    shape: Shape


class Code(str):
    """An input that is given as an expression."""


class Call(Choices):
    """A strategy makes choices, and ends with `op` or `returns`."""

    def __init__(
        self,
        name: str,
        definition: Definition,
        given: Mapping[str, Any],
        draw: Callable[[int], int] | None = None,
        is_reference: bool = False,
    ) -> None:
        super().__init__(given, draw)
        self.name, self.definition, self._is_reference = name, definition, is_reference
        self.dtype = self.pick("dtype", definition.dtypes())
        self.lines: list[str] = []
        self.mode = "eager"
        self.needs_reference = self.is_random = False
        # Whether the CPU may compute 16-bit floats in 32 bits.
        self.widens = True
        self._made = 0
        self._tensors: list[str] = []
        self._state: list[str] = []

    def for_the_cpu(self) -> bool:
        """For work that the CPU's kernels refuse. The strategy then runs again, to write it for them."""
        self.needs_reference = True
        return self._is_reference

    def flag(self, name: str) -> bool:
        default = self.definition.flags.get(name, False)
        return self.pick(name, (default, not default))

    def type(self, attribute: str) -> str:
        """One that a kernel takes together with the types that are already chosen."""
        if attribute == self.definition.main_type:
            return self.dtype
        chosen = {**self.made, self.definition.main_type or "": self.dtype}
        fitting = (
            kernel
            for kernel in self.definition.kernels
            if all(chosen.get(name, dtype) == dtype for name, dtype in kernel.items())
        )
        demanded = sorted({kernel[attribute] for kernel in fitting if attribute in kernel})
        demanded.sort(key=lambda dtype: dtype != "float32")
        allowed = self.definition.types[attribute] or _INDEX_TYPES
        return self.pick(attribute, demanded or [dtype for dtype in _INDEX_TYPES if dtype in allowed])

    def seed(self) -> int:
        return self.pick("seed", range(4))

    def values(self, shape: Shape, kinds: Sequence[str] = _KINDS, name: str = "values") -> Values:
        return Values(shape, self.pick(name, kinds))

    def indices(self, shape: Shape, bounds: Sequence[int], distinct: bool = False) -> Integers:
        """Coordinates below `bounds`, one after another. The CPU refuses them if there are none to give."""
        count, places = math.prod(shape) // max(len(bounds), 1), math.prod(bounds)
        source = random.Random(self.seed())
        is_possible = distinct and count <= places
        drawn = (
            source.sample(range(places), count)
            if is_possible
            else source.choices(range(places or 1), k=count)
        )
        if distinct and not is_possible:
            drawn = [places] * count
        strides = [math.prod(bounds[axis + 1 :]) or 1 for axis in range(len(bounds))]
        flat = [
            place // stride % (bound or 1) if place < places else bound
            for place in drawn
            for stride, bound in zip(strides, bounds)
        ]
        return Integers(flat, shape)

    def let(self, name: str, given: Values, dtype: str = "dtype") -> Code:
        """Gives a tensor a name in the program."""
        self._made += 1
        seed = 20 * self.seed() + self._made
        made = f'values({given.shape}, {dtype}, "{given.kind}", {seed})'
        self.lines.append(f"{name} = {f'channels_first({made})' if given.is_channels_first else made}")
        self._tensors.append(name)
        return Code(name)

    def variable(self, name: str, given: Values, dtype: str = "dtype") -> Code:
        """TensorFlow has the plugin copy a variable that was read before its update."""
        self.let(name, given, dtype)
        self.lines[-1] = f"{name} = tf.Variable({self.lines[-1].partition(' = ')[2]})"
        self._tensors.remove(name)
        self._state.append(name)
        has_rows = bool(given.shape) and all(given.shape) and self.dtype == "float32"
        earlier = self.pick("read before", ("no", "no", "no", "whole", *["one row"] * has_rows))
        if earlier != "no" and len(self._state) == 1:
            self.lines.append(
                f"before = {name}.{'read_value()' if earlier == 'whole' else 'sparse_read([0])'}"
            )
            self._state.append("before")
        return Code(f"{name}.handle")

    def text(self, *inputs: Any, **attributes: Any) -> Code:
        """The call of the op. An input is Values, Integers, Code, a list of Values, or plain numbers.

        Inputs and attributes that the op lacks are left out, so that one call can serve a whole family.
        """
        definition = self.definition
        arguments = {
            keyword: self._input(keyword, kind, given)
            for (keyword, kind, _), given in zip(definition.inputs, inputs)
        }
        settings = {
            **{name: self.flag(name) for name in definition.flags if name not in attributes},
            **{name: self._dtype_text(name) for name in definition.types if name in definition.keywords},
            **attributes,
        }
        for name, value in settings.items():
            if name in definition.keywords and value != definition.flags.get(name):
                arguments[name] = value if isinstance(value, Code) else repr(value).replace("'", '"')
        return Code(f"tf.raw_ops.{self.name}({', '.join(f'{k}={v}' for k, v in arguments.items())})")

    def op(self, *inputs: Any, outputs: str = "result", **attributes: Any) -> None:
        """Calls the op eagerly, in a graph, or for its gradient. `outputs` picks from its `result`."""
        called: str = self.text(*inputs, **attributes)
        names = ", ".join(self._tensors)
        is_plain = names and outputs == "result" and not self._state and "data_format" not in attributes
        is_finite = not {"infinite", "nan"} & set(self.made.values())
        has_gradient = is_plain and is_finite and self.definition.has_gradient and self.dtype == "float32"
        way = self.pick("way", (*["eager"] * 50, *["gradient"] * (8 if has_gradient else 0), "graph"))
        if way != "eager":
            helper, self.mode = ("gradients_of", "eager") if way == "gradient" else ("in_a_graph", "graph")
            # A graph cannot return an op.
            called = called if self.definition.has_outputs else f"[{called}][:0]"
            called = f"{helper}(lambda {names}: {called}, {names})".replace(", )", ")")
        self.lines.append("result = " * self.definition.has_outputs + called)
        # A kernel must leave its inputs as they were.
        reread = self._tensors if self._tensors and not self.needs_reference and self.rarely("reread") else []
        self.returns(*[outputs] * self.definition.has_outputs, *self._state, *reread)

    def returns(self, *results: str) -> None:
        self.lines.append(f"return [{', '.join(results)}]")

    def _dtype_text(self, kind: str) -> Code:
        if kind in (self.definition.main_type, "resource"):
            return Code("dtype")
        return Code(f'"{self.type(kind) if kind in self.definition.types else kind}"')

    def _input(self, keyword: str, kind: str, given: Any) -> str:
        dtype = self._dtype_text(kind)
        if isinstance(given, Code):
            return given
        if isinstance(given, Values):
            return (self.variable if kind == "resource" else self.let)(keyword, given, dtype)
        if isinstance(given, Integers):
            return f"tf.constant({list(given.flat)}, {dtype}, {given.shape})"
        if isinstance(given, list) and given and isinstance(given[0], Values):
            return f"[{', '.join(self.let(f'x{place}', each, dtype) for place, each in enumerate(given))}]"
        # An op would convert a NumPy array to its default dtype.
        return f"tf.constant({given}, {dtype})"

"""Declares operations. A function's parameters are its selector's arguments, in order and without `name:`.

Their annotations say how each argument is passed: `int` is NSInteger, `float` is double, an enum is its
NS_ENUM, a dataclass is a descriptor, and the aliases below stand for the narrower C types.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from opmatrix.emulator.errors import Gap
from opmatrix.emulator.metal.marks import mark_open

# A NumPy array and a NumPy dtype.
Array = Any
DataType = Any
Shape = Sequence[int]
# A tensor whose values decide the shape of the result.
ShapeTensor = Any
CFloat = float
BitMask = int

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Member = TypeVar("_Member", bound=enum.Enum)
# Gets an operation's arguments, with tensors that have only a `dtype`, and gives one type for each result.
TypeRule = Callable[..., Sequence[DataType]]


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    choices: type[enum.Enum] | None


@dataclasses.dataclass(frozen=True)
class Operation:
    selector: str
    name: str
    compute: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    result_types: TypeRule
    returns_list: bool
    # Gives the result's shape without computing it. Only operations that are costly have such a rule.
    shape: Callable[..., Shape] | None


OPERATIONS: dict[str, Operation] = {}


def _types_in(arguments: Sequence[Any]) -> Iterator[DataType]:
    flat = (item for value in arguments for item in (value if isinstance(value, list) else [value]))
    return (item.dtype for item in flat if isinstance(getattr(item, "dtype", None), np.dtype))


def like_first(*arguments: Any) -> list[DataType]:
    """The type of the first tensor among the arguments."""
    return [next(_types_in(arguments))]


def as_given(*arguments: Any) -> list[DataType]:
    """The type that the `dataType:` argument names."""
    return [next(value for value in arguments if isinstance(value, np.dtype))]


def shared(*arguments: Any) -> list[DataType]:
    """The type that the tensors have in common. Of different types, floats and then the widest prevail."""
    dtypes = list(dict.fromkeys(_types_in(arguments)))
    if len(dtypes) > 1:
        mark_open(f"how {' and '.join(dtype.name for dtype in dtypes)} combine in one operation")
    return [max(dtypes, key=lambda dtype: (dtype.kind not in "biu", dtype.itemsize, dtype.kind != "b"))]


def always(dtype: DataType) -> TypeRule:
    return lambda *_: [dtype]


def operation(
    selector: str, types: TypeRule = like_first, shape: Callable[..., Shape] | None = None
) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        signature = inspect.signature(function)
        parameters = []
        for name, parameter in signature.parameters.items():
            named = function.__globals__.get(parameter.annotation)
            choices = named if isinstance(named, enum.EnumMeta) else None
            parameters.append(Parameter(name, parameter.annotation, choices))  # type: ignore[arg-type]
        OPERATIONS[selector] = Operation(
            selector=selector,
            name=re.split(r"With|OfTensor|Tensors?(?=:|With)|:", selector)[0],
            compute=function,
            parameters=tuple(parameters),
            result_types=types,
            returns_list=signature.return_annotation.startswith("list"),
            shape=shape,
        )
        return function

    return declare


def member(choices: type[_Member], value: int) -> _Member:
    """Enums list only the members that are modelled."""
    try:
        return choices(value)
    except ValueError:
        raise Gap(f"{choices.__name__} {value}") from None


def require(condition: object, problem: str) -> None:
    """Refuses arguments that Apple's documentation rules out, since it does not say what then happens."""
    if not condition:
        raise ValueError(problem)


class Refusal(Exception):
    """Arguments on which the real MPSGraph ends the process."""


def abort_unless(condition: object, problem: str) -> None:
    """Only for what was measured on a Mac. docs/emulation.md names the source."""
    if not condition:
        raise Refusal(problem)


def assume(condition: object, feature: str) -> None:
    """Refuses arguments that are valid, but not modelled."""
    if not condition:
        raise Gap(feature)

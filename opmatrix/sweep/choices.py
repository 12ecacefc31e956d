"""The named choices from which a strategy builds one call."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_Option = TypeVar("_Option")
Shape = list[int]

_RANKS = (1, 2, 0, 3, 4, 5, 6, 1, 3, 3, 4)
_SIZES = (*(1, 2, 3, 4, 5) * 7, 1, 1, 7, 8, 17, 33, 300, 0)
_ORDINARY_SIZES = (2, 3, 4, 2, 3, 2)
_MOST_ELEMENTS = 1500


class Choices:
    """Each choice is as `given`, or else drawn, or else its first option, which is the ordinary one.

    An option that is listed several times is drawn more often. Options must survive JSON.
    """

    def __init__(self, given: Mapping[str, Any], draw: Callable[[int], int] | None = None) -> None:
        self._given, self._draw = given, draw
        self.made: dict[str, Any] = {}
        self.options: dict[str, Sequence[Any]] = {}

    def pick(self, name: str, options: Sequence[_Option]) -> _Option:
        """Asking for a name again gives the same answer."""
        if name not in self.made:
            if name in self._given and self._given[name] in options:
                index = options.index(self._given[name])
            else:
                index = self._draw(len(options)) if self._draw and len(options) > 1 else 0
            self.made[name], self.options[name] = options[index], options
        made: _Option = self.made[name]
        return made

    def rarely(self, name: str, one_in: int = 6) -> bool:
        return self.pick(name, (*[False] * (one_in - 1), True))

    def size(self, name: str, ordinary: int = 3, most: int = _MOST_ELEMENTS, least: int = 0) -> int:
        return self.pick(name, [size for size in (ordinary, *_SIZES) if least <= size <= max(most, 1)])

    def shape(
        self,
        name: str,
        least_rank: int = 0,
        most_rank: int = 6,
        most: int = _MOST_ELEMENTS,
        ordinary_rank: int = 2,
    ) -> Shape:
        rank = self.pick(
            f"{name} rank", [rank for rank in (ordinary_rank, *_RANKS) if least_rank <= rank <= most_rank]
        )
        shape: Shape = []
        for axis in range(rank):
            room = most // math.prod(filter(None, shape))
            shape.append(self.size(f"{name} size {axis}", _ORDINARY_SIZES[axis], room))
        return shape

    def axis(self, name: str, rank: int, ordinary: int = 0) -> int:
        """It may count from the end."""
        return self.pick(name, (ordinary, *range(rank), *range(-1, -rank - 1, -1)))

    def broadcast_from(self, name: str, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        dropped = self.pick(f"{name} drops axes", (0, 0, *range(len(shape) + 1)))
        kept = list(enumerate(shape))[dropped:]
        return [1 if self.rarely(f"{name} is 1 along {axis}", 4) else size for axis, size in kept]

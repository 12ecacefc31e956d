"""What is known of one launch of an op. A fault's trigger is a predicate on this."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


class NotKnown(Exception):
    """A predicate asked for something that the launch leaves open."""


@dataclass(frozen=True)
class Launch:
    """Leave out what is not known. Predicates read it through the methods, which then raise NotKnown."""

    op: str
    # Plain values, with each dtype by its name.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # For each input: its sizes with None for an open one, or None if even its rank is open.
    shapes: Sequence[Sequence[int | None] | None] = ()
    # Flat values by the input's position. One number can stand for a tensor that is filled with it.
    values: Mapping[int, Sequence[float]] = field(default_factory=dict)
    # The positions of the outputs that something reads.
    used: Collection[int] | None = None
    # The earlier launches of this op in the process.
    earlier: Sequence[Launch] | None = None
    # The graph pass made this op out of others.
    fused: bool = False
    # Suppose that no open size is 0.
    is_filled: bool = False

    @classmethod
    def of_trace(cls, trace: Any, fused: bool = False) -> Launch:
        """From the KernelTrace that a stored failure has as its proof."""
        attributes = {name: _from_text(text) for name, text in trace.attributes.items()}
        # A small input may have its values too, as in "int32[2] = [4, 3]".
        inputs = [text.partition(" = ") for text in trace.inputs]
        shapes = [_from_text(kind[kind.index("[") :]) if "[" in kind else None for kind, _, _ in inputs]
        values = {place: _from_text(text) for place, (_, _, text) in enumerate(inputs) if text}
        return cls(trace.kernel, attributes, shapes, values, fused=fused)

    def __getitem__(self, attribute: str) -> Any:
        return _known(self.attributes.get(attribute))

    def sizes(self, place: int) -> Sequence[int | None]:
        """The shape of an input, in which some sizes may be open."""
        return tuple(_known(self.shapes[place] if place < len(self.shapes) else None))

    def rank(self, place: int) -> int:
        return len(self.sizes(place))

    def size(self, place: int, axis: int) -> int:
        return int(_known(self.sizes(place)[axis]))

    def shape(self, place: int) -> tuple[int, ...]:
        return tuple(map(_known, self.sizes(place)))

    def is_empty(self, place: int) -> bool:
        if self.is_filled:
            return any(0 in (shape or ()) for shape in self.shapes[place : place + 1])
        return 0 in self.sizes(place) or 0 in self.shape(place)

    def has_shape_of(self, other: Launch, place: int) -> bool:
        mine, theirs = self.sizes(place), other.sizes(place)
        differ = len(mine) != len(theirs) or any(len({a, b} - {None}) > 1 for a, b in zip(mine, theirs))
        return not differ and self.shape(place) == other.shape(place)

    def value(self, place: int) -> list[float]:
        return list(_known(self.values.get(place)))

    def uses(self, *outputs: int) -> bool:
        return any(output in _known(self.used) for output in outputs)

    def before(self) -> list[Launch]:
        return list(_known(self.earlier))

    def all_of(self, *predicates: Callable[[Launch], Any]) -> bool:
        """Unlike `and`, this is False if any one of them is, even behind one that is open."""
        answers = []
        for predicate in predicates:
            answers.append(self.meets(predicate))
            if answers[-1] is False:
                return False
        return all(map(_known, answers))

    def meets(self, predicate: Callable[[Launch], Any]) -> bool | None:
        """None if the answer turns on something that is open."""
        try:
            return bool(predicate(self))
        except NotKnown:
            return None
        except IndexError:
            # An input lacks an axis or an element that the op requires, so every device refuses it.
            return False


def _known(fact: Any) -> Any:
    if fact is None:
        raise NotKnown
    return fact


@functools.lru_cache(maxsize=4096)
def _from_text(text: str) -> Any:
    """A list is shared between callers, so it must not be changed."""
    if text.startswith("["):
        return [_from_text(item.strip()) for item in text[1:-1].split(",") if item]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return {"True": True, "False": False}.get(text, text)

"""Marks a launch whose result depends on something that Apple's documentation leaves open.

The model then makes a plausible choice, and a difference from the CPU proves nothing about Apple's code.
The marks are lines of the launch's trace.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

_PREFIX = "open: "
# In the mark of a result that is written into memory of another dtype.
STORED_AS = "is stored as"
_traces: list[list[str]] = []


def open_behaviour(trace: Iterable[str]) -> tuple[str, ...]:
    """What a launch met that Apple does not document, as phrases that follow "Apple does not document"."""
    return tuple(line[len(_PREFIX) :] for line in trace if line.startswith(_PREFIX))


@contextlib.contextmanager
def marking(trace: list[str]) -> Iterator[None]:
    """Sends the marks that are made inside the block to `trace`."""
    _traces.append(trace)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _traces.pop()


def mark_open(phrase: str, when: object = True) -> None:
    if when and _PREFIX + phrase not in _traces[-1]:
        _traces[-1].append(_PREFIX + phrase)


def mark_nans(operation: str, *arrays: np.ndarray) -> None:
    found = any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)
    mark_open(f"what {operation} does with NaN", found)

"""Marks the work that `check` itself does inside the program's process, which its hooks then let pass."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

_thread = threading.local()


def is_aside() -> bool:
    return getattr(_thread, "is_aside", False)


@contextlib.contextmanager
def aside() -> Iterator[None]:
    before, _thread.is_aside = is_aside(), True
    try:
        yield
    finally:
        _thread.is_aside = before

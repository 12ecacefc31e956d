"""Which calls the twin repeats."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Iterator

_FREE_SECONDS, _SHARE_OF_THE_TIME = 3.0, 0.15
_MOST_SIGNATURES = 20_000


class Schedule:
    """The first call of each op or function always. Then, while that takes little of the time, the first
    with each signature, and its calls 2, 4, 8 and so on."""

    def __init__(self) -> None:
        self._began, self._spent = time.monotonic(), 0.0
        self._compared: set[Hashable] = set()
        # The calls so far, and the call that is due next.
        self._counts: dict[Hashable, list[int]] = {}

    def is_due(self, name: Hashable, signature: Hashable) -> bool:
        if len(self._counts) > _MOST_SIGNATURES:
            self._counts.clear()
        counts = self._counts.setdefault(signature, [0, 1])
        counts[0] += 1
        if name not in self._compared:
            return True
        allowed = _FREE_SECONDS + _SHARE_OF_THE_TIME * (time.monotonic() - self._began)
        return counts[0] >= counts[1] and self._spent < allowed

    def done(self, name: Hashable, signature: Hashable) -> None:
        self._compared.add(name)
        counts = self._counts.setdefault(signature, [1, 1])
        counts[1] = 2 * counts[0]

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent += time.monotonic() - began

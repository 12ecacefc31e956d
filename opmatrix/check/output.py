"""Passes the program's output on while it runs, and shows progress on a terminal while it is silent."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

_SILENT_SECONDS = 2.0
_ERASE_LINE = b"\r\x1b[K"


class Terminal:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._is_at_line_start = True
        self._shows_progress = False

    def echo(self, output: bytes) -> None:
        self.show("")
        self._is_at_line_start = output.endswith(b"\n")
        self._write(output)

    def show(self, progress: str) -> None:
        """An empty text takes the line away. A line that the program has begun is never overwritten."""
        if (progress or self._shows_progress) and self._is_at_line_start and self._stream.isatty():
            self._shows_progress = bool(progress)
            self._write(_ERASE_LINE + progress.encode())

    def _write(self, data: bytes) -> None:
        self._stream.write(data)
        self._stream.flush()


@contextlib.contextmanager
def echoing(
    log: Path,
    on_output: Callable[[bytes], object],
    on_progress: Callable[[str], object],
    compared: Callable[[], int],
) -> Iterator[None]:
    """`compared` gives the number of launches that have been compared so far."""
    finished = threading.Event()

    def echo() -> None:
        began = last_shown = time.monotonic()
        with log.open("rb") as output:
            while True:
                last_round = finished.wait(0.1)
                while chunk := output.read(2**16):
                    on_output(chunk)
                    last_shown = time.monotonic()
                if last_round:
                    on_progress("")
                    return
                if time.monotonic() > last_shown + _SILENT_SECONDS:
                    last_shown = time.monotonic() - _SILENT_SECONDS / 2
                    on_progress(
                        f"Running for {time.monotonic() - began:.0f} s; {compared():,} launches compared"
                    )

    thread = threading.Thread(target=echo, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()

"""Time whole processes, and state a ratio against its target."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


class Ratio(NamedTuple):
    """`numerator` over `denominator` must be at most `target`, or at least it."""

    name: str
    numerator: float
    denominator: float
    target: float
    at_least: bool = False
    unit: str = "s"

    @property
    def holds(self) -> bool:
        value = self.numerator / self.denominator
        return value >= self.target if self.at_least else value <= self.target

    def __str__(self) -> str:
        figures = f"{self.numerator:.4g} / {self.denominator:.4g} {self.unit}"
        target = f"{'at least' if self.at_least else 'at most'} {self.target:g}"
        verdict = "holds" if self.holds else "MISSED"
        return f"{self.name:<52}{figures:<24}{self.numerator / self.denominator:<9.3g}{target:<15}{verdict}"


def timed(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{output.read().decode()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def opmatrix(*arguments: str | Path) -> Cost:
    return timed([sys.executable, "-m", "opmatrix", *arguments])

"""Declares strategies. A strategy says what the valid calls of a family of ops look like."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from opmatrix.sweep.call import Call

Strategy = Callable[[Call], None]


class Subject(NamedTuple):
    """What is swept: an op, or the graphs around one of the plugin's fusions."""

    strategy: Strategy
    # Where its results are stored.
    probe: str
    # The op whose kernels decide its dtypes.
    op: str
    # The plugin's kernel that each call must reach, if there is one.
    kernel: str


SUBJECTS: dict[str, Subject] = {}


def calls_of(ops: str) -> Callable[[Strategy], Strategy]:
    """For the ops that are named, with spaces between."""

    def declare(strategy: Strategy) -> Strategy:
        SUBJECTS.update({op: Subject(strategy, f"ops/{op}", op, op) for op in ops.split()})
        return strategy

    return declare


def graphs_of(probe: str, op: str) -> Callable[[Strategy], Strategy]:
    """For graphs that the plugin may turn into `op`. Those that it leaves alone must be right too."""

    def declare(strategy: Strategy) -> Strategy:
        SUBJECTS[probe] = Subject(strategy, probe, op, "")
        return strategy

    return declare

"""For the pages about releases: each stack's totals and kernels, and what it loads with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from opmatrix.analysis.declared import ANY, plugin_dtypes, plugin_ops
from opmatrix.analysis.grades import Cell, grade, worst_grade
from opmatrix.answers.pairs import Pair, pairs
from opmatrix.model import Case, Evidence, Status
from opmatrix.stacks.catalog import Stack

CHARTED_DTYPES = ("float16", "bfloat16", "int64")


class PairRow(NamedTuple):
    metal: str
    pairs: list[Pair]
    # Neighbouring TensorFlows with the same verdict, and for each TensorFlow the first of its run.
    runs: list[list[Pair]]
    anchors: dict[str, str]


class Releases:
    """For each stack, the cases that were run, by grade, and the probes that fail, by culprit."""

    def __init__(self) -> None:
        self.cases: dict[str, Counter[str]] = {}
        self.evidence: dict[str, set[str]] = {}
        self.failing: dict[str, dict[tuple[str, str], set[str]]] = {}

    def add(self, probe: str, cells: Mapping[str, Cell]) -> None:
        for stack, cell in cells.items():
            run = [result for result in cell.results if result.setting.evidence != Evidence.DECLARED]
            # Where several Macs speak for a case, it counts once, by the worst of them.
            grades: dict[Case, str] = {}
            for result in run:
                name = grade(result.outcome)
                if grades.setdefault(result.case, name) != name:
                    grades[result.case] = worst_grade((name, grades[result.case]))
                if name == Status.FAIL:
                    outcome = result.outcome
                    cause = (outcome.culprit or "", "" if outcome.culprit else outcome.reason or "")
                    self.failing.setdefault(stack, {}).setdefault(cause, set()).add(probe)
            if run:
                self.cases.setdefault(stack, Counter()).update(grades.values())
                self.evidence.setdefault(stack, set()).update([result.setting.evidence for result in run])


def kernel_counts(stack: Stack) -> dict[str, int]:
    """How many ops the plugin has a kernel for: at all, and for some dtypes."""
    kernels = {(op, dtype) for op in plugin_ops(stack) for dtype in plugin_dtypes(op, stack)}
    counts = {dtype: len({op for op, of in kernels if of in (dtype, ANY)}) for dtype in CHARTED_DTYPES}
    return {"any dtype": len({op for op, _ in kernels}), **counts}


def pair_rows() -> list[PairRow]:
    """Newest plugin first."""
    rows = [_pair_row(metal, list(row)) for metal, row in groupby(pairs(), lambda pair: pair.metal)]
    return rows[::-1]


def _pair_row(metal: str, row: Sequence[Pair]) -> PairRow:
    runs = [list(run) for _, run in groupby(row, lambda pair: pair.reason or (pair.pythons, pair.macos))]
    return PairRow(
        metal, list(row), runs, {pair.tensorflow: run[0].tensorflow for run in runs for pair in run}
    )

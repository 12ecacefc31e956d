"""For the pages about releases: each stack's totals and kernels, and what it loads with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from opmatrix.analysis.declared import ANY, plugin_dtypes, plugin_ops
from opmatrix.analysis.rule import Ruling, Verdict
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.wording import counted, listing
from opmatrix.answers.pairs import Pair, pairs
from opmatrix.model import EVIDENCE, Evidence
from opmatrix.stacks.catalog import Stack

CHARTED_DTYPES = ("float16", "bfloat16", "int64")


class PairRow(NamedTuple):
    metal: str
    pairs: list[Pair]
    # Neighbouring TensorFlows with the same verdict, and for each TensorFlow the first of its run.
    runs: list[list[Pair]]
    anchors: dict[str, str]


class MetalfixTally(NamedTuple):
    """What metalfix did for some failures of one stack."""

    failures: Sequence[Ruling]
    # Words that say which failures these are, if not all.
    which: str = ""

    @property
    def mended(self) -> int:
        return sum(failure.is_mended for failure in self.failures)

    def __str__(self) -> str:
        reruns = [rerun for failure in self.failures if (rerun := failure.rerun)]
        if not reruns:
            return "These results hold no run with metalfix."
        evidence = listing(sorted({rerun.setting.evidence for rerun in reruns}, key=EVIDENCE.index))
        untried = len(self.failures) - len(reruns)
        rest = f", and has no verdict on {untried:,}" * bool(untried)
        return (
            f"Of the {counted(len(self.failures), 'failing case')}{self.which} on {self.failures[0].stack}, "
            f"metalfix mends {self.mended:,}{rest} ({evidence})."
        )


class Totals:
    """What was run on one stack. Each case counts once, by its verdict, and workarounds are left out."""

    def __init__(self) -> None:
        self.verdicts: Counter[Verdict] = Counter()
        self.evidence: set[Evidence] = set()
        self.failures: list[Ruling] = []
        # The probes that have a failing case, by its culprit or else its reason.
        self.failing: dict[tuple[str, str], set[str]] = {}

    @property
    def cases(self) -> int:
        return sum(self.verdicts.values())

    @property
    def failing_probes(self) -> set[str]:
        return set().union(*self.failing.values())

    @property
    def mending(self) -> MetalfixTally:
        return MetalfixTally(self.failures)


class Releases(dict[str, Totals]):
    def add(self, probe: str, summary: Summary) -> None:
        for stack, cell in summary.cells.items():
            totals = self.get(stack) or self.setdefault(stack, Totals())
            # A declared case has no mode.
            run = [ruling for ruling in cell.rulings if ruling.result.case.mode]
            totals.verdicts.update([ruling.verdict for ruling in run])
            totals.evidence.update([ruling.result.setting.evidence for ruling in run])
            totals.failures += [failure for failure in cell.failures if failure.case.mode]
            for outcome in (failure.result.outcome for failure in cell.failures):
                cause = (outcome.culprit or "", "" if outcome.culprit else outcome.reason or "")
                totals.failing.setdefault(cause, set()).add(probe)

    @property
    def metalfix_ran_on_a_mac(self) -> bool:
        reruns = (failure.rerun for totals in self.values() for failure in totals.failures)
        return any(rerun and rerun.setting.evidence == Evidence.MEASURED for rerun in reruns)

    def __missing__(self, stack: str) -> Totals:
        return Totals()


def predecessors(columns: Sequence[Stack]) -> dict[str, str]:
    """Each stack is set against the last one before it that is a release's own."""
    return {
        stack.id: ([one for one in columns[:index] if one.id == one.metal] or columns[:index])[-1].id
        for index, stack in enumerate(columns)
        if index
    }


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

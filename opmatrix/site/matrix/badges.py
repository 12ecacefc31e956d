"""How a cell reads in a table. static/cells.js paints filtered cells from the same words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from opmatrix.analysis.grades import Cell
from opmatrix.model import Evidence

LABELS = {
    "run": {
        "pass": "GPU",
        "fallback": "CPU",
        "fallback mixed": "Part CPU",
        "fail": "Fail",
        "fail mixed": "Part fail",
        "pipeline": "tf.data",
        "error": "Unknown",
        "skip": "n/a",
    },
    "declared": {
        "pass": "Kernel",
        "fallback": "None",
        "fallback mixed": "Some",
        "fail": "None",
        "fail mixed": "Some",
        "skip": "n/a",
    },
    "evidence": {"measured": "Mac", "emulated": "emu", "simulated": "sim", "declared": "decl"},
    "marks": {"fail": "!", "fallback": "*", "reported": "†", "disputed": "≠"},
    "words": {"fault": "bug", "virtual": "VM"},
    "notes": {"fail": "Fails:", "fallback": "On the CPU:"},
    "counted": {
        "pass": "on the GPU",
        "fallback": "on the CPU",
        "fail": "failed",
        "pipeline": "in tf.data",
        "error": "without a verdict",
        "skip": "not applicable",
    },
}


class Badge(NamedTuple):
    css: str
    label: str
    # The line below the label: the evidence, and whether a fault of Apple's code is behind it.
    basis: str


def badge(
    grade: str,
    evidence: str,
    *,
    mixed: bool = False,
    marks: Sequence[str] = (),
    fault: bool = False,
    virtual: bool = False,
) -> Badge:
    """`marks` are keys of LABELS["marks"]."""
    words = LABELS["declared" if evidence == Evidence.DECLARED else "run"]
    css = [grade, evidence, *["mixed"] * mixed, *["fault"] * fault, *(f"has-{mark}" for mark in marks)]
    label = [words[f"{grade} mixed" if mixed else grade], *(LABELS["marks"][mark] for mark in marks)]
    source = LABELS["words"]["virtual"] if virtual else LABELS["evidence"][evidence]
    return Badge(" ".join(css), " ".join(label), f"{source} {LABELS['words']['fault']}" if fault else source)


_known_badge = cache(badge)


def cell_badge(cell: Cell) -> Badge:
    """For the table of one probe, in which a cell stands for all the cases in it."""
    marks = ("disputed",) * bool(cell.disagreements)
    return _known_badge(cell.grade, cell.evidence, mixed=cell.mixed, marks=marks, virtual=cell.is_virtual)

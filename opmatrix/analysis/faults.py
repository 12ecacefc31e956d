"""The known faults, as answers need them. Run this module to write their releases from shipped results."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from pathlib import Path

from opmatrix.faults import releases as shown
from opmatrix.faults.blame import fault_behind, faults_behind
from opmatrix.faults.known import FAULTS
from opmatrix.faults.record import Fault
from opmatrix.model import PLACEMENT_REASONS, Evidence, Result, Status

__all__ = ["Fault", "all_faults", "fault_behind", "faults_behind", "faults_on"]

_HEADING = '''"""Where each fault shows. `python -m opmatrix.analysis.faults` writes this file.

A fault has one mark for each release, from the shipped results of its probe: "x" where the probe showed it,
"." where it showed that the fault is absent, and "?" where it has no verdict.
"""
'''


def all_faults() -> tuple[Fault, ...]:
    """Those that a shipped result shows, with the silent ones first."""
    return tuple(fault for fault in FAULTS if fault.releases)


def faults_on(metal: str | None) -> list[Fault]:
    return [fault for fault in FAULTS if fault.affects(metal)]


def related_faults(probe: str, results: Iterable[Result]) -> list[Fault]:
    """Those that some use of the probe's op, or of a kernel that it ran on that release, can meet."""
    ran = {(op, result.setting.metal) for result in results for op in result.outcome.gpu_ops}
    return [
        fault
        for fault in FAULTS
        if any(probe == f"ops/{op}" for op in fault.ops)
        or not ran.isdisjoint(product(fault.kernels, fault.releases))
    ]


def releases_source() -> str:
    """The text that opmatrix/faults/releases.py should have."""
    from opmatrix.store.reader import open_shipped_results
    from opmatrix.wheels.tables import releases

    with open_shipped_results() as store:
        results = store.current([fault.probe for fault in FAULTS])
    rows = []
    for fault in FAULTS:
        own = [result for result in results if result.case.probe == fault.probe]
        marks = (_mark(fault, [one for one in own if one.setting.metal == metal]) for metal in releases())
        rows.append(f'    "{fault.id}": "{"".join(marks)}",\n')
    names = "".join(f'    "{metal}",\n' for metal in releases())
    return f"{_HEADING}\nRELEASES = (\n{names})\nSHOWN = {{\n{''.join(rows)}}}\n"


def _mark(fault: Fault, results: list[Result]) -> str:
    if any(fault in faults_behind(result) for result in results):
        return "x"
    return "." if any(_shows_absence(result) for result in results) else "?"


def _shows_absence(result: Result) -> bool:
    """Apple's code gave the right value, or the release has no kernel that could have the fault."""
    outcome = result.outcome
    if result.setting.evidence != Evidence.SIMULATED and outcome.ran and not result.setting.host.is_virtual:
        return True
    if outcome.status == Status.FALLBACK:
        return not outcome.gpu_ops
    return outcome.reason in PLACEMENT_REASONS


if __name__ == "__main__":
    Path(shown.__file__).write_text(releases_source(), encoding="utf-8")

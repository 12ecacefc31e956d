"""What the controller asks of a driver, what it gets back, and how that reads in a terminal."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opmatrix.faults.blame import fault_behind
from opmatrix.model import Evidence, Status, SweptCall


class Job(NamedTuple):
    subject: str
    calls: int
    seed: int
    # In seconds since the epoch.
    deadline: float
    # The text of each call that an earlier sweep stored, by its variant.
    stored: Mapping[str, str]


class Report(NamedTuple):
    subject: str
    evidence: Evidence
    packages: Mapping[str, str]
    # By dtype, the calls that gave the CPU's values.
    agreeing: Mapping[str, int]
    failing: int
    # Why calls got no verdict, and how many.
    unjudged: Mapping[str, int]
    # The shrunk failures, and the stored calls that were run again.
    calls: Sequence[SweptCall]

    def failures(self) -> list[list[SweptCall]]:
        """For each script, its failing dtypes."""
        grouped: dict[str, list[SweptCall]] = {}
        for call in self.calls:
            if call.outcome.status == Status.FAIL:
                grouped.setdefault(call.case.variant, []).append(call)
        return list(grouped.values())


def failure_text(calls: Sequence[SweptCall], metal: str, with_script: bool) -> str:
    """Its words are comments, so that all of it can be pasted into a file."""
    case, outcome, script, _ = calls[0]
    dtypes = ", ".join(call.case.dtype for call in calls)
    heading = f"{case.probe} {case.variant} ({dtypes}): {outcome.reason}"
    if fault := fault_behind(outcome.culprit, outcome.reason, outcome.message, outcome.proof, metal):
        heading += f", by the known fault {fault.id}"
    if not with_script:
        return heading
    lines = [
        heading,
        *(part for line in outcome.message.splitlines()[:6] for part in textwrap.wrap(line, 108)),
    ]
    if mended := outcome.metalfix:
        lines.append(f"With metalfix: {'it is right' if mended.ran else mended.reason}.")
    return "".join(f"# {line}\n" for line in lines) + script


def summary_lines(stack: str, reports: Sequence[Report], left: int) -> Iterator[str]:
    """`left` counts the subjects that the time did not reach."""
    swept = [report for report in reports if report.agreeing or report.failing]
    agreeing = sum(sum(report.agreeing.values()) for report in reports)
    failing = sum(report.failing for report in reports)
    scripts = sum(len(report.failures()) for report in reports)
    name = ", ".join([stack, *{report.evidence for report in reports}])
    yield (
        f"{name}: {agreeing + failing:,} calls of {len(swept)} ops and fusions."
        f" {agreeing:,} gave the CPU's values and {failing:,} did not. Failing scripts: {scripts}."
    )
    unjudged: Counter[str] = sum((Counter(report.unjudged) for report in reports), Counter())
    if unjudged:
        yield f"{sum(unjudged.values()):,} more calls got no verdict, most often for these reasons:"
        yield from (f"  {count:>5,}  {why}" for why, count in unjudged.most_common(5))
    if left:
        yield f"The time ran out before {left} more ops."

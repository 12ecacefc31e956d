"""The one rule, by which each case gets one verdict on each stack. Every answer is computed from these.

1. The strongest evidence that has a verdict decides. A virtual GPU counts for placement only.
2. An error hides no verdict. A test that has since changed is silent where the present test has a verdict.
3. Each chip speaks through its newest macOS. Where chips disagree, the worst decides.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opmatrix.analysis.releases import version_numbers
from opmatrix.model import (
    EVIDENCE,
    PLACEMENT_REASONS,
    Case,
    Evidence,
    Host,
    Reason,
    Result,
    Status,
    Word,
    same_test,
)


class Verdict(Word):
    """What a reader is told of a case. Of several, the earliest here stands for them all."""

    WRONG_VALUES = "wrong values"
    AT_RISK = "at risk"
    STOPS = "stops"
    PARTLY_CPU = "CPU, not checked"
    CPU = "CPU"
    NOT_CHECKED = "not checked"
    NO_VERDICT = "no verdict"
    RIGHT = "right"
    PIPELINE = "tf.data"
    NOT_APPLICABLE = "n/a"


SEVERITY = {verdict: rank for rank, verdict in enumerate(Verdict)}
SILENT = frozenset({Verdict.WRONG_VALUES, Verdict.AT_RISK})
FAILING = SILENT | {Verdict.STOPS}
ON_THE_CPU = frozenset({Verdict.CPU, Verdict.PARTLY_CPU})
UNCHECKED = frozenset({Verdict.NOT_CHECKED, Verdict.PARTLY_CPU})
WORKING = UNCHECKED | {Verdict.RIGHT, Verdict.CPU, Verdict.PIPELINE}
_STRENGTH = {evidence: rank for rank, evidence in enumerate(EVIDENCE)}
_RUNS_APPLES_CODE = frozenset({Evidence.MEASURED, Evidence.EMULATED})


class Ruling(NamedTuple):
    """The verdict of one case on one stack, and the result that gives it."""

    result: Result
    verdict: Verdict
    # What the other chips and the weaker kinds of evidence say, strongest first.
    others: Sequence[Result] = ()

    @property
    def case(self) -> Case:
        return self.result.case

    @property
    def stack(self) -> str:
        return self.result.setting.stack

    @property
    def evidence(self) -> Evidence:
        return self.result.setting.evidence

    @property
    def status(self) -> Status:
        return Status.ERROR if self.verdict is Verdict.NO_VERDICT else self.result.outcome.status

    @property
    def fails(self) -> bool:
        return self.verdict in FAILING

    @property
    def works(self) -> bool:
        return self.verdict in WORKING

    @property
    def dissent(self) -> list[Result]:
        """The other results that contradict the verdict."""
        return [other for other in self.others if contradicts(other, self.result)]

    @property
    def rerun(self) -> Result | None:
        """The strongest result of this very failure that was run again with metalfix, to a verdict."""
        for result in (self.result, *self.others) if self.fails else ():
            again = result.outcome.metalfix
            is_same = result.outcome.reason == self.result.outcome.reason
            if again and is_same and again.status not in (Status.ERROR, Status.SKIP):
                return result
        return None

    @property
    def is_mended(self) -> bool:
        rerun = self.rerun
        return bool(rerun and rerun.outcome.metalfix and rerun.outcome.metalfix.ran)


# One case's ruling on each stack, oldest first.
Timeline = Mapping[str, Ruling]


def decide(results: Iterable[Result]) -> list[Ruling]:
    """A ruling for each stack and case among some current results, in the order of their first result."""
    rivals: dict[tuple[str, Case], list[Result]] = {}
    for result in results:
        rivals.setdefault((result.setting.stack, result.case), []).append(result)
    return [
        _rule(group) if len(group) > 1 else Ruling(group[0], verdict_of(group[0]))
        for group in rivals.values()
    ]


def verdict_of(result: Result) -> Verdict:
    """What one result says by itself."""
    outcome, setting = result.outcome, result.setting
    is_alone = not (outcome.gpu_ops or outcome.bookkeeping_ops)
    key = outcome.status, outcome.reason, is_alone, setting.evidence, setting.host.gpu
    # The site asks this of every result, and few of them differ.
    if key not in _VERDICTS:
        _VERDICTS[key] = _verdict_of(result, is_alone)
    return _VERDICTS[key]


_VERDICTS: dict[tuple[object, ...], Verdict] = {}


def _verdict_of(result: Result, is_alone: bool) -> Verdict:
    outcome = result.outcome
    if outcome.status == Status.PASS:
        return Verdict.RIGHT if checks_values(result) else Verdict.NOT_CHECKED
    if outcome.reason == Reason.INPUT_PIPELINE:
        return Verdict.PIPELINE
    if outcome.status == Status.FALLBACK:
        # Beside the work on the data, the GPU may have drawn the random numbers.
        return Verdict.CPU if is_alone or checks_values(result) else Verdict.PARTLY_CPU
    if outcome.status == Status.SKIP:
        return Verdict.NOT_APPLICABLE
    if outcome.status == Status.ERROR or (result.setting.host.is_virtual and fails_after_placement(result)):
        return Verdict.NO_VERDICT
    if outcome.reason == Reason.WRONG_RESULT:
        return Verdict.WRONG_VALUES
    return Verdict.AT_RISK if outcome.reason == Reason.UNSOUND else Verdict.STOPS


def checks_values(result: Result) -> bool:
    """Whether Apple's code did the work, on a real chip or in the emulator."""
    return result.setting.evidence in _RUNS_APPLES_CODE and not result.setting.host.is_virtual


def fails_after_placement(result: Result) -> bool:
    """Whether the work was placed and then went wrong, which no simulation can show or rule out."""
    return result.outcome.status == Status.FAIL and result.outcome.reason not in PLACEMENT_REASONS


def could_show(result: Result, failure: Result) -> bool:
    """Whether `result` would have had that failure if it were there, so that its absence means something."""
    if not fails_after_placement(failure) or verdict_of(result) not in UNCHECKED | {Verdict.RIGHT}:
        return True
    is_as_strong = _STRENGTH[result.setting.evidence] <= _STRENGTH[failure.setting.evidence]
    return is_as_strong and checks_values(result) >= checks_values(failure)


def contradicts(one: Result, other: Result) -> bool:
    """That the work was placed does not contradict what stronger evidence then found in it."""
    if one.outcome.status == other.outcome.status:
        return one.outcome.status == Status.FAIL and verdict_of(one) != verdict_of(other)
    return not any(
        fails_after_placement(failure) and verdict_of(placed) in UNCHECKED
        for failure, placed in ((one, other), (other, one))
    )


def chip_of(host: Host) -> tuple[str, ...]:
    """A host without its macOS. Every stand-in is the same chip, whatever its label."""
    return (host.arch,) if host.is_stand_in else (host.chip, host.gpu, host.arch)


def _rule(results: list[Result]) -> Ruling:
    verdicts = [result for result in results if verdict_of(result) is not Verdict.NO_VERDICT] or results
    if len({(result.test_hash, result.probe_hash) for result in verdicts}) > 1:
        present = max(verdicts, key=_recency)
        verdicts = [result for result in verdicts if same_test(result, present)]
    if len({result.setting.evidence for result in verdicts}) < len(verdicts):
        by_macos = sorted(verdicts, key=lambda r: (version_numbers(r.setting.host.macos)[:2], _recency(r)))
        verdicts = list({(r.setting.evidence, chip_of(r.setting.host)): r for r in by_macos}.values())
    best, *others = sorted(verdicts, key=_standing)
    if best.setting.host.is_virtual and best.outcome.ran:
        # It knows where the work runs, and the emulator knows what comes of it.
        for at, other in enumerate(others):
            if checks_values(other) and not contradicts(other, best):
                best, others[at] = other, best
                break
    return Ruling(best, verdict_of(best), others)


def _recency(result: Result) -> tuple[str, str, str]:
    return result.last_seen, result.test_hash, result.probe_hash


def _standing(result: Result) -> tuple[int, bool, int, Host]:
    host = result.setting.host
    return _STRENGTH[result.setting.evidence], host.is_virtual, SEVERITY[verdict_of(result)], host

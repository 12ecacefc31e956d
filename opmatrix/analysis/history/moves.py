"""The lines of a change list: which cases of a probe went from one verdict to another, and why."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from opmatrix.analysis.changes import MERIT, kind_of
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.history.credit import credit_between, keras_generation
from opmatrix.analysis.rule import FAILING, SILENT, UNCHECKED, Timeline, Verdict, verdict_of
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.usage import by_use
from opmatrix.analysis.wording import listing, name_cases
from opmatrix.model import Case, Evidence, Reason, Result

NEWLY_WRONG, NEWLY_STOPS, GONE = "Newly wrong without an error", "Newly stops", "Gone"
NEWLY_WORKS, LOUDER = "Newly works", "Stops, where it was wrong without an error"
TO_CPU, TO_GPU = "Moved to the CPU", "Moved to the GPU"
# These moves prove nothing.
UNSURE = {
    "unproven": "Fails on one side, and was not checked on the other",
    "flaky": "Moved, but flaky",
    "probe_changed": "Moved, but the probe differs too",
}
HEADINGS = (NEWLY_WRONG, NEWLY_STOPS, GONE, NEWLY_WORKS, LOUDER, TO_CPU, TO_GPU, *UNSURE.values())


class Move(NamedTuple):
    """Cases of one probe that went from one verdict to another."""

    probe: str
    heading: str
    before: str
    after: str
    evidence: str
    # Whether the GPU's values afterwards were left uncompared.
    is_unchecked: bool
    # Which part of the stack made the change, by name and in a sentence.
    part: str = ""
    credit: str = ""
    # The faults behind the failure afterwards.
    faults: tuple[Fault, ...] = ()
    # All the modes in which the probe runs.
    modes: frozenset[str] = frozenset()
    cases: tuple[Case, ...] = ()

    @property
    def case_names(self) -> str:
        moved = sorted({case.mode for case in self.cases})
        return name_cases(self.cases) + f", in {listing(moved)} mode" * (self.modes != set(moved))


def move_between(old: Result, new: Result) -> Move | None:
    """For one case, without its cases or its credit."""
    was, now, kind = verdict_of(old), verdict_of(new), kind_of(old, new)
    if new.outcome.reason == Reason.ABSENT and was in MERIT:
        heading = GONE
    elif kind == "regressed":
        heading = NEWLY_WRONG if now in SILENT else NEWLY_STOPS if now in FAILING else TO_CPU
    elif kind == "fixed":
        heading = NEWLY_WORKS if was in FAILING else TO_GPU
    elif kind == "louder":
        heading = LOUDER
    elif kind in UNSURE and was != now:
        heading = UNSURE[kind]
    else:
        return None
    evidence = ", then ".join(dict.fromkeys((old.setting.evidence, new.setting.evidence)))
    return Move(new.case.probe, heading, _state(old), _state(new), evidence, now in UNCHECKED)


def by_heading(moves: Iterable[tuple[Move, Iterable[Case]]]) -> dict[str, list[Move]]:
    """Every heading, the worst first, with what most people use first under each."""
    joined: dict[Move, list[Case]] = {}
    for move, cases in moves:
        joined.setdefault(move, []).extend(cases)
    found: dict[str, list[Move]] = {heading: [] for heading in HEADINGS}
    for move in sorted(joined, key=lambda move: (by_use(move.probe), move[2:8])):
        found[move.heading].append(Move._make((*move[:-1], tuple(sorted(joined[move])))))
    return found


class Histories:
    """The cases whose verdict differs between some stacks. The site compares hundreds of pairs from them."""

    def __init__(self, summaries: Iterable[Summary] = ()) -> None:
        self._threads: list[_Thread] = []
        # The probes of the cases that fail on some stacks and have a result on some.
        self._failing: dict[tuple[frozenset[str], frozenset[str]], set[str]] = {}
        # Those on which some case was run.
        self.stacks: set[str] = set()
        for summary in summaries:
            self.add(summary)

    def add(self, summary: Summary) -> None:
        self.stacks.update(
            stack for stack, cell in summary.cells.items() if cell.evidence != Evidence.DECLARED
        )
        threads: dict[object, _Thread] = {}
        for case, timeline in summary.timelines.items():
            # A declared case has no mode.
            if case.mode and _varies(timeline):
                facts = {
                    stack: (*_facts(one.result), summary.faults_of(one)) for stack, one in timeline.items()
                }
                if (key := (case.dtype, *facts.items())) not in threads:
                    threads[key] = _Thread(timeline, facts, summary)
                threads[key].cases.append(case)
        self._threads += threads.values()
        for case in {failure.case for failure in summary.failures if failure.case.mode}:
            verdicts = {stack: ruling.verdict for stack, ruling in summary.timelines[case].items()}
            failing = frozenset(stack for stack in verdicts if verdicts[stack] in FAILING)
            known = frozenset(stack for stack in verdicts if verdicts[stack] is not Verdict.NO_VERDICT)
            self._failing.setdefault((failing, known), set()).add(case.probe)

    def uncompared(self, before: str, after: str) -> list[str]:
        """The probes with a case that fails afterwards and had no verdict before."""
        groups = (
            some
            for (failing, known), some in self._failing.items()
            if after in failing and before not in known
        )
        return sorted(set().union(*groups), key=by_use)

    def moves(self, before: str, after: str) -> dict[str, list[Move]]:
        return by_heading([(move, one.cases) for one in self._threads if (move := one.move(before, after))])


class _Thread:
    """Cases of one probe of which the same is known on every stack."""

    def __init__(self, timeline: Timeline, facts: Mapping[str, object], summary: Summary) -> None:
        self.cases: list[Case] = []
        self._timeline = timeline
        self._faults = {stack: summary.faults_of(ruling) for stack, ruling in timeline.items()}
        self._modes = frozenset(case.mode for case in summary.timelines if case.mode)
        # Neighbouring stacks with the same facts and the same Keras give the same move.
        self._spans = {
            stack: (number, keras_generation(timeline[stack].result.setting))
            for number, (_, run) in enumerate(groupby(facts, key=facts.__getitem__))
            for stack in run
        }
        self._known: dict[object, Move | None] = {}

    def move(self, before: str, after: str) -> Move | None:
        old, new = spans = self._spans.get(before), self._spans.get(after)
        if not old or not new or old == new:
            return None
        if spans not in self._known:
            self._known[spans] = self._move(before, after)
        return self._known[spans]

    def _move(self, before: str, after: str) -> Move | None:
        move = move_between(self._timeline[before].result, self._timeline[after].result)
        if move and move.heading not in (GONE, *UNSURE.values()):
            part, credit = credit_between(self._timeline, before, after)
            move = move._replace(part=part, credit=credit, faults=self._faults[after])
        return move and move._replace(modes=self._modes)


def _varies(timeline: Timeline) -> bool:
    verdicts = {ruling.verdict for ruling in timeline.values()} - {Verdict.NO_VERDICT}
    return len({MERIT.get(verdict) for verdict in verdicts}) > 1


def _facts(result: Result) -> tuple[object, ...]:
    """All that a move and its credit depend on."""
    outcome = result.outcome
    return (
        verdict_of(result), result.setting.evidence, result.setting.host.is_virtual, outcome.reason,
        outcome.culprit, outcome.culprit_dtype, outcome.cpu_ops, outcome.flaky,
        result.test_hash or result.probe_hash,
    )  # fmt: skip


def _state(result: Result) -> str:
    """Without the details in which the modes of one case differ, so that they share a line."""
    verdict, outcome = verdict_of(result), result.outcome
    if verdict is not Verdict.STOPS:
        return "absent" if verdict is Verdict.NOT_APPLICABLE else verdict.value
    if outcome.reason not in (Reason.NO_KERNEL, Reason.COLOCATION) or not outcome.culprit:
        return f"stops ({outcome.reason})"
    # An op that is its own culprit can then share a heading with others.
    is_own = result.case.probe == f"ops/{outcome.culprit}"
    return f"stops (no kernel for {'the op itself' if is_own else outcome.culprit})"

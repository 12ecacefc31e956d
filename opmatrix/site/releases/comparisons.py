"""The change list of any two stacks, from the few results that can differ between them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, dropwhile

from opmatrix.analysis.grades import VERDICTS, grade
from opmatrix.analysis.usage import probe_order
from opmatrix.answers.diff import Diff, Move, diff
from opmatrix.model import Case, Evidence, Result, Status
from opmatrix.stacks.catalog import Stack
from opmatrix.store.changes import Change, describe, series_of

# Each pair has a page, so beyond this many stacks only the newest can be compared freely.
MOST_COMPARED = 40


@dataclass(frozen=True)
class Comparison:
    diff: Diff
    # By heading, without the empty ones.
    moves: dict[str, list[Move]]


def predecessors(columns: Sequence[Stack]) -> dict[Stack, Stack]:
    """A release is set against the one before it, and its second stack against its first."""
    found = {}
    for index, stack in enumerate(columns):
        if earlier := [one for one in columns[:index] if one.id == one.metal] or columns[:index]:
            found[stack] = earlier[-1]
    return found


def pairs_to_compare(columns: Sequence[Stack]) -> set[tuple[Stack, Stack]]:
    """The older and the newer stack of each change list on the site."""
    steps = ((older, newer) for newer, older in predecessors(columns).items())
    return {*steps, *combinations(columns[-MOST_COMPARED:], 2)}


class _Timeline:
    """One case on one host with one kind of evidence."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._by_stack = {result.setting.stack: result for result in results}
        verdicts = [result for result in results if grade(result.outcome) in VERDICTS]
        steps = zip(verdicts, verdicts[1:])
        turns = [step for step in steps if grade(step[0].outcome) != grade(step[1].outcome)]
        # The results on either side of each change, by which `diff` tells what caused it.
        self._turns = {result.setting.stack: result for step in turns for result in step}

    def moves(self, older: str, newer: str) -> bool:
        old, new = self._by_stack.get(older), self._by_stack.get(newer)
        return bool(old and new and (old.outcome.status != new.outcome.status or new.outcome.flaky))

    def results(self, ends: Iterable[str], between: Container[str]) -> list[Result]:
        found = [result for stack, result in self._turns.items() if stack in between]
        return found + [self._by_stack[stack] for stack in ends if stack in self._by_stack]


class Comparisons:
    """Comparing every result for each of over a hundred pairs would take most of the build.

    So `diff` is given only the cases that move, and one mode of those whose modes have the same story.
    It also gets one case for each set of settings, so that it still sees which stacks share evidence.
    """

    def __init__(self, stacks: Sequence[str]) -> None:
        self._stacks = stacks
        self._settings_seen: set[tuple[int, ...]] = set()
        self._witnesses: dict[tuple[int, ...], _Timeline] = {}
        # Timelines with the same statuses on the same stacks move between the same pairs.
        self._alike: dict[object, list[_Timeline]] = {}

    def add(self, counted: Iterable[Result]) -> None:
        """One probe's results without its workarounds, oldest stack first."""
        by_case: dict[Case, list[Result]] = {}
        declared = Evidence.DECLARED
        for result in counted:
            if result.setting.evidence != declared:
                by_case.setdefault(result.case, []).append(result)
        stories = set()
        for case, results in by_case.items():
            settings = tuple([id(result.setting) for result in results])
            if settings in self._settings_seen and _is_steady(results):
                continue
            self._settings_seen.add(settings)
            story = case.variant, case.dtype, settings, tuple(map(_chapter, results))
            if story not in stories:
                stories.add(story)
                self._keep(results)

    def _keep(self, results: Iterable[Result]) -> None:
        series: dict[object, list[Result]] = {}
        for result in results:
            series.setdefault(series_of(result), []).append(result)
        for one in series.values():
            timeline, settings = _Timeline(one), tuple(id(result.setting) for result in one)
            if self._witnesses.setdefault(settings, timeline) is not timeline and not any(
                _repeats(one, other) for other in series.values()
            ):
                statuses = tuple((result.outcome.status, result.outcome.flaky) for result in one)
                self._alike.setdefault((settings, statuses), []).append(timeline)

    def between(self, older: Stack, newer: Stack) -> Comparison:
        ends = older.id, newer.id
        inside = set(self._stacks[self._stacks.index(older.id) + 1 : self._stacks.index(newer.id)])
        moving = (one for alike in self._alike.values() if alike[0].moves(*ends) for one in alike)
        timelines = [*self._witnesses.values(), *moving]
        found = diff(older, newer, [result for one in timelines for result in one.results(ends, inside)])
        moves = {
            **found.moves,
            "Moved, but flaky": _uncertain(found.cases.flaky),
            "Moved, but the probe differs too": _uncertain(found.cases.probe_changed),
        }
        return Comparison(found, {heading: some for heading, some in moves.items() if some})


def _repeats(emulated: Sequence[Result], other: Sequence[Result]) -> bool:
    """Whether the emulator only repeats the moves of other evidence, which `diff` would list once."""
    if emulated[0].setting.evidence != Evidence.EMULATED or other[0].setting.evidence == Evidence.EMULATED:
        return False
    if len({result.probe_hash for result in emulated}) > 1 or any(one.outcome.flaky for one in emulated):
        return False
    ours, theirs = (
        {(r.setting.stack, r.probe_hash, r.outcome.status, r.outcome.reason, r.outcome.flaky) for r in side}
        for side in (emulated, other)
    )
    return ours <= theirs


def _uncertain(changes: Iterable[Change]) -> list[Move]:
    groups: dict[tuple[str, str, str, Evidence], list[Case]] = {}
    for before, after in changes:
        key = (after.case.probe, describe(before.outcome), describe(after.outcome), after.setting.evidence)
        groups.setdefault(key, []).append(after.case)
    order = sorted(groups, key=lambda key: (probe_order(key[0]), key))
    return [Move(key[0], tuple(groups[key]), *key[1:], credit="") for key in order]


def _is_steady(results: Sequence[Result]) -> bool:
    """A case that a later release brings is no change, and one that a later release takes away is."""
    if len({(result.outcome.status, result.outcome.flaky) for result in results}) == 1:
        return not results[0].outcome.flaky
    statuses = [result.outcome.status for result in results if result.outcome.status != Status.ERROR]
    from_the_first_run = set(dropwhile(lambda status: status == Status.SKIP, statuses))
    return len(from_the_first_run) < 2 and not any(result.outcome.flaky for result in results)


def _chapter(result: Result) -> tuple[object, ...]:
    outcome = result.outcome
    return result.probe_hash, outcome.status, outcome.reason, outcome.culprit, outcome.cpu_ops, outcome.flaky

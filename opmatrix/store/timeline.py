"""From the sheets of one history to each case's past, and to the one definition of what is current.

A case's current result is its latest, with two exceptions. An `error` leaves an earlier verdict of the same
test standing. A flaky mark stays until the case has had one outcome for a week.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from opmatrix.model import Case, Outcome, Reason, Result, Setting, Status, same_test
from opmatrix.store.sheet import Sheet, essence_of, time_after

STEADY_FOR = timedelta(days=7)


class Span(NamedTuple):
    """A stretch of time in which no other sheet was seen."""

    sheet: Sheet
    first: str
    last: str


def spans(sheets: Sequence[Sheet]) -> list[Span]:
    """Oldest first. Sheets seen in the same second are ordered by state, so that all machines agree."""
    if len(sheets) == 1:
        return [Span(sheets[0], sheets[0].seen[0], sheets[0].seen[-1])]
    sightings = sorted((time, index) for index, sheet in enumerate(sheets) for time in sheet.seen)
    if len(dict(sightings)) < len(sightings):
        sightings.sort(key=lambda sighting: (sighting[0], sheets[sighting[1]].state))
    found = []
    for index, stretch in groupby(sightings, key=lambda sighting: sighting[1]):
        times = [sighting[0] for sighting in stretch]
        found.append(Span(sheets[index], times[0], times[-1]))
    return found


def latest(sheets: Sequence[Sheet]) -> Sheet:
    return sheets[0] if len(sheets) == 1 else spans(sheets)[-1].sheet


def thinned(sheets: Sequence[Sheet]) -> list[Sheet]:
    """The same history with only the times at which a span begins or ends."""
    ends: dict[int, set[str]] = {id(sheet): set() for sheet in sheets}
    for span in spans(sheets):
        ends[id(span.sheet)] |= {span.first, span.last}
    return [sheet._replace(seen=tuple(sorted(ends[id(sheet)]))) for sheet in sheets]


def past_matters(sheets: Sequence[Sheet]) -> bool:
    """False if the latest sheet alone says what is current. It is quick, since nothing is parsed."""
    return len(sheets) > 1 and (
        '"status":"error"' in latest(sheets).outcomes or any('"flaky":true' in s.outcomes for s in sheets)
    )


def transitions(
    sheets: Sequence[Sheet], setting: Setting, *, by_test: bool = False
) -> tuple[list[Result], list[Result]]:
    """The results that are not current, and those that are. The latter are in the order of their cases.

    A result lasts while its outcome does; with `by_test`, only while its test stays the same too.
    """
    ended: list[Result] = []
    newest: dict[Case, Result] = {}
    for sheet, first, last in spans(sheets):
        before, newest = newest, {}
        workarounds = {entry["variant"] for entry in sheet.facts.get("workarounds", ())}
        tests, probe_hash = sheet.facts.get("tests", {}), sheet.hash
        for case, outcome in sheet.cases():
            since, test, earlier = first, tests.get(case.variant, ""), before.get(case)
            if earlier and _is_same(earlier.outcome, outcome):
                is_same_test = (earlier.test_hash or earlier.probe_hash) == (test or probe_hash)
                since = before.pop(case).first_seen if is_same_test or not by_test else first
            newest[case] = Result(
                case, setting, outcome, probe_hash, since, last, case.variant in workarounds, test
            )
        ended += before.values()
    if not past_matters(sheets):
        return ended, list(newest.values())
    pasts: dict[Case, list[Result]] = {}
    for result in ended:
        pasts.setdefault(result.case, []).append(result)
    current = [_take_current(result, pasts.setdefault(case, [])) for case, result in newest.items()]
    return [result for past in pasts.values() for result in past], current


def _take_current(newest: Result, past: list[Result]) -> Result:
    """A verdict that stands leaves `past`, and the error after it takes its place there."""
    verdicts = [one for one in (*past, newest) if one.outcome.status != Status.ERROR and _holds(one, newest)]
    if not verdicts:
        return newest
    current = verdicts[-1]
    if current is not newest:
        past[:] = [*(one for one in past if one is not current), newest]
        current = replace(current, later_error=newest.outcome)
    for one in reversed(verdicts):
        if one.outcome.flaky:
            return replace(current, outcome=replace(current.outcome, flaky=True))
        if one.last_seen >= time_after(one.first_seen, STEADY_FOR):
            break
    return current


def _holds(earlier: Result, newest: Result) -> bool:
    # Results without a test hash were judged before a probe's own mistakes were looked for.
    is_exposed = newest.outcome.reason == Reason.PROBE and newest.test_hash and not earlier.test_hash
    return same_test(earlier, newest) and not is_exposed


def _is_same(one: Outcome, other: Outcome) -> bool:
    return one is other or essence_of(vars(one)) == essence_of(vars(other))

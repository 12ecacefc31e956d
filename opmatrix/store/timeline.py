"""From the sheets of one place and probe to each case's transitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from opmatrix.model import Case, Outcome, Result, Setting
from opmatrix.store.sheet import Sheet, essence_of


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
    return [replace(sheet, seen=tuple(sorted(ends[id(sheet)]))) for sheet in sheets]


def transitions(sheets: Sequence[Sheet], setting: Setting) -> tuple[list[Result], list[Result]]:
    """The results that have ended, and those that are current."""
    ended: list[Result] = []
    current: dict[Case, Result] = {}
    for sheet, first, last in spans(sheets):
        before, current = current, {}
        workarounds = {entry["variant"] for entry in sheet.about.get("workarounds", ())}
        for case, outcome in sheet.cases():
            since = first
            if case in before and _is_same(before[case].outcome, outcome):
                since = before.pop(case).first_seen
            test = sheet.about.get("tests", {}).get(case.variant, "")
            current[case] = Result(
                case, setting, outcome, sheet.hash, since, last, case.variant in workarounds, test
            )
        ended += before.values()
    return ended, list(current.values())


def _is_same(one: Outcome, other: Outcome) -> bool:
    return one is other or essence_of(vars(one)) == essence_of(vars(other))

"""All that is stored of one probe in one setting."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from opmatrix.model import Case, ProbeInfo, Result, Setting, SweptCall
from opmatrix.store.sheet import SWEEP_COUNTS, Scripts, Sheet
from opmatrix.store.timeline import latest, past_matters, transitions


def part_of(case: Case) -> str:
    """The part that holds a generated call."""
    return " ".join(case[1:])


class ProbeRecord:
    """The probe's own cases together with those that sweeps have added. Each field is worked out on use."""

    def __init__(self, setting: Setting, histories: list[list[Sheet]]) -> None:
        self.setting, self.histories = setting, histories
        self.probe = histories[0][0].probe

    @cached_property
    def info(self) -> ProbeInfo | None:
        """The probe as it was last seen; None if it is gone."""
        present = [sheet for sheet in map(latest, self.histories) if sheet.hash]
        if not present or not present[-1].part:
            return present[0].info() if present else None
        counts = (
            sheet.facts.get("agreeing_calls", {})
            for history in self.histories
            for sheet in history
            if sheet.part == SWEEP_COUNTS
        )
        return replace(
            present[0].info(),
            snippets=Scripts(*(sheet.scripts for sheet in present)),
            agreeing_calls=max(counts, key=lambda one: sum(one.values()), default={}),
        )

    @cached_property
    def current(self) -> list[Result]:
        return _by_case(current for _, current in self._transitions)

    @cached_property
    def ended(self) -> list[Result]:
        """The results that are not current, oldest first for each case."""
        return _by_case(ended for ended, _ in self._transitions)

    @property
    def undated(self) -> list[Result]:
        """`current`, but quicker: it seldom reads the past, so `first_seen` is not when a verdict began."""
        needed = (sheets if past_matters(sheets) else [latest(sheets)] for sheets in self.histories)
        return _by_case(transitions(sheets, self.setting)[1] for sheets in needed)

    @property
    def first_seen(self) -> str:
        return min(sheets[0].seen[0] for sheets in self.histories)

    @property
    def swept_calls(self) -> list[SweptCall]:
        sheets = {sheet.part: sheet for sheet in map(latest, self.histories) if "call" in sheet.facts}
        return [
            SweptCall(
                one.case, one.outcome, Scripts(sheet.scripts).get(one.case.variant, ""), sheet.facts["call"]
            )
            for one in self.current
            if (sheet := sheets.get(part_of(one.case)))
        ]

    @cached_property
    def _transitions(self) -> list[tuple[list[Result], list[Result]]]:
        return [transitions(sheets, self.setting) for sheets in self.histories]


def _by_case(groups: Iterable[list[Result]]) -> list[Result]:
    return sorted([result for group in groups for result in group], key=attrgetter("case"))

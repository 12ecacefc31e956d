"""Make results fit to leave this machine, in a bundle or on a site."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from functools import cache, lru_cache

from opmatrix.model import Setting
from opmatrix.store.encoding import canonical, encode_outcomes
from opmatrix.store.reader import open_shipped_results
from opmatrix.store.results import Results
from opmatrix.store.sheet import Sheet, histories, pack_scripts, time_after, time_from_now

# A time further ahead than this comes from a clock so wrong that it would hide every real result.
CLOCK_TOLERANCE = timedelta(days=2)
_SECOND = timedelta(seconds=1)


def fit_to_share(results: Results) -> Results:
    """The results without far-future times, and without the private text that formats 1 and 2 could hold."""
    horizon, present = time_from_now(CLOCK_TOLERANCE), time_from_now(-_SECOND)

    @cache
    def catalogue() -> set[str]:
        with open_shipped_results() as shipped:
            return shipped.probe_ids()

    def cleaned(sheet: Sheet, evidence: str) -> Sheet:
        if not sheet.hash or "tests" in sheet.facts:
            return sheet
        # The script of a user's own probe held the values of its parameters, such as a token.
        scripts = sheet.scripts if sheet.probe in catalogue() else pack_scripts({})
        return sheet._replace(outcomes=_scrubbed_again(sheet._replace(seen=()), evidence), scripts=scripts)

    def edit(setting: Setting, sheets: list[Sheet]) -> list[Sheet]:
        return [
            cleaned(sheet, setting.evidence)
            for history in histories(sheets)
            for sheet in _redated(history, horizon, present)
        ]

    return results.edited(edit)


@lru_cache(maxsize=2048)
def _scrubbed_again(sheet: Sheet, evidence: str) -> str:
    return canonical(encode_outcomes(sheet.cases(), evidence))


def _redated(sheets: Sequence[Sheet], horizon: str, limit: str) -> Sequence[Sheet]:
    """If a time is past `horizon`, all after `limit` move to the seconds up to it, in their order."""
    if all(sheet.seen[-1] <= horizon for sheet in sheets):
        return sheets
    moved = {}
    for time in sorted({time for sheet in sheets for time in sheet.seen}, reverse=True):
        moved[time] = min(time, limit)
        limit = time_after(moved[time], -_SECOND)
    return [sheet._replace(seen=tuple(moved[time] for time in sheet.seen)) for sheet in sheets]

"""What a night changed in the history, in words for a job's summary and for a commit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opmatrix.analysis.changes import Change, Changes, compare, describe, kind_of
from opmatrix.analysis.regressions import Regression, open_in
from opmatrix.analysis.releases import version_numbers
from opmatrix.analysis.wording import counted, listing
from opmatrix.automation import github
from opmatrix.model import STACK_CASE, Result, Setting, Status
from opmatrix.store.results import Results, collector_paused

_LISTED_IN_A_COMMIT = 20


class Standing(NamedTuple):
    """A stack's results at one moment."""

    current: list[Result]
    ended: list[Result]
    regressions: list[Regression]

    @classmethod
    @collector_paused()
    def of(cls, results: Results) -> Standing:
        records = [record for setting in results.settings() for record in results.records(setting)]
        current = [result for record in records for result in record.current]
        return cls(current, [result for record in records for result in record.ended], open_in(records))

    def attempts(self) -> dict[tuple[object, ...], Result]:
        """The last result of each case, even an error that leaves an earlier verdict standing."""
        results = sorted(self.ended + self.current, key=lambda result: result.last_seen)
        return {(result.setting.evidence, result.setting.host, result.case): result for result in results}


class Night:
    """One stack before and after the night. It keeps only what has changed."""

    def __init__(self, stack: str, before: Standing, after: Standing) -> None:
        self.stack = stack
        earlier = before.attempts()
        tonight: dict[Setting, list[Result]] = {}
        for key, result in after.attempts().items():
            if key not in earlier or result.last_seen > earlier[key].last_seen:
                tonight.setdefault(result.setting, []).append(result)
        fresh = [result for results in tonight.values() for result in results]
        self.stack_errors = [result for result in fresh if result.case == STACK_CASE]
        self.cases = {
            setting: count
            for setting, results in tonight.items()
            if (count := sum(result.case != STACK_CASE for result in results))
        }
        self.has_verdicts = any(result.outcome.status != Status.ERROR for result in fresh)

        changes = [_compared(setting, before.current, results) for setting, results in tonight.items()]
        self.compared = sum(one.compared for one in changes)
        self.fixed = [change for one in changes for change in one.fixed]
        self.flaky = [change for one in changes for change in one.flaky]
        self.probe_changed = [change for one in changes for change in one.probe_changed]
        self.lost = [change for one in changes for change in one.lost]
        known = {result.case for result in before.current}
        self.swept = [
            result
            for result in fresh
            if result.case.variant.startswith("sweep-")
            and result.case not in known
            and not result.outcome.ran
        ]

        were_open = {one.key: one for one in before.regressions}
        self.regressed: list[Regression] = []
        self.still_open: list[Regression] = []
        for one in after.regressions:
            is_news = one.key not in were_open or kind_of(were_open[one.key].after, one.after) == "regressed"
            (self.regressed if is_news else self.still_open).append(one)

    def __str__(self) -> str:
        for error in self.stack_errors:
            return f"{self.stack}: broken since {error.first_seen}: {error.outcome.message}"
        ran = [f"{counted(count, 'case')} {one.evidence} on {one.host}" for one, count in self.cases.items()]
        return f"{self.stack}: {'; '.join(ran) or 'no results arrived'}"


def totals(nights: Sequence[Night]) -> str:
    def count(part: Callable[[Night], Sequence[object]]) -> int:
        return sum(len(part(night)) for night in nights)

    line = f"{count(lambda night: night.regressed):,} regressed, {count(lambda night: night.fixed):,} fixed"
    if still_open := count(lambda night: night.still_open):
        line += f", {still_open:,} still broken"
    return line


def summarise(nights: Sequence[Night]) -> None:
    """Add the nights to the job's summary. Open regressions also show at the top of the run's page."""
    compared = sum(night.compared for night in nights)
    github.summarise("Stacks", [str(night) for night in nights])
    github.summarise("Changes", [f"{counted(compared, 'case')} compared: {totals(nights)}"])
    for title, lines in _sections(nights).items():
        github.summarise(title, lines)
    for night in nights:
        if still_open := night.still_open:
            since = min(one.since for one in still_open)[:10]
            github.warn(
                f"Stack {night.stack} has open regressions since {since}: {len(still_open):,} of its cases."
            )


def commit_message(nights: Sequence[Night]) -> str:
    updates = sorted({one.macos_update[1] for night in nights for one in night.regressed if one.macos_update})
    lines = [
        f"Record results: {totals(nights)}" + (f" with macOS {listing(updates, 'and')}" if updates else "")
    ]
    ran = [str(night) for night in nights if night.cases or night.stack_errors]
    for title, listed in {"Stacks": ran, **_sections(nights)}.items():
        if listed:
            lines += ["", f"{title}:", *github.bullets(listed, _LISTED_IN_A_COMMIT)]
    return "\n".join(lines) + "\n"


def _sections(nights: Sequence[Night]) -> dict[str, list[str]]:
    def lines(part: Callable[[Night], Iterable[Regression | Change | str]]) -> list[str]:
        return [str(one) for night in nights for one in part(night)]

    return {
        "New regressions": lines(lambda night: night.regressed),
        "Regressions that are still open": lines(lambda night: night.still_open),
        "Fixes": lines(lambda night: night.fixed),
        "New failures that the sweep found": lines(lambda night: map(_swept_line, night.swept)),
        "Flaky": lines(lambda night: night.flaky),
        "Moved with their probe's code": lines(lambda night: night.probe_changed),
        "No verdict tonight": lines(lambda night: night.lost),
    }


def _swept_line(result: Result) -> str:
    return f"{' '.join(result.case)} on {result.setting.stack}: {describe(result.outcome)}"


def _compared(setting: Setting, before: Iterable[Result], tonight: list[Result]) -> Changes:
    """Each case against this macOS's last result or, the first time, against the previous macOS's."""

    def macos(result: Result) -> tuple[int, ...]:
        return version_numbers(result.setting.host.macos)

    limit = version_numbers(setting.host.macos)
    return compare(sorted((one for one in before if macos(one) <= limit), key=macos), tonight, across="macos")

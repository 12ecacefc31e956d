"""Cases that got worse on one chip, by themselves or with a macOS update, and have not recovered since."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opmatrix.analysis.changes import Change, kind_of
from opmatrix.analysis.releases import version_numbers
from opmatrix.analysis.rule import Verdict, chip_of, verdict_of
from opmatrix.model import Case, Evidence, Result, Setting, Status
from opmatrix.store.record import ProbeRecord
from opmatrix.store.results import Results, collector_paused
from opmatrix.store.timeline import transitions

_MERIT = {Status.FAIL: 0, Status.FALLBACK: 1, Status.PASS: 2}


class Regression(NamedTuple):
    """It stays open until its case is as good as it was before."""

    # The last good result, the first worse one, and the latest.
    before: Result
    first: Result
    after: Result

    @property
    def since(self) -> str:
        return self.first.first_seen

    @property
    def macos_update(self) -> tuple[str, str] | None:
        """The two versions of macOS, if an update brought it."""
        old, new = self.before.setting.host.macos, self.first.setting.host.macos
        return None if old == new else (old, new)

    @property
    def key(self) -> tuple[object, ...]:
        """The same from night to night."""
        return self.after.case, *_chip_of(self.after.setting)

    def __str__(self) -> str:
        before, after = self.before, self.after
        # On one host, so that the change names no later update than the one that brought it.
        line = str(Change(replace(before, setting=after.setting), after))
        if self.macos_update:
            line += ", after the update from macOS {} to {}".format(*self.macos_update)
        return f"{line}; open since {self.since[:10]} ({after.setting.host})"


@collector_paused()
def open_regressions(
    results: Results, probes: Collection[str] | None = None, stacks: Collection[str] | None = None
) -> list[Regression]:
    """Oldest release first."""
    found = []
    for stack in dict.fromkeys(setting.stack for setting in results.only(stacks).settings()):
        settings = results.only([stack]).settings()
        found += open_in(record for setting in settings for record in results.records(setting, probes))
    return found


def open_in(records: Iterable[ProbeRecord]) -> list[Regression]:
    """The open regressions among the records of some probes, in all their settings."""
    by_chip: dict[tuple[object, ...], list[ProbeRecord]] = {}
    for record in records:
        by_chip.setdefault((record.probe, *_chip_of(record.setting)), []).append(record)
    found = []
    for group in by_chip.values():
        if group[1:] or any(sheets[1:] for sheets in group[0].histories):
            parts = [
                transitions(sheets, one.setting, by_test=True) for one in group for sheets in one.histories
            ]
            found += _open_among(parts)
    return found


def _open_among(parts: Sequence[tuple[list[Result], list[Result]]]) -> list[Regression]:
    """`parts` are the ended and the current results of one probe on one chip."""
    series: dict[Case, tuple[list[Result], list[Result]]] = {}
    for ended, current in parts:
        for result in ended:
            series.setdefault(result.case, ([], []))[0].append(result)
        for result in current:
            series.setdefault(result.case, ([], []))[1].append(result)
    found = []
    for past, present in series.values():
        if len({_merit(one) for one in past + present if _has_verdict(one)}) > 1:
            story = sorted(past + present, key=lambda result: (_macos(result), result.first_seen))
            for result in _still_in_use(present):
                found += _open_at_the_end([one for one in story if _macos(one) <= _macos(result)])
    return found


def _still_in_use(present: Sequence[Result]) -> list[Result]:
    """An older macOS is left behind once a newer one has given a verdict after its last."""
    return [
        result
        for result in present
        if not any(
            _macos(other) > _macos(result) and other.last_seen >= result.last_seen and _has_verdict(other)
            for other in present
        )
        and _has_verdict(result)
    ]


def _open_at_the_end(story: Sequence[Result]) -> list[Regression]:
    good: Result | None = None
    regression: Regression | None = None
    for result in filter(_has_verdict, story):
        if regression and _merit(result) < _merit(regression.before):
            regression = regression._replace(after=result)
        elif result.outcome.flaky:
            regression = None
        elif not regression and good and kind_of(good, result) == "regressed" and _is_real(good, result):
            regression = Regression(good, result, result)
        else:
            good, regression = result, None
    return [regression] if regression else []


def _is_real(before: Result, after: Result) -> bool:
    """Without a Mac, a change that came with the move to test hashes is a change of opmatrix's own model."""
    return after.setting.evidence == Evidence.MEASURED or bool(before.test_hash) == bool(after.test_hash)


def _has_verdict(result: Result) -> bool:
    return verdict_of(result) not in (Verdict.NO_VERDICT, Verdict.NOT_APPLICABLE)


def _merit(result: Result) -> tuple[int, bool]:
    return _MERIT[result.outcome.status], verdict_of(result) != Verdict.WRONG_VALUES


def _macos(result: Result) -> tuple[int, ...]:
    return version_numbers(result.setting.host.macos)


def _chip_of(setting: Setting) -> tuple[object, ...]:
    return setting.stack, setting.evidence, chip_of(setting.host)

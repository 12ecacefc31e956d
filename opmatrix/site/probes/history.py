"""One probe's past, as the moments at which a verdict changed on the same stack and host."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from opmatrix.analysis.rule import verdict_of
from opmatrix.analysis.wording import source
from opmatrix.model import Result, Status, same_test


class Transition(NamedTuple):
    day: str
    stack: str
    source: str
    before: str
    after: str
    probe_changed: bool
    cases: tuple[str, ...]


def transitions(history: Iterable[Result]) -> list[Transition]:
    """Newest first, from spans that come oldest first for each case."""
    previous: dict[object, Result] = {}
    moved: dict[tuple[str, str, str, str, str, bool], list[str]] = {}
    for result in history:
        series = (result.case, id(result.setting))
        before, previous[series] = previous.get(series), result
        if before is None or result.is_workaround:
            continue
        was, now = _verdict(before), _verdict(result)
        if was != now:
            setting, changed = result.setting, not same_test(before, result)
            key = (result.first_seen, setting.stack, source(setting), was, now, changed)
            moved.setdefault(key, []).append(" ".join(filter(None, result.case[1:])))
    return [Transition(key[0][:10], *key[1:], tuple(moved[key])) for key in sorted(moved, reverse=True)]


def _verdict(result: Result) -> str:
    outcome = result.outcome
    details = (
        sorted(outcome.cpu_ops) if outcome.status == Status.FALLBACK else [outcome.reason, outcome.culprit]
    )
    named = ", ".join(filter(None, details))
    return verdict_of(result) + f" ({named})" * bool(named) + ", flaky" * outcome.flaky

"""Merge a night's bundles into the history, and say what changed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opmatrix.analysis.changes import agreement, compare
from opmatrix.automation import github
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.model import STACK_CASE, Evidence, Result
from opmatrix.store.bundle.folder import update_folder
from opmatrix.store.bundle.reader import bundles_in, read_own_folder
from opmatrix.store.bundles import read_arrivals
from opmatrix.store.results import Results
from opmatrix.store.sqlite.copies import temporary_database


def merge_night(incoming: Path, history: Path, expected: Sequence[str] = ()) -> None:
    """An unsound bundle costs only its own stack. It is raised once the others are merged."""
    arrived, refused = Results([]), []
    for path in bundles_in(incoming):
        try:
            arrived = arrived.merged_with(read_arrivals([path]))
        except InputError as error:
            refused.append(str(error))
    stacks = list(dict.fromkeys([*expected, *(setting.stack for setting in arrived.settings())]))
    past = Results([temporary_database(read_own_folder(history))]).only(stacks)
    before, after = past.current(), past.merged_with(arrived).current()
    update_folder(history, arrived)

    seen_before = {(result.setting, result.case): result.last_seen for result in before}
    tonight = [new for new in after if new.last_seen > seen_before.get((new.setting, new.case), "")]
    github.summarise("Stacks", [_stack_line(stack, tonight) for stack in stacks])
    _summarise_changes(before, tonight, after)
    github.summarise("Refused bundles", refused)
    if refused:
        raise InputError(refused[0])
    if all(result.case == STACK_CASE for result in tonight):
        # Each stack may be known to be broken, but all at once means that the runner is.
        raise EnvironmentBroken("no stack gave a result; see the logs of the stacks' jobs")


def _stack_line(stack: str, tonight: Sequence[Result]) -> str:
    results = [result for result in tonight if result.setting.stack == stack]
    for result in results:
        if result.case == STACK_CASE:
            return f"{stack}: broken since {result.first_seen}: {result.outcome.message}"
    if not results:
        return f"{stack}: no results arrived"
    setting = results[0].setting
    return f"{stack}: {len(results):,} cases {setting.evidence} on {setting.host}"


def _summarise_changes(before: list[Result], tonight: list[Result], after: list[Result]) -> None:
    changes = compare(before, tonight)
    totals = [
        f"{changes.compared:,} cases compared: {len(changes.regressed)} regressed, {len(changes.fixed)} fixed"
    ]
    if any(result.setting.evidence == Evidence.MEASURED for result in tonight):
        totals.append(str(agreement(after)))
    github.summarise("Changes", totals)
    sections = {
        "Regressions": changes.regressed,
        "Fixes": changes.fixed,
        "Flaky": changes.flaky,
        "Moved with their probe's code": changes.probe_changed,
        "No verdict any more": changes.lost,
    }
    for title, listed in sections.items():
        github.summarise(title, [str(change) for change in listed])

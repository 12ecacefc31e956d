"""Merge a night's bundles into the history, and say what changed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opmatrix.analysis.changes import agreement
from opmatrix.automation import github
from opmatrix.automation.night import Night, Standing, summarise
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.model import Evidence
from opmatrix.store.bundle.folder import history_of, update_folder
from opmatrix.store.bundle.reader import bundles_in
from opmatrix.store.bundles import read_arrivals
from opmatrix.store.results import Results


def merge_night(incoming: Path, history: Path, expected: Sequence[str] = ()) -> None:
    """An unsound bundle costs only its own stack. It is raised once the others are merged."""
    arrived, refused = Results(), []
    for path in bundles_in(incoming):
        try:
            arrived = arrived.merged_with(read_arrivals([path]))
        except InputError as error:
            refused.append(str(error))
    nights, agreements = [], []
    for stack in dict.fromkeys([*expected, *(setting.stack for setting in arrived.settings())]):
        past = history_of(history, stack)
        after = Standing.of(past.merged_with(arrived.only([stack])))
        nights.append(night := Night(stack, Standing.of(past), after))
        if any(setting.evidence == Evidence.MEASURED for setting in night.cases):
            agreements.append(f"{stack}: {agreement(after.current)}")
    if arrived.settings():
        update_folder(history, arrived)

    summarise(nights)
    github.summarise("Predictions", agreements)
    github.summarise("Refused bundles", refused)
    if refused:
        raise InputError(refused[0])
    if not any(night.has_verdicts for night in nights):
        # Each stack may be known to be broken, but all at once means that the runner is.
        raise EnvironmentBroken("no stack gave a new verdict; see the logs of the stacks' jobs")

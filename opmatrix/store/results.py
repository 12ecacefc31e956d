"""Answer questions about the results of one database, or of several together."""

from __future__ import annotations

import gc
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from opmatrix.model import STACK_CASE, ProbeInfo, Result, Setting, SweptCall
from opmatrix.store.record import ProbeRecord
from opmatrix.store.sheet import DatedSetting, Place, Section, Sheet, histories, setting_order
from opmatrix.store.sqlite.index import CULPRIT, MENTIONED
from opmatrix.store.sqlite.snapshot import Snapshot
from opmatrix.store.timeline import latest

# Changes the sheets of a setting on their way out of a database.
SheetEdit = Callable[[Setting, list[Sheet]], list[Sheet]]


class _Holder(NamedTuple):
    """A database that holds results of a place."""

    database: Snapshot
    setting_id: int
    dated: DatedSetting
    edit: SheetEdit | None = None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Results hold no cycles, and searching a growing heap for some costs as much as building it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Results:
    """The merged results of some databases. Lists are ordered by release, then probe, then case."""

    def __init__(self, databases: Iterable[Snapshot] = ()) -> None:
        self._holders = [_Holder(one, *pair) for one in databases for pair in one.settings.items()]

    def only(self, stacks: Collection[str] | None = None, evidence: str | None = None) -> Results:
        return _held_by(
            holder
            for holder in self._holders
            if (stacks is None or holder.dated.setting.stack in stacks)
            and evidence in (None, holder.dated.setting.evidence)
        )

    def merged_with(self, other: Results) -> Results:
        return _held_by([*self._holders, *other._holders])

    def edited(self, edit: SheetEdit) -> Results:
        """The same results, with all but the shipped ones read through `edit`."""
        return _held_by(one if one.database.is_shipped else one._replace(edit=edit) for one in self._holders)

    def dated_settings(self) -> list[DatedSetting]:
        return list(self._in_order)

    def settings(self) -> list[Setting]:
        """One for each stack, evidence and host, oldest release first."""
        return [dated.setting for dated in self._in_order]

    def records(self, setting: Setting, probes: Collection[str] | None = None) -> Iterator[ProbeRecord]:
        """One for each probe that is or was stored under `setting`."""
        for _, of_probe in groupby(self.histories(setting, probes), lambda sheets: sheets[0].probe):
            yield ProbeRecord(setting, list(of_probe))

    @collector_paused()
    def current(
        self, probes: Collection[str] | None = None, stacks: Collection[str] | None = None
    ) -> list[Result]:
        """The current result of each case that still exists, a broken stack's STACK_CASE included."""
        return [result for record in self._records(probes, stacks) for result in record.current]

    @collector_paused()
    def current_undated(self, probes: Collection[str], stacks: Collection[str] | None = None) -> list[Result]:
        """`current`, but quicker: `first_seen` is not when the verdict began."""
        return [result for record in self._records(probes, stacks) for result in record.undated]

    @collector_paused()
    def history(
        self, probes: Collection[str] | None = None, stacks: Collection[str] | None = None
    ) -> list[Result]:
        """Every span in which a case kept its outcome, current ones included; oldest first for a case."""
        return [
            result
            for record in self._records(probes, stacks)
            for result in sorted(record.ended + record.current, key=lambda one: (one.case, one.first_seen))
        ]

    def probes(self, stacks: Collection[str] | None = None) -> dict[str, ProbeInfo]:
        """Every probe that still exists, as the newest stack that has it saw it."""
        found: dict[str, ProbeInfo] = {}
        only_swept: dict[str, ProbeInfo] = {}
        for setting in reversed(self._settings_of(stacks)):
            unseen = self._probe_ids(self._by_place[Place.of(setting)]) - found.keys()
            for record in self.records(setting, unseen):
                if record.info:
                    (only_swept if record.histories[0][0].part else found).setdefault(
                        record.probe, record.info
                    )
        return dict(sorted({**only_swept, **found}.items()))

    def probe_info(self, probe: str, probe_hash: str) -> ProbeInfo | None:
        """The probe as it was when it had that hash."""
        for setting in reversed(self.settings()):
            for sheets in self.histories(setting, [probe]):
                if matching := [sheet for sheet in sheets if sheet.hash == probe_hash]:
                    return latest(matching).info()
        return None

    def swept_calls(self, setting: Setting, probe: str) -> list[SweptCall]:
        """The generated calls that are stored as cases of `probe`, with their current outcomes."""
        return [call for record in self.records(setting, [probe]) for call in record.swept_calls]

    def apis(self, *, ordinary: bool = False) -> dict[str, list[str]]:
        """The API names of each probe on the newest stack that knows it. Reads no outcome."""
        databases = {holder.database for holder in self._holders}
        rows = sorted(row for database in databases for row in database.names(ordinary))
        wanted = self.probe_ids()
        newest = {probe: names for probe, _, names in rows if probe in wanted}
        return dict(zip(newest, json.loads(f"[{','.join(newest.values())}]")))

    def probe_ids(
        self,
        stacks: Collection[str] | None = None,
        mentioning: str | None = None,
        besides: Collection[str] = (),
    ) -> set[str]:
        """Retired probes included. `mentioning` is an op, a status or a reason that an outcome has or had."""
        mention = None if mentioning is None else (mentioning, MENTIONED)
        return self._probe_ids(self.only(stacks)._holders, mention).difference(besides)

    def probes_blaming(self, op: str, stacks: Collection[str] | None = None) -> set[str]:
        """Those of which `op` is or was a culprit."""
        return self._probe_ids(self.only(stacks)._holders, (op, CULPRIT))

    def probes_quoting(
        self, op: str, reason: str, stacks: Collection[str] | None = None, besides: Collection[str] = ()
    ) -> set[str]:
        """Those with an error of that reason whose text names `op` as the node or op that failed."""
        return self._probe_ids(self.only(stacks)._holders, (op, reason)).difference(besides)

    def histories(self, setting: Setting, probes: Collection[str] | None = None) -> list[list[Sheet]]:
        """The sheets of each probe and part."""
        found: list[Sheet] = []
        for database, number, _, edit in self._by_place.get(Place.of(setting), ()):
            sheets = database.sheets(number, probes)
            found += edit(setting, sheets) if edit else sheets
        return histories(found)

    def sections(self) -> Iterator[Section]:
        """Everything, one setting at a time."""
        for dated in self._in_order:
            yield dated, [sheet for sheets in self.histories(dated.setting) for sheet in sheets]

    @cached_property
    def _by_place(self) -> dict[Place, list[_Holder]]:
        found: dict[Place, list[_Holder]] = {}
        for holder in self._holders:
            found.setdefault(Place.of(holder.dated.setting), []).append(holder)
        return found

    @cached_property
    def _in_order(self) -> list[DatedSetting]:
        newest = [
            max((holder.dated for holder in rivals), key=DatedSetting.rank) if rivals[1:] else rivals[0].dated
            for rivals in self._by_place.values()
        ]
        return sorted(newest, key=lambda dated: setting_order(dated.setting))

    def _records(
        self, probes: Collection[str] | None, stacks: Collection[str] | None
    ) -> Iterator[ProbeRecord]:
        return (record for setting in self._settings_of(stacks) for record in self.records(setting, probes))

    def _settings_of(self, stacks: Collection[str] | None) -> list[Setting]:
        return [setting for setting in self.settings() if stacks is None or setting.stack in stacks]

    @staticmethod
    def _probe_ids(holders: Iterable[_Holder], mention: tuple[str, str] | None = None) -> set[str]:
        settings: dict[Snapshot, set[int]] = {}
        for holder in holders:
            settings.setdefault(holder.database, set()).add(holder.setting_id)
        found = {probe for database, ids in settings.items() for probe in database.probe_ids(ids, mention)}
        return found - {STACK_CASE.probe}


def _held_by(holders: Iterable[_Holder]) -> Results:
    results = Results()
    results._holders = list(holders)
    return results

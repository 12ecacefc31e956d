"""Write results, and remember what this machine has already run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path

from sqlalchemy import Connection, bindparam, delete, insert, select

from opmatrix.errors import InputError
from opmatrix.model import (
    REASONS,
    STACK_CASE,
    STORED_EVIDENCE,
    Case,
    Outcome,
    ProbeInfo,
    Reason,
    Setting,
    Status,
)
from opmatrix.store.sheet import (
    TIME_FORMAT,
    DatedSetting,
    Place,
    Sheet,
    combine,
    make_sheet,
    row_key,
    scrubbed_setting,
)
from opmatrix.store.sqlite import rows, schema
from opmatrix.store.sqlite.connection import WritableFile
from opmatrix.store.sqlite.machine import machine_identity
from opmatrix.store.timeline import latest, spans

_MARK_DONE = insert(schema.done).prefix_with("OR REPLACE")
_UNMARK_DONE = delete(schema.done).filter_by(setting_id=bindparam("setting_id"), probe=bindparam("probe"))


class Database:
    """A database open for one run. Each call is one transaction, and all are dated by the run's start."""

    def __init__(self, path: Path, *, now: str | None = None, machine: str | None = None) -> None:
        self.path = Path(path)
        self._now = now or datetime.now(timezone.utc).strftime(TIME_FORMAT)
        self._machine = machine
        self._file = WritableFile(self.path)
        # The settings in which this run has seen the stack work, with their ids.
        self._working: dict[Setting, tuple[int, Place, Mapping[str, str]]] = {}

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def done(self, setting: Setting, fingerprint: str) -> dict[str, str]:
        """The hash of each probe that this machine has run under `fingerprint`.

        Nothing counts while the stack's error is current, so that the next run finds out if it still is.
        """
        place = Place.of(scrubbed_setting(setting))
        with self._file.transaction(writing=False) as connection:
            found = rows.find_setting(connection, place)
            if found is None:
                return {}
            health = rows.sheets_of(connection, found[0], place, STACK_CASE.probe)
            if health and latest(health).outcomes:
                return {}
            query = select(schema.done.c.probe, schema.done.c.probe_hash).filter_by(
                setting_id=found[0], fingerprint=self._own(fingerprint)
            )
            return {row[0]: row[1] for row in connection.execute(query).all()}

    def record(
        self, setting: Setting, info: ProbeInfo, outcomes: Mapping[Case, Outcome], fingerprint: str = ""
    ) -> None:
        """Store all the cases of one probe; those left out stop being current, and so does a stack error."""
        self.record_many(setting, [(info, outcomes)], fingerprint)

    def record_many(
        self,
        setting: Setting,
        probes: Iterable[tuple[ProbeInfo, Mapping[Case, Outcome]]],
        fingerprint: str = "",
    ) -> None:
        """`record` for several probes in one transaction. An excused probe has no outcomes."""
        with self._file.transaction() as connection:
            known = self._working.get(setting)
            if known is None or known[2] != setting.packages:
                known = (*self._enter(connection, setting), setting.packages)
                self._observe(connection, known[0], known[1], ProbeInfo(STACK_CASE.probe, ""), {})
            setting_id, place, _ = known
            for info, outcomes in probes:
                self._observe(connection, setting_id, place, info, outcomes)
                key = {"setting_id": setting_id, "probe": info.id}
                if any(map(_machine_at_fault, outcomes.values())):
                    connection.execute(_UNMARK_DONE, key)  # The machine was at fault: try again next time.
                else:
                    mark = {"probe_hash": info.hash, "fingerprint": self._own(fingerprint)}
                    connection.execute(_MARK_DONE, {**key, **mark})
        self._working[setting] = known

    def record_stack_error(self, setting: Setting, message: str) -> None:
        """Store the one `error` of a stack that cannot be built or used."""
        outcomes = {STACK_CASE: Outcome(Status.ERROR, Reason.ENVIRONMENT, message=message)}
        with self._file.transaction() as connection:
            setting_id, place = self._enter(connection, setting)
            self._observe(connection, setting_id, place, ProbeInfo(STACK_CASE.probe, ""), outcomes)
        self._working.pop(setting, None)

    def retire(self, setting: Setting, probes: Collection[str]) -> None:
        """End the results of exactly these probes, whether or not this database holds them."""
        with self._file.transaction() as connection:
            setting_id, place = self._enter(connection, setting)
            for probe in probes:
                self._observe(connection, setting_id, place, ProbeInfo(probe, ""), {})
                connection.execute(_UNMARK_DONE, {"setting_id": setting_id, "probe": probe})

    def retire_others(self, setting: Setting, catalogue: Collection[str]) -> None:
        """End the results of probes that are not in `catalogue`, the ids of all that still exist."""
        place = Place.of(scrubbed_setting(setting))
        with self._file.transaction() as connection:
            found = rows.find_setting(connection, place)
            if found is None:
                return
            for probe in rows.probe_ids(connection, found[0]) - {STACK_CASE.probe, *catalogue}:
                if latest(rows.sheets_of(connection, found[0], place, probe)).hash:
                    self._observe(connection, found[0], place, ProbeInfo(probe, ""), {})
                    connection.execute(_UNMARK_DONE, {"setting_id": found[0], "probe": probe})

    def merge(self, histories: Iterable[tuple[DatedSetting, list[Sheet]]]) -> int:
        """Add sheets from elsewhere, all or none. Returns how many told something new."""
        news = 0
        with self._file.transaction() as connection:
            for dated, sheets in histories:
                setting_id = rows.put_setting(connection, dated)
                changed = _news(connection, setting_id, sheets)
                rows.put_sheets(connection, setting_id, changed)
                news += len(changed)
            rows.drop_unused_sightings(connection)
        return news

    def _enter(self, connection: Connection, setting: Setting) -> tuple[int, Place]:
        if setting.evidence not in STORED_EVIDENCE:
            raise InputError(
                f"only measured, emulated and simulated results can be stored, not {setting.evidence!r}"
            )
        setting = scrubbed_setting(setting)
        rows.drop_unused_sightings(connection)
        return rows.put_setting(connection, DatedSetting(setting, self._now), observed=True), Place.of(
            setting
        )

    def _observe(
        self,
        connection: Connection,
        setting_id: int,
        place: Place,
        info: ProbeInfo,
        outcomes: Mapping[Case, Outcome],
    ) -> None:
        for case, outcome in outcomes.items():
            known = outcome.status in REASONS and outcome.reason in (None, *REASONS[outcome.status])
            if case.probe != info.id or not known:
                raise InputError(f"cannot store {outcome.status}/{outcome.reason} of {case} under {info.id}")
        sheet = make_sheet(place, info, outcomes.items(), [self._now])
        if stored := rows.sheets_of(connection, setting_id, place, info.id):
            sheet.seen = _seen_again(sheet, stored, self._now)
        rows.put_sheets(connection, setting_id, [sheet])

    def _own(self, fingerprint: str) -> str:
        return row_key(ascii((self._machine or machine_identity(), fingerprint)))


def _machine_at_fault(outcome: Outcome) -> bool:
    return Reason.ENVIRONMENT in (outcome.reason, outcome.metalfix and outcome.metalfix.reason)


def _seen_again(sheet: Sheet, stored: list[Sheet], now: str) -> tuple[str, ...]:
    """The times of `sheet` once it is the latest, even if the clock has stood still or gone back."""
    times = {time for other in stored if other.state == sheet.state for time in other.seen}
    current = spans(stored)[-1]
    if current.sheet.state != sheet.state:
        next_second = datetime.strptime(current.last, TIME_FORMAT) + timedelta(seconds=1)
        now = max(now, next_second.strftime(TIME_FORMAT))
    elif current.first < current.last < now:
        times.remove(current.last)
    return tuple(sorted({*times, max(now, current.last)}))


def _news(connection: Connection, setting_id: int, sheets: list[Sheet]) -> list[Sheet]:
    """Those of `sheets` that add to what is stored, each joined with its stored twin."""
    stored_probes = rows.probe_ids(connection, setting_id)
    news = []
    for sheet in sheets:
        stored = []
        if sheet.probe in stored_probes:
            stored = rows.sheets_of(connection, setting_id, sheet.place, sheet.probe)
        twins = [other for other in stored if other.state == sheet.state]
        (joined,) = combine([*twins, sheet])
        if twins != [joined]:
            news.append(joined)
    return news

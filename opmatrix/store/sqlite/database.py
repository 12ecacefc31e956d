"""Write results, and remember what this machine has already run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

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
    SweptCall,
)
from opmatrix.store.encoding import canonical, stored_setting
from opmatrix.store.record import part_of
from opmatrix.store.sheet import (
    SWEEP_COUNTS,
    DatedSetting,
    Place,
    Section,
    Sheet,
    digest,
    make_sheet,
    time_after,
    time_from_now,
)
from opmatrix.store.sqlite import rows, schema
from opmatrix.store.sqlite.connection import WritableFile
from opmatrix.store.sqlite.machine import machine_identity
from opmatrix.store.timeline import latest, spans

_MARK_DONE = insert(schema.done).prefix_with("OR REPLACE")
_UNMARK_DONE = delete(schema.done).filter_by(setting_id=bindparam("setting_id"), probe=bindparam("probe"))


class _Entry(NamedTuple):
    """A transaction that adds to one setting."""

    connection: Connection
    setting_id: int
    setting: Setting
    now: str

    def sheet(self, info: ProbeInfo, outcomes: Mapping[Case, Outcome]) -> Sheet:
        for case, outcome in outcomes.items():
            known = outcome.status in REASONS and outcome.reason in (None, *REASONS[outcome.status])
            if case.probe != info.id or not known:
                raise InputError(f"cannot store {outcome.status}/{outcome.reason} of {case} under {info.id}")
        return make_sheet(info, outcomes.items(), self.setting.evidence, self.now)

    def history(self, probe: str, part: str = "") -> list[Sheet]:
        return rows.history(self.connection, self.setting_id, probe, part)

    def observe(self, sheet: Sheet) -> None:
        """Make `sheet` the latest of its history."""
        stored = self.history(sheet.probe, sheet.part)
        if stored:
            sheet = sheet._replace(seen=_seen_again(sheet, stored, self.now))
        history = [*(other for other in stored if other.state != sheet.state), sheet]
        with rows.SheetWriter(self.connection) as writer:
            writer.put(self.setting_id, self.setting, [history])


class Database:
    """A database open for one run. Each call is one transaction, and all are dated by the run's start."""

    def __init__(self, path: Path, *, now: str | None = None, machine: str | None = None) -> None:
        self.path = Path(path)
        self._now = now or time_from_now()
        self._machine = machine
        self._file = WritableFile(self.path)
        # The settings that this run has written to, as they are stored, with their ids.
        self._entered: dict[str, tuple[int, Setting]] = {}
        # Those in which it has seen the stack work.
        self._working: set[int] = set()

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
        with self._file.transaction(writing=False) as connection:
            found = rows.find_setting(connection, Place.of(stored_setting(setting)))
            if found is None:
                return {}
            health = rows.history(connection, found[0], STACK_CASE.probe)
            if health and latest(health).cases():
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
        with self._entering(setting) as entry:
            if entry.setting_id not in self._working:
                entry.observe(entry.sheet(ProbeInfo(STACK_CASE.probe, ""), {}))
            for info, outcomes in probes:
                entry.observe(entry.sheet(info, outcomes))
                key = {"setting_id": entry.setting_id, "probe": info.id}
                if any(map(_machine_at_fault, outcomes.values())):
                    entry.connection.execute(_UNMARK_DONE, key)  # The next run tries again.
                else:
                    mark = {"probe_hash": info.hash, "fingerprint": self._own(fingerprint)}
                    entry.connection.execute(_MARK_DONE, {**key, **mark})
        self._working.add(entry.setting_id)

    def record_sweep(
        self, setting: Setting, probe: str, agreeing: Mapping[str, int], calls: Iterable[SweptCall] = ()
    ) -> None:
        """Store some calls as cases and, unless a larger sweep is stored, how many of each dtype agreed.

        Such a case stays current until it is recorded again, whatever other sweeps and runs store.
        """
        with self._entering(setting) as entry:
            earlier = [sum(one.info().agreeing_calls.values()) for one in entry.history(probe, SWEEP_COUNTS)]
            if sum(agreeing.values()) > max(earlier, default=0):
                info = ProbeInfo(probe, digest(canonical(dict(agreeing))), agreeing_calls=agreeing)
                entry.observe(entry.sheet(info, {})._replace(part=SWEEP_COUNTS))
            for case, outcome, script, call in calls:
                if not case.variant.startswith("sweep-"):
                    raise InputError(f"the variant of a generated call begins with sweep-, unlike {case}")
                test = digest(call)
                info = ProbeInfo(probe, test, snippets={case.variant: script}, tests={case.variant: test})
                sheet = entry.sheet(info, {case: outcome})
                entry.observe(
                    sheet._replace(part=part_of(case), about=canonical({**sheet.facts, "call": call}))
                )

    def record_stack_error(self, setting: Setting, message: str) -> None:
        """Store the one `error` of a stack that cannot be built or used."""
        outcomes = {STACK_CASE: Outcome(Status.ERROR, Reason.ENVIRONMENT, message=message)}
        with self._entering(setting) as entry:
            entry.observe(entry.sheet(ProbeInfo(STACK_CASE.probe, ""), outcomes))
        self._working.discard(entry.setting_id)

    def merge(self, sections: Iterable[Section]) -> int:
        """Add sheets from elsewhere, all or none. Returns how many told something new."""
        with self._file.transaction() as connection:
            news = rows.merge(connection, sections)
            rows.drop_unused(connection)
        return news

    @contextmanager
    def _entering(self, setting: Setting) -> Iterator[_Entry]:
        if setting.evidence not in STORED_EVIDENCE:
            raise InputError(
                f"only measured, emulated and simulated results can be stored, not {setting.evidence!r}"
            )
        # Settings that differ only in their packages are equal, but their texts are not.
        key = repr(setting)
        with self._file.transaction() as connection:
            if not self._entered:
                rows.drop_unused(connection)
            if not (known := self._entered.get(key)):
                stored = stored_setting(setting)
                known = rows.put_setting(connection, DatedSetting(stored, self._now), observed=True), stored
            yield _Entry(connection, *known, self._now)
        self._entered[key] = known

    def _own(self, fingerprint: str) -> str:
        return digest(ascii((self._machine or machine_identity(), fingerprint)))


def _machine_at_fault(outcome: Outcome) -> bool:
    return Reason.ENVIRONMENT in (outcome.reason, outcome.metalfix and outcome.metalfix.reason)


def _seen_again(sheet: Sheet, stored: list[Sheet], now: str) -> tuple[str, ...]:
    """The times of `sheet` once it is the latest, even if the clock has stood still or gone back."""
    times = {time for other in stored if other.state == sheet.state for time in other.seen}
    current = spans(stored)[-1]
    if current.sheet.state != sheet.state:
        now = max(now, time_after(current.last, timedelta(seconds=1)))
    elif current.first < current.last < now:
        times.remove(current.last)
    return tuple(sorted({*times, max(now, current.last)}))

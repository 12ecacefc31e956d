"""Recognise and read a database with the standard library alone: importing SQLAlchemy outlasts a query."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from opmatrix.errors import EnvironmentBroken, InputError, OpmatrixError
from opmatrix.model import Evidence, Host, Setting
from opmatrix.store.sheet import DatedSetting, LazySnippets, Place, Sheet, shared_outcomes

APPLICATION_ID = int.from_bytes(b"OPMX", "big")
# The newest migration.
REVISION = "0001"
LOCK_WAIT_SECONDS = 120

_SHEETS = """
    SELECT probe, probe_hash, outcomes, about, scripts, times FROM sheets
    JOIN sightings ON sightings.id = sightings_id JOIN snippets ON snippets.id = snippets_id
    WHERE setting_id = ?
"""


def revision_of(connection: sqlite3.Connection, path: Path) -> str | None:
    """The schema's revision, or None for an empty file. Refuses what this version must not touch."""
    application, tables = connection.execute(
        "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
    ).fetchone()
    if not application and not tables:
        if path.stat().st_size == 1:  # SQLite takes such a file for an empty one.
            raise InputError(f"{path} is not a database")
        return None
    if application != APPLICATION_ID:
        raise InputError(f"{path} is another program's SQLite database, not an opmatrix database")
    (revision,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    if str(revision) > REVISION:
        raise InputError(f"{path} was written by a newer opmatrix (schema {revision}); upgrade opmatrix")
    return str(revision)


def explained(error: BaseException, path: Path) -> OpmatrixError:
    """SQLite's error as one line that names the cause."""
    text = str(error)
    if path.is_dir():
        return InputError(f"{path} is a folder, not a database")
    if "not a database" in text:
        hint = "; add a bundle with `opmatrix import`" if path.suffix == ".gz" else ""
        return InputError(f"{path} is not a database{hint}")
    if "malformed" in text or "no such" in text:
        return InputError(f"{path} is damaged ({text}); move it away and run again")
    if "is full" in text:
        return EnvironmentBroken(f"cannot write {path}: the disk is full; what was stored before is safe")
    if "I/O error" in text:
        return EnvironmentBroken(f"cannot use {path}: {text}; the disk may be full")
    if "locked" in text:
        return EnvironmentBroken(f"{path} is locked by another process")
    return EnvironmentBroken(f"cannot use {path}: {text}")


def setting_from_row(row: Sequence[Any]) -> DatedSetting:
    _, stack, evidence, chip, gpu, macos, arch, metal, tensorflow, keras, packages, seen = row
    host = Host(chip, gpu, macos, arch)
    return DatedSetting(
        Setting(stack, metal, tensorflow, keras, Evidence(evidence), host, json.loads(packages)), seen
    )


def sheet_from_row(place: Place, row: Sequence[Any]) -> Sheet:
    probe, probe_hash, outcomes, about, scripts, times = row
    snippets = LazySnippets(partial(_unpack, scripts))
    outcomes = shared_outcomes(probe, outcomes)
    return Sheet(place, probe, probe_hash, outcomes, json.loads(about), snippets, _times(times))


def _unpack(scripts: bytes) -> dict[str, str]:
    return dict(json.loads(zlib.decompress(scripts)))


@lru_cache(maxsize=256)
def _times(stored: str) -> tuple[str, ...]:
    return tuple(json.loads(stored))


class DatabaseSource:
    """The sheets of a database as they were when it was opened, whatever is written meanwhile."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        rows = self._select("SELECT * FROM settings") if revision_of(connection, path) else ()
        by_id = {row[0]: setting_from_row(row) for row in rows}
        self.settings = list(by_id.values())
        self._ids = {Place.of(dated.setting): number for number, dated in by_id.items()}

    def probe_ids(
        self, place: Place, holding: Sequence[str] = (), besides: Container[str] = ()
    ) -> Iterable[str]:
        query = "SELECT probe FROM sheets WHERE setting_id = ?" + " AND instr(outcomes, ?)" * len(holding)
        return [probe for (probe,) in self._select(query, self._ids[place], *holding)]

    def apis(self, place: Place, probes: Collection[str], key: str) -> Iterator[tuple[str, list[str]]]:
        rows = self._select("SELECT probe, about FROM sheets WHERE setting_id = ?", self._ids[place])
        return ((probe, json.loads(about).get(key, [])) for probe, about in rows if probe in probes)

    def sheets(self, place: Place, probes: Collection[str] | None) -> Iterator[Sheet]:
        number = self._ids[place]
        if probes is None:
            rows = self._select(_SHEETS, number)
        else:
            rows = [
                row for probe in probes for row in self._select(f"{_SHEETS} AND probe = ?", number, probe)
            ]
        return (sheet_from_row(place, row) for row in rows)

    def copy_to(self, target: Path) -> None:
        """Writes the database as this source sees it, without what a run has added since it was opened."""
        try:
            with closing(sqlite3.connect(target)) as copy:
                self._connection.backup(copy)
        except sqlite3.Error as error:
            raise explained(error, target) from error

    def _select(self, query: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise explained(error, self._path) from error


@contextmanager
def open_source(path: Path) -> Iterator[DatabaseSource]:
    if not path.exists():
        raise InputError(f"there is no database at {path}")
    try:
        with closing(_snapshot(path)) as connection:
            yield DatabaseSource(connection, path)
    except sqlite3.Error as error:
        raise explained(error, path) from error


def _snapshot(path: Path) -> sqlite3.Connection:
    address = path.resolve().as_uri()
    try:
        # Not "ro": only a connection that may write removes the write-ahead log when it closes.
        return _begin(f"{address}?mode=rw")
    except sqlite3.OperationalError as error:
        log = Path(f"{path.resolve()}-wal")
        if "locked" in str(error) or (log.exists() and log.stat().st_size):
            raise
        # A read-only or full disk has no room for the log's index. With no log, the file is complete.
        return _begin(f"{address}?immutable=1&mode=ro")


def _begin(address: str) -> sqlite3.Connection:
    connection = sqlite3.connect(address, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
    try:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection

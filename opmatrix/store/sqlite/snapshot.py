"""Recognise and read a database with the standard library alone: importing SQLAlchemy outlasts a query."""

from __future__ import annotations

import json
import sqlite3
import weakref
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from opmatrix.errors import EnvironmentBroken, InputError, OpmatrixError
from opmatrix.model import Evidence, Host, Setting
from opmatrix.store.sheet import DatedSetting, Sheet

APPLICATION_ID = int.from_bytes(b"OPMX", "big")
# The newest migration.
REVISION = "0002"
LOCK_WAIT_SECONDS = 120

SHEETS = """
    SELECT probe, part, probe_hash, times, outcomes.json, about, scripts FROM sheets
    JOIN sightings ON sightings.id = sightings_id
    JOIN outcomes ON outcomes.id = outcomes_id
    JOIN snippets ON snippets.id = snippets_id
    WHERE setting_id = ?
"""
# CROSS JOIN makes SQLite begin with the index of names.
_MENTIONING = """
    SELECT DISTINCT probe FROM mentions CROSS JOIN sheets ON sheets.outcomes_id = mentions.outcomes_id
    WHERE name = ? AND role = ? AND +setting_id IN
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


def sheet_from_row(row: Sequence[Any]) -> Sheet:
    return Sheet(row[0], row[1], row[2], _times(row[3]), row[4], row[5], row[6])


@lru_cache(maxsize=256)
def _times(stored: str) -> tuple[str, ...]:
    return tuple(json.loads(stored))


class Snapshot:
    """A database of the newest schema, as it was when it was opened. It owns its connection."""

    def __init__(self, connection: sqlite3.Connection, path: Path, *, is_shipped: bool = False) -> None:
        self._connection, self._path, self.is_shipped = connection, path, is_shipped
        self.close = weakref.finalize(self, connection.close)
        self.settings = {row[0]: setting_from_row(row) for row in self._select("SELECT * FROM settings")}

    def probe_ids(self, settings: Collection[int], mention: tuple[str, str] | None) -> list[str]:
        """The probes of those settings; with a name and a role, those whose outcomes mention it so."""
        ids = f"({','.join(map(str, settings))})"
        if mention:
            rows = self._select(f"{_MENTIONING} {ids}", *mention)
        elif len(settings) == len(self.settings):
            rows = self._select("SELECT probe FROM names")
        else:
            rows = self._select(f"SELECT DISTINCT probe FROM sheets WHERE setting_id IN {ids}")
        return [probe for (probe,) in rows]

    def names(self, ordinary: bool) -> list[tuple[str, str, str]]:
        """Each probe, the rank of the setting that named it, and its API names as JSON."""
        return self._select(f"SELECT probe, rank, {'ordinary_apis' if ordinary else 'apis'} FROM names")

    def sheets(self, setting_id: int, probes: Collection[str] | None) -> list[Sheet]:
        if probes is None:
            return list(map(sheet_from_row, self._select(SHEETS, setting_id)))
        query = f"{SHEETS} AND probe = ?"
        # Text from a command line may hold lone surrogates, which SQLite refuses and no id has.
        wanted = (probe for probe in set(probes) if probe.isascii() or probe.isprintable())
        return [sheet_from_row(row) for probe in wanted for row in self._select(query, setting_id, probe)]

    def _select(self, query: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise explained(error, self._path) from error


def begin_reading(path: Path) -> sqlite3.Connection:
    """A connection that sees the file as it is now, whatever is written later."""
    try:
        # Not "ro": only a connection that may write removes the write-ahead log when it closes.
        return _begin(f"{path.resolve().as_uri()}?mode=rw")
    except sqlite3.OperationalError as error:
        log = Path(f"{path.resolve()}-wal")
        if "locked" in str(error) or (log.exists() and log.stat().st_size):
            raise
        # A read-only or full disk has no room for the log's index. With no log, the file is complete.
        return begin_reading_unchanging(path)


def begin_reading_unchanging(path: Path) -> sqlite3.Connection:
    return _begin(f"{path.resolve().as_uri()}?immutable=1&mode=ro")


def _begin(address: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        address, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection

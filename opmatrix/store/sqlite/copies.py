"""Bundles and older databases are read through a copy in the newest schema, which the cache may keep."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from opmatrix.errors import EnvironmentBroken, InputError, OpmatrixError
from opmatrix.paths import PACKAGE, UNPACKED_RESULTS, cache_dir
from opmatrix.store.sheet import Section, digest
from opmatrix.store.sqlite.snapshot import (
    REVISION,
    Snapshot,
    begin_reading,
    begin_reading_unchanging,
    explained,
    revision_of,
)

_KEPT_FOR_SECONDS = 30 * 24 * 3600
_TEMPORARY = Path("a temporary database")

# Writes the content of a new, empty database.
_Fill = Callable[[sqlite3.Connection], None]


def temporary_database(sections: Iterable[Section]) -> Snapshot:
    """It is gone once it is closed or no longer used."""
    return Snapshot(_filled("", lambda driver: _write(driver, None, sections)), _TEMPORARY)


def open_shipped(folder: Path) -> Snapshot:
    def fill(driver: sqlite3.Connection) -> None:
        from opmatrix.store.bundle.reader import read_own_folder

        _write(driver, None, read_own_folder(folder))

    return Snapshot(_cached(folder, sorted(folder.glob("*")), fill), folder, is_shipped=True)


def open_database(path: Path) -> Snapshot:
    """Reading never changes the file, so a database of an older schema still opens in its own opmatrix."""
    if not path.exists():
        raise InputError(f"there is no database at {path}")
    try:
        connection = begin_reading(path)
        try:
            if (revision := revision_of(connection, path)) == REVISION:
                return Snapshot(connection, path)
        except BaseException:
            connection.close()
            raise

        def fill(driver: sqlite3.Connection) -> None:
            connection.backup(driver)
            driver.execute("PRAGMA journal_mode = OFF")
            _write(driver, revision, ())

        with closing(connection):
            if revision is None:
                return temporary_database(())
            return Snapshot(_cached(path, [path, Path(f"{path.resolve()}-wal")], fill), path)
    except sqlite3.Error as error:
        raise explained(error, path) from error


def _cached(origin: Path, files: Iterable[Path], fill: _Fill) -> sqlite3.Connection:
    """The copy of `origin`, which is made again when `files` or the store's own code have changed."""
    prefix = digest(ascii(origin.resolve()))
    stamp = digest(ascii([_stamp(file) for file in (*files, *sorted(PACKAGE.glob("store/**/*.py")))]))
    try:
        copy = cache_dir() / UNPACKED_RESULTS / f"{prefix}-{stamp}.sqlite"
        return _open_copy(copy) or _make_copy(copy, prefix, fill)
    except (EnvironmentBroken, OSError):  # The cache is missing, read-only or full.
        return _filled("", fill)


def _stamp(file: Path) -> tuple[str, int, int] | None:
    with suppress(OSError):
        if (status := file.stat()).st_size:
            return file.name, status.st_size, status.st_mtime_ns
    return None


def _open_copy(copy: Path) -> sqlite3.Connection | None:
    with suppress(sqlite3.Error, OSError, OpmatrixError):
        connection = begin_reading_unchanging(copy)
        with suppress(sqlite3.Error, OSError, OpmatrixError):
            pages, size = connection.execute("SELECT * FROM pragma_page_count, pragma_page_size").fetchone()
            if revision_of(connection, copy) == REVISION and pages * size == copy.stat().st_size:
                return connection
        connection.close()
    return None


def _make_copy(copy: Path, prefix: str, fill: _Fill) -> sqlite3.Connection:
    from opmatrix.files import draft_folder, taking_turns

    with taking_turns(copy.parent), draft_folder(copy.parent) as drafts:
        if made_meanwhile := _open_copy(copy):
            return made_meanwhile
        for other in copy.parent.glob("[!.]*"):
            if other.name.startswith(prefix) or time.time() - other.stat().st_mtime > _KEPT_FOR_SECONDS:
                other.unlink()
        _filled(drafts / copy.name, fill).close()
        with (drafts / copy.name).open("rb") as draft:
            os.fsync(draft.fileno())
        (drafts / copy.name).replace(copy)
        return begin_reading_unchanging(copy)


def _filled(path: Path | str, fill: _Fill) -> sqlite3.Connection:
    """With no `path`, SQLite keeps the database in memory and in a file without a name."""
    from opmatrix.store.sqlite.connection import explaining

    with explaining(Path(path) if path else _TEMPORARY):
        driver = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            driver.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -64000"
            )
            fill(driver)
        except BaseException:
            driver.close()
            raise
    return driver


def _write(driver: sqlite3.Connection, revision: str | None, sections: Iterable[Section]) -> None:
    from opmatrix.store.results import collector_paused
    from opmatrix.store.sqlite import rows
    from opmatrix.store.sqlite.connection import bring_up_to_date, connect

    with collector_paused(), connect(driver) as connection, connection.begin():
        driver.execute("BEGIN")
        bring_up_to_date(connection, revision)
        rows.merge(connection, sections)

"""Open a database for writing: create or migrate it, and run transactions on it."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, create_engine, insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import StaticPool

from opmatrix.errors import EnvironmentBroken
from opmatrix.store.sqlite import rows, schema
from opmatrix.store.sqlite.snapshot import APPLICATION_ID, LOCK_WAIT_SECONDS, REVISION, explained, revision_of

MIGRATIONS = Path(__file__).with_name("migrations")


class WritableFile:
    """One connection in write-ahead mode: readers never wait, and writers take turns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EnvironmentBroken(f"cannot make the folder of {path}: {error.strerror}") from error
        with explaining(self._path):
            self._driver = sqlite3.connect(
                path.resolve(), timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            with explaining(self._path):
                self._prepare()
        except BaseException:
            self._driver.close()
            raise

    @contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[Connection]:
        with explaining(self._path), self._connection.begin():
            # A deferred transaction that reads and then writes fails at once if another writer came between.
            self._driver.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield self._connection

    def close(self) -> None:
        self._connection.close()
        self._connection.engine.dispose()

    def _prepare(self) -> None:
        revision = revision_of(self._driver, self._path)
        self._use_write_ahead_log()
        # A commit survives any death of the process; a power cut may undo the last few, never part of one.
        self._driver.execute("PRAGMA synchronous = NORMAL")
        self._connection = connect(self._driver)
        if revision != REVISION:
            with self.transaction() as connection:
                # Another process may have done it while this one waited.
                bring_up_to_date(connection, revision_of(self._driver, self._path))

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this lock itself when two processes create a database together.
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self._driver.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


def connect(driver: sqlite3.Connection) -> Connection:
    return create_engine("sqlite://", creator=lambda: driver, poolclass=StaticPool).connect()


def bring_up_to_date(connection: Connection, revision: str | None) -> None:
    """Make the tables of a new database, or migrate those of an older one."""
    if revision == REVISION:
        return
    if revision is None:
        connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
        schema.metadata.create_all(connection, checkfirst=False)
        connection.execute(insert(schema.version), {"version_num": REVISION})
    else:
        from alembic import command, config

        options = config.Config()
        options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        options.attributes["connection"] = connection
        connection.exec_driver_sql("DROP VIEW IF EXISTS current_results")
        command.upgrade(options, "head")
        rows.index_again(connection)
    connection.exec_driver_sql(schema.CURRENT_RESULTS)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise explained(error.orig or error, path) from error
    except sqlite3.Error as error:
        raise explained(error, path) from error

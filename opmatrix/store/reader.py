"""Open the results that a command should read. Nothing here imports SQLAlchemy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from opmatrix import paths
from opmatrix.store.bundle.source import folder_sources
from opmatrix.store.results import Results
from opmatrix.store.sqlite.source import open_source

__all__ = ["Location", "Results", "locate", "open_results"]


class Location(NamedTuple):
    """Where results lie: in the shipped folder, in a database, or in both."""

    shipped: Path | None
    database: Path | None

    @contextmanager
    def open(self, copy: Path | None = None) -> Iterator[Results]:
        """With `copy`, the database is also written there exactly as it is read."""
        shipped = folder_sources(self.shipped, own=True, cached=True) if self.shipped else []
        if not self.database:
            yield Results(shipped)
            return
        with open_source(self.database) as database:
            if copy:
                database.copy_to(copy)
            yield Results([*shipped, database])


def locate(db: Path | None) -> Location:
    if db is not None:
        return Location(None, Path(db))
    own = paths.DEFAULT_DATABASE
    return Location(paths.shipped_results(), own if own.exists() else None)


@contextmanager
def open_results(db: Path | None = None) -> Iterator[Results]:
    """`db` alone; without it, the shipped results together with reports/matrix.sqlite if that exists."""
    with locate(db).open() as results:
        yield results

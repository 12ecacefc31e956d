"""Open the results that a command should read. Nothing here imports SQLAlchemy, which outlasts a query."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from opmatrix import paths
from opmatrix.store.results import Results
from opmatrix.store.sqlite.copies import open_database, open_shipped

__all__ = ["Location", "Results", "locate", "open_results", "open_shipped_results"]


class Location(NamedTuple):
    """Where results lie: in the shipped folder, in a database, or in both."""

    shipped: Path | None
    database: Path | None

    @contextmanager
    def open(self, copy: Path | None = None) -> Iterator[Results]:
        """With `copy`, the database is also written there exactly as it is read."""
        with ExitStack() as stack:
            opened = [stack.enter_context(closing(open_shipped(self.shipped)))] if self.shipped else []
            if self.database:
                opened.append(stack.enter_context(closing(open_database(self.database))))
                if copy:
                    opened[-1].copy_to(copy)
            yield Results(opened)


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


@contextmanager
def open_shipped_results() -> Iterator[Results]:
    with closing(open_shipped(paths.shipped_results())) as shipped:
        yield Results([shipped])

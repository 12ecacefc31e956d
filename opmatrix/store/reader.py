"""Open the results that a command should read. Nothing here imports SQLAlchemy, which outlasts a query."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from opmatrix import paths
from opmatrix.store.results import Results
from opmatrix.store.sqlite.copies import open_database, open_shipped

__all__ = ["Results", "open_results", "open_shipped_results"]


@contextmanager
def open_results(db: Path | None = None) -> Iterator[Results]:
    """`db` alone; without it, the shipped results together with reports/matrix.sqlite if that exists."""
    with ExitStack() as stack:
        results = stack.enter_context(open_shipped_results()) if db is None else Results()
        if db is not None or paths.DEFAULT_DATABASE.exists():
            own = stack.enter_context(closing(open_database(Path(db or paths.DEFAULT_DATABASE))))
            results = results.merged_with(Results([own]))
        yield results


@contextmanager
def open_shipped_results() -> Iterator[Results]:
    with closing(open_shipped(paths.shipped_results())) as shipped:
        yield Results([shipped])

"""`opmatrix import`."""

from pathlib import Path
from typing import Annotated

import typer

from opmatrix.paths import DEFAULT_DATABASE


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Bundles, or folders of them.")],
    db: Annotated[Path, typer.Option(metavar="FILE", help="The database to add them to.")] = DEFAULT_DATABASE,
) -> None:
    """Add the results in bundles to a database: all of them, or none if one bundle is unsound."""
    from opmatrix.analysis.wording import counted
    from opmatrix.store.bundles import import_bundles

    news = import_bundles(files, db)
    print(
        f"Added or updated {counted(news, 'probe record')} in {db}"
        if news
        else f"{db} already holds all of it"
    )

"""`opmatrix report`."""

import atexit
import gc
from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.cli.shared import DatabaseOption
from opmatrix.paths import DEFAULT_SITE


def command(
    db: DatabaseOption = None,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The site's folder. Files that are not as opmatrix wrote them are left alone."
        ),
    ] = DEFAULT_SITE,
    repository: Annotated[
        Optional[str],
        typer.Option(
            metavar="URL", help="Where readers get opmatrix and send results. A GitHub workflow knows it."
        ),
    ] = None,
) -> None:
    """Render the results as a static site, which opens from a file or from any web server."""
    from opmatrix.site.build import build_site

    # Searching the results for cycles, afterwards or at exit, would add seconds and free nothing of use.
    gc.disable()
    atexit.register(gc.freeze)
    home = build_site(db, out, repository=repository)
    print(f"Wrote {home}")
    print(f"Open it in a browser: {home.resolve().as_uri()}")

"""Retakes the README's picture of the site: `python -m benchmarks.screenshot`."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.browser import chromium
from opmatrix.errors import OpmatrixError
from opmatrix.site.build import build_site

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "site.png"


def take(db: Path | None, picture: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page = browser.new_page(viewport={"width": 1320, "height": 960}, color_scheme="light")
        page.goto(build_site(db, Path(folder)).as_uri())
        page.screenshot(path=picture)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.screenshot", description=__doc__)
    parser.add_argument("--db", type=Path, help="a database to use instead of the shipped results")
    parser.add_argument("--out", type=Path, default=PICTURE, help="the PNG file to write")
    arguments = parser.parse_args()
    try:
        take(arguments.db, arguments.out)
    except OpmatrixError as error:
        parser.exit(error.exit_status, f"{error}\n")
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()

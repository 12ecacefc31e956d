"""Options and output that several commands have in common."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Optional

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
DatabaseOption = Annotated[
    Optional[Path],
    typer.Option(
        "--db",
        metavar="FILE",
        help="Read this database alone, instead of reports/matrix.sqlite and the shipped results.",
    ),
]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))

"""`opmatrix export`."""

from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.cli.shared import DatabaseOption


def command(
    file: Annotated[Path, typer.Argument(help="The bundle to write, such as m1.jsonl.gz.")],
    db: DatabaseOption = None,
    metal: Annotated[
        Optional[list[str]], typer.Option(metavar="V", help="Only this release's default stack.")
    ] = None,
    stack: Annotated[Optional[list[str]], typer.Option(metavar="ID", help="Only this stack.")] = None,
    evidence: Annotated[
        Optional[str], typer.Option(metavar="KIND", help="Only measured, emulated or simulated results.")
    ] = None,
    by_stack: Annotated[
        bool, typer.Option("--by-stack", help="FILE is a folder: merge into its one bundle for each stack.")
    ] = False,
) -> None:
    """Write results and their history as a bundle, for another machine or for git.

    An existing file is replaced only if it is a bundle whose results are all written again.
    """
    from opmatrix.stacks.catalog import select_stacks
    from opmatrix.store.bundles import export_results

    stacks = [chosen.id for chosen in select_stacks(metal or (), stack or ())] if metal or stack else None
    kind = evidence.lower() if evidence else None
    exported = export_results(file, db, stacks=stacks, evidence=kind, by_stack=by_stack)
    for path in exported:
        print(f"Wrote {path} ({path.stat().st_size / 1000:,.0f} kB)")
    if not exported:
        print(f"No result changed; {file} now says when each was last seen")

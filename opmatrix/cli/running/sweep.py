"""`opmatrix sweep`."""

import sys
from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.errors import EnvironmentBroken
from opmatrix.paths import DEFAULT_DATABASE


def command(
    keyword: Annotated[
        str, typer.Option("-k", metavar="EXPR", help='Only ops whose names match, as in "Pad or Split".')
    ] = "",
    metal: Annotated[
        Optional[list[str]],
        typer.Option("--metal", metavar="V", help="A tensorflow-metal release, or all. May be repeated."),
    ] = None,
    stack: Annotated[
        Optional[list[str]],
        typer.Option("--stack", metavar="ID", help="A stack's id; by default the newest."),
    ] = None,
    calls: Annotated[
        int, typer.Option(metavar="N", min=0, help="Calls of each op. With 0, only stored failures run.")
    ] = 50,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed draws other calls.")] = 0,
    minutes: Annotated[
        Optional[float], typer.Option(metavar="M", min=0.01, help="Stop then, and keep what was found.")
    ] = None,
    workers: Annotated[
        Optional[int],
        typer.Option("-n", metavar="N", min=1, help="Workers: 1 on a Mac and one a core on Linux."),
    ] = None,
    metalfix: Annotated[
        bool, typer.Option("--metalfix", help="Make the calls with metalfix on, and store nothing.")
    ] = False,
    brief: Annotated[
        bool, typer.Option("--brief", help="Print a line for each failure, not its script.")
    ] = False,
    db: Annotated[Path, typer.Option(metavar="FILE", help="The database to write.")] = DEFAULT_DATABASE,
) -> None:
    """Compare generated calls of each GPU kernel with the CPU: measured on a Mac, emulated on Linux.

    Each failure is shrunk and printed as a script. Exit 1 if there is one, 3 if no call got a verdict.
    """
    from rich.console import Console
    from rich.progress import Progress

    from opmatrix.logs import show_messages
    from opmatrix.stacks.catalog import newest_stack, select_stacks
    from opmatrix.sweep.report import failure_text, summary_lines
    from opmatrix.sweep.run import SweepOptions, subjects_of, sweep

    show_messages()
    stacks = select_stacks(metal or (), stack or ()) if metal or stack else [newest_stack()]
    options = SweepOptions(keyword, calls, seed, minutes and minutes / len(stacks), workers, metalfix, db)
    subjects = {each: subjects_of(each, options) for each in stacks}
    everything = []
    for each in reversed(stacks):
        reports = []
        shown = {
            "transient": True,
            "redirect_stdout": sys.stdout.isatty(),
            "disable": not sys.stderr.isatty(),
        }
        with Progress(console=Console(stderr=True, soft_wrap=True), **shown) as progress:  # type: ignore[arg-type]
            running = sweep(each, subjects[each], options)
            for report in progress.track(running, len(subjects[each]), description=f"Sweeping {each.id}"):
                reports.append(report)
                for failure in report.failures():
                    print(failure_text(failure, each.metal, with_script=not brief), flush=True)
        print("\n".join(summary_lines(each.id, reports, len(subjects[each]) - len(reports))), file=sys.stderr)
        everything += reports
    if any(report.failures() for report in everything):
        raise typer.Exit(1)
    if calls and not any(report.agreeing for report in everything):
        raise EnvironmentBroken("no call got a verdict")

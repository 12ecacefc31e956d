"""`opmatrix run`."""

from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.harness.process.limits import DEFAULT_TIMEOUT, parse_size
from opmatrix.paths import DEFAULT_DATABASE


def command(
    metal: Annotated[
        Optional[list[str]],
        typer.Option("--metal", metavar="V", help="A tensorflow-metal release, or all. May be repeated."),
    ] = None,
    stack: Annotated[
        Optional[list[str]], typer.Option("--stack", metavar="ID", help="A stack's id. May be repeated.")
    ] = None,
    keyword: Annotated[
        str, typer.Option("-k", metavar="EXPR", help='Only probes whose ids match, as in "ops/ and Segment".')
    ] = "",
    workers: Annotated[
        Optional[int], typer.Option("-n", metavar="N", help="Workers: 1 on a Mac and one a core on Linux.")
    ] = None,
    isolate: Annotated[
        str, typer.Option(metavar="batch|each", help="each gives every probe a subprocess of its own.")
    ] = "batch",
    db: Annotated[Path, typer.Option(metavar="FILE", help="The database to write.")] = DEFAULT_DATABASE,
    probes: Annotated[
        Optional[list[Path]], typer.Option(metavar="DIR", help="Add a folder of your own probes.")
    ] = None,
    no_catalogue: Annotated[
        bool, typer.Option("--no-catalogue", help="Leave out the shipped probes, and run only --probes.")
    ] = False,
    requirements: Annotated[
        Optional[list[str]],
        typer.Option("--with", metavar="REQ", help="Give your own probes a package or a project folder."),
    ] = None,
    requirement_files: Annotated[
        Optional[list[Path]],
        typer.Option(
            "--with-requirements", metavar="FILE", help="Give them the packages that this file lists."
        ),
    ] = None,
    python: Annotated[
        Optional[Path], typer.Option(metavar="PATH", help="Run them in this environment, with its versions.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run also what has a current result.")] = False,
    sample: Annotated[
        Optional[int], typer.Option(metavar="N", help="Re-check N probes of each stack, other ones each day.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="S", help="Seconds for a case, unless its probe sets its own.")
    ] = DEFAULT_TIMEOUT,
    memory: Annotated[
        Optional[str], typer.Option(metavar="SIZE", help="Memory for a worker subprocess; 4G by default.")
    ] = None,
    baseline: Annotated[
        Optional[Path], typer.Option(metavar="BUNDLE", help="Exit 1 if a case is worse than in this bundle.")
    ] = None,
    junit: Annotated[
        Optional[Path], typer.Option("--junit-xml", "--junitxml", metavar="FILE", help="Write JUnit XML.")
    ] = None,
    gateways: Annotated[
        Optional[list[str]],
        typer.Option(
            "--tx", metavar="SPEC", help="A pytest-xdist gateway, such as ssh=mini2. May be repeated."
        ),
    ] = None,
    emulate: Annotated[
        bool,
        typer.Option(
            "--emulate", help="On Linux, run Apple's own code in an emulator; by default the newest."
        ),
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="About two minutes of the cases for which a Mac adds most.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--everything", help="Also run the slow probes of whole models.")
    ] = False,
    stop_after: Annotated[
        Optional[float],
        typer.Option(metavar="MINUTES", help="Stop then, and leave the rest for the next run."),
    ] = None,
    trial: Annotated[
        bool,
        typer.Option("--try", help="Print every case and store nothing; by default on the newest stack."),
    ] = False,
) -> None:
    """Run the probes that have no current result: measured on a Mac, simulated on Linux.

    Probes that fail do not fail the run. Exit 1 on a regression against --baseline. Exit 3 if a stack or one
    of your probes is broken, or if there is no case to run.
    """
    from opmatrix.harness.run import RunOptions, run
    from opmatrix.harness.summary_text import summary_text

    options = RunOptions(
        metal=metal or (),
        stacks=stack or (),
        keyword=keyword,
        workers=workers,
        isolate=isolate,
        db=db,
        probes=probes or (),
        catalogue=not no_catalogue,
        force=force,
        sample=sample,
        timeout=timeout,
        memory=None if memory is None else parse_size(memory),
        baseline=baseline,
        junit=junit,
        gateways=gateways or (),
        emulate=emulate,
        quick=quick,
        everything=everything,
        stop_after=stop_after,
        trial=trial,
        requirements=requirements or (),
        requirement_files=requirement_files or (),
        python=python,
    )
    summary = run(options)
    print(summary_text(summary))
    raise typer.Exit(summary.exit_status)

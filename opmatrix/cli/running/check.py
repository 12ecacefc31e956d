"""`opmatrix check`."""

import enum
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional

import typer

from opmatrix.cli.shared import JsonOption, print_json
from opmatrix.errors import EnvironmentBroken
from opmatrix.model import Status

if TYPE_CHECKING:
    from opmatrix.check.report import CheckReport


class FailOn(str, enum.Enum):
    fail = "fail"
    fallback = "fallback"


def command(
    words: Annotated[
        Optional[list[str]],
        typer.Argument(
            metavar="SCRIPT|MODEL [-- ARGS]", help="A script, a notebook, a .keras file or a SavedModel."
        ),
    ] = None,
    module: Annotated[
        Optional[str], typer.Option("-m", metavar="MODULE", help="Run a module instead.")
    ] = None,
    metal: Annotated[Optional[list[str]], typer.Option(metavar="V", help="A release; repeatable.")] = None,
    stack: Annotated[
        Optional[list[str]],
        typer.Option(
            metavar="ID", help="A stack; repeatable. Default: the newest with your pinned versions."
        ),
    ] = None,
    python: Annotated[
        Optional[Path],
        typer.Option(
            metavar="PATH",
            help="Use this environment. On a Mac, an active one with the plugin is the default.",
        ),
    ] = None,
    requirements: Annotated[
        Optional[list[str]],
        typer.Option("--with", metavar="REQ", help="Add a package or a project folder, for this run only."),
    ] = None,
    requirement_files: Annotated[
        Optional[list[Path]],
        typer.Option("--with-requirements", metavar="FILE", help="Add the packages that this file lists."),
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="Stop the program after this long.")] = 1800,
    fail_on: Annotated[
        FailOn, typer.Option(help="Exit with 1 on a failure, or on a fallback too.")
    ] = FailOn.fail,
    baseline: Annotated[
        Optional[Path],
        typer.Option(metavar="FILE", help="Accept the fallbacks and faults in this file; fail on any other."),
    ] = None,
    write_baseline: Annotated[
        Optional[Path], typer.Option(metavar="FILE", help="Record today's fallbacks and faults as accepted.")
    ] = None,
    emulate: Annotated[
        bool, typer.Option(help="On Linux: compare Apple's own kernels with the CPU's, in an emulator.")
    ] = True,
    fix: Annotated[
        bool, typer.Option("--fix", help="Run the program with metalfix; list its mends.")
    ] = False,
    once: Annotated[
        bool,
        typer.Option(
            "--once/--rerun", help="With --rerun the program runs unaided, and again if Metal stops it."
        ),
    ] = True,
    compare_cpu: Annotated[
        bool, typer.Option(help="Run sampled ops and functions again on the CPU, to find wrong values.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Will my program run on Metal? This EXECUTES the program, with your rights and no sandbox.

    Measured on a Mac; simulated and emulated on Linux. The program's own output goes to stderr.
    """
    from opmatrix.check.baseline import require_writable
    from opmatrix.check.output import Terminal
    from opmatrix.check.run import Request, additions_for, check_stacks
    from opmatrix.check.target import identify
    from opmatrix.logs import show_messages
    from opmatrix.stacks.catalog import select_stacks

    show_messages()
    stacks = select_stacks(metal or (), stack or ()) if any([*(metal or ()), *(stack or ())]) else []
    arguments = list(words or ())
    target = identify(arguments.pop(0) if arguments and not module else None, module)
    additions = additions_for(target, requirements or (), requirement_files or (), python, stacks)
    terminal = Terminal(sys.stderr.buffer)
    request = Request(
        target, arguments, additions, timeout, compare_cpu, emulate, fix, once, terminal.echo, terminal.show
    )
    if write_baseline:
        require_writable(write_baseline)
    reports = check_stacks(request, stacks, baseline, accept_all=bool(write_baseline))
    fallbacks_fail = fail_on == FailOn.fallback or baseline is not None
    _show(reports, as_json)
    if write_baseline:
        _record(write_baseline, reports)
    _tell_github(reports, fallbacks_fail, as_json)
    raise typer.Exit(_exit_status(reports, fallbacks_fail))


def _show(reports: Sequence["CheckReport"], as_json: bool) -> None:
    from opmatrix.check.text import headline, report_lines

    if as_json:
        print_json(reports[0].as_json() if len(reports) == 1 else [report.as_json() for report in reports])
        return
    for report in reports:
        print("", *report_lines(report), sep="\n")
    if len(reports) > 1:
        print("\nAll stacks:", *(f"  {one.stack.id:<14}{headline(one)}" for one in reports), sep="\n")


def _record(path: Path, reports: Sequence["CheckReport"]) -> None:
    from opmatrix.check.baseline import write_baseline

    sys.stdout.flush()
    if all(report.complete for report in reports):
        print(f"Wrote {path}. Lines that it accepts: {write_baseline(path, reports)}.", file=sys.stderr)
    else:
        print(f"{path} was not written, because the program was not observed to its end.", file=sys.stderr)


def _tell_github(reports: Sequence["CheckReport"], fallbacks_fail: bool, as_json: bool) -> None:
    from opmatrix.check import github

    if github.is_on_github():
        for report in reports:
            for line in github.annotation_lines(report, fallbacks_fail):
                print(line, file=sys.stderr if as_json else sys.stdout)
        github.append_summary(reports)


def _exit_status(reports: Sequence["CheckReport"], fallbacks_fail: bool) -> int:
    statuses = {report.status for report in reports}
    new_fallbacks = any(not fallback.accepted for report in reports for fallback in report.fallbacks)
    if Status.FAIL in statuses or (fallbacks_fail and new_fallbacks):
        return 1
    return EnvironmentBroken.exit_status if Status.ERROR in statuses else 0

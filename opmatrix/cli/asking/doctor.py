"""`opmatrix doctor`: examine an existing environment."""

import textwrap
from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.analysis.faults import faults_on
from opmatrix.answers.doctor.nearest import Nearest, nearest_stack
from opmatrix.answers.doctor.problems import Problem, diagnose
from opmatrix.answers.doctor.survey import TENSORFLOWS, Survey, survey
from opmatrix.answers.install import MACS, mac_arch, python_minor
from opmatrix.cli.asking.hazards import print_hazards
from opmatrix.cli.shared import JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import newest_stack

_NOT_A_MAC = (
    "This is not a Mac, so it needs no GPU. `opmatrix doctor --requirements FILE` tells whether pins will"
    " load on a Mac, and `opmatrix check` whether a program will run there."
)


def command(
    python: Annotated[
        Optional[str],
        typer.Option(
            metavar="EXE",
            help="A Python or its environment's folder; by default the active one. With --requirements, X.Y.",
        ),
    ] = None,
    requirements: Annotated[
        Optional[Path],
        typer.Option(metavar="FILE", help="Tell whether these pins install and load on a Mac."),
    ] = None,
    arch: Annotated[
        Optional[str],
        typer.Option(metavar="A", help="With --requirements: arm64 or x86_64; by default this Mac's."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find out why an environment does not use the GPU, and how to mend it. Exit 1 on a problem.

    It imports TensorFlow in a subprocess of that Python, and creates no file.
    """
    if requirements is not None:
        from opmatrix.answers.doctor.requirements import forecast

        expected = forecast(requirements, python_minor(python or newest_stack().python), mac_arch(arch))
        found, problems, notes = expected.environment, expected.problems, expected.notes
    elif arch is not None:
        raise InputError("--arch goes with --requirements; an existing environment has its own")
    else:
        found = survey(python)
        problems, notes = diagnose(found), [] if found.system == "Darwin" else [_NOT_A_MAC]
    nearest = None if problems else nearest_stack(found)
    if as_json:
        document = {"problems": list(map(vars, problems)), "environment": found.as_json(), "notes": notes}
        print_json({**document, "nearest": nearest and _as_json(nearest)})
    else:
        _print_survey(found)
        _print_problems(problems, found)
        if nearest:
            print(textwrap.fill(str(nearest), 100, break_on_hyphens=False), end="\n\n")
            print_hazards(nearest.stack.metal)
        print(*(f"\n{textwrap.fill(note, 100)}\n" for note in notes), sep="", end="")
    if problems:
        raise typer.Exit(1)


def _as_json(nearest: Nearest) -> dict[str, object]:
    faults = [fault.id for fault in faults_on(nearest.stack.metal)]
    return {"stack": nearest.stack.id, "differences": nearest.differences, "faults": faults}


def _print_survey(found: Survey) -> None:
    system = f"macOS {found.macos}" if found.macos else found.system
    if found.is_forecast:
        print(f"With Python {found.version} on {MACS[found.arch]} (resolved here; nothing was run on a Mac):")
    else:
        print(f"Python {found.version} on {system}, {found.machine}: {found.python}")
    for name, package in found.packages.items():
        print(f"  {name} {package.version}")
    if found.import_error:
        print(f"  import tensorflow fails: {found.import_error}")
    elif found.gpus is not None:
        print(f"  GPUs seen: {len(found.gpus)}")


def _print_problems(problems: list[Problem], found: Survey) -> None:
    for problem in problems:
        print(f"\n{textwrap.fill(f'{problem.kind}: {problem.message}', 100, break_on_hyphens=False)}")
        print(f"  {problem.fix}")
    if len(problems) > 1:
        print("\nMend the first, then run this again: one command may mend several.")
    if not problems and (not found.is_forecast or found.packages.keys() & TENSORFLOWS):
        print("\nThese pins will install and load." if found.is_forecast else "\nNo problem found.")

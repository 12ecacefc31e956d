"""`opmatrix fix`."""

from pathlib import Path
from typing import Annotated

import typer

from opmatrix.errors import InputError


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds your program.")] = Path(),
    check: Annotated[
        bool,
        typer.Option("--check", help="Write nothing, and exit 1 unless the copy there is the current one."),
    ] = False,
    wheel: Annotated[bool, typer.Option("--wheel", help="Write it as a wheel with no dependencies.")] = False,
) -> None:
    """Write metalfix.py, one file that makes a program give the CPU's values on a Mac's GPU."""
    from opmatrix.fix import why_not_current, write_metalfix, write_wheel

    if check and wheel:
        raise InputError("--check looks at metalfix.py, and cannot be used with --wheel")
    if check:
        problem = why_not_current(out)
        print(problem or f"{out / 'metalfix.py'} is the current metalfix")
        raise typer.Exit(1 if problem else 0)
    print(f"Wrote {write_wheel(out)}; install it with pip." if wheel else f"Wrote {write_metalfix(out)}")
    print("Add `import metalfix` to your program, or run it with `python -m metalfix train.py`.")
    print("It was tested on a simulated and an emulated Metal GPU, and has not yet run on a Mac.")

"""`opmatrix stacks`: list, build, enter and lock the pinned environments."""

import os
from typing import Annotated, Optional

import typer

from opmatrix.cli.shared import JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.stacks import locks
from opmatrix.stacks.catalog import all_stacks, install_line, select_stacks, stack_by_id

command = typer.Typer()

OneStack = Annotated[str, typer.Argument(metavar="ID", help="A stack's id, such as 1.2.0.")]
SomeStacks = Annotated[
    Optional[list[str]],
    typer.Argument(metavar="[ID]...", help='Stack ids, or "all". Without any, those of a plain `run`.'),
]


@command.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the pinned environments; or build, enter or lock one."""
    if context.invoked_subcommand:
        return
    fields = ("id", "metal", "tensorflow", "keras", "python")
    stacks = all_stacks()
    rows = [{field: getattr(stack, field) for field in fields} for stack in stacks]
    if as_json:
        print_json([{**row, "install": install_line(stack)} for row, stack in zip(rows, stacks)])
        return
    for cells in (fields, *(row.values() for row in rows)):
        print("".join(f"{cell:<14}" for cell in cells).rstrip())


@command.command()
def build(ids: SomeStacks = None) -> None:
    """Build stacks ahead of their first use."""
    from opmatrix.stacks.runtime import prepare

    for stack in select_stacks(stack_ids=ids or ()):
        print(stack.id, prepare(stack).python, flush=True)


@command.command(context_settings={"ignore_unknown_options": True})
def python(
    stack_id: OneStack,
    arguments: Annotated[
        Optional[list[str]], typer.Argument(metavar="[-- ARGS]...", help="Python's own arguments.")
    ] = None,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="On Linux, give Apple's values, errors and aborts.")
    ] = False,
) -> None:
    """Run a stack's Python, with its GPU: Apple's plugin on a Mac, the stand-in on Linux."""
    from opmatrix.stacks.emulation import AS_ON_A_MAC
    from opmatrix.stacks.runtime import prepare

    runtime = prepare(stack_by_id(stack_id), emulate)
    variables = {**runtime.program_variables, **(AS_ON_A_MAC if emulate else {})}
    os.execve(runtime.python, [str(runtime.python), *(arguments or ())], variables)


@command.command()
def requirements(
    stack_id: OneStack,
    target: Annotated[str, typer.Option(help=f"One of {', '.join(locks.TARGETS)}.")] = locks.APPLE_SILICON,
) -> None:
    """Print a stack's hashed lock, for `pip install --no-deps -r`."""
    stack = stack_by_id(stack_id)
    available = [name for name in locks.TARGETS if locks.lock_path(stack, name).is_file()]
    if target not in available:
        raise InputError(f"stack {stack.id} has no lock for {target!r}; it has: {', '.join(available)}")
    print(locks.lock_path(stack, target).read_text(encoding="utf-8"), end="")


@command.command()
def lock(ids: SomeStacks = None) -> None:
    """Regenerate lock files from stacks.toml, and read the kernel tables that a new stack lacks."""
    from opmatrix.stacks.locking import write_locks, write_pythons
    from opmatrix.wheels.extract.regenerate import write_missing

    stacks = select_stacks(stack_ids=ids or ())
    for stack in stacks:
        for path in write_locks(stack):
            print(path, flush=True)
    write_missing({stack.metal for stack in stacks}, {stack.tensorflow for stack in stacks})
    print(write_pythons(stacks))

"""The `opmatrix` command: finds the subcommand and turns errors into exit statuses."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
import typer.core
import typer.main

from opmatrix.errors import EnvironmentBroken, OpmatrixError

# Each name is the function `command` of a module in this package, imported only when needed.
COMMANDS = {
    "query": "asking.query",
    "explain": "asking.explain",
    "check": "running.check",
    "fix": "running.fix",
    "recommend": "asking.recommend",
    "doctor": "asking.doctor",
    "diff": "asking.diff",
    "pairs": "asking.pairs",
    "kernels": "asking.kernels",
    "reach": "asking.reach",
    "run": "running.run",
    "sweep": "running.sweep",
    "report": "publishing.report",
    "export": "publishing.export",
    "import": "publishing.import_",
    "stacks": "running.stacks",
    "preflight": "running.preflight",
    "cache": "running.cache",
    "ci": "publishing.ci",
}


_QUICK = {"query", "explain", "pairs", "recommend"}
_VERBOSE_HELP = "Also show what uv, the compiler and the workers say."


def build_app(names: Sequence[str] = tuple(COMMANDS)) -> typer.Typer:
    # Completion needs every command, and would slow down the start of a single one.
    app = typer.Typer(add_completion=len(names) > 1, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def overview(
        version: Annotated[
            bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
        ] = False,
        verbose: Annotated[bool, typer.Option("--verbose", help=_VERBOSE_HELP)] = False,
    ) -> None:
        """Which TensorFlow ops, layers and optimizers run on Apple's tensorflow-metal plugin."""
        if verbose:
            _show_everything()

    for name in names:
        module = importlib.import_module(f"opmatrix.cli.{COMMANDS[name]}")
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def main() -> None:
    # Commands build many objects and few cycles; at Python's default, looking for cycles slows a query.
    gc.set_threshold(100_000)
    _prepare_standard_streams()
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    if _QUICK.intersection(named):
        # This skips Python's last search for cycles. Commands that load LIEF need it, or LIEF reports leaks.
        atexit.register(gc.freeze)
    try:
        program = typer.main.get_command(build_app(named or tuple(COMMANDS)))
        _accept_verbose_after_commands(program)
        program(prog_name="opmatrix")
    except OpmatrixError as error:
        print(f"opmatrix: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"opmatrix: {error}", file=sys.stderr)
        sys.exit(EnvironmentBroken.exit_status)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"opmatrix {version('opmatrix')}")
        raise typer.Exit


def _show_everything() -> None:
    from opmatrix.logs import show_messages

    show_messages(verbose=True)


def _accept_verbose_after_commands(group: Any) -> None:
    for command in getattr(group, "commands", {}).values():
        _accept_verbose_after_commands(command)
        # A command that passes unknown options on to the user's program must keep doing so.
        if not command.context_settings.get("ignore_unknown_options"):
            option = typer.core.TyperOption(
                param_decls=["--verbose"],
                is_flag=True,
                expose_value=False,
                help=_VERBOSE_HELP,
                callback=lambda _context, _option, given: _show_everything() if given else None,
            )
            command.params.append(option)


def _prepare_standard_streams() -> None:
    """A closed stream reads and writes nothing, and a character that the locale lacks is spelled out."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

"""`opmatrix ci`: the steps of the scheduled workflow."""

import importlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Optional

import typer

from opmatrix.automation import github

command = typer.Typer(no_args_is_help=True, help="The steps of the scheduled workflow, in order.")

HISTORY = Path("reports/results")
WORK = Path("reports/ci")
BUNDLES = WORK / "bundles"

StackArgument = Annotated[str, typer.Argument(metavar="STACK", help="A stack's id.")]
MetalOption = Annotated[str, typer.Option(metavar="V", help='"all", or releases apart by spaces.')]
HistoryOption = Annotated[Path, typer.Option(metavar="DIR", help="The history that git keeps.")]
WorkOption = Annotated[Path, typer.Option(metavar="DIR", help="Where the job keeps its databases.")]
BundlesOption = Annotated[Path, typer.Option(metavar="DIR", help="Where the jobs' bundles are.")]


@command.command()
def plan(metal: MetalOption = "all") -> None:
    """List the stacks to measure, newest first, as the job's `stacks` output."""
    github.set_output("stacks", json.dumps(_stack_ids(metal)[::-1]))


@command.command()
def measure(
    stack: StackArgument,
    run_options: Annotated[
        Optional[list[str]], typer.Argument(metavar="[-- OPTIONS]", help="Passed on to `opmatrix run`.")
    ] = None,
    sample: Annotated[
        int, typer.Option(metavar="N", min=0, help="Probes to re-check, each in its own process.")
    ] = 30,
    stop_after: Annotated[
        Optional[float], typer.Option(metavar="MINUTES", help="Stop then; the next night does the rest.")
    ] = None,
    sweep: Annotated[
        float, typer.Option(metavar="MINUTES", min=0, help="Then sweep for so long, with the day's seed.")
    ] = 0,
    history: HistoryOption = HISTORY,
    work: WorkOption = WORK,
) -> None:
    """Run all of a stack again. Exit 1 on a new regression or a failed re-check, 3 if it could not run."""
    from opmatrix.automation.measure import StackJob
    from opmatrix.stacks.catalog import stack_by_id

    job = StackJob(stack_by_id(stack).id, history, work)
    sweeping = _in_this_process("sweep", ["--minutes", str(sweep), "--brief"]) if sweep else None
    raise typer.Exit(job.measure(_in_this_process("run", run_options or ()), sample, stop_after, sweeping))


@command.command()
def pack(stack: StackArgument, work: WorkOption = WORK, bundles: BundlesOption = BUNDLES) -> None:
    """Bundle whatever `measure` stored, even if it was cut short."""
    from opmatrix.automation.measure import pack
    from opmatrix.stacks.catalog import stack_by_id

    bundle = pack(stack_by_id(stack).id, work, bundles)
    print(f"Wrote {bundle}" if bundle else f"Nothing was stored for {stack}")


@command.command()
def merge(
    metal: MetalOption = "all", bundles: BundlesOption = BUNDLES, history: HistoryOption = HISTORY
) -> None:
    """Merge the bundles into the history and summarise what changed. Exit 3 if no stack gave a verdict."""
    from opmatrix.automation.merge import merge_night

    merge_night(bundles, history, _stack_ids(metal))


@command.command()
def commit(history: HistoryOption = HISTORY) -> None:
    """Commit the history with a message that says what changed, and push it."""
    from opmatrix.automation.commit import commit_and_push

    print("Pushed the new results" if commit_and_push(history) else "Nothing to commit or push")


@command.command()
def releases() -> None:
    """Warn of published plugin and TensorFlow releases that are not covered yet."""
    from opmatrix.automation.releases import uncovered_releases

    lines = uncovered_releases()
    for line in lines:
        github.warn(line)
    github.summarise("Releases", lines or ["Every published release is covered"])


def _stack_ids(metal: str) -> list[str]:
    from opmatrix.stacks.catalog import select_stacks

    return [stack.id for stack in select_stacks([metal], ())]


def _in_this_process(name: str, fixed: Sequence[str]) -> Callable[[Sequence[str]], int]:
    """Another command of opmatrix. Whatever ends this step then also ends that command and its workers."""

    def call(options: Sequence[str]) -> int:
        app = typer.Typer(add_completion=False)
        app.command()(importlib.import_module(f"opmatrix.cli.running.{name}").command)
        try:
            app([*options, *fixed], prog_name=f"opmatrix {name}")
        except SystemExit as end:
            return int(end.code or 0)
        return 0

    return call

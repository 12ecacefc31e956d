"""`opmatrix diff`: what changed between two releases."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Optional

import typer

from opmatrix.analysis.changes import Changes
from opmatrix.analysis.history.moves import Move
from opmatrix.analysis.wording import counted, listing, shortened
from opmatrix.answers.diff import Diff, KernelChange, diff_stored
from opmatrix.answers.macos import MacosDiff, macos_diffs
from opmatrix.cli.prose import heading, say, title
from opmatrix.cli.shared import DatabaseOption, JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import select_stacks, stack_by_id
from opmatrix.store.reader import open_results

_MOST_NAMES = 30


def command(
    before: Annotated[str, typer.Argument(metavar="A", help="A release or a stack id, such as 0.5.0.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The one to compare it with.")],
    macos: Annotated[
        bool, typer.Option("--macos", help="A and B are versions of macOS: compare one chip's results.")
    ] = False,
    stack: Annotated[
        Optional[list[str]], typer.Option(metavar="ID", help="With --macos, only this stack.")
    ] = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what an upgrade from A to B changes: versions, probes that fail or run, faults and kernels."""
    if stack and not macos:
        raise InputError("--stack goes with --macos; without that, A and B name the stacks")
    with open_results(db) as store:
        if macos:
            stacks = [one.id for one in select_stacks(stack_ids=stack)] if stack else []
            updates = macos_diffs(before, after, store, stacks)
            print_json([update.as_json() for update in updates]) if as_json else _print_updates(updates)
        else:
            old, new = stack_by_id(before.strip().lower()), stack_by_id(after.strip().lower())
            changes = diff_stored(old, new, store)
            print_json(changes.as_json()) if as_json else _print_diff(changes)


def _print_diff(changes: Diff) -> None:
    title(f"tensorflow-metal {changes.before.id} to {changes.after.id}")
    _print_changes(changes.headline, changes.notes, changes.moves)
    _print_kernels("added", changes.added, "new ops")
    _print_kernels("removed", changes.removed, "whole ops")
    _print_total(changes.cases)


def _print_updates(updates: Sequence[MacosDiff]) -> None:
    for index, update in enumerate(updates):
        print("\n" * bool(index), end="")
        title(update.title)
        _print_changes(update.headline, [], update.moves)
        _print_total(update.cases)


def _print_changes(headline: list[str], notes: list[str], moves: Mapping[str, list[Move]]) -> None:
    for line in headline:
        say(line, 4, "  -")
    for note in notes:
        heading(note)
    for name, some in moves.items():
        if some:
            _print_moves(name, some)


def _print_total(cases: Changes) -> None:
    if cases.compared:
        compared = counted(cases.compared, "case")
        heading(f"Compared: {compared} ({listing(cases.evidence)}). --json lists each one that moved.")


def _print_kernels(verb: str, changes: list[KernelChange], whole: str) -> None:
    heading(f"Kernels {verb} (declared):{'' if changes else ' none'}")
    groups: dict[str, list[str]] = {}
    for change in sorted(changes, key=lambda change: not change.whole_op):
        dtypes = [
            f"{name} (some type combinations)" if name in change.partly else name for name in change.dtypes
        ]
        label = listing(dtypes) or "any dtype"
        groups.setdefault(f"{whole}, {label}" if change.whole_op else label, []).append(change.op)
    for label, ops in groups.items():
        say(f"{label}:", 2)
        say(", ".join(ops), 4)


def _print_moves(name: str, moves: list[Move]) -> None:
    cases = counted(sum(len(move.cases) for move in moves), "case")
    heading(f"{name}: {cases} in {counted(len({move.probe for move in moves}), 'probe')}")
    groups: dict[str, dict[str, list[str]]] = {}
    for move in moves:
        label = f"Before: {move.before}. After: {move.after} ({move.evidence}). {move.credit}"
        groups.setdefault(label, {}).setdefault(move.case_names, []).append(move.probe)
    for label, rows in groups.items():
        say(label, 2)
        for case_names, probes in rows.items():
            say(f"{shortened(probes, _MOST_NAMES)}: {case_names}", 6, "    -")

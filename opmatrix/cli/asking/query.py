"""`opmatrix query`: does this op, layer, optimizer or API run on the GPU?"""

from dataclasses import replace
from typing import Annotated, Optional

import typer

from opmatrix.analysis.advice.remedies import upgrades
from opmatrix.analysis.declared import kernel_owner
from opmatrix.analysis.faults import Fault, related_faults
from opmatrix.analysis.grades import PIPELINE, cells, ordinary
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.analysis.wording import describe_cell, listing, shortened
from opmatrix.answers.query.advice import advice_for
from opmatrix.answers.query.breakdown import breakdown
from opmatrix.answers.query.lookup import Entry, Filter, Neighbours, neighbours, query, rows
from opmatrix.cli.prose import heading, say, say_fault, say_issues
from opmatrix.cli.shared import DatabaseOption, JsonOption, print_json
from opmatrix.stacks.catalog import newest_stack, select_stacks
from opmatrix.store.reader import open_results

MOST_IN_DETAIL = 4
_MOST_NAMES = 12


def command(
    name: Annotated[
        Optional[str],
        typer.Argument(metavar="[NAME]", help="An op, layer, optimizer, API or probe id. Default: all."),
    ] = None,
    metal: Annotated[Optional[list[str]], typer.Option(metavar="V", help="Only this release.")] = None,
    stack: Annotated[Optional[list[str]], typer.Option(metavar="ID", help="Only this stack.")] = None,
    dtype: Annotated[Optional[str], typer.Option(metavar="D", help="Only this dtype, as float32.")] = None,
    status: Annotated[
        Optional[str], typer.Option(metavar="S", help="Only pass, fallback, fail, skip or error.")
    ] = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where an op, layer, optimizer or API runs, since when, and what to do instead."""
    stacks = [one.id for one in select_stacks(metal or (), stack or ())] if metal or stack else []
    only = Filter.parse(stacks, dtype, status)
    with open_results(db) as results:
        entries = query(name, results, only, fill_gaps=db is None, as_listing=name is None and not as_json)
        if as_json:
            print_json(list(rows(entries)))
        elif name is None or sum(not entry.is_rare for entry in entries) > MOST_IN_DETAIL:
            _print_listing(entries)
        else:
            for index, entry in enumerate(entry for entry in entries if not entry.is_rare):
                family, _, op = entry.info.id.partition("/")
                print("\n" * bool(index), end="")
                _print_entry(entry, neighbours(op, results) if family == "ops" else Neighbours([], {}), only)
            if rare := [entry for entry in entries if entry.is_rare and entry.shown]:
                heading(f"Less usual calls of {name} can also run:")
                _print_listing([replace(entry, shown=ordinary(entry.shown)) for entry in rare])


def _print_listing(entries: list[Entry]) -> None:
    listed = [(entry, found) for entry in entries if (found := cells(entry.shown))]
    for entry, found in listed:
        stack, cell = next(reversed(found.items()))
        say(f"{stack}: {describe_cell(cell)}", 36, entry.info.id)
    if listed:
        heading("Each line is the newest release that matches. `opmatrix query NAME` shows all of them.")
    else:
        print("No results match.")


def _print_entry(entry: Entry, around: Neighbours, only: Filter) -> None:
    probe, summary = entry.info.id, entry.summary
    op = probe.removeprefix("ops/") if probe.startswith("ops/") else None
    metals = {result.setting.metal for result in entry.shown}
    faults = [
        one for one in summary.faults if any(map(one.affects, metals)) or any(map(one.explains, entry.shown))
    ]
    say(probe)
    print("=" * len(probe))
    for fault in faults:
        say_fault(fault)
        print()
    if op and around.culprits:
        _print_culprits(op, around)
    for answer in summary.answers:
        say(str(answer))
    for credit in dict.fromkeys(credit for answer in summary.answers for credit in answer.credits):
        say(credit)
    if op and kernel_owner(op, newest_stack()) == "tensorflow":
        say(kernel_sentence(op))
    if entry.info.excuse:
        say(f"It is not run: {entry.info.excuse}")
    if not op:
        _print_ops(entry)
    _print_breakdown(entry)
    _print_remedies(entry, only, faults)
    related = [
        one
        for one in related_faults(probe, entry.shown)
        if one not in faults and any(map(one.affects, metals))
    ]
    if related:
        heading("Faults in Apple's code that some uses of it can meet (emulated):")
    for fault in related:
        say(f"{fault.title}. {fault.trigger}", 4, "  -")
    proven = {fault.known_issue for fault in faults + related}
    if issues := [one for one in summary.issues if one.id not in proven and any(map(one.is_open_on, metals))]:
        heading("Public reports (reported; they may no longer apply):")
        say_issues(issues)
    _print_users(entry, around)


def _print_ops(entry: Entry) -> None:
    """What the ordinary call runs on the newest stack that is shown."""
    for stack, cell in list(cells(ordinary(entry.shown)).items())[-1:]:
        on_gpu = sorted({op for result in cell.results for op in result.outcome.gpu_ops})
        on_cpu = sorted({op for result in cell.results for op in result.outcome.cpu_ops}.difference(on_gpu))
        parts = [
            f"{shortened(ops, _MOST_NAMES)} on the {device}"
            for ops, device in ((on_gpu, "GPU"), (on_cpu, "CPU"))
            if ops
        ]
        if parts and cell.grade != PIPELINE:
            say(f"On {stack}, an ordinary call runs {'; and '.join(parts)} ({cell.worst.setting.evidence}).")


def _print_users(entry: Entry, around: Neighbours) -> None:
    if entry.info.apis or around.users:
        heading("What leads to it:")
    if entry.info.apis:
        names = list(dict.fromkeys((*entry.info.ordinary_apis, *entry.info.apis)))
        say(shortened(names, _MOST_NAMES), 16, "  API names")
    families: dict[str, list[str]] = {}
    for user in around.users:
        family, _, short = user.partition("/")
        families.setdefault(family, []).append(short)
    for family, names in families.items():
        say(shortened(names, _MOST_NAMES), 16, f"  {family}")


def _print_culprits(op: str, around: Neighbours) -> None:
    say(
        f"If an error names {op}, it is often innocent: TensorFlow names it when another op has no GPU "
        "kernel. `opmatrix explain` finds that op in your error. The real culprits seen behind it:"
    )
    for culprit, probes in list(around.culprits.items())[:_MOST_NAMES]:
        say(f"{culprit}, in {shortened(probes, 2)}", 4, "  -")
    if rest := list(around.culprits)[_MOST_NAMES:]:
        say(listing(rest), 4, "  -")
    heading(f"{op} itself:")


def _print_breakdown(entry: Entry) -> None:
    blocks = breakdown(entry.shown)
    if not entry.results and not entry.info.excuse:
        say(f"It has no results yet. `opmatrix run -k {entry.info.id.partition('/')[2]}` makes some.")
    elif entry.results and not blocks:
        heading("No results match.")
    several = any(r.case.variant != "default" and not r.is_workaround for r in entry.results)
    for block in blocks:
        dtypes = ", ".join(dtype or "any dtype" for dtype in block.dtypes)
        heading(f"{', '.join(block.variants)}: {dtypes}" if several else dtypes)
        for line in block.lines:
            say(line.verdict, 19, f"  {line.releases}")


def _print_remedies(entry: Entry, only: Filter, faults: list[Fault]) -> None:
    same_dtype = filter(Filter(dtype=only.dtype).admits, entry.results)
    advice = advice_for(
        entry.shown, entry.summary, upgrades(same_dtype) if only.dtype else entry.summary.upgrades
    )
    if advice or faults:
        heading("What to do instead:")
    for sentence, command in advice:
        say(sentence, 4, "  -")
        if command:
            print(f"    {command}")
    for fault in faults:
        say(f"{fault.remedy} (General advice for the fault above.)", 4, "  -")

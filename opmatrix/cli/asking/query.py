"""`opmatrix query`: does this op, layer, optimizer or API run on the GPU, and is it right?"""

from collections.abc import Iterable
from typing import Annotated, Optional

import typer

from opmatrix.analysis.advice.upgrades import destinations_for
from opmatrix.analysis.cells import Cell, dtype_order, newest_cell
from opmatrix.analysis.declared import kernel_owner
from opmatrix.analysis.faults import Fault, related_faults
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.analysis.history.since import story
from opmatrix.analysis.regressions import open_regressions
from opmatrix.analysis.rule import Verdict
from opmatrix.analysis.summary import Suggestion, faults_in, read_summaries
from opmatrix.analysis.wording import describe_cell, explain_cell, listing, release_ranges, shortened
from opmatrix.answers.install import mac_arch
from opmatrix.answers.query.breakdown import breakdown
from opmatrix.answers.query.lookup import Entry, Filter, Neighbours, neighbours, query
from opmatrix.answers.query.rows import answered
from opmatrix.answers.query.rows import as_json as json_row
from opmatrix.answers.symptoms import symptoms_in
from opmatrix.cli.prose import heading, say, say_causes, say_fault, say_issues, title
from opmatrix.cli.shared import DatabaseOption, JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.model import Evidence
from opmatrix.stacks.catalog import newest_stack, select_stacks
from opmatrix.store.reader import Results, open_results

MOST_IN_DETAIL = 4
_MOST_NAMES = 12


def command(
    names: Annotated[
        Optional[list[str]],
        typer.Argument(metavar="[NAME]...", help="Ops, layers, optimizers, APIs or a symptom. Default: all."),
    ] = None,
    metal: Annotated[Optional[list[str]], typer.Option(metavar="V", help="Only this release.")] = None,
    stack: Annotated[Optional[list[str]], typer.Option(metavar="ID", help="Only this stack.")] = None,
    dtype: Annotated[
        Optional[list[str]], typer.Option(metavar="D", help="Only this dtype, as float32.")
    ] = None,
    status: Annotated[
        Optional[list[str]], typer.Option(metavar="S", help="Only pass, fallback, fail, skip or error.")
    ] = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show whether an op, layer, optimizer or API is right on the GPU, since when, and what to do instead."""
    stacks = select_stacks(metal or (), stack or ()) if metal or stack else []
    only, name = Filter.parse([one.id for one in stacks], dtype, status), " ".join(names) if names else None
    with open_results(db) as store:
        try:
            entries = query(name, store, only, fill_gaps=db is None, whole=as_json)
        except InputError:
            if as_json or not name or "\n" in name or not (symptoms := symptoms_in(name)):
                raise
            title(symptoms[0].title)
            say_causes(symptoms[0], (stacks or [newest_stack()])[-1].metal)
            return
        if as_json:
            print_json(list(map(json_row, answered(entries, destinations_for(store, mac_arch(None))))))
        elif name is None or sum(not entry.is_rare for entry in entries) > MOST_IN_DETAIL:
            _print_listing(entries)
            _print_regressions(store, [entry.info.id for entry in entries], only)
        else:
            for index, entry in enumerate(entry for entry in entries if not entry.is_rare):
                print("\n" * bool(index), end="")
                _print_entry(entry, store)
            if rare := list(_lines(entry for entry in entries if entry.is_rare)):
                heading(f"Less usual calls of {name} can also run:")
                for probe, line in rare:
                    say(line, 36, probe)


def _lines(entries: Iterable[Entry]) -> Iterable[tuple[str, str]]:
    """Each probe's newest cell that the filter admits as a whole."""
    for entry in entries:
        statuses = entry.only.statuses
        matching = {
            stack: c for stack, c in entry.cells_in_view.items() if not statuses or c.status in statuses
        }
        if cell := newest_cell(matching):
            yield entry.info.id, f"{cell.lead.stack}: {describe_cell(cell)}"


def _print_listing(entries: list[Entry]) -> None:
    lines = list(_lines(entries))
    for probe, line in lines:
        say(line, 36, probe)
    if lines:
        heading("Each line is the newest stack that matches. `opmatrix query NAME` shows all of them.")
    else:
        print("No results match.")


def _print_entry(entry: Entry, store: Results) -> None:
    probe = entry.info.id
    op = probe.removeprefix("ops/") if probe.startswith("ops/") else None
    around = neighbours(op, store) if op else Neighbours([], {})
    title(probe)
    if op and around.culprits:
        _print_culprits(op, around)
    if entry.info.excuse:
        say(f"It is not run: {entry.info.excuse}")
    if cell := newest_cell(entry.cells_in_view):
        _print_answer(entry, cell, store)
        destinations = destinations_for(store, mac_arch(None)) if entry.summary.failures else {}
        here = entry.summary.advice(
            [one for one in entry.shown if one.stack == cell.lead.stack], destinations
        )
        _print_advice(f"What to do on {cell.lead.stack}:", here)
        _print_releases(entry, op)
        elsewhere = [one for one in entry.shown if one.fails and one.stack != cell.lead.stack]
        _print_other_advice(entry.summary.advice(elsewhere, destinations), here)
        _print_hazards(entry, cell)
    elif not entry.info.excuse:
        say(_why_nothing_is_shown(entry))
    _print_users(entry, around)


def _why_nothing_is_shown(entry: Entry) -> str:
    only, rulings = entry.only, entry.summary.rulings
    if not rulings:
        return f"It has no results yet. `opmatrix run -k {entry.info.id.partition('/')[2]}` makes some."
    where = f" on {listing(only.stacks, 'or')}" if only.stacks else ""
    if not (there := [one for one in rulings if not only.stacks or one.stack in only.stacks]):
        return f"It has no results{where}. It has some on {release_ranges({one.stack for one in rulings})}."
    if not any(map(only.admits_dtype, there)):
        dtypes = listing(sorted({one.case.dtype for one in there}, key=dtype_order))
        return f"It was not run in {listing(only.dtypes, 'or')}{where}, only in {dtypes}."
    return f"None of its cases{where} has the status {listing(only.statuses, 'or')}."


def _print_answer(entry: Entry, cell: Cell, store: Results) -> None:
    lead = cell.lead
    dtype = f", in {lead.case.dtype}" if entry.only.dtypes and lead.case.dtype else ""
    say(f"On {lead.stack}{dtype}: {describe_cell(cell)}. {explain_cell(cell)}")
    if not entry.info.id.startswith("ops/") and cell.verdict != Verdict.PIPELINE:
        _print_ops(cell)
    _print_regressions(store, [entry.info.id], entry.only)
    faults = faults_in(cell.failures)
    for fault in faults:
        print()
        say_fault(fault)
    # A Mac may have run a fault's own program, and not this probe.
    own = read_summaries(store.only(evidence=Evidence.MEASURED), [fault.probe for fault in faults])
    refuted = dict(entry.summary.refuted)
    for summary in read_summaries(store, own).values():
        refuted.update(summary.refuted)
    for fault, rulings in refuted.items():
        macs = listing(sorted({str(ruling.result.setting.host) for ruling in rulings}))
        heading(f"A Mac refutes the fault “{fault.title}”: a case that shows it is right on {macs}.")


def _print_regressions(store: Results, probes: list[str], only: Filter) -> None:
    if regressions := open_regressions(store, probes, only.stacks or None):
        heading("Open regressions:")
    for regression in regressions:
        say(str(regression), 4, "  -")


def _print_ops(cell: Cell) -> None:
    outcomes = [ruling.result.outcome for ruling in cell.ordinary]
    on_gpu = sorted({op for outcome in outcomes for op in outcome.gpu_ops})
    on_cpu = sorted({op for outcome in outcomes for op in outcome.cpu_ops}.difference(on_gpu))
    places = ((on_gpu, "GPU"), (on_cpu, "CPU"))
    if parts := [f"{shortened(ops, _MOST_NAMES)} on the {device}" for ops, device in places if ops]:
        say(f"An ordinary call runs {'; and '.join(parts)}.")


def _print_other_advice(advice: list[Suggestion], given: list[Suggestion]) -> None:
    said = {one.text for one in given}
    briefly = [
        one._replace(sentence=one.offer.brief) if one.offer else one for one in advice if one.text not in said
    ]
    _print_advice("What to do on other stacks (--stack ID gives the exact cases):", briefly)


def _print_advice(words: str, advice: list[Suggestion]) -> None:
    if advice:
        heading(words)
    for sentence, _, line, _ in advice:
        say(sentence, 4, "  -")
        if line:
            print(f"    {line}")


def _print_releases(entry: Entry, op: Optional[str]) -> None:
    if told := story(entry.cells):
        heading(f"Over the releases: {told}")
        for credit in told.credits:
            say(credit, 4, "  -")
    if op and kernel_owner(op, newest_stack()) == "tensorflow":
        say(kernel_sentence(op))
    several = any(case.variant != "default" for case in entry.summary.timelines)
    for block in breakdown(entry.shown):
        dtypes = ", ".join(dtype or "any dtype" for dtype in block.dtypes)
        heading(f"{', '.join(block.variants)}: {dtypes}" if several else dtypes)
        for line in block.lines:
            say(line.verdict, 19, f"  {line.releases}")


def _print_hazards(entry: Entry, cell: Cell) -> None:
    current, metal = faults_in(cell.failures), cell.lead.result.setting.metal
    earlier = {fault: some for fault, some in faults_in(entry.shown).items() if fault not in current}
    if earlier:
        heading("Faults in Apple's code behind its failures on other stacks (emulated):")
    for fault, rulings in earlier.items():
        say(f"{fault.title}, on {release_ranges({ruling.stack for ruling in rulings})}.", 4, "  -")
    near = related_faults(entry.info.id, [ruling.result for ruling in cell.rulings])
    related: list[Fault] = [one for one in near if one not in current and one.affects(metal)]
    if related:
        heading(f"Faults in {metal} that other uses of its kernels can meet (emulated):")
    for fault in related:
        say(f"{fault.title}. {fault.trigger}", 4, "  -")
    traced = {fault.known_issue for fault in (*current, *earlier, *related)}
    reports = {one.id: one for stack in entry.cells_in_view for one in entry.summary.reports[stack]}
    if untraced := [report for report in reports.values() if report.id not in traced]:
        heading("Public reports (reported; they may no longer apply):")
        say_issues(untraced)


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

"""What changed between two stacks: the change list that Apple does not publish."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from opmatrix.analysis.cells import by_probe
from opmatrix.analysis.changes import Change, Changes, compare
from opmatrix.analysis.declared import ANY, data_dtype, plugin_kernels, plugin_ops
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.history.moves import (
    GONE,
    NEWLY_STOPS,
    NEWLY_WORKS,
    NEWLY_WRONG,
    UNSURE,
    Histories,
    Move,
    move_between,
)
from opmatrix.analysis.releases import version_numbers
from opmatrix.analysis.rule import FAILING, Verdict, decide, verdict_of
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.wording import counted, listing, ranges, shortened
from opmatrix.answers.pairs import find_pair, pairs
from opmatrix.model import Case, Evidence, Reason
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.store.results import Results
from opmatrix.wheels.tables import Kernel, releases, version_key

# The fields of `Changes` that the JSON lists.
_KINDS = ("fixed", "regressed", "louder", "unproven", "flaky", "probe_changed")
_MOST_NAMES = 4


@dataclass(frozen=True)
class KernelChange:
    """Kernels of one op that one plugin has and the other lacks."""

    op: str
    # Empty for an op whose kernel takes any dtype.
    dtypes: tuple[str, ...]
    # Whether the other plugin has no kernel at all for the op.
    whole_op: bool
    # Those of `dtypes` that the other plugin has too, but for other index or output types.
    partly: tuple[str, ...]
    constraints: tuple[Mapping[str, str], ...]


@dataclass(frozen=True)
class Diff:
    before: Stack
    after: Stack
    added: list[KernelChange]
    removed: list[KernelChange]
    # The result that decides each case on one side, with that on the other.
    cases: Changes
    # What else changed, and what could not be compared.
    notes: list[str]
    # The few lines that decide an upgrade.
    headline: list[str] = field(default_factory=list)
    # By heading, the worst first.
    moves: Mapping[str, list[Move]] = field(default_factory=dict)
    # Cases that had a verdict, and whose API no longer exists.
    gone: list[Change] = field(default_factory=list)
    faults_gained: list[Fault] = field(default_factory=list)
    faults_lost: list[Fault] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        credits = {
            case: move.credit for moves in self.moves.values() for move in moves for case in move.cases
        }
        return {
            "before": _stack_json(self.before),
            "after": _stack_json(self.after),
            "headline": self.headline,
            "added": [{**vars(change), "evidence": Evidence.DECLARED} for change in self.added],
            "removed": [{**vars(change), "evidence": Evidence.DECLARED} for change in self.removed],
            **changes_json(self.cases, credits),
            "gone": [_change_json(change, {}) for change in self.gone],
            "faults_gained": [fault.as_json() for fault in self.faults_gained],
            "faults_lost": [fault.as_json() for fault in self.faults_lost],
            "notes": self.notes,
        }


def diff_stored(before: Stack, after: Stack, store: Results) -> Diff:
    """Reads both stacks whole, and for the probes that moved, the others that can tell what moved them."""
    old, new = (
        [
            ruling.result
            for ruling in decide(store.current(stacks=[one.id]))
            if not ruling.result.is_workaround
        ]
        for one in (before, after)
    )
    cases = compare(old, new, across="stacks")
    moved = {pair.after.case.probe for pair in cases.pairs if move_between(*pair)}
    known = {result.case for result in old if verdict_of(result) is not Verdict.NO_VERDICT}
    moved |= {one.case.probe for one in new if known and verdict_of(one) in FAILING and one.case not in known}
    first, last = sorted(version_numbers(stack.metal) for stack in (before, after))
    telling = {one.stack for one in store.settings() if first <= version_numbers(one.metal) <= last}
    histories = Histories(map(Summary, by_probe(store.current_undated(moved, telling)).values()))
    histories.stacks = {result.setting.stack for result in (*old[:1], *new[:1])}
    return diff(before, after, histories, cases)


def diff(before: Stack, after: Stack, histories: Histories, cases: Changes | None = None) -> Diff:
    """The site shows no single cases, and so gives none."""
    moves, notes, cases = (
        histories.moves(before.id, after.id),
        _version_notes(before, after),
        cases or Changes(),
    )
    unrun = [stack for stack in dict.fromkeys((before.id, after.id)) if stack not in histories.stacks]
    if unrun:
        notes.append(f"No probes were compared: there are no results for {' or '.join(unrun)}.")
    reached = {fault for move in (*moves[NEWLY_WRONG], *moves[NEWLY_STOPS]) for fault in move.faults}
    gained = [fault for fault in all_faults() if fault in reached or _is_new(fault, before, after)]
    lost = [fault for fault in all_faults() if _is_new(fault, after, before)]
    lines = [] if unrun else count_lines(moves)
    if not unrun and (probes := histories.uncompared(before.id, after.id)):
        cases_of = f"cases of {counted(len(probes), 'probe')}: {shortened(probes, _MOST_NAMES)}"
        lines.append(f"Fails, and has no verdict on {before.id} to compare with: {cases_of}.")
    moved, kept = _fault_lines(before, after, gained, lost)
    headline = [*lines[:2], *moved, *lines[2:], *_credit_line(moves), *kept]
    headline += dict.fromkeys(map(_works_with, (before, after)))
    added, removed = [], []
    if before in all_stacks() and after in all_stacks():
        added, removed = kernels_added(before, after), kernels_added(after, before)
    else:
        notes.append("No kernels were compared: this version of opmatrix has no table for one of the two.")
    absent = (pair for pair in cases.pairs if pair.after.outcome.reason == Reason.ABSENT)
    gone = [pair for pair in absent if move_between(*pair)]
    return Diff(before, after, added, removed, cases, notes, headline, moves, gone, gained, lost)


def count_lines(moves: Mapping[str, list[Move]]) -> list[str]:
    """A line for each heading that proves something. What most people use is named first."""
    failing = {move.probe for move in (*moves[NEWLY_WRONG], *moves[NEWLY_STOPS])}
    return [
        f"{heading}: {_summed_up(some, failing if heading == NEWLY_WORKS else ())}."
        if some
        else f"{heading}: nothing."
        for heading, some in moves.items()
        if heading in (NEWLY_WRONG, NEWLY_STOPS, NEWLY_WORKS) or (some and heading not in UNSURE.values())
    ]


def changes_json(cases: Changes, credits: Mapping[Case, str]) -> dict[str, object]:
    listed = {kind: [_change_json(change, credits) for change in getattr(cases, kind)] for kind in _KINDS}
    return {**listed, "compared": cases.compared, "evidence": cases.evidence}


def kernels_added(before: Stack, after: Stack) -> list[KernelChange]:
    """The plugin's kernels that `after` has and `before` lacks. Swap the two for those removed."""
    changes = []
    for op in plugin_ops(after):
        had, has = plugin_kernels(op, before), plugin_kernels(op, after)
        if had != has and (new := [kernel for kernel in has if not _covered(kernel, had)]):
            dtypes = sorted({data_dtype(kernel) for kernel in new} - {ANY})
            partly = tuple(dtype for dtype in dtypes if dtype in map(data_dtype, had))
            constraints = tuple(kernel.constraints for kernel in new)
            changes.append(KernelChange(op, tuple(dtypes), not had, partly, constraints))
    return changes


def _covered(kernel: Kernel, others: Sequence[Kernel]) -> bool:
    """A kernel with fewer constraints takes all that this one does."""
    return kernel in others or any(
        other.constraints.items() <= kernel.constraints.items() for other in others
    )


@cache
def _works_with(stack: Stack) -> str:
    if stack.metal not in releases():
        return f"{stack.id} ran with TensorFlow {stack.tensorflow}."
    known = pairs(stack.metal)
    loading = [pair for pair in known if pair.loads]
    tensorflows = listing(ranges({pair.tensorflow for pair in loading}, [pair.tensorflow for pair in known]))
    pythons = listing(sorted({python for pair in loading for python in pair.pythons}, key=version_key))
    return (
        f"tensorflow-metal {stack.metal} loads with TensorFlow {tensorflows}, on Python {pythons} (declared)."
    )


def _summed_up(moves: list[Move], failing: Collection[str]) -> str:
    """Such as "cases of 9 probes (emulated): layers/Dense, changed by the plugin; and 8 more"."""
    parts: dict[str, str] = {}
    for move in sorted(moves, key=lambda move: move.probe in failing):
        parts.setdefault(move.probe, move.part)
    named: dict[str, list[str]] = {}
    for probe in list(parts)[:_MOST_NAMES]:
        named.setdefault(parts[probe], []).append(probe)
    names = [listing(probes) + f", changed by {part}" * bool(part) for part, probes in named.items()]
    names += [f"and {len(parts) - _MOST_NAMES} more"] * (len(parts) > _MOST_NAMES)
    evidence = listing(sorted({kind for move in moves for kind in move.evidence.split(", then ")}))
    text = f"cases of {counted(len(parts), 'probe')} ({evidence}): "
    if moves[0].heading == GONE:
        return text + _gone_apis(moves)
    caveats = {
        "values were not checked": len({move.probe for move in moves if move.is_unchecked}),
        "other cases newly fail": len(parts.keys() & failing),
    }
    return text + "; ".join(names) + "".join(f". In {n} of them, {what}" for what, n in caveats.items() if n)


def _credit_line(moves: Mapping[str, list[Move]]) -> list[str]:
    credited = {(move.part, move.probe) for some in moves.values() for move in some if move.credit}
    counts = Counter(part or "a part that the results cannot tell" for part, _ in sorted(credited))
    shares = [f"{part} in {counted(count, 'probe')}" for part, count in counts.most_common()]
    return [f"What made the changes: {'; '.join(shares)}."] if shares else []


def _gone_apis(moves: list[Move]) -> str:
    """Such as "layers/Old; the legacy forms of 9 optimizers"."""
    whole = dict.fromkeys(
        move.probe for move in moves if any(case.variant == "default" for case in move.cases)
    )
    parts: dict[str, list[Case]] = {}
    for move in moves:
        if move.probe not in whole:
            parts.setdefault(move.probe.partition("/")[0], []).extend(move.cases)
    names = [shortened(list(whole), _MOST_NAMES)] if whole else []
    for family, cases in parts.items():
        forms = listing(sorted({case.variant.partition("-")[0] for case in cases}))
        probes = sorted({case.probe for case in cases})
        names.append(f"the {forms} forms of {f'{len(probes)} {family}' if probes[1:] else probes[0]}")
    return "; ".join(names)


def _is_new(fault: Fault, before: Stack, after: Stack) -> bool:
    """Only where the emulator showed the fault on one release and its absence on the other."""
    return after.metal in fault.releases and before.metal in fault.unaffected


def _fault_lines(
    before: Stack, after: Stack, gained: list[Fault], lost: list[Fault]
) -> tuple[list[str], list[str]]:
    """About the faults that came or went, and about the others."""
    others: dict[str, list[Fault]] = {}
    for fault in all_faults():
        affected = [stack.metal for stack in (before, after) if fault.affects(stack.metal)]
        if affected and fault not in gained + lost:
            untested = next((stack.metal for stack in (before, after) if stack.metal not in affected), None)
            label = f"in {affected[0]}, not tested on {untested}" if untested else "in both"
            others.setdefault(label, []).append(fault)
    moved = {"that are new or reach more cases": gained, "that are gone": lost}
    return _titles(moved), _titles(others)


def _titles(groups: Mapping[str, list[Fault]]) -> list[str]:
    lines = []
    for label, faults in groups.items():
        titles = "; ".join(fault.title for fault in faults[:_MOST_NAMES])
        more = f"; and {len(faults) - _MOST_NAMES} more" if len(faults) > _MOST_NAMES else ""
        lines += [f"Faults of Apple's code {label} (emulated): {titles}{more}."] * bool(faults)
    return lines


def _version_notes(before: Stack, after: Stack) -> list[str]:
    versions = (("TensorFlow", before.tensorflow, after.tensorflow), ("Keras", before.keras, after.keras))
    moved = [f"{name} ({old} to {new})" for name, old, new in versions if old != new]
    notes = []
    if moved:
        also = "changed, and the plugin did not" if before.metal == after.metal else "changed too"
        notes.append(f"{' and '.join(moved)} {also}.")
    else:
        notes.append(f"Both have TensorFlow {after.tensorflow} and Keras {after.keras}.")
    pair = find_pair(after.metal, before.tensorflow)
    if pair and not pair.loads:
        notes.append(f"{after.metal} does not load with TensorFlow {pair.tensorflow}: change both together.")
    return notes


def _stack_json(stack: Stack) -> dict[str, str]:
    return {"stack": stack.id, "metal": stack.metal, "tensorflow": stack.tensorflow, "keras": stack.keras}


def _change_json(change: Change, credits: Mapping[Case, str]) -> dict[str, object]:
    sides = {
        side: {
            "verdict": verdict_of(result),
            "evidence": result.setting.evidence,
            **{name: getattr(result.outcome, name) for name in ("status", "reason", "culprit")},
        }
        for side, result in change._asdict().items()
    }
    case, setting = change.after.case, change.after.setting
    where = {"evidence": setting.evidence, "host": str(setting.host)}
    return {**case._asdict(), **where, **sides, "credit": credits.get(case) or None}

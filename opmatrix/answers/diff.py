"""What changed between two stacks: the change list that Apple does not publish."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opmatrix.analysis.declared import ANY, data_dtype, plugin_kernels, plugin_ops
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.grades import by_stack, fails_after_placement, trusted
from opmatrix.analysis.history.credit import credit_between
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.usage import probe_order
from opmatrix.analysis.wording import counted, listing, name_cases, ranges, shortened
from opmatrix.answers.pairs import find_pair, pairs
from opmatrix.model import Case, Evidence, Outcome, Reason, Result, Status
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.store.changes import Change, Changes, compare, series_of
from opmatrix.store.results import Results
from opmatrix.wheels.tables import Kernel, releases, version_key

NEWLY_FAILS, GONE, NEWLY_RUNS = "Newly fails", "Gone", "Newly runs"
TO_CPU, TO_GPU = "Moved to the CPU", "Moved to the GPU"
_STATES = {Status.PASS: "on the GPU", Status.FALLBACK: "on the CPU in part or whole", Status.SKIP: "absent"}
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


class Move(NamedTuple):
    """Cases of one probe that went from one verdict to another."""

    probe: str
    cases: tuple[Case, ...]
    before: str
    after: str
    evidence: Evidence
    # Which part of the stack made the change.
    credit: str

    @property
    def case_names(self) -> str:
        return name_cases(self.cases)


@dataclass(frozen=True)
class Diff:
    before: Stack
    after: Stack
    added: list[KernelChange]
    removed: list[KernelChange]
    # Only results with the same evidence and host are paired.
    cases: Changes
    # What else changed, and what could not be compared.
    notes: list[str]
    # The few lines that decide an upgrade.
    headline: list[str] = field(default_factory=list)
    # Under the five headings above, the worst first.
    moves: Mapping[str, list[Move]] = field(default_factory=dict)
    # Cases that had a verdict, and whose API no longer exists.
    gone: list[Change] = field(default_factory=list)
    faults_gained: list[Fault] = field(default_factory=list)
    faults_lost: list[Fault] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        credits = {
            (case, move.evidence): move.credit
            for moves in self.moves.values()
            for move in moves
            for case in move.cases
        }
        changes = {name: vars(self.cases)[name] for name in ("fixed", "regressed", "flaky", "probe_changed")}
        return {
            "before": _stack_json(self.before),
            "after": _stack_json(self.after),
            "headline": self.headline,
            "added": [{**vars(change), "evidence": Evidence.DECLARED} for change in self.added],
            "removed": [{**vars(change), "evidence": Evidence.DECLARED} for change in self.removed],
            **{
                name: [_change_json(change, credits) for change in found]
                for name, found in (changes | {"gone": self.gone}).items()
            },
            "faults_gained": [fault.as_json() for fault in self.faults_gained],
            "faults_lost": [fault.as_json() for fault in self.faults_lost],
            "compared": self.cases.compared,
            "evidence": self.cases.evidence,
            "notes": self.notes,
        }


def diff_stored(before: Stack, after: Stack, results: Results) -> Diff:
    """Reads both stacks whole, and the stacks in between only for the probes that moved."""
    sides = results.current(stacks={before.id, after.id})
    cases = _compare(before, after, by_stack(sides))
    moved = {change.after.case.probe for change in (*cases.fixed, *cases.regressed)}
    older, newer = sorted((before.id, after.id), key=release_order)
    between = [
        s.id for s in all_stacks() if release_order(older) < release_order(s.id) < release_order(newer)
    ]
    return diff(before, after, [*sides, *results.current(moved, between)])


def diff(before: Stack, after: Stack, results: Iterable[Result]) -> Diff:
    """`results` are current ones. Those of the stacks in between help to tell what made a change."""
    stacks = by_stack(results)
    cases = _compare(before, after, stacks)
    gone = [
        pair
        for pair in cases.pairs
        if pair.after.outcome.reason == Reason.ABSENT
        and pair.before.outcome.status not in (Status.SKIP, Status.ERROR)
    ]
    notes = _version_notes(before, after)
    if unrun := [stack for stack in dict.fromkeys((before.id, after.id)) if stack not in stacks]:
        notes.append(f"No probes were compared: there are no results for {' or '.join(unrun)}.")
    elif not cases.compared:
        notes.append("No probes were compared: no case was run on both with the same evidence and host.")
    moves = _moves(cases, gone, stacks)
    gained, lost = _faults_gained(before, after), _faults_gained(after, before)
    headline = [_works_with(stack) for stack in dict.fromkeys((before, after))]
    if cases.compared:
        headline += [_count_line(heading, moves[heading]) for heading in moves]
    headline += _fault_lines(before, after, gained, lost)
    added, removed = [], []
    if before in all_stacks() and after in all_stacks():
        added, removed = kernels_added(before, after), kernels_added(after, before)
    else:
        notes.append("No kernels were compared: this version of opmatrix has no table for one of the two.")
    return Diff(before, after, added, removed, cases, notes, headline, moves, gone, gained, lost)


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


def _compare(before: Stack, after: Stack, stacks: Mapping[str, list[Result]]) -> Changes:
    old, new = (
        [trusted(r) for r in stacks.get(one.id, ()) if not r.is_workaround] for one in (before, after)
    )
    return compare(old, new, across_stacks=True)


def _moves(cases: Changes, gone: list[Change], stacks: Mapping[str, list[Result]]) -> dict[str, list[Move]]:
    changed = [*cases.regressed, *cases.fixed]
    timelines: dict[tuple[object, ...], dict[str, Result]] = {series_of(new): {} for _, new in changed}
    probes = {new.case.probe for _, new in changed}
    no_verdict = (Status.ERROR, Status.SKIP)
    for stack, group in stacks.items():
        for result in group:
            if result.case.probe in probes and result.outcome.status not in no_verdict:
                timelines.get(series_of(result), {})[stack] = result
    groups: dict[tuple[str, str, str, str, Evidence, str], list[Case]] = {}
    # The emulator repeats most of the simulation's moves, and each is listed once.
    seen = set()
    for old, new in sorted(
        [*changed, *gone], key=lambda change: change.after.setting.evidence == Evidence.EMULATED
    ):
        heading = _heading(old.outcome, new.outcome)
        if new.setting.evidence == Evidence.EMULATED and (heading, new.case) in seen:
            continue
        seen.add((heading, new.case))
        timeline = timelines.get(series_of(new))
        credit = credit_between(timeline, old.setting.stack, new.setting.stack) if timeline else ""
        was = ("running" if old.outcome.ran else "failing") if heading == GONE else _state(old)
        key = heading, new.case.probe, was, _state(new), new.setting.evidence, credit
        groups.setdefault(key, []).append(new.case)
    moves: dict[str, list[Move]] = {name: [] for name in (NEWLY_FAILS, GONE, NEWLY_RUNS, TO_CPU, TO_GPU)}
    for key in sorted(groups, key=lambda key: (probe_order(key[1]), key)):
        moves[key[0]].append(Move(key[1], tuple(groups[key]), *key[2:]))
    return moves


def _heading(old: Outcome, new: Outcome) -> str:
    if new.status == Status.SKIP:
        return GONE
    if Status.FAIL in (old.status, new.status):
        return NEWLY_FAILS if new.status == Status.FAIL else NEWLY_RUNS
    return TO_GPU if new.status == Status.PASS else TO_CPU


def _state(result: Result) -> str:
    """Without the details in which the modes of one case differ, so that they share a line."""
    outcome = result.outcome
    if outcome.status != Status.FAIL:
        return _STATES[outcome.status]
    if outcome.reason == Reason.XLA or fails_after_placement(outcome) or not outcome.culprit:
        return f"failing ({outcome.reason})"
    # An op that is its own culprit can then share a heading with others.
    own = result.case.probe == f"ops/{outcome.culprit}"
    return f"failing (no kernel for {'the op itself' if own else outcome.culprit})"


def _works_with(stack: Stack) -> str:
    if stack.metal not in releases():
        return f"{stack.id} ran with TensorFlow {stack.tensorflow}."
    known = pairs(stack.metal)
    loading = [pair for pair in known if pair.loads]
    tensorflows = listing(ranges({pair.tensorflow for pair in loading}, [pair.tensorflow for pair in known]))
    pythons = listing(sorted({python for pair in loading for python in pair.pythons}, key=version_key))
    return (
        f"{stack.id} loads with TensorFlow {tensorflows}, on Python {pythons} (declared). "
        f"Its results are from TensorFlow {stack.tensorflow} with Keras {stack.keras}."
    )


def _count_line(heading: str, moves: list[Move]) -> str:
    probes = list(dict.fromkeys(move.probe for move in moves))
    if not probes:
        return f"{heading}: nothing."
    evidence = listing(sorted({move.evidence for move in moves}))
    names = _gone_apis(moves) if heading == GONE else shortened(probes, _MOST_NAMES)
    return f"{heading}: cases of {counted(len(probes), 'probe')} ({evidence}): {names}."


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


def _faults_gained(before: Stack, after: Stack) -> list[Fault]:
    """Only where the emulator showed the fault on one release and its absence on the other."""
    return [
        fault for fault in all_faults() if after.metal in fault.releases and before.metal in fault.unaffected
    ]


def _fault_lines(before: Stack, after: Stack, gained: list[Fault], lost: list[Fault]) -> list[str]:
    groups: dict[str, list[Fault]] = {"gained": gained, "lost": lost}
    for fault in all_faults():
        affected = [stack.metal for stack in (before, after) if fault.affects(stack.metal)]
        if affected and fault not in gained + lost:
            untested = next((stack.metal for stack in (before, after) if stack.metal not in affected), None)
            label = f"in {affected[0]}, not tested on {untested}" if untested else "in both"
            groups.setdefault(label, []).append(fault)
    lines = []
    for label, faults in groups.items():
        titles = "; ".join(fault.title for fault in faults[:_MOST_NAMES])
        more = f"; and {len(faults) - _MOST_NAMES} more" if len(faults) > _MOST_NAMES else ""
        if faults:
            lines.append(f"Faults of Apple's code {label} (emulated): {titles}{more}.")
    return lines if gained or lost else ["No fault of Apple's code is known to be gained or lost.", *lines]


def _version_notes(before: Stack, after: Stack) -> list[str]:
    versions = (("TensorFlow", before.tensorflow, after.tensorflow), ("Keras", before.keras, after.keras))
    moved = [f"{name} ({old} to {new})" for name, old, new in versions if old != new]
    notes = []
    if moved:
        notes.append(f"{' and '.join(moved)} changed too, so the plugin may not be why a probe moved.")
    pair = find_pair(after.metal, before.tensorflow)
    if pair and not pair.loads:
        notes.append(f"{after.metal} does not load with TensorFlow {pair.tensorflow}: change both together.")
    return notes


def _stack_json(stack: Stack) -> dict[str, str]:
    return {"stack": stack.id, "metal": stack.metal, "tensorflow": stack.tensorflow, "keras": stack.keras}


def _change_json(change: Change, credits: Mapping[tuple[Case, Evidence], str]) -> dict[str, object]:
    verdicts = {
        side: {"status": r.outcome.status, "reason": r.outcome.reason, "culprit": r.outcome.culprit}
        for side, r in change._asdict().items()
    }
    case, setting = change.after.case, change.after.setting
    return {
        **case._asdict(),
        "evidence": setting.evidence,
        "host": str(setting.host),
        **verdicts,
        "credit": credits.get((case, setting.evidence)) or None,
    }

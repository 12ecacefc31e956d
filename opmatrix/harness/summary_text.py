"""A run's summary as plain text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from opmatrix.analysis.changes import Changes, describe
from opmatrix.harness.summary import RunSummary, StackSummary
from opmatrix.model import STATUSES, Case, Evidence, Outcome, Status

_LISTED = 20
_LOG_LINES = 12
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_MEANING = {
    Evidence.MEASURED: "Evidence: measured on {host}, with Apple's plugin loaded.",
    Evidence.EMULATED: "Evidence: emulated. Apple's own graph pass and kernels ran in a CPU emulator.\n"
    "Their calls to Metal were computed as Apple documents them. Metal itself was not run.",
    Evidence.SIMULATED: "Evidence: simulated. A stand-in GPU with each release's kernel table shows where\n"
    "ops are placed. It says nothing about Metal's values, crashes or speed.",
}
_LEGEND = (
    "pass: ran on the GPU. fallback: ran, partly on the CPU. fail: an error or a wrong answer.\n"
    "skip: does not apply. error: no verdict. current: not run, since it has an up-to-date result."
)


def summary_text(summary: RunSummary) -> str:
    sections = [
        _table(list(summary.stacks.values())),
        _notable(summary),
        *map(_stack_error, summary.broken_stacks),
        [f"Cannot import {file}: {_last_line(error)}" for file, error in summary.broken_files.items()],
        _changes(summary.changes) if summary.changes else [],
        _listing("Worse than in an earlier run", summary.open_regressions),
        _metalfix(summary),
        _evidence(summary),
        _surprises(summary),
        _closing(summary),
        _how_to_send(summary),
    ]
    return _CONTROL.sub(" ", "\n\n".join(filter(None, map("\n".join, sections))))


def case_line(case: Case, outcome: Outcome) -> str:
    mended = outcome.metalfix is not None and outcome.metalfix.ran
    notes = ", flaky" * outcome.flaky + "; runs with metalfix" * mended
    return f"{' '.join(case)}: {describe(outcome)}{notes}"


def _table(stacks: Sequence[StackSummary]) -> Iterator[str]:
    rows = [["stack", "TensorFlow", *STATUSES, "current"]]
    for stack in stacks:
        counts = {**stack.counts, Status.ERROR: stack.counts.get(Status.ERROR, 0) + bool(stack.error)}
        figures = [*(counts.get(status, 0) for status in STATUSES), stack.already_current]
        rows.append([stack.setting.stack, stack.setting.tensorflow, *(f"{n:,}" for n in figures)])
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = enumerate(zip(row, widths))
        yield "  ".join(cell.ljust(width) if i < 2 else cell.rjust(width) for i, (cell, width) in cells)
    yield _LEGEND


def _notable(summary: RunSummary) -> Iterator[str]:
    found: dict[str, list[str]] = {"Ran": [], "Skipped": [], "Failed": [], "No verdict": [], "Flaky": []}
    for stack in summary.stacks.values():
        for case, outcome in stack.outcomes.items():
            if heading := _heading(case, outcome, summary):
                is_in_full = summary.trial or case.probe in summary.own_probes
                cause = outcome.message.strip().partition("\n")[0][: 300 if is_in_full else 110]
                line = f"{stack.setting.stack} {case_line(case, outcome)}"
                found[heading].append(line if outcome.culprit and not summary.trial else f"{line}  {cause}")
    for heading, lines in found.items():
        # What is not stored cannot be looked up later, so the whole list is shown.
        yield from _listing(heading, [line.rstrip() for line in lines], _LISTED if summary.database else None)


def _heading(case: Case, outcome: Outcome, summary: RunSummary) -> str | None:
    if outcome.flaky:
        return "Flaky"
    if outcome.ran:
        return "Ran" if summary.trial else None
    if outcome.status == Status.SKIP:
        return "Skipped" if summary.trial or case.probe in summary.own_probes else None
    return "Failed" if outcome.status == Status.FAIL else "No verdict"


def _stack_error(stack: StackSummary) -> Iterator[str]:
    cause, *log = stack.error.splitlines()
    yield f"Stack {stack.setting.stack} is broken: {cause}"
    yield from (f"  | {line[:200]}" for line in log[-_LOG_LINES:])


def _changes(changes: Changes) -> Iterator[str]:
    if not changes.compared:
        yield "The baseline has none of these cases for this stack, chip and evidence: nothing was compared."
        return
    yield f"Against the baseline: {changes.compared:,} cases compared, {len(changes.regressed):,} regressed."
    hosts = dict.fromkeys(
        (pair.before.setting.host.macos, pair.after.setting.host.macos) for pair in changes.pairs
    )
    for was, now in hosts:
        if was != now:
            yield f"Where it has no result for macOS {now}, its result for macOS {was} was used."
    yield from _listing("Regressed", changes.regressed, None)
    yield from _listing("Fixed", changes.fixed)
    yield from _listing("Gave wrong values, and now stops", changes.louder)
    yield from _listing("Changed, but flaky", changes.flaky)
    yield from _listing("Changed, but so did the probe", changes.probe_changed)
    yield from _listing("Had a verdict, and now has none", changes.lost)


def _evidence(summary: RunSummary) -> Iterator[str]:
    if summary.faults:
        yield f"Evidence: none. The stand-in GPU was told to inject faults ({summary.faults})."
        return
    settings = [stack.setting for stack in summary.stacks.values() if stack.outcomes or stack.already_current]
    yield from dict.fromkeys(_MEANING[setting.evidence].format(host=setting.host) for setting in settings)
    if any(setting.host.is_virtual for setting in settings):
        yield "This GPU is virtual, so only the placement of ops counts; its values and crashes do not."
    if summary.agreement:
        yield str(summary.agreement)
    if summary.emulator_agreement and summary.emulator_agreement.compared:
        yield str(summary.emulator_agreement)
    if cpu_only := sum(stack.cpu_only for stack in summary.stacks.values()):
        yield f"{cpu_only:,} cases were not emulated, because their simulation puts no work on the GPU."


def _metalfix(summary: RunSummary) -> Iterator[str]:
    outcomes = (outcome for stack in summary.stacks.values() for outcome in stack.outcomes.values())
    if tried := [outcome.metalfix for outcome in outcomes if outcome.metalfix]:
        mended = sum(result.ran for result in tried)
        yield f"With metalfix, {mended:,} of {len(tried):,} failing cases run. `opmatrix fix` writes it."


def _surprises(summary: RunSummary) -> Iterator[str]:
    if summary.agreement and summary.agreement.compared and not summary.surprises:
        yield "This Mac disagrees with none of the predictions."
    yield from _listing("This Mac disagrees with the prediction (predicted -> measured)", summary.surprises)


def _how_to_send(summary: RunSummary) -> Iterator[str]:
    if not summary.quick or not summary.database:
        return
    if not any(stack.setting.evidence == Evidence.MEASURED for stack in summary.stacks.values()):
        yield "On a Mac, this run would end by saying where the Mac disagrees with these predictions."
        return
    yield "To contribute these results, write them to a bundle, which holds no user or machine names:"
    yield f"  opmatrix export my-mac.jsonl.gz --evidence measured --db {shlex.quote(str(summary.database))}"
    yield "Then attach my-mac.jsonl.gz to a new issue in opmatrix's repository."


def _closing(summary: RunSummary) -> Iterator[str]:
    ran = sum(len(stack.outcomes) for stack in summary.stacks.values())
    stored = f"stored in {summary.database}" if summary.database else "not stored"
    if summary.interrupted:
        yield f"Interrupted after {ran:,} cases, {stored}. Run again to finish the rest."
    elif postponed := sum(stack.postponed for stack in summary.stacks.values()):
        yield f"The time was up after {ran:,} cases, {stored}. The next run does the other {postponed:,}."
    elif ran:
        yield f"Ran {ran:,} {'case' if ran == 1 else 'cases'} in {summary.seconds:.0f} s; {stored}."
    elif any(stack.already_current for stack in summary.stacks.values()) and not summary.broken_stacks:
        yield f"Nothing to run: {summary.database} is up to date. --force runs it all again."
    else:
        yield f"No case ran, because {_why_nothing_ran(summary)}."
    if mistaken := summary.mistaken_probes:
        yield f"These probes of yours have a mistake, and so no verdict: {', '.join(mistaken)}."
    if ran and summary.database:
        yield "`opmatrix query NAME` looks a result up, and `opmatrix report` renders them all."


def _why_nothing_ran(summary: RunSummary) -> str:
    if summary.broken_stacks:
        return "a stack is broken"
    if summary.broken_files:
        return "a probe file cannot be imported"
    if any(stack.cpu_only for stack in summary.stacks.values()):
        return "none of those selected puts work on the GPU"
    return "the selected probes are excused, or declare no cases"


def _listing(heading: str, entries: Sequence[object], limit: int | None = _LISTED) -> Iterator[str]:
    if entries:
        yield f"{heading} ({len(entries):,}):"
        yield from (f"  {entry}" for entry in entries[:limit])
    if limit is not None and len(entries) > limit:
        yield f"  and {len(entries) - limit:,} more"


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]

"""A report as text for a terminal: the verdict, each cause of failure, then the fallbacks that matter."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from opmatrix.check.report import CheckReport, Failure, Fallback, Mended, OwnedUse, Raised
from opmatrix.model import Evidence, Reason, Status

# An owner whose fallbacks are a smaller part of the work than this is a trifle.
TRIFLE = 0.02
_WIDTH = 100
_MOST_ROWS = 10
_MOST_NAMES = 5
# So many fallbacks that a change of dtype would end are stated as one cause.
_COMMON_CAUSE = 5
_TITLES = {
    "tensorflow-metal": "tensorflow-metal", "tensorflow": "TensorFlow", "keras": "Keras",
    "tf-keras": "tf-keras", "python": "Python",
}  # fmt: skip
# A mend that copies less than this costs about as much as any other op.
_COSTLY_BYTES = 2**20
_ENDED = {"thread": "A thread died", "task": "A child process died"}

Item = TypeVar("Item")


def report_lines(report: CheckReport) -> Iterator[str]:
    yield ", ".join(
        f"{title} {report.versions[name]}" for name, title in _TITLES.items() if name in report.versions
    )
    yield headline(report)
    failures = [failure for failure in report.failures if not failure.accepted]
    if report.status in (Status.FAIL, Status.ERROR) and not failures and report.reason != Reason.EXCEPTION:
        yield from _ending(report)
    sections = [
        *map(_cause, _grouped(failures, lambda failure: (failure.explanation, failure.advice))),
        *map(_exception, report.exceptions[:_MOST_ROWS]),
        _more(report.exceptions, _MOST_ROWS, "exceptions"),
        _ending(report) if report.reason == Reason.EXCEPTION and not report.exceptions else (),
        _unchecked(report),
        _fallbacks(report),
        _mended(report.mended),
        _values(report),
        _baseline(report),
        _reports(report),
        (line for warning in report.warnings for line in _wrapped(f"Warning: {warning}")),
    ]
    for section in sections:
        if lines := list(section):
            yield from ("", *lines)


def headline(report: CheckReport) -> str:
    if report.status == Status.ERROR:
        return f"NO VERDICT: {report.reason} ({report.evidence})"
    if report.status == Status.FAIL:
        kinds = [f"{one.reason} ({one.evidence})" for one in report.failures if not one.accepted]
        kinds += [f"{Reason.EXCEPTION} ({report.evidence})"] * bool(kinds and report.exceptions)
        return f"FAILS: {', '.join(dict.fromkeys(kinds)) or f'{report.reason} ({report.evidence})'}"
    basis = report.evidence if report.compared else f"{report.evidence}; values not checked"
    if report.baseline and report.baseline.new:
        return f"RUNS, with fallbacks that the baseline does not list ({basis})"
    if report.failures:
        return f"RUNS, with accepted faults of Apple's code ({basis})"
    if report.unchecked:
        return f"RUNS, with accepted ops whose values were not compared ({basis})"
    if report.status == Status.FALLBACK:
        return f"RUNS, partly on the CPU ({basis})"
    return f"RUNS, placed on GPU ({basis})" if report.gpu_ops else f"RUNS, with no work on the GPU ({basis})"


def _ending(report: CheckReport) -> Iterator[str]:
    if report.reason == Reason.STAND_IN:
        yield "The stand-in GPU cannot do this work, so only a Mac can tell."
    yield from report.message.splitlines()[-12:]


def _cause(failures: Sequence[Failure]) -> Iterator[str]:
    first = next((failure for failure in failures if failure.was_seen), failures[0])
    yield f"{first.reason}: {op_name(first)} ({first.evidence})"
    yield from _wrapped(first.explanation, "  ")
    if first.reason == Reason.WRONG_RESULT and first.was_seen:
        yield from _wrapped(f"The values differed in this run: {first.message}", "  ")
    elif first.reason == Reason.WRONG_RESULT:
        yield "  The values were not seen to differ in this run. They can with other data."
    elif not first.was_seen:
        yield "  The program meets the trigger of this known fault."
    elif first.evidence == Evidence.EMULATED:
        yield from _wrapped(first.message[:1].upper() + first.message[1:], "  ")
    for failure in failures[:_MOST_ROWS]:
        yield f"    {place(failure)}" + (f", in {_listed(failure.tests, 3)}" if failure.tests else "")
    yield from _more(failures, _MOST_ROWS, "places", "    ")
    if first.script:
        yield f"  A script that shows it: {first.script}"
    if first.advice:
        yield from _wrapped(f"Remedy: {first.advice}", "  ")
    yield from (f"  Also seen on a Mac: {url}" for url in first.reports)


def _exception(raised: Raised) -> Iterator[str]:
    subject = f"{_listed(raised.tests, 3)} failed" if raised.ended == "test" else _ENDED.get(raised.ended)
    yield f"exception: {subject or 'The program stopped'} with an error that is not about device placement."
    lines = [line for line in raised.message.splitlines() if line.strip()]
    yield from (f"  {line[:300]}" for line in (lines if len(lines) < 9 else [*lines[:3], "...", *lines[-5:]]))
    if raised.where:
        yield f"    at {raised.where}"
    if raised.message.startswith("ModuleNotFoundError"):
        yield "  The stack holds only TensorFlow. Add packages with --with or --with-requirements."


def _unchecked(report: CheckReport) -> Iterator[str]:
    groups = _grouped(
        (one for one in report.unchecked if not one.accepted), lambda one: (one.op, one.message)
    )
    if groups:
        yield "Not compared with the CPU, so these may be wrong (a baseline can accept them):"
    for group in groups[:_MOST_ROWS]:
        yield from _wrapped(f"{op_name(group[0])}: {group[0].message}", "  ")
        yield f"    {_listed(map(place, group), 3)}"
    yield from _more(groups, _MOST_ROWS, "ops", "  ")


def _fallbacks(report: CheckReport) -> Iterator[str]:
    fallbacks = [fallback for fallback in report.fallbacks if not fallback.accepted]
    if not fallbacks:
        return
    if report.baseline:
        yield "Silently ran on the CPU, and the baseline does not list it:"
        yield from (f"  {op_name(fallback):<32} {place(fallback)}" for fallback in fallbacks)
        return
    yield f"Silently ran on the CPU ({_percent(fallbacks)} of the work, by estimate):"
    dtypes = Counter(fallback.dtype for fallback in fallbacks if fallback.runs_in_float32)
    for dtype, count in dtypes.most_common():
        alike = [fallback for fallback in fallbacks if fallback.dtype == dtype]
        if count >= _COMMON_CAUSE and _share(alike) >= TRIFLE:
            fallbacks = [fallback for fallback in fallbacks if fallback.dtype != dtype]
            yield from _wrapped(_common_cause(alike, is_all=not fallbacks), "  ")
    owners = sorted(_grouped(fallbacks, lambda fallback: fallback.owner), key=_share, reverse=True)
    large = [group for group in owners if _share(group) >= TRIFLE][:_MOST_ROWS]
    for group in large:
        yield f"  {_percent(group):>4}  {place(group[0])}"
        yield from _wrapped(_listed(map(op_name, group)), " " * 8)
    if rest := [fallback for group in owners[len(large) :] for fallback in group]:
        ops, names = _listed(str(one.op) for one in rest), _listed(one.owner for one in rest)
        label = "Trifles" if _share(owners[len(large)]) < TRIFLE else "The rest"
        yield from _wrapped(f"{label}, {_percent(rest)} together: {ops}, in {names}.", "  ")


def _common_cause(fallbacks: Sequence[Fallback], is_all: bool) -> str:
    dtype = fallbacks[0].dtype
    subject = "All of it is" if is_all else f"{_percent(fallbacks)} of the work is"
    ops = {fallback.op for fallback in fallbacks}
    sentence = f"{subject} {dtype}, for which the GPU has no kernels of these {len(ops)} ops"
    if stay := [str(fallback.op) for fallback in fallbacks if not fallback.runs_in_float32]:
        return f"{sentence}; in float32 only {_listed(stay)} would stay on the CPU."
    return f"{sentence}; it has them for float32."


def _mended(mends: Sequence[Mended]) -> Iterator[str]:
    if mends:
        yield "metalfix mended:"
        for one in mends[: 3 * _MOST_ROWS]:
            yield f"  {one.kind:<15}{op_name(one) if one.op or one.kind == 'xla' else '':<36} {place(one)}"
            if one.copied >= _COSTLY_BYTES:
                yield f"{'':<17}It copies {one.copied / 2**20:.0f} MB between the GPU and the CPU each time."
        yield from _more(mends, 3 * _MOST_ROWS, "mends", "  ")


def _values(report: CheckReport) -> Iterator[str]:
    if compared := report.compared:
        counts = (
            f"{_counted(compared.launches, 'launch', 'launches')} of {_counted(compared.ops, 'op', 'ops')}"
        )
        differed = any(one.reason == Reason.WRONG_RESULT and one.was_seen for one in report.failures)
        basis = "emulated; Metal itself not run" if report.emulation else report.evidence
        outcome = "" if differed or not compared.launches else ", and none differed"
        yield f"Compared with the CPU: {counts}{outcome} ({basis})."
    if any(one.proof and one.reason != Reason.UNSOUND and not one.accepted for one in report.failures):
        yield "The program was given the CPU's values, so its own output may not show these faults."
    if comparison := report.comparison:
        yield f"One step: {comparison.gpu_step_ms:g} ms on the GPU, {comparison.cpu_step_ms:g} ms on the CPU."


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _baseline(report: CheckReport) -> Iterator[str]:
    faults = sum(failure.accepted for failure in report.failures)
    fallbacks = sum(fallback.accepted for fallback in report.fallbacks)
    unchecked = sum(one.accepted for one in report.unchecked)
    if faults or fallbacks or unchecked:
        counts = f"fallbacks {fallbacks}, faults of Apple's code {faults}, unchecked ops {unchecked}"
        yield f"Accepted by the baseline: {counts}."
    if report.baseline and report.baseline.gone:
        yield "No longer found, so these lines can leave the baseline:"
        yield from (f"  {line}" for line in report.baseline.gone)


def _reports(report: CheckReport) -> Iterator[str]:
    if report.known_issues:
        yield "Others reported faults in what this program does (reported, not checked here):"
    for issue in report.known_issues:
        yield from _wrapped(f"{issue.symptom} Seen on {issue.seen_on}.", "  ")
        yield from (f"    {url}" for url in issue.urls)


def op_name(use: OwnedUse | Mended) -> str:
    unnamed = "a compiled function" if getattr(use, "reason", Reason.XLA) == Reason.XLA else "no single op"
    return " ".join(filter(None, (use.op or unnamed, use.dtype)))


def place(use: OwnedUse | Mended) -> str:
    return use.owner if use.where in (None, use.owner) else f"{use.owner} at {use.where}"


def _share(fallbacks: Iterable[Fallback]) -> float:
    return sum(fallback.share for fallback in fallbacks)


def _percent(fallbacks: Iterable[Fallback]) -> str:
    share = _share(fallbacks)
    return "under 1%" if share < 0.01 else f"{min(share, 1):.0%}"


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _listed(names: Iterable[str], most: int = _MOST_NAMES) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")


def _more(items: Sequence[object], shown: int, noun: str, indent: str = "") -> list[str]:
    return [f"{indent}and {len(items) - shown} more {noun}; --json lists them"] if len(items) > shown else []


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_long_words=False,
        break_on_hyphens=False,
    )  # fmt: skip

"""Look up ops, layers, optimizers and APIs in the current results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.declared import ANY, declared_results, ops_with_kernels
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.grades import by_probe
from opmatrix.analysis.known_issues import issues_for_probe
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.summary import Summary, summarise
from opmatrix.analysis.usage import probe_order, users_by_op
from opmatrix.analysis.wording import listing
from opmatrix.answers.query.advice import advice_for_case
from opmatrix.answers.query.names import Meaning, resolve
from opmatrix.errors import InputError
from opmatrix.model import STATUSES, Evidence, ProbeInfo, Reason, Result
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.results import Results
from opmatrix.wheels.dtypes import DTYPE_NUMBERS

_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Filter:
    """Which results to show. An empty field lets all through."""

    stacks: Collection[str] = ()
    dtype: str | None = None
    status: str | None = None

    @classmethod
    def parse(cls, stacks: Collection[str], dtype: str | None, status: str | None) -> Filter:
        if dtype is not None:
            spelled = dtype.strip().lower().removeprefix("tf.").removeprefix("np.").removeprefix("dt_")
            spelled = _DTYPE_ALIASES.get(spelled, spelled)
            if spelled.removeprefix("mixed_") not in DTYPE_NUMBERS:
                raise InputError(f"unknown dtype {dtype!r}; spell it as in Python, such as float32 or int64")
            dtype = spelled
        if status is not None and status.lower() not in STATUSES:
            raise InputError(f"unknown status {status!r}; give {listing(STATUSES, 'or')}")
        return cls(stacks, dtype, status and status.lower())

    def admits(self, result: Result) -> bool:
        return (
            (not self.stacks or result.setting.stack in self.stacks)
            and (self.dtype is None or result.case.dtype in (self.dtype, ANY))
            and self.status in (None, result.outcome.status)
        )


@dataclass(frozen=True)
class Entry:
    """One probe."""

    info: ProbeInfo
    # Those that the filter admits, and all that were read.
    shown: list[Result]
    results: list[Result]
    # Whether only an unusual call of the name that was asked for runs it.
    is_rare: bool = False

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.info, self.results)


@dataclass(frozen=True)
class AnsweredResult(Result):
    """A result with what `query` says about it."""

    # The probe's story by this result's evidence, such as "Fails up to 0.5.0; runs from 0.5.1".
    since: str | None = None
    # What mended this case in a run: metalfix, workarounds, and an upgrade.
    advice: tuple[str, ...] = ()
    # The proven faults of Apple's code that concern the probe on this release.
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Neighbours:
    """How an op relates to the other probes."""

    # The probes that run it or fail for want of it.
    users: list[str]
    # The real culprits, with their probes, of failures that named this op.
    culprits: Mapping[str, list[str]]


def query(
    name: str | None, results: Results, only: Filter, *, fill_gaps: bool = True, as_listing: bool = False
) -> list[Entry]:
    """The probes that `name` means; without a name, all of which the filter admits some result.

    An op that is not run has `declared` results. With `fill_gaps`, so has any op on a stack with no results.
    """
    probes = None
    rare: list[str] = []
    if name is not None:
        usual, rare = _resolve(name, results, fill_gaps)
        probes = usual + rare
    # A probe tells its story over all releases; a listing needs only those asked for.
    stacks = only.stacks if as_listing and only.stacks else None
    groups = by_probe(results.current(probes, stacks))
    infos = results.probes(stacks) if probes is None else _infos(probes, results)
    present = {setting.stack for setting in results.settings()}
    declarable = [
        s for s in all_stacks() if (fill_gaps or s.id in present) and (not stacks or s.id in stacks)
    ]
    entries = []
    for probe in probes or sorted({*infos, *groups}, key=probe_order):
        info, found = infos.get(probe, ProbeInfo(probe, "")), groups.get(probe, [])
        if fill_gaps or info.excuse:
            found = found + declared_results(probe, found, declarable)
            found.sort(key=lambda result: release_order(result.setting.stack))
        entries.append(Entry(info, list(filter(only.admits, found)), found, probe in rare))
    return [entry for entry in entries if entry.shown or name is not None]


def _resolve(name: str, results: Results, fill_gaps: bool) -> Meaning:
    """The kernel tables are slow to read, so ops that have no probe are tried last."""
    probes = results.probe_ids()
    try:
        return resolve(name, probes, results)
    except InputError:
        if not fill_gaps:
            raise
        return resolve(name, probes | {f"ops/{op}" for op in ops_with_kernels()}, results)


def neighbours(op: str, results: Results) -> Neighbours:
    """Reading every stack's results would take seconds, so each probe is read on one or two."""
    # Which ops a probe uses depends on TensorFlow, and the oldest plugin for each has the most failures.
    settings = results.settings()
    oldest = list({setting.tensorflow: setting.stack for setting in reversed(settings)}.values())[::-1]
    newest = list({setting.tensorflow: setting.stack for setting in settings}.values())

    def using(stack: str, seen: set[str]) -> set[str]:
        return {probe for probe in results.probe_ids([stack], op, seen) if not probe.startswith("ops/")}

    def naming(stack: str, seen: set[str]) -> set[str]:
        return results.probes_quoting(op, Reason.COLOCATION, [stack], seen)

    users = users_by_op(_first_found(using, newest[::-1], results)).get(op, [])
    # Keras changed which ops it uses, so a probe's oldest failure can have another culprit than its newest.
    misplaced = _first_found(naming, oldest, results) + _first_found(naming, newest[-1:], results)
    return Neighbours(users, culprits_behind(misplaced).get(op, {}))


def _first_found(
    find: Callable[[str, set[str]], set[str]], stacks: list[str], results: Results
) -> list[Result]:
    """Each probe's results on the first of `stacks` on which it is found."""
    seen: set[str] = set()
    found = []
    for stack in stacks:
        probes = find(stack, seen)
        seen |= probes
        found += results.current_undated(probes, [stack])
    return found


def answered(entry: Entry) -> Iterator[AnsweredResult]:
    summary = entry.summary
    sentences = {(one.evidence, one.is_virtual, one.macos): str(one) for one in summary.answers}
    for result in entry.shown:
        setting = result.setting
        yield AnsweredResult(
            **vars(result),
            since=sentences.get((setting.evidence, setting.host.is_virtual, setting.host.macos)),
            advice=tuple(map(str, advice_for_case(result, summary, entry.results))),
            faults=tuple(one for one in summary.faults if one.affects(setting.metal) or one.explains(result)),
        )


def rows(entries: Sequence[Entry]) -> Iterator[dict[str, object]]:
    """The JSON form: one row for each result."""
    for entry in entries:
        for result in answered(entry):
            setting, outcome = result.setting, result.outcome
            yield {
                **result.case._asdict(),
                "stack": setting.stack,
                "metal": setting.metal,
                "tensorflow": setting.tensorflow,
                "host": None if setting.evidence == Evidence.DECLARED else str(setting.host),
                "evidence": setting.evidence,
                "status": outcome.status,
                "reason": outcome.reason,
                "culprit": outcome.culprit,
                "cpu_ops": list(outcome.cpu_ops),
                "flaky": outcome.flaky,
                "known_issues": [one.as_json() for one in issues_for_probe(entry.info.id, setting.metal)],
                "since": result.since,
                "advice": list(result.advice),
                "faults": [fault.as_json() for fault in result.faults],
                "is_workaround": result.is_workaround,
                "metalfix": outcome.metalfix and vars(outcome.metalfix),
                "proof": [vars(trace) for trace in outcome.proof],
            }


def _infos(probes: Sequence[str], results: Results) -> dict[str, ProbeInfo]:
    """As the newest stack saw each probe, with the workarounds of every stack."""
    found: dict[str, ProbeInfo] = {}
    for setting in results.settings():
        for sheet in results.last_sheets(setting, probes):
            if sheet.hash:
                info = sheet.info()
                earlier = found[info.id].workarounds if info.id in found else ()
                merged = {one.variant: one for one in (*earlier, *info.workarounds)}
                found[info.id] = replace(info, workarounds=tuple(merged.values()))
    return found

"""Look up ops, layers, optimizers and APIs in the current results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Union

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.cells import Cell, cells_of
from opmatrix.analysis.declared import ANY, declared_results, ops_with_kernels
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import Ruling
from opmatrix.analysis.summary import Summary, read
from opmatrix.analysis.usage import probe_order, users_by_op
from opmatrix.analysis.wording import listing
from opmatrix.answers.query.names import Meaning, resolve
from opmatrix.errors import InputError
from opmatrix.model import STACK_CASE, STATUSES, ProbeInfo, Reason, Result
from opmatrix.stacks.catalog import all_stacks, select_stacks
from opmatrix.store.results import Results
from opmatrix.wheels.dtypes import DTYPE_NUMBERS

OneOrMore = Union[str, Iterable[str], None]
_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Filter:
    """Which cases to show, by the verdict that the rule gives them. An empty field lets all through."""

    stacks: Collection[str] = ()
    dtypes: Collection[str] = ()
    statuses: Collection[str] = ()

    @classmethod
    def parse(cls, stacks: OneOrMore, dtypes: OneOrMore, statuses: OneOrMore) -> Filter:
        ids = [stack.id for stack in select_stacks(stack_ids=named)] if (named := _values(stacks)) else []
        for status in _values(statuses):
            if status not in STATUSES:
                raise InputError(f"unknown status {status!r}; give {listing(STATUSES, 'or')}")
        return cls(ids, list(map(_dtype, _values(dtypes))), _values(statuses))

    def admits_dtype(self, ruling: Ruling) -> bool:
        return not self.dtypes or ruling.case.dtype in (*self.dtypes, ANY)

    def admits(self, ruling: Ruling) -> bool:
        return (
            (not self.stacks or ruling.stack in self.stacks)
            and (not self.statuses or ruling.status in self.statuses)
            and self.admits_dtype(ruling)
        )


@dataclass(frozen=True)
class Entry:
    """One probe, as a filter shows it."""

    info: ProbeInfo
    # All that were read.
    results: list[Result]
    only: Filter
    # Whether only an unusual call of the name that was asked for runs it.
    is_rare: bool = False

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.results, self.info.workarounds)

    @cached_property
    def shown(self) -> list[Ruling]:
        return list(filter(self.only.admits, self.summary.rulings))

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """On every stack, for the dtypes that are shown."""
        if not self.only.dtypes:
            return self.summary.cells
        return cells_of(filter(self.only.admits_dtype, self.summary.rulings))

    @property
    def cells_in_view(self) -> dict[str, Cell]:
        stacks = {ruling.stack for ruling in self.shown}
        return {stack: cell for stack, cell in self.cells.items() if stack in stacks}


@dataclass(frozen=True)
class Neighbours:
    """How an op relates to the other probes."""

    # The probes that run it or fail for want of it.
    users: list[str]
    # The real culprits, with their probes, of failures that named this op.
    culprits: Mapping[str, list[str]]


def query(
    name: str | None, store: Results, only: Filter, *, fill_gaps: bool = True, whole: bool = False
) -> list[Entry]:
    """The probes that `name` means; without a name, all of which the filter admits some case.

    An op that is not run has `declared` results. With `fill_gaps`, so has any op on a stack with no results.
    Unless `whole`, `first_seen` is not exact, and a listing reads only the stacks that it shows.
    """
    usual, rare = ([], []) if name is None else _resolve(name, store, fill_gaps)
    stacks = only.stacks if name is None and only.stacks and not whole else None
    found = read(store.only(stacks), usual + rare or None, dated=whole)
    present = {setting.stack for setting in store.settings()}
    declarable = [
        one for one in all_stacks() if (fill_gaps or one.id in present) and (not stacks or one.id in stacks)
    ]
    entries = []
    for probe in usual + rare or sorted(found.keys() - {STACK_CASE.probe}, key=probe_order):
        info, results = found.get(probe, (ProbeInfo(probe, ""), []))
        if (fill_gaps or info.excuse) and (declared := declared_results(probe, results, declarable)):
            results = sorted(results + declared, key=lambda result: release_order(result.setting.stack))
        entries.append(Entry(info, results, only, probe in rare))
    return [entry for entry in entries if name is not None or entry.shown]


def _resolve(name: str, store: Results, fill_gaps: bool) -> Meaning:
    """The kernel tables are slow to read, so ops that have no probe are tried last."""
    try:
        return resolve(name, store)
    except InputError:
        if not fill_gaps:
            raise
        return resolve(name, store, {f"ops/{op}" for op in ops_with_kernels()})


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


def _values(given: OneOrMore) -> list[str]:
    texts = [given] if isinstance(given, str) else given or ()
    return [value for text in texts for value in text.lower().replace(",", " ").split()]


def _dtype(typed: str) -> str:
    spelled = typed.removeprefix("tf.").removeprefix("np.").removeprefix("dt_")
    spelled = _DTYPE_ALIASES.get(spelled, spelled)
    if spelled.removeprefix("mixed_") not in DTYPE_NUMBERS:
        raise InputError(f"unknown dtype {typed!r}; spell it as in Python, such as float32 or int64")
    return spelled

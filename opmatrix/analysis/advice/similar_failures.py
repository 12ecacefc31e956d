"""Find a probe that fails for the same cause as a user's program did, and what mended it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from opmatrix.analysis.advice.remedies import Offer
from opmatrix.analysis.advice.upgrades import Destinations, Upgrade, destinations_for
from opmatrix.analysis.declared import plugin_dtypes
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.rule import Ruling
from opmatrix.analysis.summary import Summary, read_summaries
from opmatrix.analysis.usage import probe_order
from opmatrix.model import Evidence, Reason, Status
from opmatrix.stacks.catalog import Stack, newest_stack
from opmatrix.store.results import Results

# Enough to find one with a workaround, without reading every layer that an op breaks.
MOST_PROBES = 6
# TensorFlow words a missing kernel in either way, by its version and mode.
_MISSING_KERNEL = (Reason.NO_KERNEL, Reason.COLOCATION)


@dataclass(frozen=True)
class SimilarFailure:
    probe: str
    workarounds: tuple[Offer, ...]
    upgrade: Upgrade | None
    # The rulings of the cases that failed, on every stack.
    rulings: Sequence[Ruling]


class FailureFinder:
    """Reads each probe once, however many failures it is asked about."""

    def __init__(self, results: Results, stack: Stack | None = None, arch: str = "arm64") -> None:
        self._results, self._stack, self.arch = results, stack, arch
        self._summaries: dict[str, Summary] = {}
        self._same_cause: dict[tuple[str, str, str | None], list[Ruling]] = {}
        self._described: dict[tuple[int, ...], SimilarFailure] = {}
        # For each culprit its probes, once `learn` has been told of all.
        self.blaming: dict[str, set[str]] | None = None

    @cached_property
    def destinations(self) -> Destinations:
        return destinations_for(self._results, self.arch)

    @cached_property
    def failing(self) -> set[str]:
        """At least the probes that have a failure."""
        if self.blaming is None:
            return self._results.probe_ids(mentioning=Status.FAIL)
        return {probe for probe, summary in self._summaries.items() if summary.failures}

    def learn(self, probe: str, summary: Summary) -> None:
        """A caller that has read every probe anyway hands each over, which saves all searching."""
        self.blaming = self.blaming or {}
        if summary.failures or plugin_dtypes(probe.removeprefix("ops/"), newest_stack()):
            self._summaries[probe] = summary
        for culprit in filter(None, {failure.result.outcome.culprit for failure in summary.failures}):
            self.blaming.setdefault(culprit, set()).add(probe)

    def candidates(
        self,
        reason: str,
        culprit: str | None,
        dtype: str | None,
        node: str = "",
        probes: Sequence[str] = (),
        upgrade_dtype: str | None = None,
    ) -> Iterator[SimilarFailure]:
        """The likeliest first: `probes` in their order, or those that blame the culprit, by `node`'s name.

        With `upgrade_dtype`, a probe must fail in that dtype too, and its upgrade is for that dtype alone.
        """
        if culprit and not probes:
            probes = sorted(self._probes_blaming(culprit), key=lambda probe: _distance(probe, culprit, node))
        missed = False
        for probe in probes:
            # Many probes can blame an op for a mere fallback. Sorting them out takes a search of its own.
            if missed and probe != f"ops/{culprit}" and probe not in self.failing:
                continue
            alike = _in_dtype(self._alike(probe, reason, culprit), dtype)
            missed = missed or not alike
            if upgradable := _plainest(_in_dtype(alike, upgrade_dtype), self._stack):
                variant = upgradable[0].case.variant
                failures = _plainest([one for one in alike if one.case.variant == variant], self._stack)
                yield self._describe(probe, failures, upgradable)

    def from_fault(self, fault: Fault, probe: str) -> SimilarFailure | None:
        """The probe's failures that this very fault causes."""
        summary = self._summary(probe)
        failures = _plainest(
            [one for one in summary.failures if fault in summary.faults_of(one)], self._stack
        )
        return self._describe(probe, failures, failures) if failures else None

    def _describe(self, probe: str, failures: list[Ruling], upgradable: list[Ruling]) -> SimilarFailure:
        if (key := (len(upgradable), *map(id, failures))) not in self._described:
            summary = self._summary(probe)
            offers = summary.offers(one for one in failures if one.fails)
            cases = {one.case: None for one in upgradable}
            rulings = [one for case in cases for one in summary.timelines[case].values()]
            upgrade = summary.upgrade(upgradable, self.destinations)
            self._described[key] = SimilarFailure(probe, tuple(offers), upgrade, rulings)
        return self._described[key]

    def _summary(self, probe: str) -> Summary:
        if probe not in self._summaries:
            self._summaries[probe] = read_summaries(self._results, [probe]).get(probe, Summary([]))
        return self._summaries[probe]

    def _alike(self, probe: str, reason: str, culprit: str | None) -> list[Ruling]:
        if (key := (probe, reason, culprit)) not in self._same_cause:
            found = [one for one in self._summary(probe).rulings if _same_cause(one, reason, culprit)]
            # A fallback says nothing unless a later release ends it.
            helpful = culprit and plugin_dtypes(culprit, newest_stack())
            self._same_cause[key] = [one for one in found if helpful or one.fails]
        return self._same_cause[key]

    def _probes_blaming(self, op: str) -> set[str]:
        """At least those that fail because of the op, and its own probe if the plugin has it today."""
        if self.blaming is None:
            blaming = self._results.probes_blaming(op, [self._stack.id] if self._stack else None)
        else:
            blaming = self.blaming.get(op, set())
        return blaming | {f"ops/{op}"} if plugin_dtypes(op, newest_stack()) else blaming


def most_helpful(candidates: Iterator[SimilarFailure]) -> SimilarFailure | None:
    """The first of a few that has a workaround; else the first with an upgrade; else the first."""
    seen = []
    for candidate in islice(candidates, MOST_PROBES):
        if candidate.workarounds:
            return candidate
        seen.append(candidate)
    return min(seen, key=lambda one: not one.upgrade, default=None)


def name_words(probe: str) -> list[str]:
    """The words of a probe's name that a failing node's name may hold too."""
    return [word.lower() for word in re.findall(r"[A-Za-z][a-z]{3,}", probe.partition("/")[2])]


def _same_cause(ruling: Ruling, reason: str, culprit: str | None) -> bool:
    outcome = ruling.result.outcome
    if outcome.reason not in (_MISSING_KERNEL if reason in _MISSING_KERNEL else (reason,)):
        return False
    fails = ruling.fails and culprit in (None, outcome.culprit)
    # An op that falls back is an error for those who turn soft placement off, and an upgrade may help them.
    falls_back = ruling.case.probe == f"ops/{culprit}" and culprit in outcome.cpu_ops
    return (fails or falls_back) and ruling.evidence != Evidence.DECLARED


def _in_dtype(rulings: list[Ruling], dtype: str | None) -> list[Ruling]:
    if dtype is None:
        return rulings
    # An op such as RngReadAndSkip has no dtype of its own, so the case's counts too.
    return [one for one in rulings if dtype in (one.result.outcome.culprit_dtype, one.result.case.dtype)]


def _plainest(failures: list[Ruling], stack: Stack | None) -> list[Ruling]:
    """Those on the user's stack, in the probe's plainest variant that fails."""
    failures = [
        one for one in failures if not one.result.is_workaround and (not stack or one.stack == stack.id)
    ]
    variants = {one.case.variant for one in failures}
    plainest = min(variants, key=lambda name: (name != "default", len(name), name), default=None)
    return [one for one in failures if one.case.variant == plainest]


def _distance(probe: str, op: str, node: str) -> tuple[object, ...]:
    """Users write layers and models, so a bare op comes last."""
    words = name_words(probe)
    in_node, in_op = (sum(word in text.lower() for word in words) for text in (node, op))
    return probe.startswith("ops/"), -in_node, -in_op, len(words), probe_order(probe)

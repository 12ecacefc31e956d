"""Find a probe that fails for the same cause as a user's program did, and what mended it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from opmatrix.analysis.advice.remedies import Offer, Upgrade, offers, upgrade_for
from opmatrix.analysis.declared import plugin_dtypes
from opmatrix.analysis.grades import by_probe, by_stack, trusted
from opmatrix.analysis.usage import probe_order
from opmatrix.model import Reason, Result, Status, Workaround
from opmatrix.stacks.catalog import Stack, newest_stack
from opmatrix.store.results import Results
from opmatrix.store.timeline import transitions

# Enough to find one with a workaround, without reading every layer that an op breaks.
MOST_PROBES = 6
# TensorFlow words a missing kernel in either way, by its version and mode.
_MISSING_KERNEL = (Reason.NO_KERNEL, Reason.COLOCATION)


@dataclass(frozen=True)
class SimilarFailure:
    probe: str
    workarounds: tuple[Offer, ...]
    upgrade: Upgrade | None
    # The results of the cases that failed, on every stack.
    results: Sequence[Result]


class FailureFinder:
    """Reads each probe once, however many failures it is asked about."""

    def __init__(self, results: Results, stack: Stack | None = None) -> None:
        self._results, self._stack = results, stack
        self._groups: dict[str, list[Result]] = {}
        self._workarounds: dict[tuple[str, str], tuple[Workaround, ...]] = {}
        self._blaming: dict[str, set[str]] = {}
        self._same_cause: dict[tuple[str, str, str | None], list[Result]] = {}
        self._described: dict[tuple[int, ...], SimilarFailure] = {}
        self._knows_all_culprits = False

    @cached_property
    def _failing(self) -> set[str]:
        return self._results.probe_ids(mentioning=Status.FAIL)

    def read_all_failures(self) -> set[str]:
        """Quicker than searching for each culprit in turn, if most will be asked for. Returns them."""
        self._read(sorted(self._failing))
        for probe, group in self._groups.items():
            for culprit in {
                result.outcome.culprit for result in group if result.outcome.status == Status.FAIL
            }:
                if culprit:
                    self._blaming.setdefault(culprit, set()).add(probe)
        self._knows_all_culprits = True
        return set(self._blaming)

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
            if missed and probe != f"ops/{culprit}" and probe not in self._failing:
                continue
            alike = _in_dtype(self._alike(probe, reason, culprit), dtype)
            missed = missed or not alike
            if upgradable := _plainest(_in_dtype(alike, upgrade_dtype), self._stack):
                variant = upgradable[0].case.variant
                failures = _plainest(
                    [result for result in alike if result.case.variant == variant], self._stack
                )
                key = (len(upgradable), *map(id, failures))
                if key not in self._described:
                    self._described[key] = self._describe(failures, upgradable, self._groups[probe])
                yield self._described[key]

    def _alike(self, probe: str, reason: str, culprit: str | None) -> list[Result]:
        if (key := (probe, reason, culprit)) not in self._same_cause:
            self._read([probe])
            found = [result for result in self._groups[probe] if _same_cause(result, reason, culprit)]
            # A fallback says nothing unless a later release ends it.
            helpful = culprit and plugin_dtypes(culprit, newest_stack())
            self._same_cause[key] = [result for result in found if helpful or not result.outcome.ran]
        return self._same_cause[key]

    def _probes_blaming(self, op: str) -> set[str]:
        """At least those that fail because of the op, and its own probe if the plugin has it today."""
        if self._knows_all_culprits:
            blaming = self._blaming.get(op, set())
        else:
            blaming = self._results.probes_blaming(op, [self._stack.id] if self._stack else None)
        own = {f"ops/{op}"}
        return blaming | own if plugin_dtypes(op, newest_stack()) else blaming

    def _read(self, probes: Sequence[str]) -> None:
        if not (unread := [probe for probe in probes if probe not in self._groups]):
            return
        found: list[Result] = []
        for setting in self._results.settings():
            for sheet in self._results.last_sheets(setting, unread):
                found += sorted(transitions([sheet], setting)[1], key=lambda result: result.case)
                # A workaround can belong to an old stack's version of the probe only.
                self._workarounds[sheet.probe, sheet.hash] = sheet.info().workarounds
        self._groups.update({probe: [] for probe in unread} | by_probe(map(trusted, found)))

    def _describe(
        self, failures: list[Result], upgradable: list[Result], group: list[Result]
    ) -> SimilarFailure:
        probe, cases = failures[0].case.probe, {result.case for result in upgradable}
        hashes = sorted({result.probe_hash for result in failures})
        declared = dict.fromkeys(one for hash_ in hashes for one in self._workarounds[probe, hash_])
        same_cases = [result for result in group if result.case in cases]
        found = offers([*failures, *(r for r in group if r.is_workaround)], declared)
        return SimilarFailure(probe, tuple(found), upgrade_for(upgradable, by_stack(same_cases)), same_cases)


def similar_failure(
    results: Results,
    reason: str,
    culprit: str | None = None,
    dtype: str | None = None,
    *,
    node: str = "",
    stack: Stack | None = None,
    probes: Sequence[str] = (),
) -> SimilarFailure | None:
    """`node` is the failing node's name. Without a culprit, `probes` says where the same cause is found."""
    return most_helpful(FailureFinder(results, stack).candidates(reason, culprit, dtype, node, probes))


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


def _same_cause(result: Result, reason: str, culprit: str | None) -> bool:
    outcome = result.outcome
    if outcome.reason not in (_MISSING_KERNEL if reason in _MISSING_KERNEL else (reason,)):
        return False
    fails = outcome.status == Status.FAIL and culprit in (None, outcome.culprit)
    # An op that falls back is an error for those who turn soft placement off, and an upgrade may help them.
    falls_back = result.case.probe == f"ops/{culprit}" and culprit in outcome.cpu_ops
    return fails or falls_back


def _in_dtype(results: list[Result], dtype: str | None) -> list[Result]:
    # An op such as RngReadAndSkip has no dtype of its own, so the case's counts too.
    return [result for result in results if dtype in (None, result.outcome.culprit_dtype, result.case.dtype)]


def _plainest(failures: list[Result], stack: Stack | None) -> list[Result]:
    """Those on the user's stack, in the probe's plainest variant that fails."""
    failures = [r for r in failures if not r.is_workaround and (not stack or r.setting.stack == stack.id)]
    variants = {result.case.variant for result in failures}
    plainest = min(variants, key=lambda name: (name != "default", len(name), name), default=None)
    return [result for result in failures if result.case.variant == plainest]


def _distance(probe: str, op: str, node: str) -> tuple[object, ...]:
    """Users write layers and models, so a bare op comes last."""
    words = name_words(probe)
    in_node, in_op = (sum(word in text.lower() for word in words) for text in (node, op))
    return probe.startswith("ops/"), -in_node, -in_op, len(words), probe_order(probe)

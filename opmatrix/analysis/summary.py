"""All that is said about one probe: its cells, its story, Apple's faults and the remedies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from opmatrix.analysis.advice.remedies import Offer, offers
from opmatrix.analysis.advice.upgrades import Destinations, Upgrade, upgrade_for
from opmatrix.analysis.cells import Cell, by_stack, cells_of, newest_cell
from opmatrix.analysis.faults import Fault, faults_behind
from opmatrix.analysis.history.since import Story, story
from opmatrix.analysis.known_issues import KnownIssue, issues_for_probe, marks_of
from opmatrix.analysis.rule import SEVERITY, Ruling, checks_values, decide
from opmatrix.analysis.wording import describe_cell, listing, release_ranges
from opmatrix.faults.known import FAULTS
from opmatrix.model import PLUGIN_REASONS, Case, Evidence, ProbeInfo, Result, Workaround
from opmatrix.store.results import Results


class Suggestion(NamedTuple):
    sentence: str
    # The advice alone, without where it helps.
    text: str
    # What to type, for an upgrade.
    command: str = ""
    offer: Offer | None = None

    def __str__(self) -> str:
        return f"{self.sentence} {self.command}".strip()


class Summary:
    """The terminal, the API and the site all answer from this."""

    def __init__(self, results: Iterable[Result], workarounds: Sequence[Workaround] = ()) -> None:
        """From one probe's current results."""
        self.rulings = decide(results)
        self.workarounds = workarounds

    @cached_property
    def cells(self) -> dict[str, Cell]:
        return cells_of(self.rulings)

    @cached_property
    def newest(self) -> Cell | None:
        return newest_cell(self.cells)

    @cached_property
    def story(self) -> Story | None:
        return story(self.cells)

    @cached_property
    def failures(self) -> list[Ruling]:
        return [failure for cell in self.cells.values() for failure in cell.failures]

    @cached_property
    def timelines(self) -> dict[Case, dict[str, Ruling]]:
        found: dict[Case, dict[str, Ruling]] = {}
        for stack, cell in self.cells.items():
            for ruling in cell.rulings:
                found.setdefault(ruling.result.case, {})[stack] = ruling
        return found

    @cached_property
    def refuted(self) -> dict[Fault, list[Ruling]]:
        """The faults that the emulator showed in a case which is right on a real Mac."""
        found: dict[Fault, list[Ruling]] = {}
        for ruling in self.rulings:
            if ruling.others and ruling.evidence == Evidence.MEASURED and ruling.works:
                for other in ruling.dissent if checks_values(ruling.result) else ():
                    for fault in faults_behind(other) if other.setting.evidence == Evidence.EMULATED else ():
                        found.setdefault(fault, []).append(ruling)
        return found

    @cached_property
    def reports(self) -> dict[str, list[KnownIssue]]:
        """For each stack, the public reports about the probe, and the reported limits that its cases meet."""
        return {stack: _reports_on(cell) for stack, cell in self.cells.items()}

    @cached_property
    def _faults(self) -> dict[tuple[str, Case], tuple[Fault, ...]]:
        return {(failure.stack, failure.case): _faults_of(failure) for failure in self.failures}

    def faults_of(self, ruling: Ruling) -> tuple[Fault, ...]:
        return self._faults.get((ruling.stack, ruling.case), ()) if self.failures else ()

    def offers(self, troubles: Iterable[Ruling]) -> list[Offer]:
        return offers(troubles, self.rulings, self.workarounds)

    def upgrade(self, failures: Sequence[Ruling], destinations: Destinations) -> Upgrade | None:
        return upgrade_for(failures, self.cells, self.timelines, destinations)

    def advice(self, rulings: Sequence[Ruling], destinations: Destinations) -> list[Suggestion]:
        """What to do about these cases, each thing once: what mended them, an upgrade, and untried advice."""
        found = self.offers(rulings)
        failures = [
            one
            for one in rulings
            if one.fails and not one.result.is_workaround and one.evidence != Evidence.DECLARED
        ]
        targets: dict[str, list[Upgrade]] = {}
        for some in reversed(by_stack(failures).values()):
            if upgrade := self.upgrade(some, destinations):
                targets.setdefault(upgrade.stack, []).append(upgrade)
        untried: dict[str, dict[str, None]] = {}
        for failure in reversed(failures):
            if not any(_covers(offer, failure) for offer in found):
                for fault in self.faults_of(failure):
                    untried.setdefault(fault.remedy, {})[f"“{fault.title}”"] = None
        return [
            *(Suggestion(offer.sentence, offer.advice, offer=offer) for offer in found),
            *map(_upgrade_advice, targets.values()),
            *(
                Suggestion(f"{text} This is general advice for {listing(names)}.", text)
                for text, names in untried.items()
            ),
        ]


def faults_in(rulings: Iterable[Ruling]) -> dict[Fault, list[Ruling]]:
    """Each fault with the failures that it explains, the worst first. Only they tie it to a probe."""
    found: dict[Fault, list[Ruling]] = {}
    for ruling in rulings:
        for fault in _faults_of(ruling) if ruling.fails and not ruling.result.is_workaround else ():
            found.setdefault(fault, []).append(ruling)
    return {fault: found[fault] for fault in FAULTS if fault in found} if len(found) > 1 else found


def marks_on(result: Result) -> list[KnownIssue]:
    """The reported limits of Metal that this case meets on its release."""
    marks = marks_of(result) if result.outcome.gpu_ops else ()
    return [mark for mark in marks if mark.is_open_on(result.setting.metal)]


def read_summaries(store: Results, probes: Collection[str]) -> dict[str, Summary]:
    return {
        probe: Summary(results, info.workarounds) for probe, (info, results) in read(store, probes).items()
    }


def read(
    store: Results, probes: Collection[str] | None, *, dated: bool = False
) -> dict[str, tuple[ProbeInfo, list[Result]]]:
    """Each probe as the newest stack saw it, with the workarounds of every stack, and its current results."""
    found: dict[str, tuple[list[ProbeInfo], list[Result]]] = {}
    for setting in store.settings():
        for record in store.records(setting, probes):
            if record.info:
                versions, results = found.setdefault(record.probe, ([], []))
                versions.append(record.info)
                results += record.current if dated else record.undated
    return {probe: (merged_info(versions), results) for probe, (versions, results) in found.items()}


def merged_info(versions: Sequence[ProbeInfo]) -> ProbeInfo:
    """An old Keras may have a workaround that the newest lacks."""
    workarounds = {one.variant: one for info in versions for one in info.workarounds}
    return replace(versions[-1], workarounds=tuple(workarounds.values()))


def _reports_on(cell: Cell) -> list[KnownIssue]:
    lead = cell.lead.result
    found = issues_for_probe(lead.case.probe, lead.setting.metal)
    found += [mark for result, _, _ in cell.rulings if result.outcome.gpu_ops for mark in marks_on(result)]
    return list({one.id: one for one in found}.values())


def _faults_of(failure: Ruling) -> tuple[Fault, ...]:
    reason = failure.result.outcome.reason
    if reason not in PLUGIN_REASONS:
        return ()
    # A Mac keeps no trace of the kernel, so the emulator's trace of the same failure names the fault.
    alike = (one for one in failure.others if one.outcome.reason == reason)
    return next(filter(None, map(faults_behind, (failure.result, *alike))), ())


def _covers(offer: Offer, failure: Ruling) -> bool:
    """Whether a workaround other than metalfix was run on that failure."""
    return not offer.is_metalfix and failure.stack in offer.stacks and failure.case.variant in offer.mends


def _upgrade_advice(upgrades: Sequence[Upgrade]) -> Suggestion:
    """For upgrades to one stack, from the newest source first."""
    first, sources = upgrades[0], release_ranges([one.source for one in upgrades])
    weakest = min((one.cell for one in upgrades), key=lambda cell: SEVERITY[cell.verdict])
    sentence = (
        f"From {sources}, upgrade to {first.stack}. There the failing cases read: {describe_cell(weakest)}."
    )
    return Suggestion(f"{sentence} {first.credit}", first.command, first.command)

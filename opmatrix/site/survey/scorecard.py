"""How the emulator and the simulation fare against Macs: public reports, and measured results."""

from __future__ import annotations

from collections import Counter

from opmatrix.analysis.changes import Agreement, agreement
from opmatrix.analysis.sightings import SIGHTINGS, Score
from opmatrix.analysis.wording import describe
from opmatrix.model import Case, Evidence
from opmatrix.site.survey.reading import Record


class Scorecard:
    def __init__(self) -> None:
        self.sightings = {sighting: sighting.score([]) for sighting in SIGHTINGS}
        self.agreements = {kind: Agreement(0, [], kind) for kind in (Evidence.EMULATED, Evidence.SIMULATED)}

    def add(self, record: Record, *, is_measured: bool) -> None:
        for sighting in SIGHTINGS:
            if sighting.probe == record.info.id:
                self.sightings[sighting] = sighting.score(record.run)
        for kind, so_far in self.agreements.items() if is_measured else ():
            # A virtual GPU confirms placement, which is all that a simulation claims.
            results = (
                one for one in record.run if kind == Evidence.SIMULATED or not one.setting.host.is_virtual
            )
            found = agreement(results, kind)
            so_far.disagreements.extend(found.disagreements)
            self.agreements[kind] = Agreement(so_far.compared + found.compared, so_far.disagreements, kind)

    @property
    def totals(self) -> dict[Score, int]:
        counts = Counter(score for score, _ in self.sightings.values())
        return {score: counts[score] for score in Score if counts[score]}

    def disputes(self, kind: Evidence) -> dict[tuple[str, str, str, str], list[Case]]:
        """The cases of each probe and stack, by what was predicted and what was measured."""
        found: dict[tuple[str, str, str, str], list[Case]] = {}
        for predicted, measured in self.agreements[kind].disagreements:
            key = measured.case.probe, measured.setting.stack, describe(predicted), describe(measured)
            found.setdefault(key, []).append(measured.case)
        return found

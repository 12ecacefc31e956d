"""The plugin's faults, each with what the stored results show of it, and a text to file with Apple."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from opmatrix.analysis.cells import by_stack, case_order
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.known_issues import KnownIssue, all_issues
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import Ruling
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.usage import by_use
from opmatrix.analysis.wording import listing, release_ranges
from opmatrix.faults.known import FAULTS
from opmatrix.model import REASONS, Evidence, Reason, Result, Status
from opmatrix.site.releases.totals import MetalfixTally
from opmatrix.stacks.catalog import default_stack
from opmatrix.wheels.tables import releases

# Wrong values come first, since nothing tells the user of them.
_WORST_FIRST = (Reason.WRONG_RESULT, Reason.CRASH, Reason.TIMEOUT, Reason.MEMORY, *REASONS[Status.FAIL])


@dataclass
class Bug:
    fault: Fault
    # The stored failures that it explains, and the cases that show it in the emulator but not on a Mac.
    failures: list[Ruling] = field(default_factory=list)
    refutations: list[Ruling] = field(default_factory=list)

    @cached_property
    def metals(self) -> list[str]:
        """Its record's releases, and any other on which these results show it."""
        shown = {failure.result.setting.metal for failure in self.failures}
        return sorted({*self.fault.releases, *shown}, key=release_order)

    @cached_property
    def newest(self) -> list[Ruling]:
        """Its failures on the newest stack that has any, those of its own program first."""
        found = next(reversed(by_stack(self.failures).values()), [])
        return sorted(found, key=lambda one: (one.case.probe != self.fault.probe, case_order(one.case)))

    @property
    def proof(self) -> Result | None:
        rulings = (*self.newest, *reversed(self.failures))
        return next(
            (one for ruling in rulings for one in (ruling.result, *ruling.others) if one.outcome.proof), None
        )

    @property
    def macs(self) -> list[str]:
        """The real Macs on which it was measured."""
        return sorted(
            {str(one.result.setting.host) for one in self.failures if one.evidence == Evidence.MEASURED}
        )

    @property
    def probes(self) -> list[str]:
        return sorted({failure.case.probe for failure in self.failures}, key=by_use)

    @property
    def mending(self) -> MetalfixTally:
        return MetalfixTally(self.newest, " with this fault")

    @property
    def report(self) -> str:
        fault = self.fault
        own = [one for one in self.failures if one.case.probe == fault.probe]
        run = max(own, key=lambda one: release_order(one.stack)).result if own else None
        setting = run.setting if run else default_stack((fault.releases or releases())[-1])
        on_a_mac = (
            f"It was also measured on {listing(self.macs)}." if self.macs else "It was not run on a Mac."
        )
        sections = {
            "Title": f"tensorflow-metal: {fault.title}",
            "Versions": f"tensorflow-metal {setting.metal}, TensorFlow {setting.tensorflow}, "
            f"Keras {setting.keras}. The releases that have it: {release_ranges(self.metals, releases())}.",
            "When it happens": fault.trigger,
            "Script": fault.source.strip(),
            "Expected, as on the CPU": f"result is {fault.right!r}",
            "Actual": run.outcome.message if run else f"{fault.symptom} No run of this script is stored.",
            "Cause": fault.cause if fault.certain else f"{fault.cause} A Mac may not always show it.",
            "How it was found": "In emulation: the plugin's own binary ran in a CPU emulator on Linux, "
            f"with its calls to MPSGraph computed as Apple documents them. {on_a_mac}",
        }
        return "\n\n".join(f"{name}:\n{text}" for name, text in sections.items())


class Bugs:
    def __init__(self) -> None:
        self._bugs = {fault: Bug(fault) for fault in FAULTS}

    def add(self, summary: Summary) -> None:
        for failure in summary.failures:
            for fault in summary.faults_of(failure):
                self._bugs[fault].failures.append(failure)
        for fault, rulings in summary.refuted.items():
            self._bugs[fault].refutations += rulings

    def every(self) -> list[Bug]:
        return [bug for bug in self._bugs.values() if bug.metals or bug.refutations]

    def on(self, metal: str) -> list[Bug]:
        return [bug for bug in self._bugs.values() if metal in bug.metals]

    def only_reported(self) -> list[KnownIssue]:
        """The public reports that no proven fault accounts for, the worst first."""
        explained = {fault.known_issue for fault in all_faults()}
        return sorted(
            (issue for issue in all_issues() if issue.id not in explained),
            key=lambda issue: [*_WORST_FIRST, issue.kind].index(issue.kind),
        )

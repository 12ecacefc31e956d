"""The plugin's faults, each with what the stored results show of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from opmatrix.analysis.advice.remedies import is_mended
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.known_issues import KnownIssue, all_issues
from opmatrix.analysis.releases import release_order
from opmatrix.model import REASONS, Evidence, Reason, Result, Status

# Wrong values come first, since nothing tells the user of them.
_WORST_FIRST = (Reason.WRONG_RESULT, Reason.CRASH, Reason.TIMEOUT, Reason.MEMORY, *REASONS[Status.FAIL])


@dataclass
class Bug:
    fault: Fault
    # The stored failures that it explains.
    results: list[Result] = field(default_factory=list)

    @property
    def proof(self) -> Result | None:
        """The trace from the newest release; of those, float32 in the first probe that the fault lists."""
        proven = [result for result in self.results if result.outcome.proof]
        probes = self.fault.probes

        def plainness(result: Result) -> tuple[object, ...]:
            case = result.case
            rank = probes.index(case.probe) if case.probe in probes else len(probes)
            return release_order(result.setting.stack), case.dtype == "float32", -rank

        return max(proven, key=plainness, default=None)

    @property
    def macs(self) -> list[str]:
        """The real Macs on which it was measured."""
        settings = (result.setting for result in self.results)
        return sorted(
            {str(s.host) for s in settings if s.evidence == Evidence.MEASURED and not s.host.is_virtual}
        )

    @property
    def probes(self) -> list[str]:
        return list(dict.fromkeys([*self.fault.probes, *sorted({r.case.probe for r in self.results})]))

    @property
    def retried(self) -> list[Result]:
        """The failures that were run again with metalfix."""
        return [result for result in self.results if result.outcome.metalfix]

    @property
    def mended(self) -> list[Result]:
        return list(filter(is_mended, self.results))


class Bugs:
    def __init__(self) -> None:
        self.proven = {fault.id: Bug(fault) for fault in all_faults()}

    def add(self, failures: Iterable[Result]) -> None:
        for result in failures:
            for bug in self.proven.values():
                if bug.fault.explains(result):
                    bug.results.append(result)

    def on(self, metal: str) -> list[Bug]:
        return [bug for bug in self.proven.values() if metal in bug.fault.releases]

    def only_reported(self) -> list[KnownIssue]:
        """The public reports that no proven fault accounts for, the worst first."""
        explained = {bug.fault.known_issue for bug in self.proven.values()}
        return sorted(
            (issue for issue in all_issues() if issue.id not in explained),
            key=lambda issue: [*_WORST_FIRST, issue.kind].index(issue.kind),
        )

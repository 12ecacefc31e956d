"""Public bug reports: `reported` evidence, which shows that someone saw it, not that it still happens."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from opmatrix.analysis.releases import release_order
from opmatrix.faults.launch import Launch
from opmatrix.faults.reported import REPORTED
from opmatrix.model import Evidence, Reason, Result

DATA = Path(__file__).parent / "data" / "known_issues.json"


@dataclass(frozen=True)
class KnownIssue:
    id: str
    # A reason of `fail`, or "slow".
    kind: str
    symptom: str
    # The versions that its reporters used, in words.
    seen_on: str
    urls: tuple[str, ...]
    probes: tuple[str, ...]
    # A program is touched if it runs every op of any one group.
    ops: tuple[tuple[str, ...], ...]
    workaround: str | None = None
    # Bounds are given only where the wheels prove them; silence about a release clears nothing.
    first: str | None = None
    fixed_in: str | None = None
    # The versions of macOS that it concerns, in words, where its reports say.
    macos: str | None = None
    # The probes and variants whose inputs meet its predicate, which a stored result does not show.
    cases: tuple[tuple[str, ...], ...] = ()
    # What `check` must see an op do before it shows this report.
    trigger: Mapping[str, Any] | None = field(default=None, compare=False)

    def is_open_on(self, metal: str | None) -> bool:
        """Whether it may concern that release; None stands for any release."""
        if metal is None:
            return True
        too_early = self.first is not None and release_order(metal) < release_order(self.first)
        fixed = self.fixed_in is not None and release_order(metal) >= release_order(self.fixed_in)
        return not (too_early or fixed)

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "evidence": Evidence.REPORTED,
            "kind": self.kind,
            "symptom": self.symptom,
            "seen_on": self.seen_on,
            "macos": self.macos,
            "urls": list(self.urls),
            "workaround": self.workaround,
            "fixed_in": self.fixed_in,
        }


@cache
def all_issues() -> tuple[KnownIssue, ...]:
    issues = []
    for entry in json.loads(DATA.read_text(encoding="utf-8")):
        entry.update({name: tuple(entry[name]) for name in ("urls", "probes")})
        entry.update({name: tuple(map(tuple, entry.get(name, ()))) for name in ("ops", "cases")})
        issues.append(KnownIssue(**entry))
    return tuple(issues)


def issues_for_probe(probe: str, metal: str | None = None) -> list[KnownIssue]:
    """Reports tied to a probe. An op's probe also gets those in which the op is one of several."""
    return [issue for issue in _by_probe().get(probe, ()) if issue.is_open_on(metal)]


def marks_of(result: Result) -> list[KnownIssue]:
    """The reported limits of Metal that this case meets on the GPU. They never change its verdict."""
    case = result.case
    return list(_marks(case.probe, case.variant, case.dtype, tuple(result.outcome.gpu_ops)))


@cache
def _marks(probe: str, variant: str, dtype: str, gpu_ops: tuple[str, ...]) -> tuple[KnownIssue, ...]:
    met = {limit.id for limit in REPORTED for op in gpu_ops if limit.holds(Launch(op, {"T": dtype}))}
    return tuple(one for one in all_issues() if one.id in met or (gpu_ops and (probe, variant) in one.cases))


def wrong_result_issues(metal: str | None = None) -> list[KnownIssue]:
    """The hazards to show beside an install recipe: those that were seen through TensorFlow."""
    wrong = [issue for issue in all_issues() if issue.kind == Reason.WRONG_RESULT and issue.probes]
    return [issue for issue in wrong if issue.is_open_on(metal)]


@cache
def _by_probe() -> dict[str, list[KnownIssue]]:
    index: dict[str, list[KnownIssue]] = {}
    for issue in all_issues():
        for probe in {*issue.probes, *(f"ops/{op}" for group in issue.ops for op in group)}:
            index.setdefault(probe, []).append(issue)
    return index

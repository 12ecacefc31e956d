"""The public Python API. Apart from `opmatrix.worker.api`, for probe files, other modules are private."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from opmatrix.analysis.advice.upgrades import destinations_for
from opmatrix.answers import diff as _diff
from opmatrix.answers.diff import Diff
from opmatrix.answers.doctor.problems import Problem, diagnose
from opmatrix.answers.doctor.survey import survey
from opmatrix.answers.explain import diagnosis as _explain
from opmatrix.answers.explain.findings import Finding
from opmatrix.answers.install import mac_arch
from opmatrix.answers.macos import MacosDiff, macos_diffs
from opmatrix.answers.pairs import Pair, pairs
from opmatrix.answers.query import lookup as _query
from opmatrix.answers.query.lookup import Filter, OneOrMore
from opmatrix.answers.query.rows import AnsweredResult, CaseVerdict, answered, case_verdicts
from opmatrix.answers.recommend import ranking
from opmatrix.answers.recommend.ranking import Candidate, Recommendation
from opmatrix.answers.recommend.standing import Standing
from opmatrix.check.report import CheckReport
from opmatrix.check.run import check
from opmatrix.errors import EnvironmentBroken, InputError, OpmatrixError
from opmatrix.harness.run import RunOptions, RunSummary, run
from opmatrix.model import Case, Host, Outcome, Result, Setting
from opmatrix.site.build import build_site
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.store.bundles import export_results, import_bundles
from opmatrix.store.reader import open_results

__all__ = [
    "AnsweredResult", "Candidate", "Case", "CaseVerdict", "CheckReport", "Diff", "EnvironmentBroken",
    "Finding", "Host", "InputError", "MacosDiff", "OpmatrixError", "Outcome", "Pair", "Problem",
    "Recommendation", "Result", "RunOptions", "RunSummary", "Setting", "Standing",
    "build_site", "check", "diff", "diff_macos", "doctor", "explain", "export_results", "import_bundles",
    "pairs", "query", "recommend", "run", "verdicts",
]  # fmt: skip


def query(
    name: OneOrMore = None,
    *,
    stacks: OneOrMore = (),
    dtype: OneOrMore = None,
    status: OneOrMore = None,
    db: Path | None = None,
) -> list[AnsweredResult]:
    """Current results for ops, layers, optimizers, API names or probe ids, with what is said about each."""
    with open_results(db) as store:
        only = Filter.parse(stacks, dtype, status)
        entries = _query.query(_text(name), store, only, fill_gaps=db is None, whole=True)
        return list(answered(entries, destinations_for(store, mac_arch(None))))


def verdicts(
    name: OneOrMore = None,
    *,
    stacks: OneOrMore = (),
    dtype: OneOrMore = None,
    status: OneOrMore = None,
    db: Path | None = None,
) -> list[CaseVerdict]:
    """One row for each case and stack, as the terminal and the site judge it. Workarounds are left out."""
    with open_results(db) as store:
        entries = _query.query(_text(name), store, Filter.parse(stacks, dtype, status), fill_gaps=db is None)
        return list(case_verdicts(entries, destinations_for(store, mac_arch(None))))


def diff(before: str, after: str, *, db: Path | None = None) -> Diff:
    """What changed between two releases or stacks."""
    old, new = stack_by_id(before), stack_by_id(after)
    with open_results(db) as results:
        return _diff.diff_stored(old, new, results)


def diff_macos(before: str, after: str, *, stacks: OneOrMore = (), db: Path | None = None) -> list[MacosDiff]:
    """What an update of macOS changed, for each stack and chip that was measured with both versions."""
    with open_results(db) as store:
        return macos_diffs(before, after, store, Filter.parse(stacks, None, None).stacks)


def explain(text: str, *, stack: str | None = None, db: Path | None = None) -> list[Finding]:
    """Diagnose pasted output; the list is empty if nothing in it is recognised."""
    with open_results(db) as results:
        return _explain.explain(text, results, stack_by_id(stack) if stack else None)


def recommend(
    names: str | Iterable[str], *, python: str | None = None, arch: str | None = None, db: Path | None = None
) -> Recommendation:
    """The stacks that install with that Python on that Mac, the best first for a program that uses these."""
    with open_results(db) as store:
        return ranking.recommend([names] if isinstance(names, str) else names, store, python, arch)


def doctor(python: str | None = None) -> list[Problem]:
    """Examine the environment of that Python executable."""
    return diagnose(survey(python))


def _text(names: OneOrMore) -> str | None:
    return names if names is None or isinstance(names, str) else ", ".join(names)

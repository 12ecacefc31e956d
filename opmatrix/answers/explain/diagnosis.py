"""From pasted output to the true culprit, the release that fixes it and a way round it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opmatrix.analysis.advice.similar_failures import FailureFinder, SimilarFailure, most_helpful
from opmatrix.analysis.faults import all_faults
from opmatrix.analysis.grades import cell
from opmatrix.analysis.history.kernel_history import KernelFix, kernel_fix, kernel_notes
from opmatrix.analysis.known_issues import all_issues
from opmatrix.analysis.wording import describe_cell
from opmatrix.answers.explain.findings import Finding, Target
from opmatrix.answers.explain.loading import known_name, missing_names, pair_notes, with_macos_needed
from opmatrix.answers.explain.matching import Hit, match_pieces
from opmatrix.answers.explain.patterns import Rule, load_patterns, quotes, rules_by_id
from opmatrix.answers.pairs import find_pair
from opmatrix.model import Evidence, Reason, Status
from opmatrix.stacks.catalog import Stack, all_stacks, newest_stack
from opmatrix.store.results import Results
from opmatrix.wheels.tables import CLASS_SINCE

_FIELD = re.compile(r"\{(detail|suspect)\}")


def explain(text: str | Iterable[str], results: Results, stack: Stack | None = None) -> list[Finding]:
    """`text` may come in pieces. `stack` is the user's, if known. Empty if nothing is recognised."""
    hits = match_pieces([text] if isinstance(text, str) else text, release_named=stack is not None)
    finder = FailureFinder(results, stack)
    return [finding_for(hit, finder, stack) for hit in hits]


def finding_for(hit: Hit, finder: FailureFinder, stack: Stack | None = None) -> Finding:
    patterns = load_patterns()
    rule = rules_by_id().get(hit.rule)
    if hit.cut:
        return replace(_in_words(hit, patterns["cut"]), cut_short=True)
    if rule is None:
        return _in_words(hit, patterns["foreign"])
    finding = replace(
        _in_words(hit, rule),
        known_issues=tuple(issue for issue in all_issues() if issue.id == rule["issue"]),
        faults=tuple(fault for fault in all_faults() if quotes(rule, fault)),
    )
    if hit.kind == Reason.NO_KERNEL and hit.culprit:
        similar = most_helpful(kernel_failures(hit.culprit, hit.dtype, hit.detail or "", finder, stack))
        return with_kernel_facts(finding, hit.culprit, similar, stack)
    if rule["probes"]:
        finding = _with_remedies(finding, _failure_like(rule, finder))
    if rule["names_a_class"] and (name := known_name(hit.detail or "", CLASS_SINCE)):
        return with_macos_needed(finding, name)
    if rule["names_a_pair"] and hit.detail:
        if (name := known_name(hit.detail, missing_names())) is None:
            return _in_words(hit, patterns["unknown_symbol"])
        finding = replace(finding, notes=pair_notes(name, stack))
    if rule["reinstall"]:
        return replace(finding, upgrade_to=Target(newest_stack(), Evidence.DECLARED))
    return finding


def kernel_failures(
    op: str, dtype: str | None, node: str, finder: FailureFinder, stack: Stack | None = None
) -> Iterator[SimilarFailure]:
    """The probes that lack the same kernel, the likeliest first."""
    # With no dtype in the log, a fix is claimed for float32 only, and so is an upgrade.
    upgrade_dtype = "float32" if not dtype and kernel_fix(op, dtype, stack) else None
    return finder.candidates(Reason.NO_KERNEL, op, dtype, node, upgrade_dtype=upgrade_dtype)


def with_kernel_facts(
    finding: Finding, op: str, similar: SimilarFailure | None, stack: Stack | None = None
) -> Finding:
    notes = kernel_notes(op, finding.dtype, stack)
    finding = _with_remedies(finding, similar)
    if (fix := kernel_fix(op, finding.dtype, stack)) is None:
        # Without a new kernel, a probe that runs later only shows that Keras stopped using the op.
        return replace(finding, notes=tuple(notes), upgrade_to=None)
    notes += _pitfalls_of(fix, similar, stack)
    return replace(finding, notes=tuple(notes), fixed_in=fix.stack.id, fixed_by=fix.part)


def _in_words(hit: Hit, words: Rule) -> Finding:
    """A note is left out if the output lacks something that it mentions."""
    notes = tuple(
        _FIELD.sub(lambda field: getattr(hit, field[1]), note)
        for note in words["notes"]
        if all(getattr(hit, field) for field in _FIELD.findall(note))
    )
    innocent = hit.named if hit.culprit and hit.named != hit.culprit else None
    texts = words["title"], words["why"], words["advice"]
    return Finding(hit.kind, *texts, hit.culprit, hit.dtype, innocent, notes=notes, crashed_in=hit.place)


def _failure_like(rule: Rule, finder: FailureFinder) -> SimilarFailure | None:
    # An XLA failure need not name its op, so there the rule's probes alone say what the cause is.
    culprit = None if rule["kind"] == Reason.XLA else rule["op"]
    similar = most_helpful(finder.candidates(rule["kind"], culprit, None, probes=rule["probes"]))
    if similar and rule["variants"]:
        fitting = tuple(offer for offer in similar.workarounds if offer.variant in rule["variants"])
        return replace(similar, workarounds=fitting)
    return similar


def _with_remedies(finding: Finding, similar: SimilarFailure | None) -> Finding:
    if similar is None:
        return finding
    upgrade, target = similar.upgrade, None
    for stack in all_stacks():
        if upgrade and stack.id == upgrade.stack:
            target = Target(stack, upgrade.evidence, similar.probe, upgrade.status, upgrade.credit)
    return replace(finding, probe=similar.probe, workarounds=similar.workarounds, upgrade_to=target)


def _pitfalls_of(fix: KernelFix, similar: SimilarFailure | None, stack: Stack | None) -> list[str]:
    """Why installing just the part with the kernel may not be enough."""
    users, fixed = stack or fix.previous, fix.stack
    pair = (
        find_pair(fixed.metal, users.tensorflow)
        if fix.by_plugin
        else find_pair(users.metal, fixed.tensorflow)
    )
    notes = []
    if pair and not pair.loads:
        notes.append(
            f"{pair.metal} does not load with TensorFlow {pair.tensorflow}, so upgrade both together."
        )
    on_fixed = [result for result in similar.results if result.setting.stack == fixed.id] if similar else []
    if similar and on_fixed and (there := cell(on_fixed)).grade == Status.FAIL:
        notes.append(f"On {fixed.id} with its own TensorFlow, {similar.probe} still {describe_cell(there)}.")
    return notes

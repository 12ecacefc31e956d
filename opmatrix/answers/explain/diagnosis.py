"""From pasted output to the true culprit, the release that fixes it and a way round it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opmatrix.analysis.advice.similar_failures import FailureFinder, SimilarFailure, most_helpful
from opmatrix.analysis.cells import cell
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.history.kernel_history import KernelFix, kernel_fix, kernel_notes
from opmatrix.analysis.known_issues import all_issues
from opmatrix.analysis.usage import probe_order
from opmatrix.analysis.wording import describe, describe_cell
from opmatrix.answers.explain.findings import Finding, Target
from opmatrix.answers.explain.loading import known_name, missing_names, pair_notes, with_macos_needed
from opmatrix.answers.explain.matching import Hit, match_pieces
from opmatrix.answers.explain.patterns import Rule, load_patterns, quotes, raising_faults, rules_by_id
from opmatrix.answers.install import install_choice, mac_arch
from opmatrix.answers.pairs import find_pair
from opmatrix.answers.symptoms import BY_ID
from opmatrix.model import Evidence, Reason
from opmatrix.stacks.catalog import Stack, all_stacks, newest_stack, stack_by_id
from opmatrix.store.results import Results
from opmatrix.wheels.tables import CLASS_SINCE

_FIELD = re.compile(r"\{(detail|suspect)\}")


def explain(text: str | Iterable[str], results: Results, stack: Stack | None = None) -> list[Finding]:
    """`text` may come in pieces. `stack` is the user's, if known. Empty if nothing is recognised."""
    hits = match_pieces([text] if isinstance(text, str) else text, release_named=stack is not None)
    finder = FailureFinder(results, stack, mac_arch(None))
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
        faults=tuple(fault for fault in raising_faults() if quotes(rule, fault)),
    )
    if hit.kind == Reason.NO_KERNEL and hit.culprit:
        similar = most_helpful(kernel_failures(hit.culprit, hit.dtype, hit.detail or "", finder, stack))
        return with_kernel_facts(finding, hit.culprit, similar, stack)
    if rule["symptom"]:
        metal = (stack or newest_stack()).metal
        causes = tuple(BY_ID[rule["symptom"]].causes(metal))
        return replace(finding, symptom=rule["symptom"], release=metal, causes=causes)
    if rule["probes"]:
        finding = with_remedies(finding, _failure_like(rule, finder))
    elif finding.faults:
        finding = with_remedies(finding, _failure_from(finding.faults[0], hit.detail or "", finder))
    if rule["names_a_class"] and (name := known_name(hit.detail or "", CLASS_SINCE)):
        return with_macos_needed(finding, name, finder.arch)
    if rule["names_a_pair"] and hit.detail:
        if (name := known_name(hit.detail, missing_names())) is None:
            return _in_words(hit, patterns["unknown_symbol"])
        finding = replace(finding, notes=pair_notes(name, stack))
    if rule["reinstall"] and (choice := install_choice(arch=finder.arch)).stack:
        target = Target(stack_by_id(choice.stack), Evidence.DECLARED, command=choice.command or "")
        return replace(finding, upgrade_to=target)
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
    finding = with_remedies(finding, similar)
    if (fix := kernel_fix(op, finding.dtype, stack)) is None:
        # Without a new kernel, a probe that runs later only shows that Keras stopped using the op.
        if similar and similar.upgrade:
            notes.append(
                f"{similar.probe} fails in this way, and works on {similar.upgrade.stack}, where it does not "
                "need this kernel. That upgrade helps only if your error has the same origin."
            )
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


def node_name(probe: str) -> str:
    """As the probe's layer or optimizer is called in a node's name, but without its number or underscores."""
    return probe.partition("/")[2].lower()


def _failure_from(fault: Fault, node: str, finder: FailureFinder) -> SimilarFailure | None:
    """In the layer or optimizer that the node is named after, or else in the fault's own program."""
    names = re.sub(r"_\d*", "", node.lower()).split("/")
    named = sorted((probe for probe in finder.failing if node_name(probe) in names), key=probe_order)
    return next(filter(None, (finder.from_fault(fault, probe) for probe in (*named, fault.probe))), None)


def with_remedies(finding: Finding, similar: SimilarFailure | None) -> Finding:
    if similar is None:
        return finding
    upgrade, target = similar.upgrade, None
    for stack in all_stacks():
        if upgrade and stack.id == upgrade.stack:
            there = upgrade.cell
            target = Target(
                stack,
                there.evidence,
                similar.probe,
                there.status,
                describe_cell(there),
                upgrade.credit,
                upgrade.command,
            )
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
    on_fixed = [ruling for ruling in similar.rulings if ruling.stack == fixed.id] if similar else []
    if similar and on_fixed and (failures := cell(on_fixed).failures):
        result = failures[0].result
        notes.append(
            f"On {fixed.id} with its own TensorFlow, {similar.probe} still reads: {describe(result)}."
        )
    return notes

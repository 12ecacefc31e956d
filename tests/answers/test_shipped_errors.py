"""explain on every error that the catalogue produces, against the culprit that the run observed."""

import re

import pytest

from opmatrix.analysis.advice.similar_failures import FailureFinder
from opmatrix.analysis.faults import faults_behind
from opmatrix.analysis.known_issues import all_issues
from opmatrix.answers.explain.diagnosis import explain, finding_for
from opmatrix.answers.explain.matching import match
from opmatrix.answers.explain.patterns import load_patterns
from opmatrix.stacks.catalog import all_stacks
from tests.answers.damage import cuts, disguises

KINDS = {"colocation": "no-kernel", "no-kernel": "no-kernel", "xla": "xla", "exception": "crash"}


@pytest.fixture(scope="module")
def failures(shipped):
    """One result for each distinct message; numbers in names and addresses do not make another."""
    distinct = {
        re.sub(r"0x[0-9a-f]+|_\d+", "", result.outcome.message): result
        for result in shipped.current(shipped.probe_ids(mentioning="fail"))
        if result.outcome.status == "fail" and result.setting.evidence == "simulated"
    }
    assert {result.outcome.reason for result in distinct.values()} == set(KINDS)
    return list(distinct.values())


def verdict(text):
    return [(hit.kind, hit.culprit) for hit in match(text)]


def lost_its_list_of_ops(outcome):
    """A long message is stored without its middle. If that held the group's list, no op may be blamed."""
    head, cut, _ = outcome.message.partition("\n[...]\n")
    return bool(cut) and "Root Member" in head.rpartition("\n")[2]


def test_every_message_gives_the_stored_culprit(failures):
    missed = [
        (result.case, result.setting.stack, result.outcome.culprit, found)
        for result in failures
        if (KINDS[result.outcome.reason], result.outcome.culprit)
        not in (found := verdict(result.outcome.message))
        and not (result.outcome.reason == "xla" and [kind for kind, _ in found] == ["xla"])
        and not (lost_its_list_of_ops(result.outcome) and found == [("no-kernel", None)])
    ]
    assert missed == []


def test_a_dtype_that_is_read_is_the_stored_one(failures):
    pairs = [
        (result.case, hit.dtype, result.outcome.culprit_dtype)
        for result in failures
        for hit in match(result.outcome.message)
        if hit.dtype and hit.culprit == result.outcome.culprit and result.outcome.culprit_dtype
    ]
    assert pairs
    assert [pair for pair in pairs if pair[1] != pair[2]] == []


def check_damaged(failures, pieces):
    for result in failures:
        text = result.outcome.message
        whole = verdict(text)
        assert all(verdict(disguised) == whole for disguised in disguises(text)), result.case
        allowed = {*whole, (whole[0][0], None)}
        for part in cuts(text, len(text) // pieces + 1):
            assert allowed.issuperset(verdict(part)), (result.case, part)


def test_each_kind_of_message_survives_being_cut_wrapped_and_coloured(failures):
    kinds = {(r.outcome.reason, r.outcome.culprit, r.outcome.message[:30]): r for r in failures}
    check_damaged(kinds.values(), pieces=8)


@pytest.mark.exhaustive
def test_every_message_survives_being_cut_wrapped_and_coloured(failures):
    check_damaged(failures, pieces=20)


@pytest.mark.parametrize(
    ("probe", "variant", "stack", "culprit", "fixed_in"),
    [
        ("workloads/augmented-segmentation", "default", "0.3.0", "RngReadAndSkip", "0.5.1"),
        ("workloads/augmented-segmentation", "default", "0.5.0", "RngReadAndSkip", "0.5.1"),
        ("workloads/convnet", "amsgrad", "0.5.1", "ResourceApplyAdamWithAmsgrad", "0.7.0"),
        ("workloads/slice-assign", "default", "1.2.0", "ResourceStridedSliceAssign", None),
        ("workloads/variational-fit", "default", "0.5.1", "ResourceApplyAdam", None),
        ("workloads/convnet", "default", "0.7.0", None, None),
    ],
)
def test_well_known_failures_lead_to_a_workaround_that_ran(shipped, probe, variant, stack, culprit, fixed_in):
    results = shipped.current([probe], [stack])
    failure = next(r for r in results if r.case.variant == variant and r.outcome.status == "fail")
    (finding,) = explain(failure.outcome.message, shipped)
    assert (finding.culprit, finding.fixed_in) == (culprit, fixed_in)
    assert stack in next(offer for offer in finding.workarounds if not offer.is_metalfix).stacks
    assert (finding.upgrade_to is not None) == (fixed_in is not None or culprit is None)


def test_wherever_keras_code_cannot_be_placed_or_compiled_a_workaround_ran(shipped):
    probes = [probe for probe in shipped.probe_ids(mentioning="fail") if not probe.startswith("ops/")]
    failed, mended, stopped_by_tensorflow = set(), set(), set()
    for result in shipped.only(evidence="simulated").current(probes):
        where = result.case.probe, result.setting.stack
        with_metalfix = result.outcome.metalfix and result.outcome.metalfix.ran
        if with_metalfix or (result.is_workaround and result.outcome.ran):
            mended.add(where)
        if result.outcome.status == "fail" and result.outcome.reason in ("no-kernel", "colocation", "xla"):
            failed.add(where)
        if result.outcome.metalfix and "stream cannot wait for itself" in result.outcome.metalfix.message:
            stopped_by_tensorflow.add(where)
    # There metalfix gets past the missing kernel, and then meets a fault of TensorFlow 2.17 itself.
    ctc = {(probe, "1.1.0-keras3") for probe in ("functions/keras.ops.ctc_loss", "losses/CTC", "losses/ctc")}
    assert failed and failed - mended <= ctc & stopped_by_tensorflow


def test_reports_and_patterns_name_probes_that_exist(shipped):
    named = {probe for issue in all_issues() for probe in issue.probes}
    named |= {probe for rule in load_patterns()["rules"] for probe in rule["probes"]}
    assert named - shipped.probe_ids() == set()


@pytest.mark.parametrize("has_own_words", [True, False])
def test_every_stored_message_of_a_listed_fault_leads_to_that_fault(shipped, has_own_words):
    """Without words of its own, a fault is among the causes of the symptom that its message shows."""
    distinct = {
        (fault, re.sub(r"[\d.]+", "", result.outcome.message)[:300]): result
        for result in shipped.current(shipped.probe_ids(mentioning="fail"))
        for fault in faults_behind(result)
        if fault.affects(result.setting.metal)
        and has_own_words == bool(fault.message and fault.message in result.outcome.message)
    }
    assert len(distinct) > 5
    finders = {stack.id: (FailureFinder(shipped, stack), stack) for stack in all_stacks()}
    missed = {
        (fault.id, result.outcome.message[:200])
        for (fault, _), result in distinct.items()
        for findings in [
            [finding_for(hit, *finders[result.setting.stack]) for hit in match(result.outcome.message)]
        ]
        if not any(fault in (*finding.faults, *finding.causes) for finding in findings)
    }
    assert missed == set()

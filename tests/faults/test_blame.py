"""A failure is put down to a fault by that fault's predicate."""

from pathlib import Path

import pytest

from opmatrix.analysis.faults import faults_behind, releases_source
from opmatrix.analysis.known_issues import all_issues, marks_of
from opmatrix.faults import releases
from opmatrix.faults.known import FAULTS
from opmatrix.faults.launch import Launch
from opmatrix.faults.record import SYMPTOMS
from opmatrix.faults.reported import REPORTED
from opmatrix.model import Case, KernelTrace, Outcome
from opmatrix.store.reader import open_results
from tests.answers.made import result


def blamed(stack, kernel, attributes, inputs=(), culprit=True):
    proof = (KernelTrace(kernel, attributes, inputs),)
    outcome = Outcome("fail", "wrong-result", kernel if culprit else None, proof=proof)
    return [fault.id for fault in faults_behind(result(stack, outcome, evidence="emulated"))]


@pytest.mark.parametrize(
    ("stack", "expected"),
    [("0.5.0", ["gru-swaps-biases"]), ("1.2.0", ["gru-ignores-input-bias"]), ("0.4.0", [])],
)
def test_one_kernel_has_different_faults_in_different_releases(stack, expected):
    assert blamed(stack, "CudnnRNN", {"rnn_mode": "gru"}) == expected


@pytest.mark.parametrize(("lengths", "is_blamed"), [("[3, 3]", False), ("[3, 2]", True)])
def test_the_fault_of_a_mask_explains_only_launches_that_have_padding(lengths, is_blamed):
    inputs = ("float32[3,2,1]", "float32[1,2,1]", "float32[]", "float32[12]", f"int32[2] = {lengths}")
    found = blamed("1.2.0", "CudnnRNNV3", {"rnn_mode": "gru", "time_major": "True"}, inputs)
    assert ("gru-ignores-mask" in found) == is_blamed


def test_an_adagrad_that_the_pass_fused_is_not_blamed_on_update_slots():
    kernel = "ResourceApplyAdagradV2"
    assert blamed("1.2.0", kernel, {"update_slots": "True"}, culprit=False) == [
        "adagrad-fusion-moves-epsilon"
    ]
    assert blamed("1.2.0", kernel, {"update_slots": "False"}) == ["adagrad-ignores-update-slots"]


def test_a_failure_that_meets_no_trigger_has_no_fault():
    assert blamed("1.2.0", "LeakyRelu", {"alpha": "0.2"}) == []
    assert blamed("1.2.0", "LeakyRelu", {"alpha": "2.0"}) == ["leaky-relu-steep-slope"]


def test_the_records_name_only_symptoms_and_reports_that_exist():
    reports = {issue.id for issue in all_issues()}
    assert {name for fault in FAULTS for name in fault.symptoms} == set(SYMPTOMS)
    assert {fault.known_issue for fault in FAULTS if fault.known_issue} - reports == set()
    assert {limit.id for limit in REPORTED} - reports == set()
    assert len({fault.id for fault in FAULTS}) == len(FAULTS)


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (Launch("TopKV2", shapes=[[23], []], values={1: [20]}), ["top-k-zeros"]),
        (Launch("TopKV2", shapes=[[23], []], values={1: [16]}), []),
        (
            Launch("MatMul", {"transpose_a": False, "transpose_b": False}, [[16, 32767], [32767, 16]]),
            ["deep-product"],
        ),
        (Launch("MatMul", {"transpose_a": False, "transpose_b": False}, [[15, 32767], [32767, 16]]), []),
        (Launch("Cumsum", shapes=[[2] * 5, []], values={1: [0]}), ["outer-axis-aborts"]),
        (Launch("Cumsum", shapes=[[2] * 5, []], values={1: [-4]}), []),
        (Launch("Relu", {"T": "bfloat16"}), ["bfloat16-needs-macos-14"]),
    ],
)
def test_a_reported_limit_holds_on_its_side_of_the_bound_only(launch, expected):
    assert [limit.id for limit in REPORTED if limit.holds(launch)] == expected


@pytest.mark.parametrize(("variant", "expected"), [("k20", ["top-k-zeros"]), ("default", [])])
def test_top_k_of_twenty_carries_a_mark_on_0_5_0(variant, expected):
    with open_results(None) as store:
        results = store.current(["ops/TopKV2"], stacks=["0.5.0"])
    own = [one for one in results if one.case == Case("ops/TopKV2", variant, "float32", "eager")]
    assert own
    assert all([issue.id for issue in marks_of(one)] == expected for one in own)


def test_the_releases_of_the_faults_are_those_of_the_shipped_results():
    assert Path(releases.__file__).read_text() == releases_source(), "run python -m opmatrix.analysis.faults"


def test_an_abort_on_the_way_to_a_fault_does_not_count_as_that_fault():
    proof = (KernelTrace("CudnnRNNBackprop", {"rnn_mode": "lstm"}),)
    abort = Outcome("fail", "crash", "CudnnRNNBackprop", message="MPSGraph aborts on slice", proof=proof)
    stored = result("0.3.0", abort, evidence="emulated", probe="workloads/fault-lstm-drops-cell-gradient")
    assert "lstm-drops-cell-gradient" not in [fault.id for fault in faults_behind(stored)]


def test_an_assertion_of_an_older_release_is_put_down_to_the_fault_whose_trigger_holds():
    def behind(batch_dims):
        proof = (KernelTrace("ResourceGather", {"batch_dims": batch_dims}),)
        abort = Outcome("fail", "crash", "ResourceGather", message="Assertion failed: (0)", proof=proof)
        return [fault.id for fault in faults_behind(result("1.1.0", abort, evidence="emulated"))]

    assert (behind("1"), behind("0")) == (["gather-aborts-on-batch-dims"], [])

"""Probes in real TensorFlow, with Apple's real kernels and graph pass behind its GPU."""

from pathlib import Path

import pytest

from opmatrix.analysis.faults import fault_behind
from opmatrix.harness.run import RunOptions, run
from opmatrix.model import Reason, Status

SELECTED = (
    "workloads/edge-", "workloads/fused-dense-relu", "workloads/fused-conv-relu", "workloads/fusion-adagrad",
    "workloads/stateless-int-uniform", "workloads/seeded-random-stream", "workloads/generator-stream",
    "workloads/sort", "workloads/fusion-batch-matmul", "workloads/reference-variable-on-gpu",
    "workloads/fault-half-uniform", "workloads/fault-stateless-integers-reuse", "ops/ResourceApplyMomentum",
)  # fmt: skip


@pytest.fixture(scope="module")
def outcome(simulation, tmp_path_factory):
    options = RunOptions(
        stacks=["1.2.0"],
        keyword=" or ".join(SELECTED),
        probes=[Path(__file__).with_name("probes")],
        emulate=True,
        workers=1,
        db=tmp_path_factory.mktemp("emulated") / "db.sqlite",
    )
    outcomes = run(options).stacks["1.2.0"].outcomes

    def of(name, mode, variant="default", dtype="float32", family="workloads"):
        return outcomes[f"{family}/{name}", variant, dtype, mode]

    return of


def test_dense_with_relu_is_wrong_in_a_graph_and_its_proof_shows_why(outcome):
    wrong = outcome("fused-dense-relu", "graph")
    assert (wrong.status, wrong.reason, wrong.culprit) == (Status.FAIL, Reason.WRONG_RESULT, "_FusedMatMul")
    (trace,) = wrong.proof
    assert trace.attributes["fused_ops"] == "[BiasAdd, Relu]"
    assert trace.inputs == ("float32[5,7]", "float32[7,9]", "float32[9]")
    built = "\n".join(trace.operations).lower()
    assert "matrixmultiplication" in built and "addition" in built and "relu" not in built


@pytest.mark.parametrize(
    ("name", "mode", "kernels"),
    [
        ("fused-dense-relu", "eager", {"MatMul", "BiasAdd", "Relu"}),
        ("fused-conv-relu", "eager", {"Conv2D", "BiasAdd", "Relu"}),
        ("fused-conv-relu", "graph", {"_FusedConv2D"}),
        ("fusion-adagrad", "graph", {"ResourceApplyAdagradV2"}),
        ("sort", "eager", {"TopKV2"}),
    ],
)
def test_right_code_passes_and_names_the_kernels_that_ran(outcome, name, mode, kernels):
    right = outcome(name, mode)
    assert right.ran and not right.proof
    assert kernels <= set(right.emulated_kernels)


def test_an_op_that_only_the_plugin_defines_runs(outcome):
    assert outcome("fusion-batch-matmul", "graph", "relu6").culprit == "_FusedBatchMatMulV2"


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_stateless_integers_are_refused_in_the_words_of_a_mac(outcome, mode):
    refused = outcome("stateless-int-uniform", mode)
    assert (refused.reason, refused.culprit) == (Reason.REJECTED, "StatelessRandomUniformIntV2")
    assert "minval must be 0-D, got shape [2]" in refused.message
    assert refused.proof[0].kernel == refused.culprit


def test_five_dimensional_batch_norm_is_refused_in_the_words_of_a_mac(outcome):
    refused = outcome("edge-five-dimensions", "eager")
    assert (refused.reason, refused.culprit) == (Reason.REJECTED, "FusedBatchNormV3")
    assert "input must be 4-dimensional[1,2,2,2,4]" in refused.message


@pytest.mark.parametrize(
    ("name", "fault"),
    [("seeded-random-stream", "seeded-random-repeats"), ("generator-stream", "generator-ignores-state")],
)
def test_repeated_random_numbers_are_traced_to_their_kernel(outcome, name, fault):
    wrong = outcome(name, "graph")
    assert fault_behind(wrong.culprit, wrong.reason, wrong.message, wrong.proof).id == fault


@pytest.mark.parametrize(
    ("fault", "bounds"),
    [("half-uniform-reaches-one", "[0, 1)"), ("stateless-integers-reuse-minimum", "[100, 109)")],
)
def test_a_random_number_outside_its_bounds_is_traced_to_its_kernel(outcome, fault, bounds):
    wrong = outcome(f"fault-{fault}", "eager")
    assert (wrong.reason, wrong.proof[0].kernel) == (Reason.WRONG_RESULT, wrong.culprit)
    assert wrong.message.endswith(f"which is not in {bounds}.")


def test_an_op_that_metalfix_computes_by_other_ops_gets_a_verdict_under_it(outcome):
    risk = outcome("ResourceApplyMomentum", "eager", family="ops")
    assert (risk.reason, risk.metalfix.status) == (Reason.UNSOUND, Status.PASS)


def test_a_formula_that_the_graph_pass_changes_is_not_blamed_on_a_kernel(outcome):
    wrong = outcome("fusion-adagrad", "graph", "large-epsilon")
    assert (wrong.reason, wrong.culprit) == (Reason.WRONG_RESULT, None)
    assert [trace.kernel for trace in wrong.proof] == ["ResourceApplyAdagradV2"]


def test_an_abort_of_the_graph_pass_is_a_crash(outcome):
    crash = outcome("fusion-adagrad", "graph", "state-read-back")
    assert crash.reason == Reason.CRASH
    assert crash.message.startswith("F metal_plugin/src/graph/remapper/remapper.cc")


@pytest.mark.parametrize(
    "op",
    ["ApplyAdadelta", "ApplyAdagrad", "ApplyAdagradV2", "ApplyAdam", "ApplyCenteredRMSProp", "ApplyRMSProp"],
)
def test_a_reference_variable_on_the_gpu_is_updated_as_on_the_cpu(outcome, op):
    right = outcome("reference-variable-on-gpu", "graph", op)
    assert right.status == Status.PASS
    assert {"ApplyGradientDescent", op} <= set(right.emulated_kernels)


@pytest.mark.parametrize("op", [f"ScatterNd{kind}" for kind in ("Add", "Max", "Min", "Sub", "Update")])
def test_a_kernel_that_reads_a_reference_as_a_value_aborts(outcome, op):
    crash = outcome("reference-variable-on-gpu", "graph", op)
    assert (crash.reason, crash.culprit) == (Reason.CRASH, op)
    assert fault_behind(op, crash.reason, crash.message, crash.proof).id == "scatter-nd-aborts-on-reference"


def test_an_object_that_is_released_twice_is_unsound(outcome):
    risk = outcome("reference-variable-on-gpu", "graph", "ApplyMomentum")
    assert (risk.status, risk.reason, risk.culprit) == (Status.FAIL, Reason.UNSOUND, "ApplyMomentum")
    assert "after its last release" in risk.message


def test_what_is_not_modelled_is_an_error_even_if_the_probe_catches_it(outcome):
    error = outcome("edge-caught-gap", "eager")
    assert (error.status, error.reason) == (Status.ERROR, Reason.EMULATOR)
    assert error.message.startswith("AssignAddVariableOp: ")


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("edge-empty-slice", Reason.CRASH, "the result has no elements"),
        ("edge-short-constant", Reason.UNSOUND, "4 bytes do not fill"),
        ("edge-unset-output", Reason.REJECTED, "Missing 0-th output"),
    ],
)
def test_an_invalid_use_of_mpsgraph_or_tensorflow_is_apples_failure(outcome, name, reason, words):
    failure = outcome(name, "eager")
    assert (failure.status, failure.reason) == (Status.FAIL, reason)
    assert words in failure.message and failure.proof


def test_a_difference_that_rests_on_undocumented_behaviour_is_not_apples_fault(outcome):
    error = outcome("edge-undocumented", "eager")
    assert "which Apple does not document" in error.message
    assert (error.status, error.reason, error.proof) == (Status.ERROR, Reason.EMULATOR, ())


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_case_does_not_suffer_from_the_graphs_of_an_earlier_one(outcome, dtype):
    assert outcome("edge-shared-graph", "graph", dtype=dtype).status == Status.PASS

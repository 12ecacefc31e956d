import pytest

from opmatrix.analysis.cells import cells
from opmatrix.analysis.declared import declared_outcome, declared_results, first_release, tensorflow_ops
from opmatrix.analysis.history.kernel_history import kernel_fix, kernel_notes
from opmatrix.analysis.history.since import story
from opmatrix.analysis.known_issues import all_issues, issues_for_probe
from opmatrix.model import REASONS
from opmatrix.stacks.catalog import all_stacks, default_stack
from tests.answers.made import ERROR, PASS, misplaced, result


@pytest.mark.parametrize(
    ("op", "dtype", "release"),
    [
        ("RngReadAndSkip", "int64", "0.5.1"),
        ("ResourceApplyAdamWithAmsgrad", "float32", "0.7.0"),
        ("CudnnRNNV3", "float32", "0.2.0"),
        ("ResourceApplyAdam", "float64", None),
        ("ResourceStridedSliceAssign", "float32", None),
        # Registered for a dtype that the op does not allow.
        ("InTopK", "float32", None),
        # 0.5.1 had it, and 0.6.0 dropped it again.
        ("Tanh", "float16", "1.0.0"),
    ],
)
def test_first_release(op, dtype, release):
    assert first_release(op, dtype) == release


@pytest.mark.parametrize(
    ("op", "dtype", "verdict"),
    [
        ("Sigmoid", "float32", ("pass", None)),
        ("Sigmoid", "float16", ("fallback", "no-kernel")),
        ("Sin", "", ("fallback", "no-kernel")),
        ("AddV2", "int32", ("fallback", "host-kernel")),
        # An op without outputs works on a variable, whose buffer is on the GPU.
        ("ResourceStridedSliceAssign", "int32", ("pass", None)),
        ("Pack", "float64", ("fallback", "host-kernel")),
        ("Shape", "float32", ("pass", None)),
        # Its attribute T types the shape, not the numbers drawn.
        ("RandomUniform", "int32", ("fallback", "no-kernel")),
    ],
)
def test_declared_verdicts(op, dtype, verdict):
    outcome = declared_outcome(op, dtype, default_stack("1.2.0"))
    assert (outcome.status, outcome.reason) == verdict


@pytest.mark.parametrize("metal", ["0.5.0", "1.2.0"])
def test_the_tables_and_the_runs_agree_on_which_kernels_compute_on_the_host(shipped, metal):
    stack = default_stack(metal)
    ran = [
        one
        for one in shipped.only([metal], "simulated").current({f"ops/{op}" for op in tensorflow_ops()})
        if (one.case.variant, one.case.mode) == ("default", "eager")
        and one.outcome.reason in (None, "host-kernel")
    ]
    assert {one.outcome.reason for one in ran} == {None, "host-kernel"}
    for one in ran:
        declared = declared_outcome(one.case.probe.removeprefix("ops/"), one.case.dtype, stack)
        assert declared.reason == one.outcome.reason, one.case


def test_declared_results_fill_only_the_stacks_without_a_verdict():
    op = "ResourceApplyAdamWithAmsgrad"
    observed = [
        result(stack, outcome, probe=f"ops/{op}")
        for stack, outcome in {"0.5.0": misplaced(op), "0.7.0": ERROR, "1.2.0": PASS}.items()
    ]
    found = cells(observed + declared_results(f"ops/{op}", observed, all_stacks()))
    assert [
        (found[stack].status, found[stack].evidence) for stack in ("0.5.0", "0.6.0", "0.7.0", "1.2.0")
    ] == [
        ("fail", "simulated"),
        ("fail", "declared"),
        ("pass", "declared"),
        ("pass", "simulated"),
    ]
    assert declared_results("layers/Dense", [], all_stacks()) == []


def test_a_declared_answer_says_nothing_about_running():
    answer = story(cells(declared_results("ops/RngReadAndSkip", [], all_stacks())))
    assert answer.sentence == "Has no GPU kernel up to 0.5.0; has a GPU kernel from 0.5.1"


@pytest.mark.parametrize(
    ("op", "dtype", "metal", "fix"),
    [
        ("ResourceApplyAdamWithAmsgrad", None, None, "0.7.0"),
        ("ResourceApplyAdamWithAmsgrad", None, "0.6.0", "0.7.0"),
        ("ResourceApplyAdamWithAmsgrad", None, "1.2.0", None),
        ("ResourceApplyAdamWithAmsgrad", "float64", "0.6.0", None),
        ("ResourceApplyAdam", None, None, None),
        ("ResourceApplyAdam", "float32", None, None),
        ("Tanh", "float16", "0.5.1", None),
        ("NoSuchOp", None, None, None),
    ],
)
def test_no_fix_is_claimed_that_the_tables_do_not_show(op, dtype, metal, fix):
    found = kernel_fix(op, dtype, metal and default_stack(metal))
    assert (found and found.stack.id) == fix


def test_an_op_with_some_dtypes_says_which():
    listed, cause = kernel_notes("ResourceApplyAdam", None)
    assert "float32 only in 0.1.0 to 1.2.0" in listed
    assert "float64" in cause


def test_a_report_about_a_fused_pattern_needs_all_of_its_ops():
    def touching(*ops):
        return [issue.id for issue in all_issues() if any(map(set(ops).issuperset, issue.ops))]

    assert "dense-relu-skipped" not in touching("MatMul", "BiasAdd", "Tanh")
    assert "dense-relu-skipped" in touching("MatMul", "BiasAdd", "Relu")


def test_reports_are_closed_only_where_the_wheels_show_it():
    (issue,) = issues_for_probe("layers/LSTM", "0.1.2")
    assert issue.fixed_in == first_release("CudnnRNNV3", "float32")
    assert issues_for_probe("layers/LSTM", "0.2.0") == []
    assert [issue.id for issue in issues_for_probe("ops/TopKV2", "1.2.0")] == ["top-k-zeros", "shuffle-leaks"]


def test_every_report_is_linked_and_of_a_known_kind():
    for issue in all_issues():
        assert issue.kind in (*REASONS["fail"], "slow")
        assert issue.urls and all(url.startswith("https://github.com/") for url in issue.urls)

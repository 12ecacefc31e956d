from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.advice.remedies import offers, upgrades
from opmatrix.analysis.grades import cell, cells
from opmatrix.analysis.history.since import answers
from opmatrix.analysis.usage import users_by_op
from opmatrix.analysis.wording import describe, describe_cell, release_ranges
from opmatrix.answers.query.breakdown import breakdown
from opmatrix.model import REASONS, Outcome, Workaround
from tests.answers.made import (
    ERROR,
    FALLBACK,
    MAC,
    OLD_MAC,
    PASS,
    PIPELINE,
    SIMULATED,
    WRONG,
    XLA,
    misplaced,
    result,
)

FAIL = misplaced("RngReadAndSkip")


def story(**options):
    return lambda outcomes: [result(stack, outcome, **options) for stack, outcome in outcomes.items()]


simulated, measured = story(), story(host=MAC)


def test_a_simulated_pass_says_what_it_cannot_show():
    assert describe_cell(cell([result("1.2.0", PASS)])) == "placed on GPU (simulated; values not checked)"


def test_every_reason_has_its_own_words():
    texts = [describe(Outcome(s, reason), "measured") for s, reasons in REASONS.items() for reason in reasons]
    assert len(set(texts)) == len(texts)
    assert not {f"{status} (measured)" for status in REASONS} & set(texts)


def test_a_measurement_outranks_the_simulation_and_the_disagreement_shows():
    found = cell([result("1.2.0", FAIL), result("1.2.0", PASS, host=MAC)])
    assert (found.status, found.evidence) == ("pass", "measured")
    assert [one.other.outcome for one in found.disagreements] == [FAIL]
    assert "disagrees" in describe_cell(found)


def test_a_partial_measurement_neither_hides_a_failure_nor_vouches_for_other_cases():
    on_mac = result("1.2.0", PASS, host=MAC)
    failing = cell([on_mac, result("1.2.0", FAIL, mode="dataset")])
    assert (failing.status, failing.evidence, failing.mixed) == ("fail", "simulated", True)
    assert cell([on_mac, result("1.2.0", PASS, mode="dataset")]).evidence == "simulated"


def test_an_error_on_a_mac_leaves_the_simulated_verdict():
    found = cell([result("1.2.0", Outcome("error", "environment"), host=MAC), result("1.2.0", FALLBACK)])
    assert (found.status, found.evidence, found.disagreements) == ("fallback", "simulated", ())


def test_workarounds_and_the_input_pipeline_do_not_spoil_a_pass():
    results = [
        result("1.2.0", PASS),
        result("1.2.0", PIPELINE, mode="dataset"),
        result("1.2.0", FAIL, variant="workaround-cpu"),
    ]
    found = cells(results)["1.2.0"]
    assert (found.status, found.mixed) == ("pass", False)


@settings(derandomize=True, max_examples=150, database=None)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["eager", "graph"]), st.sampled_from([SIMULATED, MAC, OLD_MAC])),
        st.sampled_from([PASS, FALLBACK, PIPELINE, FAIL, ERROR]),
        min_size=1,
    )
)
def test_no_failure_is_ever_hidden_whatever_the_order(outcomes):
    results = [result("1.2.0", outcome, mode=mode, host=host) for (mode, host), outcome in outcomes.items()]
    found, backwards = cell(results), cell(results[::-1])
    assert (found.grade, found.evidence, found.counts) == (
        backwards.grade,
        backwards.evidence,
        backwards.counts,
    )
    visible = found.status == "fail" or any(one.other.outcome == FAIL for one in found.disagreements)
    assert visible == (FAIL in outcomes.values())


def test_the_sentence_for_a_fix():
    (answer,) = answers(simulated({"1.2.0": PASS, "0.3.0": FAIL, "0.5.0": FAIL, "0.5.1": PASS}))
    assert (answer.sentence, answer.since) == ("Fails up to 0.5.0; runs from 0.5.1", "0.5.1")
    assert answer.basis == "simulated, 4 releases; values not checked"


def test_the_sentence_for_a_passing_fault_and_a_second_stack():
    outcomes = {"0.6.0": PASS, "0.7.0": XLA, "0.7.1": XLA, "1.1.0": FALLBACK, "1.1.0-keras3": FAIL}
    assert answers(simulated(outcomes))[0].sentence == (
        "Placed on the GPU up to 0.6.0; fails from 0.7.0 to 0.7.1; runs on 1.1.0, partly on the CPU; "
        "fails on 1.1.0-keras3"
    )


def test_the_sentence_owns_up_to_failures_at_other_dtypes():
    results = simulated({"0.5.0": PASS, "1.2.0": PASS}) + story(dtype="float64")(
        {"0.5.0": FAIL, "1.2.0": FAIL}
    )
    (answer,) = answers(results)
    assert answer.sentence == "In float32, placed on the GPU in every release tested; fails in float64"
    assert (answer.exceptions, answer.since) == (("float64: fails in every release tested",), None)


def test_an_old_plugin_crashing_on_a_new_macos_does_not_rewrite_history():
    results = [
        *simulated({"0.5.0": PASS, "1.2.0": PASS}),
        *story(host=OLD_MAC)({"0.5.0": PASS}),
        *measured({"0.5.0": Outcome("fail", "crash"), "1.2.0": PASS}),
    ]
    assert [(one.evidence, one.macos, one.since) for one in answers(results)] == [
        ("measured", "15", "1.2.0"),
        ("measured", "12", None),
        ("simulated", "13", None),
    ]


def test_errors_give_no_story():
    assert answers(simulated({"1.2.0": ERROR})) == []


def test_a_workaround_is_offered_only_where_it_ran_and_was_needed():
    results = simulated({"0.4.0": FAIL, "0.5.0": FAIL, "0.5.1": FAIL, "0.6.0": FAIL, "1.2.0": PASS})
    results += story(variant="workaround-cpu")(
        {"0.4.0": FAIL, "0.5.0": FALLBACK, "0.5.1": ERROR, "1.2.0": PASS}
    )
    (offer,) = offers(results, [Workaround("workaround-cpu", "Use the CPU.", ("default",))])
    assert (offer.stacks, offer.evidence) == (("0.5.0",), "simulated")


def test_a_workaround_mends_another_dtype_only_if_it_is_a_change_of_dtype():
    results = [result("1.2.0", PASS), result("1.2.0", FAIL, dtype="float64")]
    workarounds = [
        Workaround("float32-on-cpu", "cpu", ("default",)),
        Workaround("single-precision", "float32", ("default",), changes_dtype=True),
    ]
    results += [result("1.2.0", PASS, variant=workaround.variant) for workaround in workarounds]
    assert [offer.advice for offer in offers(results, workarounds)] == ["float32"]


def test_an_upgrade_goes_to_the_newest_stack_on_which_the_failed_case_ran():
    results = simulated({"0.5.0": FAIL, "0.5.1": PASS, "0.6.0": PASS, "1.2.0": FAIL})
    assert {stack: to.stack for stack, to in upgrades(results).items()} == {"0.5.0": "0.6.0"}


def test_only_a_mac_can_show_that_an_upgrade_mends_wrong_values():
    results = measured({"1.1.0": WRONG}) + simulated({"1.2.0": PASS})
    assert upgrades(results) == {}
    assert upgrades(results + measured({"1.2.0": PASS}))["1.1.0"].evidence == "measured"


def test_the_reverse_view_counts_culprits_but_not_bookkeeping_or_the_op_itself():
    results = [
        result("1.2.0", Outcome("pass", gpu_ops=("Sin",), bookkeeping_ops=("Shape",)), probe="ops/Sin"),
        result("1.2.0", FALLBACK, probe="workloads/wave"),
        result("0.5.0", FAIL, probe="augmentation/RandomFlip"),
    ]
    assert users_by_op(results) == {"Sin": ["workloads/wave"], "RngReadAndSkip": ["augmentation/RandomFlip"]}


def test_culprits_behind_an_innocent_op():
    results = [result("0.5.0", FAIL), result("0.5.0", misplaced("Guilty", named="Guilty"))]
    assert culprits_behind(results) == {"ReadVariableOp": {"RngReadAndSkip": ["layers/Example"]}}


def test_a_range_of_releases_never_claims_one_that_was_not_run():
    assert release_ranges(["0.3.0", "0.4.0", "0.5.0", "1.2.0"]) == "0.3.0 to 0.5.0, 1.2.0"
    assert release_ranges(["0.5.0", "1.1.0-keras3"]) == "0.5.0, 1.1.0-keras3"


def test_the_breakdown_folds_equal_dtypes_and_shows_a_disagreement():
    results = [result("1.2.0", PASS, dtype=dtype) for dtype in ("int32", "float16", "float32")]
    wrong, others = breakdown([*results, result("1.2.0", WRONG, host=MAC)])
    assert others.dtypes == ("float16", "int32")
    assert wrong.lines[0].verdict == (
        "fails: values differ from the CPU's (measured), on Apple M1, macOS 15; "
        "but placed on GPU (simulated; values not checked)"
    )

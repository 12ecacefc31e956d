"""What is offered to mend a failure, and which upgrade is advised."""

from dataclasses import replace

import pytest

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.advice.remedies import NOT_ON_A_MAC
from opmatrix.analysis.advice.upgrades import destinations_for, safe_upgrade
from opmatrix.analysis.faults import all_faults
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.usage import users_by_op
from opmatrix.model import MetalfixResult, Outcome, Workaround
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.reader import open_results
from tests.answers.made import (
    CRASH,
    ERROR,
    FAIL,
    FALLBACK,
    MAC,
    PASS,
    VIRTUAL_MAC,
    WRONG,
    emulated,
    misplaced,
    result,
    stored,
)

MENDED = replace(FAIL, metalfix=MetalfixResult("fallback", "no-kernel"))
UNMENDED = replace(FAIL, metalfix=MetalfixResult("fail", "wrong-result"))
ON_CPU = Workaround("workaround-cpu", "Use the CPU.", ("default",))
ANYWHERE = {stack.id: f"install {stack.id}" for stack in all_stacks()}


def offers(results, *workarounds):
    summary = Summary(results, workarounds)
    return summary.offers(summary.rulings)


def upgrade(results, destinations=ANYWHERE):
    summary = Summary(results)
    found = summary.upgrade(summary.cells[results[0].setting.stack].failures, destinations)
    return found and found.stack


def test_metalfix_comes_first_and_says_for_each_stack_what_it_mends():
    results = [result(stack, MENDED) for stack in ("0.4.0", "0.5.0")]
    results += [result("0.3.0", UNMENDED), result("0.2.0", FAIL), result("0.5.0", UNMENDED, dtype="float64")]
    first, second = offers([*results, result("0.5.0", FALLBACK, variant="workaround-cpu")], ON_CPU)
    assert (first.is_metalfix, first.stacks, second.advice) == (True, ("0.4.0", "0.5.0"), "Use the CPU.")
    assert first.extents == (
        "On 0.5.0 it mends default in float32, but not default in float64 (simulated).",
        "On 0.4.0 it mends default in float32 (simulated).",
        "On 0.3.0 it does not mend default in float32 (simulated).",
    )
    assert NOT_ON_A_MAC in first.sentence


def test_metalfix_is_not_said_to_mend_what_still_fails_in_one_mode():
    assert offers([result("1.2.0", MENDED, mode="eager"), result("1.2.0", UNMENDED)]) == []


def test_only_a_measurement_says_that_metalfix_ran_on_a_mac():
    (offer,) = offers([result("1.2.0", MENDED, host=MAC)])
    assert NOT_ON_A_MAC not in offer.sentence and offer.evidence == "measured"


def test_the_strongest_rerun_of_the_same_failure_decides_whether_metalfix_mends_it():
    assert offers([result("1.2.0", MENDED), emulated("1.2.0", UNMENDED)]) == []
    assert offers([result("1.2.0", MENDED), emulated("1.2.0", CRASH)]) == []
    unfinished = emulated("1.2.0", replace(FAIL, metalfix=MetalfixResult("error", "emulator")))
    assert [offer.evidence for offer in offers([result("1.2.0", MENDED), unfinished])] == ["simulated"]


def test_a_simulated_workaround_does_not_vouch_for_values():
    results = [emulated("1.2.0", WRONG), result("1.2.0", PASS, variant="workaround-cpu")]
    assert offers(results, ON_CPU) == []
    results.append(emulated("1.2.0", PASS, variant="workaround-cpu"))
    assert [offer.evidence for offer in offers(results, ON_CPU)] == ["emulated"]


def test_a_workaround_is_offered_only_where_it_ran_and_was_needed():
    results = [result(stack, FAIL) for stack in ("0.4.0", "0.5.0", "0.5.1", "0.6.0")] + [
        result("1.2.0", PASS)
    ]
    tried = {"0.4.0": FAIL, "0.5.0": FALLBACK, "0.5.1": ERROR, "1.2.0": PASS}
    results += [result(stack, outcome, variant="workaround-cpu") for stack, outcome in tried.items()]
    assert [offer.stacks for offer in offers(results, ON_CPU)] == [("0.5.0",)]


def test_a_workaround_mends_another_dtype_only_if_it_is_a_change_of_dtype():
    narrower = Workaround("workaround-float32", "Use float32.", ("default",), changes_dtype=True)
    results = [result("1.2.0", PASS), result("1.2.0", FAIL, dtype="float64")]
    results += [result("1.2.0", PASS, variant=one.variant) for one in (ON_CPU, narrower)]
    assert [offer.advice for offer in offers(results, ON_CPU, narrower)] == ["Use float32."]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([result("0.5.1", PASS), result("0.6.0", PASS), result("1.2.0", FAIL)], "0.6.0"),
        ([result("0.5.1", PASS), emulated("0.5.1", WRONG)], None),
        ([emulated("0.6.0", PASS), result("1.2.0", PASS)], "0.6.0"),
        ([emulated("1.2.0", PASS), emulated("1.2.0", WRONG, variant="gradient")], None),
        ([result("1.2.0", ERROR)], None),
    ],
)
def test_an_upgrade_goes_to_the_newest_stack_that_is_known_to_be_safe(later, expected):
    assert upgrade([result("0.5.0", FAIL), *later]) == expected


def test_wrong_values_count_as_gone_only_by_evidence_as_strong_as_that_which_found_them():
    found = result("1.1.0", WRONG, host=MAC)
    for weaker in (result("1.2.0", PASS), emulated("1.2.0", PASS), result("1.2.0", PASS, host=VIRTUAL_MAC)):
        assert upgrade([found, weaker]) is None
    assert upgrade([found, result("1.2.0", PASS, host=MAC)]) == "1.2.0"


def test_no_upgrade_leads_to_a_stack_on_which_dense_is_wrong_or_that_does_not_install(tmp_path):
    results = [
        result("0.5.0", FAIL),
        *(emulated(stack, PASS) for stack in ("0.8.0", "1.1.0-keras3", "1.2.0")),
    ]
    with open_results(stored([emulated("1.2.0", WRONG, probe="layers/Dense")], tmp_path)) as store:
        assert upgrade(results, destinations_for(store)) == "1.1.0-keras3"
        assert upgrade(results, destinations_for(store, "x86_64")) == "0.8.0"


def test_a_program_is_sent_only_where_all_that_it_uses_has_a_verdict_and_no_fault(tmp_path):
    results = [emulated(stack, PASS, probe="ops/Sin") for stack in ("0.6.0", "0.8.0", "1.1.0", "1.2.0")]
    results += [emulated(stack, PASS) for stack in ("0.6.0", "0.8.0", "1.1.0")]
    (dropped_relu,) = [fault for fault in all_faults() if fault.id == "fused-matmul-drops-activation"]
    with open_results(stored(results, tmp_path)) as store:
        assert safe_upgrade(store, "0.5.0", ops=["Sin"]) == "1.2.0"
        assert safe_upgrade(store, "0.5.0", ["layers/Example"], ["Sin"]) == "1.1.0"
        assert safe_upgrade(store, "0.5.0", ops=["Sin"], faults=[dropped_relu]) == "0.8.0"
        assert safe_upgrade(store, "0.5.0", ops=["Sin", "MatMul", "BiasAdd", "Relu"]) == "0.8.0"
        assert safe_upgrade(store, "0.5.0", ops=["Unknown"]) is None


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

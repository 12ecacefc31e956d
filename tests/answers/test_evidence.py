"""Which result speaks for a case, what is offered to mend it, and what a change is credited to."""

from dataclasses import replace

import pytest

from opmatrix.analysis.advice.remedies import NOT_ON_A_MAC, offers, upgrades
from opmatrix.analysis.grades import cell, cells, ordinary
from opmatrix.analysis.history.credit import credit, credit_between
from opmatrix.analysis.history.kernel_history import kernel_fix, kernel_notes, kernel_sentence
from opmatrix.analysis.history.since import answers
from opmatrix.analysis.wording import describe_cell, release_ranges
from opmatrix.model import MetalfixResult, Outcome, Workaround
from opmatrix.stacks.catalog import all_stacks
from opmatrix.wheels.tables import releases
from tests.answers.made import FALLBACK, MAC, OLD_MAC, PASS, VIRTUAL_MAC, WRONG, XLA, misplaced, result

FAIL = misplaced("RngReadAndSkip")
CRASH = Outcome("fail", "crash")
MENDED, UNMENDED = MetalfixResult("fallback", "no-kernel"), MetalfixResult("fail", "wrong-result")


def emulated(stack, outcome, **options):
    return result(stack, outcome, evidence="emulated", **options)


def test_an_emulated_pass_says_what_it_cannot_show():
    both = [result("1.2.0", PASS), emulated("1.2.0", PASS)]
    assert describe_cell(cell(both)) == "Apple's code gives the CPU's values (emulated; Metal itself not run)"
    assert str(answers(both)[0]) == (
        "Apple's code gives the CPU's values on 1.2.0 (emulated, 1 release; Metal itself not run)."
    )


def test_a_fault_that_the_emulator_finds_fails_the_cell_without_a_disagreement():
    found = cell([result("1.2.0", PASS), emulated("1.2.0", WRONG)])
    assert describe_cell(found) == "fails: values differ from the CPU's (emulated)"


@pytest.mark.parametrize("outcome", [PASS, FALLBACK, FAIL])
def test_an_emulator_error_never_hides_the_simulated_verdict(outcome):
    results = [emulated("1.2.0", Outcome("error", "emulator")), result("1.2.0", outcome)]
    found = cell(results)
    assert (found.status, found.evidence, found.disagreements) == (outcome.status, "simulated", ())
    assert [answer.evidence for answer in answers(results)] == ["simulated"]


@pytest.mark.parametrize(
    ("on_virtual", "other", "expected"),
    [
        (
            FAIL,
            result("1.2.0", PASS),
            "fails: an op with no GPU kernel is tied to a variable on the GPU (measured on",
        ),
        (PASS, result("1.2.0", FAIL), "placed on GPU (measured on a virtual GPU; values not checked)"),
        (WRONG, result("1.2.0", PASS), "placed on GPU (simulated"),
        (PASS, emulated("1.2.0", WRONG), "fails: values differ from the CPU's (emulated)"),
        (FAIL, result("1.2.0", PASS, host=OLD_MAC), "runs on GPU (measured)"),
        (CRASH, result("1.2.0", PASS, host=MAC), "runs on GPU (measured)"),
    ],
)
def test_a_virtual_gpu_counts_for_placement_only_and_yields_to_a_real_chip(on_virtual, other, expected):
    assert describe_cell(cell([result("1.2.0", on_virtual, host=VIRTUAL_MAC), other])).startswith(expected)


def test_a_virtual_gpu_shows_neither_a_crash_nor_that_one_is_gone():
    crash = [result("1.2.0", CRASH, host=VIRTUAL_MAC)]
    assert (cell(crash).status, answers(crash)) == ("error", [])
    assert upgrades([result("1.1.0", CRASH, host=MAC), result("1.2.0", PASS, host=VIRTUAL_MAC)]) == {}


def test_an_old_macos_does_not_outrank_a_newer_one():
    found = cell([result("1.2.0", CRASH, host=OLD_MAC), result("1.2.0", PASS, host=MAC)])
    assert (found.status, [one.other.setting.host for one in found.disagreements]) == ("pass", [OLD_MAC])


def test_being_a_workaround_does_not_depend_on_the_variants_name():
    results = [result("1.2.0", PASS), result("1.2.0", FALLBACK, variant="on-cpu", is_workaround=True)]
    assert cells(results)["1.2.0"].status == "pass"
    results.append(result("1.2.0", FAIL, variant="workaround-in-name-only", is_workaround=False))
    assert cells(results)["1.2.0"].status == "fail"


def test_the_ordinary_call_is_the_default_variant_in_a_dtype_that_applies():
    skipped = result("1.2.0", Outcome("skip", "unsupported-on-cpu"))
    integers, other = (
        result("1.2.0", PASS, dtype="int32"),
        result("1.2.0", FAIL, variant="big", dtype="int32"),
    )
    assert ordinary([other, skipped, integers]) == [integers]


def test_a_range_does_not_hide_a_releases_second_stack():
    assert release_ranges([stack.id for stack in all_stacks()]) == "0.1.0 to 1.2.0"
    assert release_ranges(releases()) == "0.1.0 to 1.1.0, 1.2.0"
    assert release_ranges(releases(), known=releases()) == "0.1.0 to 1.2.0"


def test_the_sentence_names_each_variant_that_fails_today():
    results = [result(stack, PASS) for stack in ("1.1.0", "1.2.0")] + [
        result("1.1.0", FAIL, variant="seeded")
    ]
    assert answers(results)[0].sentence.endswith("; some other cases failed up to 1.1.0")
    results += [result("1.2.0", XLA, variant=variant) for variant in ("groups", "dilated")]
    assert answers(results)[0].sentence.endswith("; fails with dilated and groups")


def test_metalfix_is_offered_first_where_it_ran():
    results = [result(stack, replace(FAIL, metalfix=MENDED)) for stack in ("0.4.0", "0.5.0")]
    results += [result("0.3.0", replace(FAIL, metalfix=UNMENDED)), result("0.2.0", FAIL)]
    results.append(result("0.5.0", FALLBACK, variant="workaround-cpu"))
    first, second = offers(results, [Workaround("workaround-cpu", "Use the CPU.", ("default",))])
    assert (first.is_metalfix, first.stacks, second.advice) == (True, ("0.4.0", "0.5.0"), "Use the CPU.")
    assert "import metalfix" in first.sentence and NOT_ON_A_MAC in first.sentence


def test_only_a_measurement_says_that_metalfix_ran_on_a_mac():
    (offer,) = offers([result("1.2.0", replace(FAIL, metalfix=MENDED), host=MAC)], [])
    assert NOT_ON_A_MAC not in offer.advice and offer.evidence == "measured"


def test_the_strongest_rerun_decides_whether_metalfix_mends_a_case():
    results = [
        result("1.2.0", replace(FAIL, metalfix=MENDED), dtype=dtype) for dtype in ("float32", "float64")
    ]
    (offer,) = offers([*results, emulated("1.2.0", replace(FAIL, metalfix=UNMENDED), dtype="float64")], [])
    assert offer.dtypes == ("float32",) and "It does not mend default in float64." in offer.advice
    unfinished = emulated("1.2.0", replace(FAIL, metalfix=MetalfixResult("error", "emulator")))
    assert [offer.evidence for offer in offers([results[0], unfinished], [])] == ["simulated"]


def test_a_simulated_workaround_does_not_vouch_for_values():
    workaround = [Workaround("workaround-eager", "Run it eagerly.", ("default",))]
    results = [emulated("1.2.0", WRONG), result("1.2.0", PASS, variant="workaround-eager")]
    assert offers(results, workaround) == []
    results.append(emulated("1.2.0", PASS, variant="workaround-eager"))
    assert [offer.evidence for offer in offers(results, workaround)] == ["emulated"]


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        (result("0.5.0", FAIL), result("0.5.1", PASS), "tensorflow-metal 0.5.1 made this change."),
        (
            result("0.6.0", misplaced("ResourceApplyAdamWithAmsgrad", "float32")),
            result("0.7.0", PASS),
            "tensorflow-metal 0.7.0 made this change.",
        ),
        (
            result("0.5.1", misplaced("ResourceApplyAdamWithAmsgrad", "float32")),
            result("0.8.0", PASS),
            "tensorflow-metal (0.5.1 to 0.8.0) made this change.",
        ),
        (
            result("1.1.0", misplaced("AssignAddVariableOp", "float64")),
            result("1.2.0", PASS),
            "TensorFlow (2.14.0 to 2.18.1) made this change, not the plugin.",
        ),
        (
            result("0.6.0", PASS),
            result("0.7.0", XLA),
            "TensorFlow (2.10.0 to 2.11.0) or Keras (2.10.0 to 2.11.0) made this change, not the plugin.",
        ),
        (
            result("1.1.0", WRONG, host=MAC),
            result("1.2.0", PASS, host=MAC),
            "The results cannot tell whether",
        ),
    ],
)
def test_a_change_is_credited_to_the_part_that_made_it(before, after, sentence):
    assert credit(before, after).startswith(sentence)


def test_a_stack_in_between_settles_the_credit():
    outcomes = {"1.1.0": WRONG, "1.1.0-keras3": PASS, "1.2.0": PASS}
    timeline = {stack: result(stack, outcome, host=MAC) for stack, outcome in outcomes.items()}
    assert credit_between(timeline, "1.1.0", "1.2.0").endswith("made this change, not the plugin.")
    (answer,) = answers(timeline.values())
    assert answer.since == "1.1.0-keras3" and "TensorFlow (2.14.0 to 2.17.1)" in answer.credits[0]


@pytest.mark.parametrize(("failed_on", "opening"), [("0.7.1", "From 0.8.0 it"), ("0.5.0", "By 0.8.0 it")])
def test_a_change_is_dated_to_one_release_only_if_the_release_before_was_run(failed_on, opening):
    (answer,) = answers([result(failed_on, FAIL, host=MAC), result("0.8.0", PASS, host=MAC)])
    assert answer.credits[0].startswith(f"{opening} no longer fails")


def test_a_kernel_that_tensorflow_supplies_is_not_credited_to_the_plugin():
    fix = kernel_fix("AssignAddVariableOp", "complex64")
    assert (fix.stack.id, fix.part) == ("1.1.0-keras3", "TensorFlow 2.17.1")
    assert "itself supplies a GPU kernel" in kernel_notes("Reshape", None)[0]
    assert "TensorFlow 2.7.0 itself supplied a GPU kernel" in kernel_sentence("TensorListStack")


@pytest.mark.parametrize(("other_now", "has_ended"), [(WRONG, False), (PASS, True)])
def test_other_cases_are_said_to_have_stopped_failing_only_if_they_did(other_now, has_ended):
    usual = [emulated("1.1.0", PASS), emulated("1.2.0", WRONG)]
    other = [emulated("1.1.0", WRONG, variant="gradient"), emulated("1.2.0", other_now, variant="gradient")]
    (answer,) = answers(usual + other)
    assert ("some other cases failed up to 1.1.0" in answer.sentence) == has_ended

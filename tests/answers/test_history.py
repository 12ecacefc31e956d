"""A probe's story over the releases, and what a change is credited to."""

import pytest

from opmatrix.analysis.cells import cells
from opmatrix.analysis.history.credit import credit_between
from opmatrix.analysis.history.kernel_history import kernel_fix, kernel_notes, kernel_sentence
from opmatrix.analysis.history.since import story
from opmatrix.analysis.rule import decide
from opmatrix.model import Outcome
from tests.answers.made import ERROR, FAIL, FALLBACK, PASS, WRONG, XLA, emulated, misplaced, result


def told(outcomes):
    return story(cells([emulated(stack, outcome) for stack, outcome in outcomes.items()]))


def credit(outcomes, before, after, make=emulated):
    rulings = decide([make(stack, outcome) for stack, outcome in outcomes.items()])
    return credit_between({ruling.stack: ruling for ruling in rulings}, before, after)


def test_the_sentence_for_a_fix():
    found = told({"1.2.0": PASS, "0.3.0": FAIL, "0.5.0": FAIL, "0.5.1": PASS})
    assert str(found) == "Stops up to 0.5.0; is right from 0.5.1 (emulated, 4 releases)."


def test_an_error_that_turns_into_wrong_values_is_never_said_to_run():
    outcomes = {"0.4.0": FAIL, "0.5.0": FAIL, "0.5.1": WRONG, "1.1.0": WRONG, "1.1.0-keras3": FALLBACK}
    found = told(outcomes | {"1.2.0": FALLBACK, "1.2.0-tf-keras": WRONG, "1.2.0-tf2.19": FALLBACK})
    assert found.sentence == (
        "With Keras 2, stops up to 0.5.0; gives wrong values from 0.5.1. "
        "With Keras 3, runs on the CPU in every release tested"
    )


def test_the_story_follows_the_deciding_evidence_of_each_stack():
    results = [result("1.1.0", PASS), result("1.2.0", PASS), emulated("1.2.0", WRONG)]
    assert str(story(cells(results))) == (
        "Is on the GPU, not checked, on 1.1.0; gives wrong values on 1.2.0 "
        "(emulated and simulated, 2 releases)."
    )


def test_the_story_says_when_the_api_has_gone():
    found = told({"1.1.0": PASS, "1.2.0": Outcome("skip", "absent")})
    assert found.sentence == "Is right on 1.1.0. It no longer exists on 1.2.0"


def test_errors_give_no_story():
    assert told({"1.2.0": ERROR}) is None


@pytest.mark.parametrize(("failed_on", "opening"), [("0.7.1", "On 0.8.0 it"), ("0.5.0", "By 0.8.0 it")])
def test_a_change_is_dated_to_one_release_only_if_the_release_before_was_run(failed_on, opening):
    assert told({failed_on: FAIL, "0.8.0": PASS}).credits[0].startswith(f"{opening} is right.")


AMSGRAD = misplaced("ResourceApplyAdamWithAmsgrad", "float32")


@pytest.mark.parametrize(
    ("outcomes", "sentence"),
    [
        ({"0.5.0": FAIL, "0.5.1": PASS}, "tensorflow-metal 0.5.1 made this change."),
        ({"0.6.0": AMSGRAD, "0.7.0": PASS}, "tensorflow-metal 0.7.0 made this change."),
        ({"0.5.1": AMSGRAD, "0.8.0": PASS}, "tensorflow-metal (0.5.1 to 0.8.0) made this change."),
        (
            {"1.1.0": misplaced("AssignAddVariableOp", "float64"), "1.2.0": PASS},
            "TensorFlow (2.14.0 to 2.18.1) made this change, not the plugin.",
        ),
        (
            {"0.6.0": PASS, "0.7.0": XLA},
            "TensorFlow (2.10.0 to 2.11.0) or Keras (2.10.0 to 2.11.0) made this change, not the plugin.",
        ),
        ({"1.1.0": WRONG, "1.2.0": PASS}, "The results cannot tell whether"),
    ],
)
def test_a_change_is_credited_to_the_part_that_made_it(outcomes, sentence):
    assert credit(outcomes, *outcomes, make=result).sentence.startswith(sentence)


@pytest.mark.parametrize(
    ("outcomes", "part"),
    [
        ({"1.2.0": PASS, "1.2.0-tf2.19": XLA}, "TensorFlow or Keras"),
        # An older TensorFlow with the newer Keras has the failure too, or lacks it.
        ({"1.2.0": PASS, "1.2.0-tf2.19": XLA, "1.2.0-tf2.16": XLA}, "Keras"),
        ({"1.2.0-tf2.16": PASS, "1.2.0-tf2.19": XLA}, "TensorFlow"),
        ({"1.2.0-tf-keras": PASS, "1.2.0-tf2.19": XLA}, "Keras"),
        ({"1.1.0": WRONG, "1.2.0": PASS, "1.1.0-keras3": PASS}, "TensorFlow or Keras"),
    ],
)
def test_stacks_of_one_release_tell_keras_from_tensorflow(outcomes, part):
    assert credit(outcomes, *list(outcomes)[:2]).part == part


def test_a_kernel_that_tensorflow_supplies_is_not_credited_to_the_plugin():
    fix = kernel_fix("AssignAddVariableOp", "complex64")
    assert (
        fix.part.startswith("TensorFlow 2.1") and fix.previous.tensorflow_minor < fix.stack.tensorflow_minor
    )
    assert "itself supplies a GPU kernel" in kernel_notes("Reshape", None)[0]
    assert "TensorFlow 2.7.0 itself supplied a GPU kernel" in kernel_sentence("TensorListStack")

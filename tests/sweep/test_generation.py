"""The programs that strategies write, from the op definitions of a real TensorFlow."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.model import Status
from opmatrix.stacks.catalog import all_stacks
from opmatrix.sweep import generation
from opmatrix.sweep.programs import script
from opmatrix.sweep.strategies import SUBJECTS
from opmatrix.wheels import tables

# TensorFlow has retired the first, no node matches the second's kernel, and the pass never makes the third.
CANNOT_RUN = {"TopK", "InTopK", "_FusedBatchNormEx"}


def test_every_op_that_any_release_has_a_kernel_for_is_swept():
    ops = {kernel.op for stack in all_stacks() for kernel in tables.plugin_kernels(stack.metal, stack.python)}
    # One graph reaches both halves of ParallelConcat.
    assert ops - {subject.op for subject in SUBJECTS.values()} == {*CANNOT_RUN, "_ParallelConcatStart"}


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(SUBJECTS)), st.integers())
def test_a_program_is_python_and_its_stored_choices_build_it_again(driver, subject, seed):
    program = driver.builder.build(subject, {}, random.Random(seed).randrange)
    compile(script([program]), subject, "exec")
    assert driver.builder.build(subject, json.loads(json.dumps(program.unusual))).key == program.key


def test_stored_choices_cannot_put_text_into_a_program(driver):
    ordinary = driver.builder.build("Conv2D", {})
    foreign = dict.fromkeys(ordinary.made, '"); print("')
    assert driver.builder.build("Conv2D", foreign).key == ordinary.key


def test_the_walk_takes_each_choice_to_its_boundaries_one_at_a_time(driver):
    ordinary, *others = (step.program for step in generation.walk(driver.builder, "Sum"))
    assert not ordinary.unusual and {len(program.unusual) for program in others} == {1}
    changes = {change for program in others for change in program.unusual.items()}
    assert {("x rank", rank) for rank in (0, 1, 3, 4, 5, 6)} <= changes
    assert {("x size 0", 0), ("x size 0", 1), ("axis 0", -1), ("keep_dims", True)} <= changes
    assert {("Tidx", "int64"), ("dtype", "bfloat16"), ("way", "gradient"), ("way", "graph")} <= changes


def test_a_seed_decides_the_draws_and_each_is_followed_by_small_changes(driver):
    def draws(seed):
        return list(generation.drawn(driver.builder, "MatMul", 30, random.Random(seed)))

    assert draws(1) == draws(1) != draws(2)
    changed = [step for step in draws(1) if step.after]
    assert len(changed) >= 20
    for program, earlier in changed:
        # A choice that no longer fits falls back to its ordinary value.
        assert len(program.unusual.items() - earlier.made.items()) <= 1 and program.made != earlier.made


def test_shrinking_keeps_only_the_choices_that_the_failure_needs(driver):
    choices = {"dtype": "float16", "rows": 17, "terms": 0, "columns": 1, "transpose_a": True, "seed": 3}
    program = driver.builder.build("MatMul", choices)
    assert program.unusual == choices

    def fails(programs):
        return programs[0].made["terms"] == 0 and programs[0].made["transpose_a"]

    (smallest,) = generation.shrunk(driver.builder, [program], fails)
    assert smallest.unusual == {"terms": 0, "transpose_a": True}


@pytest.mark.parametrize(
    "choices",
    [{"data_format": "NCHW"}, {"dilation height": 2, "groups": 2}, {"dtype": "bfloat16", "padding": "SAME"}],
)
@pytest.mark.parametrize("op", ["Conv2DBackpropFilter", "Conv2DBackpropInput"])
def test_what_the_cpus_kernel_refuses_is_compared_in_another_form(driver, op, choices):
    program = driver.builder.build(op, choices)
    assert program.unusual == choices
    outcome = driver.trials.run(program)
    assert (outcome.status, outcome.emulated_kernels) == (Status.PASS, (op,))


def test_a_call_that_the_cpu_refuses_is_not_counted(driver):
    program = driver.builder.build("ResizeBilinear", {"align_corners": True, "half_pixel_centers": True})
    assert driver.trials.run(program).status == Status.SKIP


@pytest.mark.exhaustive
@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_ordinary_call_of_every_subject_reaches_a_verdict(driver, subject):
    assert driver.trials.afresh(driver.builder.build(subject, {})).status in (Status.PASS, Status.FAIL)

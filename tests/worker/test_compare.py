import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.worker.api import Close
from opmatrix.worker.judge.compare import value_difference

FLOATS = ["float16", "float32", "float64"]
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def sample(seed, dtype):
    return np.random.default_rng(seed).uniform(0.2, 30, (5, 7)).astype(dtype)


@seeded
@given(st.integers(0, 999), st.sampled_from(FLOATS), st.integers(-4, 4))
def test_a_few_units_in_the_last_place_are_no_difference(seed, dtype, units):
    cpu = sample(seed, dtype)
    assert value_difference([cpu], [(cpu + units * np.spacing(cpu)).astype(dtype)], Close()) is None


@seeded
@given(st.integers(0, 999), st.sampled_from(FLOATS), st.sampled_from([0, np.nan, np.inf, -1]))
def test_one_wrong_element_is_found_and_named(seed, dtype, value):
    cpu = sample(seed, dtype)
    gpu = cpu.copy()
    gpu[3, 4] = value
    assert "1 of 35 elements. At [3, 4]" in value_difference([cpu], [gpu], Close())


def test_a_huge_element_does_not_excuse_the_others():
    cpu = np.array([1e12, 1, 2, 3], "float32")
    assert value_difference([cpu], [cpu + np.float32(0.01)], Close())


def test_float32_is_not_judged_at_half_precision_unless_half_precision_went_in():
    cpu = sample(0, "float32")
    gpu = cpu * np.float32(1.002)
    assert value_difference([cpu], [gpu], Close())
    assert value_difference([cpu], [gpu], Close(), "float16") is None
    assert value_difference([cpu], [gpu], Close(precision="float16")) is None


@pytest.mark.parametrize(
    ("cpu", "gpu", "words"),
    [
        ([np.array([10**9])], [np.array([10**9 + 1])], "differs"),
        ([np.array(True)], [np.array(False)], "differs"),
        ([np.array([1 + 1j], "complex64")], [np.array([1 - 1j], "complex64")], "differs"),
        ([np.zeros((2, 1))], [np.zeros(2)], "float64[2] on the GPU"),
        ([np.zeros(2)], [np.zeros(2, "float32")], "float32[2] on the GPU"),
        ([np.zeros(2)], [], "gave 0 outputs"),
    ],
)
def test_exact_types_shapes_and_dtypes_must_match(cpu, gpu, words):
    assert words in value_difference(cpu, gpu, Close())


def test_matching_special_values_and_empty_outputs_agree():
    outputs = [np.array([np.nan, np.inf, -np.inf, 0], "float32"), np.zeros((0, 3))]
    assert value_difference(outputs, outputs, Close()) is None


def dense(x, weights):
    return np.maximum(x @ weights, 0)


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1, 1e6])
def test_a_forgotten_relu_is_found_at_any_size(size):
    random = np.random.default_rng(0)
    inputs = [(random.normal(size=(8, 4)) * size).astype("f4"), random.normal(size=(4, 8)).astype("f4")]
    cpu, forgetful = dense(*inputs), inputs[0] @ inputs[1]
    assert value_difference([cpu], [forgetful], inputs=inputs, rerun=lambda values: [dense(*values)])


@seeded
@given(st.integers(0, 999), st.sampled_from([1e-12, 1, 1e7]), st.sampled_from([1, 50]))
def test_terms_that_cancel_raise_no_alarm(seed, size, columns):
    x = np.random.default_rng(seed).normal(size=(300, columns))
    x = ((x - x.mean(0)) * size).astype("f4")
    forwards, backwards = np.cumsum(x, 0)[-1], np.cumsum(x[::-1], 0)[-1]
    judged = {"inputs": [x], "rerun": lambda values: [np.cumsum(values[0], 0)[-1]]}
    assert value_difference([forwards], [backwards], **judged) is None
    assert value_difference([forwards], [backwards + np.float32(size / 20)], **judged)


def test_a_step_that_jumps_when_its_input_is_nudged_excuses_nothing():
    x = np.arange(1, 9, dtype="f4")
    assert value_difference([x], [x - 1], inputs=[x], rerun=lambda values: [np.floor(values[0])])


def test_one_wrong_element_of_a_large_tensor_is_found():
    cpu = np.random.default_rng(0).normal(size=(700, 301)).astype("f4")
    gpu = cpu * np.float32(1 + 1e-6)
    gpu[699, 17] += 0.01
    assert "1 of 210700 elements. At [699, 17]" in value_difference([cpu], [gpu], inputs=[cpu])

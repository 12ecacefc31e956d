"""Apple's real kernels on the model of Metal, for each way in which they reach the GPU."""

import dataclasses

import numpy as np
import pytest

from opmatrix.analysis.faults import fault_behind
from opmatrix.emulator.errors import Gap, Unsound
from opmatrix.emulator.metal import graph, open_behaviour
from opmatrix.emulator.metal.operations import OPERATIONS
from opmatrix.emulator.tensorflow_api import Input, Output, Variable, data_type
from opmatrix.model import Reason
from tests.metal import inputs as a
from tests.metal.examples import EXAMPLES
from tests.metal.test_operations import assert_agrees

ADDITION = "additionWithPrimaryTensor:secondaryTensor:name:"
INT32 = data_type(np.int32)
PRODUCT = {"transpose_a": False, "transpose_b": True}


@pytest.fixture(scope="module")
def plugin(load_plugin):
    return load_plugin("1.2.0")


def launch(plugin, op, inputs, attributes=None, dtype=np.float32, outputs=1):
    kernel = plugin.create_kernel(op, {"T": data_type(dtype), **(attributes or {})})
    given = [Input(name, value) for name, value in inputs.items()]
    return kernel.compute(given, [Output(f"output{number}", data_type(dtype)) for number in range(outputs)])


def momentum_step(plugin, nesterov=False):
    variables = {"var": Variable(a.x), "accum": Variable(a.y)}
    inputs = {**variables, "lr": a.rate, "grad": a.z, "momentum": a.beta1}
    options = {"use_locking": False, "use_nesterov": nesterov}
    return variables, launch(plugin, "ResourceApplyKerasMomentum", inputs, options, outputs=0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("AddV2", {"x": a.x, "y": a.row}, {}, a.x + a.row),
        ("MatMul", {"a": a.rows, "b": a.x[0]}, PRODUCT, a.rows @ a.x[0].T),
        ("Transpose", {"x": a.x, "perm": a.distinct_picks}, {"Tperm": INT32}, a.x.transpose(2, 0, 1)),
        (
            "Slice",
            {"input": a.x, "begin": np.int32([1, 0, 1]), "size": np.int32([1, 2, 3])},
            {"Index": INT32},
            a.x[1:, :2, 1:],
        ),
        (
            "Pad",
            {"input": a.x, "paddings": a.coordinates},
            {"Tpaddings": INT32},
            np.pad(a.x, a.coordinates),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_kernel_gives_the_values_of_numpy(plugin, op, inputs, attributes, expected):
    np.testing.assert_allclose(launch(plugin, op, inputs, attributes).outputs[0], expected, rtol=1e-5)


def test_a_private_class_computes_and_marks_its_result(plugin):
    variables, result = momentum_step(plugin)
    np.testing.assert_allclose(variables["var"].value, a.x + a.y * a.beta1 - a.rate * a.z, atol=1e-6)
    assert open_behaviour(result.operations) == ("the private class MPSKernelDAG",)


def test_a_private_graph_that_borrows_a_tensor_of_another_is_unsound(plugin):
    with pytest.raises(Unsound, match="not fed one of its placeholders"):
        momentum_step(plugin, nesterov=True)


def test_a_fill_past_the_end_of_a_buffer_is_marked_and_stays_inside(plugin):
    gradient = np.ones((2, 5), np.float16)
    result = launch(plugin, "BiasAddGrad", {"out_backprop": gradient}, {"data_format": b"NHWC"}, np.float16)
    assert result.outputs[0].tolist() == [2] * 5
    assert open_behaviour(result.operations) == ("a fill that reaches past the end of its buffer",)


def test_a_graph_that_reads_what_it_overwrites_is_marked(load_plugin):
    """This release adds `accum` to `var` in the very run that updates `accum`."""
    _, result = momentum_step(load_plugin("0.6.0"))
    assert open_behaviour(result.operations) == ("whether a graph reads an input before it overwrites it",)


def test_an_update_that_reads_only_the_new_value_is_not_marked(plugin):
    inputs = {"var": Variable(a.x), "accum": Variable(a.positive), "lr": a.rate, "grad": a.z}
    result = launch(
        plugin, "ResourceApplyAdagrad", inputs, {"use_locking": False, "update_slots": True}, outputs=0
    )
    assert result.operations[-1].count(",") == 1
    assert not open_behaviour(result.operations)


@pytest.mark.parametrize(
    ("op", "variables", "arguments"),
    [
        ("ApplyAdadelta", 3, (a.rate, a.beta1, a.epsilon, a.z)),
        ("ApplyAdagrad", 2, (a.rate, a.z)),
        ("ApplyAdagradV2", 2, (a.rate, a.epsilon, a.z)),
        ("ApplyAdam", 3, (a.beta1_power, a.beta2_power, a.rate, a.beta1, a.beta2, a.epsilon, a.z)),
        ("ApplyCenteredRMSProp", 4, (a.rate, a.beta1, a.beta2, a.epsilon, a.z)),
        ("ApplyGradientDescent", 1, (a.rate, a.z)),
        ("ApplyRMSProp", 3, (a.rate, a.beta1, a.beta2, a.epsilon, a.z)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_update_of_reference_variables_agrees_with_that_of_resources(plugin, op, variables, arguments):
    updated = []
    for name, is_ref in [(op, True), (f"Resource{op}", False)]:
        given = [Variable(a.positive / (a.positive + 1), is_ref) for _ in range(variables)]
        inputs = {f"input{number}": value for number, value in enumerate([*given, *arguments])}
        options = {"use_locking": False, "use_nesterov": False, "update_slots": True}
        result = launch(plugin, name, inputs, options, outputs=int(is_ref))
        assert result.forwarded_refs == ({0: 0} if is_ref else {})
        assert given[0].changed
        updated.append([variable.value for variable in given])
    assert np.isfinite(updated).all()
    np.testing.assert_array_equal(*updated)


def test_the_retired_top_k_gives_the_largest_values(plugin):
    """No probe reaches this kernel, since TensorFlow refuses the op in today's graphs."""
    kernel = plugin.create_kernel("TopK", {"T": data_type(np.float32), "k": 2, "sorted": True})
    outputs = [Output("values", data_type(np.float32)), Output("indices", INT32)]
    values, indices = kernel.compute([Input("input", np.float32([[1, 4, 2], [9, 3, 5]]))], outputs).outputs
    assert (values.tolist(), indices.tolist()) == ([[4, 2], [9, 5]], [[1, 2], [0, 2]])


def test_fused_batch_norm_applies_its_activation(plugin):
    """No probe reaches this kernel, since the graph pass has no rule that produces it."""
    image, ones = np.linspace(-2, 2, 16, dtype=np.float32).reshape(1, 2, 2, 4), np.ones(4, np.float32)
    inputs = {"x": image, "scale": 3 * ones, "offset": ones, "mean": ones / 2, "variance": 3.5 * ones}
    attributes = {
        "U": data_type(np.float32), "epsilon": 0.5, "exponential_avg_factor": 1.0, "num_side_inputs": 0,
        "activation_mode": b"Relu", "data_format": b"NHWC", "is_training": False,
    }  # fmt: skip
    result = launch(plugin, "_FusedBatchNormEx", inputs, attributes, outputs=6)
    np.testing.assert_allclose(result.outputs[0], np.maximum(3 * (image - 0.5) / 2 + 1, 0), atol=1e-6)


@pytest.mark.exhaustive
def test_the_oldest_releases_multiply_matrices_without_a_graph(load_plugin):
    result = launch(load_plugin("0.2.0"), "MatMul", {"a": a.rows, "b": a.x[0]}, PRODUCT)
    np.testing.assert_allclose(result.outputs[0], a.rows @ a.x[0].T, rtol=1e-5)
    assert open_behaviour(result.operations) == ("the private class MPSNDArrayMatrixMultiplication",)


def test_an_operation_that_is_not_modelled_is_a_gap_with_its_name(load_plugin, monkeypatch):
    monkeypatch.delitem(graph.MPSGraph.objc_methods, f"-{ADDITION}")
    with pytest.raises(Gap, match=ADDITION):
        launch(load_plugin("1.2.0"), "AddV2", {"x": a.x, "y": a.y})


def test_a_broken_model_fails_its_own_example_and_matches_no_fault_of_apple(
    load_plugin, references, monkeypatch
):
    broken = dataclasses.replace(OPERATIONS[ADDITION], compute=np.subtract)
    monkeypatch.setattr(graph.MPSGraph, "objc_methods", dict(graph.MPSGraph.objc_methods))
    graph.add_method_for(broken)

    result = launch(load_plugin("1.2.0"), "AddV2", {"x": a.x, "y": a.y})
    np.testing.assert_array_equal(result.outputs[0], a.x - a.y)
    # The trace shows that Apple's code asked for the right thing.
    assert "t2 = addition(t0, t1) -> float32[2, 3, 4]" in result.operations
    assert fault_behind("AddV2", Reason.WRONG_RESULT) is None

    number = next(number for number, example in enumerate(EXAMPLES) if example.selector == ADDITION)
    with pytest.raises(AssertionError):
        assert_agrees(broken, EXAMPLES[number].arguments, references[number])

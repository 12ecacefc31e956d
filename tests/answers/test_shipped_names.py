"""The names that people type, on the shipped results."""

import pytest

from opmatrix.analysis.grades import cells, ordinary
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.answers.query.lookup import Filter, query


@pytest.fixture(scope="module")
def with_keras_functions(shipped):
    if not any(probe.startswith("functions/") for probe in shipped.probe_ids()):
        pytest.skip("the shipped results are older than the probes of Keras's functions")
    return shipped


def leading(name, results):
    return query(name, results, Filter())[0]


@pytest.mark.parametrize(
    ("name", "op"), [("tf.transpose", "Transpose"), ("tf.pad", "Pad"), ("tf.matmul", "MatMul")]
)
def test_the_op_of_an_ordinary_call_leads(shipped, name, op):
    assert leading(name, shipped).info.id == f"ops/{op}"


@pytest.mark.parametrize(
    ("name", "probe"),
    [
        ("tf.image.resize", "ops/ResizeBilinear"),
        ("SparseCategoricalCrossentropy", "losses/SparseCategoricalCrossentropy"),
        ("MeanIoU", "metrics/MeanIoU"),
        ("silu", "functions/keras.activations.silu"),
        ("ResNet50", "models/ResNet50"),
        ("mixed_float16", "workloads/policy-mixed_float16"),
    ],
)
def test_a_name_from_keras_gets_an_answer(with_keras_functions, name, probe):
    assert leading(name, with_keras_functions).info.id == probe


@pytest.mark.parametrize("function", ["conv", "where", "scatter_update", "top_k"])
def test_a_keras_function_is_not_the_raw_op_of_its_name(with_keras_functions, function):
    entry = leading(f"keras.ops.{function}", with_keras_functions)
    assert entry.info.id == f"functions/keras.ops.{function}"
    assert cells(ordinary(entry.results))["1.2.0"].status == "pass"


def test_conv2d_says_that_it_fails_with_groups(with_keras_functions):
    sentences = [answer.sentence for answer in leading("Conv2D", with_keras_functions).summary.answers]
    assert any("fails with groups" in sentence for sentence in sentences)


@pytest.mark.parametrize("op", ["VariableV2", "IteratorGetNext", "PrefetchDataset"])
def test_a_kernel_that_tensorflow_supplies_is_named_as_such(op):
    assert "itself supplies a GPU kernel" in kernel_sentence(op)

"""The names that people type, on the shipped results."""

import pytest

from opmatrix import api
from opmatrix.analysis.advice.upgrades import EVERYDAY
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.analysis.usage import MOST_USED
from opmatrix.answers.query.lookup import Filter, query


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
def test_a_name_from_keras_gets_an_answer(shipped, name, probe):
    assert leading(name, shipped).info.id == probe


@pytest.mark.parametrize("function", ["conv", "where", "scatter_update", "top_k"])
def test_a_keras_function_is_not_the_raw_op_of_its_name(shipped, function):
    entry = leading(f"keras.ops.{function}", shipped)
    assert entry.info.id == f"functions/keras.ops.{function}"
    assert entry.cells["1.2.0"].verdict == "right"


def test_a_reported_limit_marks_the_case_that_meets_it_and_leaves_its_verdict():
    rows = api.verdicts("ops/TopKV2", stacks="0.5.0", dtype="float32", status="pass")
    # A generated call is named "sweep-" and a hash.
    assert {(row.variant.partition("-")[0], row.verdict, row.marks) for row in rows} == {
        ("default", "right", ()),
        ("sweep", "right", ()),
        ("k20", "right", ("top-k-zeros",)),
    }


def test_the_most_used_probes_exist(shipped):
    assert {*MOST_USED, *EVERYDAY} <= shipped.probe_ids()


def test_conv2d_says_that_it_fails_with_groups(shipped):
    assert "except groups" in leading("Conv2D", shipped).cells["1.2.0"].label


@pytest.mark.parametrize(
    ("typed", "probes"),
    [("tfp", ["workloads/variational-fit"]), ("amsgrad", ["optimizers/Adam"]),
     ("Bidirectional(LSTM(8))", ["layers/Bidirectional", "layers/LSTM"])],
)  # fmt: skip
def test_people_find_what_they_use_by_their_own_words(shipped, typed, probes):
    assert [entry.info.id for entry in query(typed, shipped, Filter())][: len(probes)] == probes


@pytest.mark.parametrize("op", ["VariableV2", "IteratorGetNext", "PrefetchDataset"])
def test_a_kernel_that_tensorflow_supplies_is_named_as_such(op):
    assert "itself supplies a GPU kernel" in kernel_sentence(op)

"""On Linux, `check` runs Apple's own kernels and graph pass beside the CPU's kernels."""

import re
from pathlib import Path

import pytest

from opmatrix import api
from opmatrix.stacks import overlay
from opmatrix.stacks.emulation import CannotEmulate
from tests.check.checking import QUICKEST, check, check_script, places, write

EMULATED = {"metal": "1.2.0", "emulate": True}


def test_faults_of_apples_code_are_found_and_can_be_accepted(simulation, tmp_path):
    source = """
        layers = [tf.keras.layers.Dense(16, "relu", name="hidden"), tf.keras.layers.Dense(2, name="out")]
        tf.keras.Sequential([tf.keras.Input((8,)), *layers]).predict(tf.random.normal((4, 8)), verbose=0)
        tf.random.stateless_uniform([20], [3, 4], tf.constant(0), tf.constant(9), tf.int32)
    """
    (tmp_path / "known.txt").write_text("fault StatelessRandomUniformIntV2 int32 my train.py:<module>\n")
    done, report = check_script(tmp_path, source, "--baseline", "known.txt", **EMULATED)
    assert (done.returncode, report["reason"], report["evidence"]) == (1, "wrong-result", "simulated")
    wrong, refused = report["failures"]
    assert (wrong["op"], wrong["owner"], wrong["where"]) == (
        "_FusedMatMul",
        "layer hidden (Dense)",
        "my train.py:3",
    )
    assert (wrong["evidence"], wrong["accepted"]) == ("emulated", False)
    assert wrong["proof"][0]["operations"] and wrong["advice"]
    assert (refused["reason"], refused["where"], refused["accepted"]) == ("rejected", "my train.py:4", True)
    assert "minval must be 0-D" in refused["message"]
    assert report["baseline"] == {
        "new": ["fault _FusedMatMul float32 layer hidden in my train.py:<module>"],
        "gone": [],
    }


def test_a_model_that_the_fault_does_not_touch_gets_no_warning(simulation, tmp_path):
    source = """
        import keras
        layers = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
        model.compile("sgd", "mse")
        model.fit(keras.random.normal((4, 8, 8, 3)), keras.ops.ones((4, 2)), verbose=0)
    """
    write(tmp_path / "conv.py", source)
    done = check(tmp_path, "conv.py", **EMULATED)
    assert done.returncode == 0, done.stdout
    assert re.search(
        r"\d\d launches of \d\d ops, and none differed \(emulated; Metal itself not run", done.stdout
    )
    assert "ReLU" not in done.stdout and "Warning" not in done.stdout


def test_fix_judges_what_the_program_gets(simulation, tmp_path):
    source = """
        layers = tf.keras.layers
        stack = [layers.Embedding(9, 4, mask_zero=True), layers.LSTM(3), layers.Dense(16, "relu")]
        model = tf.keras.Sequential(stack)
        model.compile("sgd", "mse")
        model.fit(tf.constant([[1, 2, 0, 0], [3, 4, 5, 6]]), tf.ones((2, 16)), verbose=0)
        draw = tf.function(lambda: tf.random.uniform((20,), seed=1))
        draw(), draw()
    """
    done, report = check_script(tmp_path, source, "--fix", **EMULATED)
    assert (done.returncode, report["failures"], report["unchecked"]) == (0, [], [])
    assert {("CudnnRNNV3", "my train.py:6"), ("RandomUniform", "my train.py:7")} <= places(report["mended"])
    assert "does not import metalfix itself" in report["warnings"][0]


def test_a_known_fault_is_found_whatever_the_values_and_only_where_they_can_differ(simulation, tmp_path):
    source = """
        import keras, numpy as np
        def dense(name, *batches):
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu", name=name)])
            for batch in batches:
                model.predict_on_batch(batch)
        def lstm(name, mask):
            stack = [keras.layers.Embedding(9, 4, mask_zero=mask), keras.layers.LSTM(3, name=name)]
            model = keras.Sequential(stack)
            model.compile(keras.optimizers.Adagrad(), "mse")
            model.train_on_batch(np.ones((2, 5)), np.ones((2, 3)))
        dense("only_zeros", np.zeros((8, 4)))
        dense("warmed_up", np.zeros((7, 4)), np.random.default_rng(0).normal(size=(7, 4)) * 1e-6)
        lstm("not_padded_yet", True), lstm("never_masked", False)
        weight = keras.Variable(np.zeros(3, "float32"))
        optimizer = keras.optimizers.Adagrad(1.0, initial_accumulator_value=0.0)
        optimizer.build([weight])
        tf.function(lambda gradient: optimizer.apply([gradient], [weight]))(tf.fill([3], 2e-4))
        keras.utils.set_random_seed(1)
        tf.random.normal((4,)), tf.random.normal((4,))
    """
    done, report = check_script(tmp_path, source, **EMULATED)
    assert {(one["fault"], one["anchor"], one["was_seen"]) for one in report["failures"]} == {
        ("fused-matmul-drops-activation", "layer only_zeros", False),
        ("fused-matmul-drops-activation", "layer warmed_up", True),
        ("lstm-ignores-mask", "layer not_padded_yet", False),
        ("adagrad-fusion-moves-epsilon", "optimizer Adagrad", True),
    }, done.stderr
    assert all("assert_allclose" in Path(one["script"]).read_text() for one in report["failures"])


def test_an_op_that_cannot_be_compared_gives_no_verdict_until_it_is_accepted(simulation, tmp_path):
    source = """
        import os, pathlib, signal
        def children(pid):
            lists = pathlib.Path(f"/proc/{pid}/task").glob("*/children")
            return [int(child) for file in lists for child in file.read_text().split()]
        x = tf.tanh(tf.ones(4))
        os.kill(*children(*children(os.getpid())), signal.SIGKILL)
        tf.sigmoid(x)
    """
    done, report = check_script(tmp_path, source, emulate=True)
    assert (done.returncode, report["reason"]) == (3, "unchecked")
    assert places(report["unchecked"]) == {("Sigmoid", "my train.py:8")}
    (tmp_path / "known.txt").write_text("unchecked Sigmoid - in my train.py:<module>\n")
    done, report = check_script(tmp_path, source, "--baseline", "known.txt", emulate=True)
    assert (done.returncode, report["baseline"]) == (0, {"new": [], "gone": []})


def test_the_pinned_versions_are_the_ones_that_run(simulation, tmp_path):
    source = """
        import keras
        keras.mixed_precision.set_global_policy("mixed_float16")
        keras.layers.GlobalAveragePooling2D()(tf.ones((2, 4, 4, 3)))
    """
    (tmp_path / "needs.txt").write_text("tensorflow==2.18.1\ntensorflow-metal==1.2.0\nkeras==3.16.0\n")
    done, report = check_script(tmp_path, source, "--with-requirements", "needs.txt", metal=None)
    assert (done.returncode, report["reason"], report["stack"]) == (1, "xla", "1.2.0")
    assert (report["versions"]["tensorflow"], report["versions"]["keras"]) == ("2.18.1", "3.16.0")


@pytest.mark.exhaustive
def test_batch_normalisation_in_3d_is_refused(simulation, tmp_path):
    source = """
        layers = [tf.keras.layers.Conv3D(4, 3), tf.keras.layers.BatchNormalization(name="norm")]
        model = tf.keras.Sequential([tf.keras.Input((4, 4, 4, 1)), *layers])
        model.compile("sgd", "mse")
        model.fit(tf.random.normal((2, 4, 4, 4, 1)), tf.zeros((2, 2, 2, 2, 4)), verbose=0)
    """
    done, report = check_script(tmp_path, source, metal="1.1.0", emulate=True)
    first = report["failures"][0]
    assert (done.returncode, report["reason"], first["op"]) == (1, "rejected", "FusedBatchNormV3")
    assert first["owner"] == "layer norm (BatchNormalization)"


def test_without_apples_wheels_there_is_no_verdict(simulation, tmp_path, monkeypatch):
    def prepare_offline(stack, emulate=False, prepare=overlay.prepare):
        if emulate:
            raise CannotEmulate("the index cannot be reached")
        return prepare(stack)

    monkeypatch.setattr(overlay, "prepare", prepare_offline)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.py", "import tensorflow as tf\ntf.sin(tf.ones(4))")
    report = api.check(tmp_path / "a.py", stack=QUICKEST)
    assert (report.status, report.evidence, report.emulation) == ("error", "simulated", None)
    assert places(report.as_json()["fallbacks"]) == {("Sin", "a.py:2")}
    assert "not run: the index cannot be reached" in report.unchecked[0].message

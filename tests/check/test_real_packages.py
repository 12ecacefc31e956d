"""`check` on packages from the index, as their maintainers and users would run it."""

import re
import shlex
import sys

import pytest

from opmatrix.paths import PACKAGE
from opmatrix.stacks.uv import run_uv
from tests.check.checking import check, check_json, flowing, write

pytestmark = pytest.mark.exhaustive


def test_a_gaussian_process_is_one_sentence_about_float64(simulation, tmp_path):
    source = """
        import gpflow, numpy as np
        x = np.linspace(0, 1, 20)[:, None]
        model = gpflow.models.GPR((x, np.cos(5 * x)), gpflow.kernels.SquaredExponential())
        scipy = gpflow.optimizers.Scipy()
        scipy.minimize(model.training_loss, model.trainable_variables, options={"maxiter": 2})
    """
    write(tmp_path / "process.py", source)
    done = check(tmp_path, "process.py", "--with", "gpflow==2.*", metal="1.2.0")
    assert done.returncode == 0, done.stderr
    assert "All of it is float64" in flowing(done.stdout) and len(done.stdout.splitlines()) < 12


def test_a_recommender_fails_at_the_users_line_with_a_remedy_that_ran(simulation, tmp_path):
    source = """
        import os
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        import tensorflow as tf, tensorflow_recommenders as tfrs
        class Towers(tfrs.Model):
            def __init__(self):
                super().__init__()
                self.embed, self.task = tf.keras.layers.Embedding(40, 4), tfrs.tasks.Retrieval()
            def compute_loss(self, ids, training=False):
                return self.task(self.embed(ids), self.embed(ids + 1))
        model = Towers()
        model.compile(optimizer=tf.keras.optimizers.legacy.Adagrad())
        model.fit(tf.data.Dataset.range(32).batch(16), verbose=0)
    """
    write(tmp_path / "towers.py", source)
    packages = ["--with", "tensorflow-recommenders==0.7.*", "--with", "tf-keras"]
    _, report = check_json(tmp_path, "towers.py", *packages, metal="1.2.0")
    (failure,) = report["failures"]
    assert (failure["op"], failure["where"]) == ("ResourceSparseApplyAdagradV2", "towers.py:12")
    assert failure["owner"] == "optimizer Adagrad" and "this program ran to its end" in failure["advice"]


def test_the_ci_recipe_stays_green_until_someone_adds_an_op_that_metal_lacks(simulation, tmp_path):
    page = (PACKAGE.parent / "docs/check.md").read_text()
    recipe = shlex.split(re.search(r"- run: opmatrix check (.*)", page)[1])
    fetch = ["pip", "install", "--python", sys.executable, "--no-deps", "--link-mode", "copy"]
    run_uv([*fetch, "--target", tmp_path / "src", "keras-tcn==3.5.*"], doing="fetch keras-tcn")
    project = """
        [project]
        name = "tcn"
        version = "1"
        dependencies = ["numpy", "tensorflow"]
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
    """
    write(tmp_path / "pyproject.toml", project)
    test = """
        import keras, tcn
        def test_training():
            layers = [tcn.TCN(4, dilations=(2,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
            model = keras.Sequential([keras.Input((12, 1)), *layers])
            model.compile("sgd", "mse")
            model.fit(keras.random.normal((8, 12, 1)), keras.ops.ones((8, 1)), verbose=0)
    """
    write(tmp_path / "tests/test_training.py", test)
    as_written = {"metal": None, "emulate": True, "variables": {"GITHUB_ACTIONS": "true"}}
    recording = [word.replace("--baseline", "--write-baseline") for word in recipe]
    assert check(tmp_path, *recording, **as_written).returncode == 0
    baseline = (tmp_path / recipe[recipe.index("--baseline") + 1]).read_text()
    assert "fallback SpaceToBatchND" in baseline and "fault _FusedMatMul float32 layer dense in" in baseline

    library = tmp_path / "src/tcn/tcn.py"
    library.write_text("# Every line moves.\n" + library.read_text())
    done = check(tmp_path, *recipe, **as_written)
    assert done.returncode == 0 and "::error" not in done.stdout, done.stdout

    addition = "\n_call = TCN.call\nTCN.call = lambda self, inputs: _call(self, tf.sinh(inputs))\n"
    library.write_text(f"{library.read_text()}\nimport tensorflow as tf{addition}")
    done = check(tmp_path, *recipe, **as_written)
    assert done.returncode == 1
    assert re.search(r"^::error file=src/tcn/tcn.py,line=\d+,title=Sinh", done.stdout, re.MULTILINE), (
        done.stdout
    )

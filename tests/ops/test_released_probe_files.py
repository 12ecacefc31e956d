"""Probe files that were written for opmatrix 0.1.0 still load and run."""

import re

import pytest

from opmatrix.paths import PACKAGE

HELPER = """
import numpy as np

SIZE = 7


def ramp(dtype):
    return np.linspace(-2, 2, SIZE).astype(dtype)
"""
# Every name and option that the manual of 0.1.0 gives.
WORKLOADS = """
import tensorflow as tf

from opmatrix.worker.api import Absent, Built, Close, Random, Shapes, Variant, declare, excuse, probe

from ._data import ramp


@probe("workloads/plain", dtypes=["float32", "float16"], apis=["my.swish"], timeout=30)
@probe("workloads/plain", "other", params={"factor": 2}, workaround="Double it.", mends=["default"])
def swish(dtype, factor=1) -> Built:
    return (lambda x: x * tf.sigmoid(factor * x)), [ramp(dtype)]


def missing():
    raise Absent("not here")


declare(
    "layers/Declared",
    Variant("default", swish, {"factor": 3}, ["float32"], ["graph"], Close(2, "float16", 0.1), False, swish),
    Variant("random", swish, judge=Random(seeded=False, moments=True), modes=["dataset"], timed=False),
    Variant("driven", swish, judge=Shapes(), self_driven=True, leak_steps=0, modes=["eager"]),
    Variant("absent", missing),
    apis=["my.Layer"],
    timeout=60,
)
excuse("optimizers/Excused", "a base class", apis=["my.Optimizer"])
"""
OPS = """
from opmatrix.worker.api import Close
from opmatrix.worker.ops.entries import binary, excuse_retired, not_run, op, reduction, unary
from opmatrix.worker.ops.recipes import (
    DTYPE, FRESH_NAME, RESULT, Recipe, call, code, distinct, integers, matrices, normal, numpy, positive,
    prepared, uniform, values, variable,
)

FLOAT = ["float32"]
unary("Sin", -1, 1, only=FLOAT)
binary("Mul", only=FLOAT, gradient=False, judge=Close(slack=4))
reduction("Sum", distinct(2, 5, 3), only=FLOAT)
op("Cholesky", matrices(3, 3), only=FLOAT, modes=["graph"], upstream=normal(3, 3))
op("GatherV2", positive(4), integers(0, 4, 2), 0, over="Tparams", only=FLOAT, variant="few")
op("Unique", values([1, 1, 2]).of("int32"), then=RESULT[0], only=["int32"])
op("Exp", prepared(call("Neg", uniform(0, 1, 3)).on_cpu()), only=FLOAT, gradient=False)
op("TopKV2", through=code("tf.sort({})", numpy("np.arange(5)").fixed()), only=FLOAT)
op("AssignAddVariableOp", variable(normal(3)), normal(3), only=FLOAT, before=[call("NoOp")])
not_run("needs a TPU", "TPUOrdinalSelector")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name, text in {"_data.py": HELPER, "workloads.py": WORKLOADS, "ops.py": OPS}.items():
        (folder / name).write_text(text)
    return folder


def test_they_load(manifest_of, folder):
    manifest = manifest_of(folder)
    assert (manifest["broken"], len(manifest["probes"])) == ([], 13)


def test_they_run(simulation, stack_python, folder):
    done = stack_python("0.5.1", PACKAGE / "worker/launch.py", "try", "--probes", folder)
    statuses = dict(re.findall(r"^(\S+/\S+ \S+ \S+ \S+): (\w+)", done.stdout, re.MULTILINE))
    assert len(statuses) > 30, done.stdout + done.stderr
    assert {case for case, status in statuses.items() if status not in ("pass", "fallback")} == {
        "layers/Declared absent float32 eager",
        "layers/Declared absent float32 graph",
    }

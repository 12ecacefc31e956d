"""The hash of a test follows the source of its own variant, and no other."""

import json
import os

import pytest

from opmatrix.paths import PACKAGE

HEAD = """
import functools, os, types
from pathlib import Path
import numpy as np
import tensorflow as tf
from opmatrix.worker.api import Variant, declare, probe
"""
TAIL = """
@probe("workloads/{name}")
def build():
    {inside}
    return getattr(tf, {read}), [tf.ones(3)]
"""
# What comes before the probe, what it reads, a line inside it, and a file beside it. OP is what changes.
KINDS = {
    "item": ('CFG = {"op": "abs"}\nCFG["op"] = "OP"', 'CFG["op"]'),
    "update": ('CFG = {}\nCFG.update(op="OP")', 'CFG["op"]'),
    "attribute": ('CFG = types.SimpleNamespace()\nCFG.op = "OP"', "CFG.op"),
    "class-attribute": ('class Cfg:\n    op = "abs"\nCfg.op = "OP"', "Cfg.op"),
    "function-attribute": ('def cfg(): pass\ncfg.op = "OP"', "cfg.op"),
    "loop": ('OPS = []\nfor name in ["OP"]:\n    OPS.append(name)', "OPS[0]"),
    "star-import": ("from ._beside import *", "NAME", "", ("_beside.py", 'NAME = "OP"')),
    "changed-in-helper": (
        "from ._beside import CFG", 'CFG["op"]', "", ("_beside.py", 'CFG = {}\nCFG["op"] = "OP"'),
    ),
    "inner-import": ("", "NAME", "from ._beside import NAME", ("_beside.py", 'NAME = "OP"')),
    "data-at-import": ('NAME = Path(__file__).with_name("op.txt").read_text()', "NAME", "", ("op.txt", "OP")),
}  # fmt: skip
NEEDS_ITS_FOLDER = ["inner-import", "data-at-import"]
IN_THE_SOURCE = [kind for kind in KINDS if kind not in NEEDS_ITS_FOLDER]
NEIGHBOURS = """
@probe("workloads/neighbours", "same-function", params={"op": "abs"})
@probe("workloads/neighbours", "edited", params={"op": "OP"})
def named(op):
    return getattr(tf, op), [tf.ones(3)]

@probe("workloads/neighbours", "more-dtypes", dtypes=["float32", "float64"][: 1 + ("OP" == "cos")])
def fixed(dtype):
    return tf.abs, [tf.ones(3, dtype)]

@probe("workloads/neighbours", "edited-function")
def spelled():
    return getattr(tf, "OP"), [tf.ones(3)]
"""


def write(root, op):
    """A folder for each kind, so that no kind's hash changes for the sake of another's file."""
    for name, kind in KINDS.items():
        before, read, inside, beside = (*kind, "", None)[:4] if len(kind) == 2 else kind
        folder = root / name
        folder.mkdir(exist_ok=True)
        files = {"mine.py": HEAD + before + TAIL.format(name=name, inside=inside, read=read)}
        files.update([beside] if beside else [])
        for file, text in files.items():
            (folder / file).write_text(
                text.replace('"OP"', f'"{op}"').replace("'OP'", f"'{op}'") if text != "OP" else op
            )
            # An edit within the same second, of the same length, looks like none to Python's own cache.
            os.utime(folder / file, (1e9, 1e9))
    (root / "item" / "other.py").write_text(HEAD + NEIGHBOURS.replace("OP", op))


@pytest.fixture(scope="module")
def manifests(stack_python, tmp_path_factory):
    def manifest(root):
        out = root.with_suffix(".json")
        folders = [f"--probes={root / name}" for name in KINDS]
        done = stack_python("0.5.1", PACKAGE / "worker/launch.py", "manifest", *folders, "--out", out)
        assert done.returncode == 0, done.stderr
        found = json.loads(out.read_text())
        assert found["broken"] == []
        return {probe["id"].partition("/")[2]: probe for probe in found["probes"]}

    root = tmp_path_factory.mktemp("kinds")
    write(root, "sin")
    before = manifest(root)
    write(root, "cos")
    after = manifest(root)
    return before, after, manifest(root)


@pytest.mark.parametrize("kind", IN_THE_SOURCE)
def test_the_hash_follows_a_value(manifests, kind):
    before, after, again = (manifest[kind]["tests"] for manifest in manifests)
    assert before != after == again


def test_an_edit_of_a_neighbour_makes_no_new_test(manifests):
    before, after, _ = (manifest["neighbours"]["tests"] for manifest in manifests)
    assert len(before) == 4
    assert {name for name in before if before[name] != after[name]} == {"edited", "edited-function"}


@pytest.mark.parametrize("kind", IN_THE_SOURCE)
def test_the_snippet_holds_the_value_too(manifests, kind):
    assert "cos" in manifests[1][kind]["snippets"]["default"]


@pytest.mark.parametrize("kind", NEEDS_ITS_FOLDER)
def test_a_probe_that_needs_its_folder_has_no_snippet(manifests, kind):
    assert manifests[1][kind]["snippets"] == {}

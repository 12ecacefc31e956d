import pytest

HELPERS = """
import numpy as np
SIZE = {size}
UNUSED = {unused}
def ramp(dtype):
    return np.arange(SIZE).astype(dtype)
"""
PROBES = """
import tensorflow as tf
from opmatrix.worker.api import Variant, declare, excuse, probe
from . import _helpers
from ._helpers import ramp as make

@probe("workloads/uses-helper", dtypes=["float32", "int64"], params={"factor": 3})
def scaled(dtype, factor):
    return (lambda x: x * factor), [make(dtype) + _helpers.ramp(dtype)]

@probe("workloads/alone")
def alone():
    return tf.sigmoid, [tf.ones(3)]

declare("workloads/closure", Variant("default", lambda: (tf.sigmoid, [make("float32")])))
excuse("workloads/alone", "overruled")
excuse("ops/TPUOnly", "needs a TPU")
"""
# What Python reads: a declared encoding, and line ends of any kind.
ODD_FILES = {
    "latin-1": ("# coding: latin-1\n", "latin-1", "\n"),
    "cp1252": ("# -*- coding: cp1252 -*-\n", "cp1252", "\r\n"),
    "old-mac": ("", "utf-8", "\r"),
}
ODD_PROBE = """import tensorflow as tf
from opmatrix.worker.api import probe
\f
@probe("workloads/{name}")
def build():
    return tf.strings.length, [tf.constant("café")]
"""
# A workaround is declared, whatever the variant is called.
ADVICE = """
from opmatrix.worker.api import probe
@probe("workloads/advice")
@probe("workloads/advice", "on-the-cpu", workaround="Use the CPU.")
@probe("workloads/advice", "workaround-by-name-only")
def build():
    return abs, [1]
"""
OTHER_DTYPE = """
from opmatrix.worker.api import probe
@probe("workloads/both", dtypes=["float32", "float64"])
@probe("workloads/both", "single", workaround="Cast it.")
@probe("workloads/both", "float32-on-cpu", params={"cpu": True}, workaround="Use the CPU.")
@probe("workloads/both", "eager", modes=["eager"], workaround="Run it eagerly.")
@probe("workloads/double", dtypes=["float64"])
@probe("workloads/double", "single", params={"cpu": True}, workaround="Cast it, and use the CPU.")
@probe("workloads/double", "on-cpu", params={"cpu": True}, dtypes=["float64"], workaround="Use the CPU.")
def build(cpu=False):
    return abs, [1]
"""
BROKEN = {
    "undeclared_latin.py": ("NAME = 'café'".encode("latin-1"), "can't decode byte 0xe9"),
    "utf_16.py": ("NAME = 1".encode("utf-16"), "Error"),
    "syntax.py": ("def (", "SyntaxError"),
    "missing.py": ("\nimport no_such_module", "No module named 'no_such_module' (line 2)"),
    "exits.py": ("raise SystemExit(0)", "SystemExit"),
    "bad_id.py": ("from opmatrix.worker.api import *\nprobe('../x')(print)", "is no probe id"),
    "bad_mode.py": ("from opmatrix.worker.api import *\nprobe('ops/A', modes=['lazy'])(print)", "'lazy'"),
    "string.py": ("from opmatrix.worker.api import *\nprobe('ops/A', dtypes='int32')(print)", "are lists"),
    "twin.py": ("from opmatrix.worker.api import *\nprobe('workloads/alone')(print)", "mine.py declares"),
}


@pytest.fixture(scope="module")
def manifests(manifest_of, tmp_path_factory):
    found = []
    for size, unused in ((3, 0), (4, 1)):
        folder = tmp_path_factory.mktemp("my probes")
        (folder / "_helpers.py").write_text(HELPERS.format(size=size, unused=unused))
        # The second copy is as Windows saves it.
        (folder / "mine.py").write_bytes(
            PROBES.replace("\n", "\r\n").encode("utf-8-sig") if unused else PROBES.encode()
        )
        for name, (text, _) in BROKEN.items():
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        for name, (first_line, encoding, newline) in ODD_FILES.items():
            text = (first_line + ODD_PROBE.format(name=name)).replace("\n", newline)
            (folder / f"{name}.py").write_bytes(text.encode(encoding))
        # Python runs this one, as it does not decode comments.
        (folder / "comment.py").write_bytes(b"# caf\xe9\n" + ODD_PROBE.format(name="comment").encode())
        (folder / "advice.py").write_text(ADVICE)
        (folder / "other_dtype.py").write_text(OTHER_DTYPE)
        found.append(manifest_of(folder))
    return found


def by_id(manifest):
    return {probe["id"]: probe for probe in manifest["probes"]}


def test_a_broken_file_is_named_and_does_not_stop_the_others(manifests):
    errors = {problem["file"].rpartition("/")[2]: problem["error"] for problem in manifests[0]["broken"]}
    assert errors.keys() == BROKEN.keys()
    for name, (_, words) in BROKEN.items():
        assert words in errors[name]
    assert len(by_id(manifests[0])["workloads/uses-helper"]["cases"]) == 4


def test_a_hash_follows_exactly_the_source_that_the_probe_uses(manifests):
    before, after = map(by_id, manifests)
    assert {id for id in before if before[id]["tests"] != after[id]["tests"]} == {
        "workloads/uses-helper",
        "workloads/closure",
    }


@pytest.mark.parametrize("name", [*ODD_FILES, "comment"])
def test_a_file_is_read_as_python_reads_it(manifests, name):
    assert '"café"' in by_id(manifests[0])[f"workloads/{name}"]["snippets"]["default"]


def test_a_workaround_is_declared_and_not_spelled(manifests):
    assert by_id(manifests[0])["workloads/advice"]["workarounds"] == [
        {"variant": "on-the-cpu", "advice": "Use the CPU.", "mends": ["default"]}
    ]


@pytest.mark.parametrize("probe", ["workloads/both", "workloads/double"])
def test_a_change_of_dtype_follows_from_the_declaration_and_not_the_name(manifests, probe):
    workarounds = by_id(manifests[0])[probe]["workarounds"]
    assert [one["variant"] for one in workarounds if one.get("changes_dtype")] == ["single"]


def test_a_probe_takes_precedence_over_an_excuse(manifests):
    probes = by_id(manifests[0])
    assert probes["workloads/alone"]["excuse"] is None
    assert (probes["ops/TPUOnly"]["excuse"], probes["ops/TPUOnly"]["cases"]) == ("needs a TPU", [])


def test_a_snippet_stands_alone(manifests, stack_python, tmp_path):
    script = by_id(manifests[0])["workloads/uses-helper"]["snippets"]["default"]
    assert "opmatrix" not in script and "UNUSED" not in script
    assert "agree with the CPU" in stack_python("0.5.1", "-c", script, cwd=tmp_path).stdout

"""The ways in which people get opmatrix: a clone and `make`, a wheel, a git URL."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from opmatrix.paths import PACKAGE

ONE_PROBE = "ops/SigmoidGrad"


def call(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    done = subprocess.run(command, cwd=cwd, env={**inherited, **variables}, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def succeed(*command, cwd):
    status, output = call(*command, cwd=cwd)
    assert status == 0, output
    return output


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, in a folder whose name has a space."""
    folder = tmp_path_factory.mktemp("fresh") / "my clone"
    listed = succeed("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=PACKAGE.parent)
    for name in listed.splitlines():
        if (PACKAGE.parent / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PACKAGE.parent / name, folder / name)
    succeed("git", "init", "-q", cwd=folder)
    succeed("git", "add", "-A", cwd=folder)
    succeed("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm.", cwd=folder)
    return folder


def test_make_matrix_sets_itself_up_runs_and_writes_the_site(simulation, clone):
    options = f"RUN_OPTIONS=-k {ONE_PROBE}", "SWEEP_OPTIONS=-k SigmoidGrad --calls 5"
    output = succeed("make", "matrix", "METAL=1.2.0", *options, cwd=clone)
    assert "simulated" in output and "Evidence: emulated" in output
    assert output.index("index.html") < output.index("Evidence: simulated") < output.rindex("index.html")
    assert "1.2.0" in (clone / "reports/site/index.html").read_text()
    query = (".venv/bin/opmatrix", "query", ONE_PROBE, "--db", "reports/matrix.sqlite", "--json")
    rows = [row for row in json.loads(succeed(*query, cwd=clone)) if row["evidence"] != "declared"]
    assert {(row["stack"], row["evidence"]) for row in rows} == {
        ("1.2.0", "simulated"),
        ("1.2.0", "emulated"),
    }
    status, output = call("make", "matrix", "METAL=9.9", cwd=clone)
    assert status == 2 and "known: 0.1.0" in output


@pytest.mark.exhaustive
def test_without_a_compiler_make_matrix_says_why_and_still_writes_the_site(simulation, clone, tmp_path):
    shutil.rmtree(clone / "reports/site", ignore_errors=True)
    status, output = call("make", "matrix", cwd=clone, CXX="no-such-compiler", OPMATRIX_CACHE=str(tmp_path))
    assert status != 0 and "compiler" in output
    assert "1.2.0" in (clone / "reports/site/index.html").read_text()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_and_reports(simulation, clone, tmp_path, source):
    uv = find_uv_bin()
    if source == "wheel":
        succeed(uv, "build", "--out-dir", tmp_path / "dist", cwd=clone)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        shutil.copytree(clone / ".git", tmp_path / "opmatrix.git")
        requirement = f"git+{(tmp_path / 'opmatrix.git').as_uri()}"
    succeed(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    succeed(uv, "pip", "install", "--python", "env", requirement, cwd=tmp_path)
    opmatrix = tmp_path / "env/bin/opmatrix"
    assert "0.5.1" in succeed(opmatrix, "query", "RandomFlip", cwd=tmp_path)
    succeed(opmatrix, "run", "--metal", "0.5.1", "-k", ONE_PROBE, "--db", "mine.sqlite", cwd=tmp_path)
    succeed(opmatrix, "report", "--db", "mine.sqlite", "--out", "site", cwd=tmp_path)
    assert "SigmoidGrad" in (tmp_path / "site/index.html").read_text()
    assert "pip install" in succeed(opmatrix, "recommend", "LSTM", "Adam", cwd=tmp_path)
    succeed(opmatrix, "sweep", "-k", "SigmoidGrad", "--calls", "5", "--db", "mine.sqlite", cwd=tmp_path)
    (tmp_path / "sines.py").write_text("import tensorflow as tf\nprint(tf.sin([1.0, 2.0]))\n")
    assert "emulated" in succeed(opmatrix, "check", "sines.py", cwd=tmp_path)

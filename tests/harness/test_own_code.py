"""A lab's probes import the lab's package, which the catalogue's probes never see."""

import zipfile

import pytest

from opmatrix.harness.summary_text import summary_text
from opmatrix.model import Case
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare
from opmatrix.stacks.uv import run_uv
from opmatrix.store.reader import open_results
from tests.harness.running import STACK, run_command, run_here, stored

CASE = Case("workloads/lab-activation", "default", "float32", "eager")
PROBE = """
import numpy as np
import secret_lab
from opmatrix.worker.api import probe

@probe("workloads/lab-activation", modes=["eager"])
def activation():
    return secret_lab.activation, [np.ones(3, "float32")]
"""


def wheel(folder, name, version, source=""):
    file, about = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
    return file


@pytest.fixture
def probes(simulation, tmp_path):
    (tmp_path / "probes").mkdir()
    (tmp_path / "probes/lab.py").write_text(PROBE)
    return tmp_path / "probes"


def test_a_probe_follows_the_labs_code_and_fails_without_it(probes, tmp_path):
    options = {"db": tmp_path / "db", "keyword": "lab-", "probes": [probes]}
    (tmp_path / "requirements.txt").write_text(
        str(wheel(tmp_path, "secret_lab", "1", "from tensorflow import tanh as activation"))
    )
    first = run_here(**options, requirement_files=[tmp_path / "requirements.txt"])
    assert (first.exit_status, stored(tmp_path / "db")[CASE].status) == (0, "pass")

    edited = wheel(tmp_path, "secret_lab", "1", "from tensorflow import tan as activation")
    done = run_command(tmp_path / "db", "--probes", probes, "--with", edited, "--tx=popen", keyword="lab-")
    assert (done.returncode, stored(tmp_path / "db")[CASE].status) == (0, "fallback"), done.stderr
    assert "Worse than in an earlier run (1)" in done.stdout
    with open_results(tmp_path / "db") as results:
        assert not any("secret-lab" in setting.packages for setting in results.settings())

    without = run_here(**options)
    assert (without.exit_status, "No module named 'secret_lab'" in summary_text(without)) == (3, True)


def test_own_probes_run_in_the_labs_environment_and_the_catalogue_does_not(probes, tmp_path):
    python = prepare(stack_by_id(STACK)).python
    run_uv(["venv", "--no-project", "--python", python, tmp_path / "env"], doing="make an environment")
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    for entry in next(python.parents[1].glob("lib/python*/site-packages")).iterdir():
        if not (packages / entry.name).exists() and not entry.match("keras-*.dist-info"):
            (packages / entry.name).symlink_to(entry)
    with zipfile.ZipFile(wheel(tmp_path, "keras", "2.9.7")) as archive:
        archive.extract("keras-2.9.7.dist-info/METADATA", packages)
    (packages / "secret_lab.py").write_text("from tensorflow import tanh as activation")

    summary = run_here(
        tmp_path / "db", "lab- or workloads/gelu", probes=[probes], catalogue=True, python=tmp_path / "env"
    )
    outcomes = summary.stacks[STACK].outcomes
    assert (outcomes[CASE].status, summary.exit_status) == ("pass", 0)
    assert outcomes[CASE].message == "This ran with Keras 2.9.7 in place of the stack's 2.9.0."
    assert outcomes[CASE._replace(probe="workloads/gelu")].message == ""
    assert summary.stacks[STACK].setting.packages["keras"] == "2.9.0"

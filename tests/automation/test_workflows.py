"""The workflows' YAML: actionlint, the rules that protect the Mac, and a night played on Linux."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import namedtuple
from pathlib import Path

import psutil
import pytest
import yaml

from opmatrix.paths import PACKAGE, cache_dir
from opmatrix.stacks.catalog import select_stacks
from opmatrix.store.bundles import read_bundles
from tests.harness.running import PROBES, alive, noted, wait_for

FILES = sorted((PACKAGE.parent / ".github/workflows").glob("*.yml"))
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in FILES}
JOBS = WORKFLOWS["matrix"]["jobs"]
BIN = Path(sys.executable).parent
ON_THE_RUNNER = Path(__file__).with_name("on_the_runner.py")
Job = namedtuple("Job", "status printed summary")


@pytest.fixture(scope="module")
def actionlint():
    prefix = cache_dir() / "actionlint"
    search = os.pathsep.join([str(BIN), *os.get_exec_path(), str(prefix / "bin")])
    if not shutil.which("actionlint", path=search) and shutil.which("micromamba"):
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "actionlint"], check=True
        )
    if found := shutil.which("actionlint", path=search):
        return found
    assert not os.environ.get("CI"), "CI must have actionlint, or micromamba to install it with"
    pytest.skip("needs actionlint or micromamba")


def test_actionlint_passes(actionlint):
    finished = subprocess.run([actionlint, *FILES], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    misspelt = FILES[0].read_text().replace("needs.plan.outputs.stacks", "needs.plan.outputs.stack")
    assert subprocess.run([actionlint, "-"], input=misspelt, capture_output=True, text=True).returncode == 1


@pytest.mark.parametrize("name", WORKFLOWS)
def test_limits_and_permissions(name):
    workflow = WORKFLOWS[name]
    triggers = set(workflow[True])  # YAML reads the key `on` as a boolean.
    assert workflow["permissions"] == {}
    assert workflow["concurrency"]["group"]
    for job in workflow["jobs"].values():
        assert job["timeout-minutes"]
        assert not any("${{" in step.get("run", "") for step in job["steps"]), "inputs go through `env`"
        if job["runs-on"] != "ubuntu-latest":
            hosted = "self-hosted" not in job["runs-on"]
            assert triggers == ({"workflow_dispatch"} if hosted else {"schedule", "workflow_dispatch"})
            assert job["permissions"] == {"contents": "read"}


def test_one_stack_cannot_cost_the_others():
    assert JOBS["measure"]["strategy"]["fail-fast"] is False
    assert [step["if"] for step in JOBS["measure"]["steps"][-2:]] == ["always()"] * 2
    assert all("!cancelled()" in JOBS[name]["if"] for name in ("record", "publish"))


@pytest.mark.parametrize("job", [JOBS["measure"], WORKFLOWS["quick"]["jobs"]["quick"]])
def test_a_run_stops_before_its_steps_limit_and_takes_the_shells_place(job):
    (step,) = [step for step in job["steps"] if "timeout-minutes" in step]
    words = step["run"].split()
    minutes = sum(int(words[at + 1]) for at, word in enumerate(words) if word in ("--stop-after", "--sweep"))
    assert words[0] == "exec"
    assert 0 < minutes < step["timeout-minutes"] < job["timeout-minutes"]


def test_every_stack_gets_the_mac_before_github_drops_its_job():
    assert len(select_stacks(["all"], ())) * JOBS["measure"]["timeout-minutes"] <= 24 * 60


def test_the_exhaustive_tests_run_every_week():
    weekly = WORKFLOWS["weekly"]
    assert re.fullmatch(r"\d+ \d+ \* \* \d", weekly[True]["schedule"][0]["cron"])
    assert weekly["jobs"]["test-all"]["steps"][-1] == {"run": "make test-all"}


def test_each_attempt_publishes_an_artifact_of_its_own():
    upload, deploy = (step["with"] for step in JOBS["publish"]["steps"][-2:])
    assert "github.run_attempt" in upload["name"]
    assert deploy["artifact_name"] == upload["name"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_steps_shell_ends_opmatrix_and_its_workers(simulation, tmp_path, number):
    (command,) = [step["run"] for step in JOBS["measure"]["steps"] if "timeout-minutes" in step]
    Actions.set_up(tmp_path)
    (tmp_path / "closed").touch()
    shell = subprocess.Popen(
        ["bash", "-ec", f"{command} --no-catalogue --probes '{PROBES}' -k optimizers/gate\nexit"],
        cwd=tmp_path,
        env={**os.environ, "STACK": "0.5.1", "NOTES": str(tmp_path)},
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_for(lambda: noted(tmp_path / "at-gate") or shell.poll() is not None)
        family = [child.pid for child in psutil.Process(shell.pid).children(recursive=True)]
        assert noted(tmp_path / "at-gate")[0] in family
        shell.send_signal(number)
        assert shell.wait(300) != 0
        wait_for(lambda: not any(map(alive, family)))
    finally:
        (tmp_path / "closed").unlink()


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


class Actions:
    """Plays jobs as GitHub would: each in a new checkout, with artifacts passed between them."""

    def __init__(self, root, files=()):
        self.root, self.origin = root, root / "origin.git"
        self.artifacts = root / "artifacts"
        git(root, "init", "--bare", "origin.git")
        git(root, "clone", "origin.git", "seed")
        for name, text in {"reports/results/.gitkeep": "", **dict(files)}.items():
            (root / "seed" / name).parent.mkdir(parents=True, exist_ok=True)
            (root / "seed" / name).write_text(text)
        for arguments in (["add", "."], ["commit", "-m", "Start"], ["push", "origin", "HEAD"]):
            git(root / "seed", *arguments)

    def play(self, name, options="", **variables):
        """The job's exit status, what it printed, and its summary. `options` shorten `ci measure`."""
        checkout = Path(tempfile.mkdtemp(dir=self.root)) / name
        summary = checkout.with_name("summary")
        summary.touch()
        files = {"GITHUB_OUTPUT": str(self.root / "output"), "GITHUB_STEP_SUMMARY": str(summary)}
        environment = {**os.environ, "GITHUB_ACTIONS": "true", **files, **variables}
        status, printed = 0, ""
        for step in JOBS[name]["steps"]:
            action, command = step.get("uses", "").partition("@")[0], step.get("run")
            if status and "if" not in step:
                continue
            if action == "actions/checkout":
                git(self.root, "clone", self.origin, checkout)
            elif action in ("actions/upload-artifact", "actions/upload-pages-artifact"):
                shutil.rmtree(self.artifacts, ignore_errors=True)
                shutil.copytree(checkout / step["with"]["path"], self.artifacts)
            elif action == "actions/download-artifact":
                shutil.copytree(self.artifacts, checkout / step["with"]["path"])
            elif command == "make setup":
                self.set_up(checkout)
            elif command:
                command = ["bash", "-ec", command.replace(" -- ", f" {options} ")]
                done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
                status, printed = status or done.returncode, printed + done.stdout + done.stderr
        return Job(status, printed, summary.read_text())

    @staticmethod
    def set_up(checkout):
        script = checkout / ".venv/bin/opmatrix"
        script.parent.mkdir(parents=True)
        script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ON_THE_RUNNER}" "$@"\n')
        script.chmod(0o755)


# It stands for a lab's own code, whose variable can no longer be assigned on the GPU after an update.
LAB_PROBE = """
import os
import re

import tensorflow as tf

from opmatrix.worker.api import probe


@probe("workloads/lab-update", modes=["graph"])
def update(dtype):
    variable = tf.Variable([1.0, 2.0])
    if os.environ["PLAYED_MACOS"] == "15.1":
        return (lambda: variable * 2.0), []
    return (lambda: variable[0].assign(3.0)), []
"""


def test_three_nights_clean_then_broken_by_an_update_then_still_broken(simulation, tmp_path):
    actions = Actions(tmp_path, {"our probes/lab.py": LAB_PROBE})
    assert actions.play("plan", METAL="0.5.1").status == 0
    name, _, stacks = (tmp_path / "output").read_text().partition("=")
    assert (name, json.loads(stacks)) == ("stacks", ["0.5.1"])

    def night(macos, sample=0):
        options = f"--sample {sample} --sweep 0 -- --no-catalogue"
        measured = actions.play("measure", options, STACK="0.5.1", PROBES="our probes", PLAYED_MACOS=macos)
        recorded = actions.play("record", METAL="0.5.1")
        assert recorded.status == 0, measured.printed + recorded.printed
        return measured, recorded, git(actions.origin, "log", "-1", "--format=%B")

    measured, recorded, message = night("15.1", sample=1)
    assert measured.status == 0, measured.printed
    assert "1 of 1 re-checked cases agree" in measured.summary
    assert "0.5.1: 1 case simulated" in recorded.summary
    assert message.startswith("Record results: 0 regressed, 0 fixed\n")
    committed = git(actions.origin, "show", "--name-only", "--format=").split()
    assert committed == ["reports/results/0.5.1.jsonl.gz", "reports/results/verified.json"]

    measured, recorded, message = night("15.2")
    assert measured.status == 1, measured.printed
    (line,) = re.findall(r"New regressions\s+```text\n(.*)\n```", measured.summary)
    assert re.match(
        r"- workloads/lab-update .* pass -> fail .*after the update from macOS 15.1 to 15.2; open since 20",
        line,
    )
    assert line in recorded.summary and line in message
    assert message.startswith("Record results: 1 regressed, 0 fixed with macOS 15.2\n")

    measured, recorded, message = night("15.2")
    assert measured.status == 0, measured.printed
    for job in (measured, recorded):
        assert f"still open\n\n```text\n{line}\n" in job.summary
        assert "New regressions" not in job.summary
        assert "::warning::Stack 0.5.1 has open regressions" in job.printed
    assert message.startswith("Record results: 0 regressed, 0 fixed, 1 still broken\n")

    published = actions.play("publish")
    assert published.status == 0, published.printed
    assert any("lab-update" in page.read_text() for page in actions.artifacts.rglob("*.html"))


LAB = {
    "lab/pyproject.toml": '[project]\nname = "lab-models"\nversion = "1"\n',
    "lab/lab_models.py": "import inflection\n\nFACTOR = len(inflection.pluralize('cell'))\n",
    "requirements.txt": "inflection==0.5.1\n",
    "probes/lab.py": """
import lab_models
import numpy as np

from opmatrix.worker.api import probe


@probe("workloads/lab-scale", modes=["eager"])
def scale(dtype):
    return (lambda x: x * lab_models.FACTOR), [np.ones(2, dtype)]
""",
}


@pytest.mark.exhaustive
def test_a_night_imports_the_labs_package_and_sweeps(simulation, tmp_path):
    actions = Actions(tmp_path, LAB)
    variables = {"STACK": "1.2.0", "PROBES": "probes", "WITH": "./lab", "REQUIREMENTS": "requirements.txt"}
    job = actions.play(
        "measure", "--sample 0 -- --no-catalogue", SWEPT_OPS="Floor and not Div and not Mod", **variables
    )
    assert job.status == 0, job.printed
    probes = read_bundles([actions.artifacts]).probes()
    assert "1 case simulated" in job.summary and probes["workloads/lab-scale"].is_own
    assert probes["ops/Floor"].agreeing_calls["float32"] > 0


def test_a_night_whose_probes_cannot_be_imported_is_red_and_says_why(simulation, tmp_path):
    actions = Actions(tmp_path, {"ours/lab.py": "import our_lost_package\n"})
    (tmp_path / "job").mkdir()
    Actions.set_up(tmp_path / "job")
    command = [
        "job/.venv/bin/opmatrix",
        "ci",
        "measure",
        "0.5.1",
        "--",
        "--no-catalogue",
        "--probes",
        "seed/ours",
    ]
    variables = {**os.environ, "GITHUB_STEP_SUMMARY": str(actions.root / "summary")}
    assert subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True).returncode == 3
    assert "our_lost_package" in (tmp_path / "summary").read_text()

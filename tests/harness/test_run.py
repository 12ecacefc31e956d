"""Ordinary runs: what they store, skip, compare and say."""

import os
import pty
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.planning.result_cache import ResultCache
from opmatrix.harness.process.evidence import Provenance
from opmatrix.harness.run import RunOptions
from opmatrix.harness.summary_text import summary_text
from opmatrix.model import Case, Outcome, ProbeInfo
from opmatrix.paths import shipped_probes
from opmatrix.store.bundles import export_results
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.harness.running import (
    PLAIN,
    PROBES,
    STACK,
    command,
    junit_cases,
    run_command,
    run_here,
    second_cache,
    stored,
    verdicts,
)

TANH = Case("workloads/plain-tanh", "default", "float64", "eager")


def rewritten(source, target, changes):
    """A database like `source`, in which some cases have other outcomes."""
    with open_results(source) as results:
        (setting,), infos = results.settings(), results.probes()
    outcomes = {**stored(source), **changes}
    with Database(target) as database:
        for info in infos.values():
            database.record(
                setting, info, {case: each for case, each in outcomes.items() if case.probe == info.id}
            )
    return target


def test_verdicts_are_stored_with_their_setting(plain_run):
    assert verdicts(stored(plain_run.database)) == PLAIN
    with open_results(plain_run.database) as results:
        (setting,) = results.settings()
        assert results.probes()["ops/plain-excused"].excuse == "TPU only"
    assert (setting.stack, setting.evidence) == (STACK, "simulated")
    assert "numpy" in setting.packages
    assert plain_run.exit_status == 0
    assert "Evidence: simulated" in summary_text(plain_run)


def test_a_simulation_takes_no_timings(plain_run):
    assert {name for each in stored(plain_run.database).values() for name in each.metrics} == {"launches"}


def test_a_rerun_starts_nothing(plain_db, no_processes):
    summary = run_here(plain_db, workers=2, timeout=77)
    assert (summary.stacks[STACK].outcomes, summary.stacks[STACK].already_current) == ({}, len(PLAIN))
    assert "Nothing to run" in summary_text(summary)


@pytest.mark.parametrize(
    "changed", ["manifest.JUDGING_VERSION", "result_cache.fingerprint", "workload.current_host"]
)
def test_another_judging_version_lock_or_host_makes_results_stale(plain_run, plain_db, monkeypatch, changed):
    other = replace(plain_run.stacks[STACK].setting.host, macos="99") if "host" in changed else "other"
    monkeypatch.setattr(
        f"opmatrix.harness.planning.{changed}", 0 if "VERSION" in changed else lambda *_: other
    )
    plans = []
    monkeypatch.setattr("opmatrix.harness.run._run_pytest", lambda recorder: plans.append(recorder.plan))
    run_here(plain_db)
    assert len(plans[0].items) == 4


def test_only_a_result_that_hit_a_limit_depends_on_the_limits(plain_run, tmp_path):
    setting, options = plain_run.stacks[STACK].setting, RunOptions(db=tmp_path / "db", timeout=1)
    cache = ResultCache(options)
    for name, outcome in {"ops/A": Outcome("pass"), "ops/B": Outcome("fail", "timeout")}.items():
        cache.record(setting, ProbeInfo(name, "hash"), {TANH._replace(probe=name): outcome})
    patient = ResultCache(replace(options, timeout=2))
    assert set(cache.done(setting)) == {"ops/A", "ops/B"}
    assert set(patient.done(setting)) == {"ops/A"}
    cache.close()
    patient.close()


def test_an_edit_of_opmatrix_lists_the_probes_again_and_runs_none(plain_db, monkeypatch):
    monkeypatch.setattr("opmatrix.harness.planning.manifest.code_digest", lambda *_: "edited")
    assert run_here(plain_db).stacks[STACK].already_current == len(PLAIN)


def test_a_run_ends_no_result_of_a_probe_that_it_was_not_given(plain_db, tmp_path, monkeypatch):
    (tmp_path / "catalogue").mkdir()
    (tmp_path / "catalogue/few.py").write_text("from opmatrix.worker.api import *\nexcuse('ops/A', 'no')\n")
    for module in ("options", "process.plan"):
        monkeypatch.setattr(f"opmatrix.harness.{module}.shipped_probes", lambda: tmp_path / "catalogue")
    monkeypatch.setattr("opmatrix.harness.planning.manifest.JUDGING_VERSION", 0)
    summary = run_here(plain_db, keyword="", probes=[], catalogue=True)
    assert verdicts(stored(plain_db)) == PLAIN
    assert (summary.exit_status, "No case ran, because the selected" in summary_text(summary)) == (3, True)


def test_an_edit_runs_its_folder_again_and_bad_files_fail_the_run_but_stop_nothing(plain_db, tmp_path):
    folder = tmp_path / "my probes"
    folder.mkdir()
    (folder / "plain.py").write_text((PROBES / "plain.py").read_text().replace("tf.nn.relu", "tf.abs"))
    (folder / "typo.py").write_text("def (\n")
    (folder / "lethal.py").write_text("import os\nos.abort()\n")
    summary = run_here(plain_db, probes=[folder])
    assert (verdicts(summary.stacks[STACK].outcomes), summary.exit_status) == (PLAIN, 3)
    text = summary_text(summary)
    assert f"Cannot import {folder / 'typo.py'}: SyntaxError" in text
    assert f"Cannot import {folder / 'lethal.py'}: the process that imported it crashed with SIGABRT" in text


def test_a_regression_exits_1_also_when_nothing_had_to_run(plain_db, tmp_path):
    flaky = {TANH._replace(mode="graph"): Outcome("pass", flaky=True)}
    export_results(
        tmp_path / "base.gz", rewritten(plain_db, tmp_path / "base", {TANH: Outcome("pass"), **flaky})
    )
    done = run_command(plain_db, "--baseline", tmp_path / "base.gz", "--junit-xml", tmp_path / "junit.xml")
    assert done.returncode == 1
    assert "Regressed (1):\n  workloads/plain-tanh default float64 eager" in done.stdout
    assert "Changed, but flaky (1):\n  workloads/plain-tanh default float64 graph" in done.stdout
    cases = junit_cases(tmp_path / "junit.xml")
    assert len(cases) == 4
    assert [name for name, case in cases.items() if case.find("failure") is not None] == [TANH.probe]


def test_a_fix_is_no_regression(plain_db, tmp_path, no_processes):
    export_results(
        tmp_path / "base.gz", rewritten(plain_db, tmp_path / "base", {TANH: Outcome("fail", "xla")})
    )
    summary = run_here(plain_db, baseline=tmp_path / "base.gz")
    assert (summary.exit_status, len(summary.changes.fixed)) == (0, 1)


def test_a_sample_runs_again_and_marks_what_disagrees(plain_run, plain_db):
    setting, cache = plain_run.stacks[STACK].setting, ResultCache(RunOptions(db=plain_db))
    with open_results(plain_db) as results:
        infos = results.probes()
    for probe in {case[0] for case in PLAIN}:
        wrong = {Case(*case): Outcome("fail", "xla") for case in PLAIN if case[0] == probe}
        cache.record(setting, infos[probe], wrong)
    cache.close()
    outcomes = run_here(plain_db, sample=2).stacks[STACK].outcomes
    assert len({case.probe for case in outcomes}) == 2
    assert verdicts(outcomes).items() <= PLAIN.items()
    assert all(outcome.flaky for outcome in outcomes.values())


def test_a_measured_run_locks_the_gpu_takes_timings_and_reports_agreement(plain_db, tmp_path, monkeypatch):
    monkeypatch.setenv("OPMATRIX_CACHE", str(second_cache(tmp_path / "cache")))
    monkeypatch.setattr("opmatrix.harness.process.machine.GPU_LOCK", tmp_path / "gpu.lock")
    for module in ("planning.manifest", "process.supervisor"):
        monkeypatch.setattr(f"opmatrix.harness.{module}.derive_evidence", lambda *_: Provenance("measured"))
    summary = run_here(plain_db)
    assert (tmp_path / "gpu.lock").exists()
    assert any("gpu_step_ms" in outcome.metrics for outcome in summary.stacks[STACK].outcomes.values())
    assert "The simulation agreed on 8 of 8 measured cases" in summary_text(summary)


def test_the_working_directory_cannot_configure_a_run_and_a_terminal_gets_a_bar(plain_run, tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit('conftest was read')\n")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    hostile = {"PYTEST_ADDOPTS": "--collect-only", "PYTEST_PLUGINS": "missing", "TERM": "xterm"}
    ours, theirs = pty.openpty()
    line = command("db", "--tx=popen")
    with subprocess.Popen(line, cwd=tmp_path, env={**os.environ, **hostile}, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    assert b"10/10" in shown
    assert verdicts(stored(tmp_path / "db")) == PLAIN
    assert {path.name for path in tmp_path.iterdir()} == {"conftest.py", "pytest.ini", "db"}


def test_pytest_is_the_same_engine(plain_run, tmp_path):
    line = [sys.executable, "-m", "pytest", "-p", "opmatrix.harness.plugin", PROBES, "-n", "2"]
    line += ["--metal", STACK, "-k", "plain", "--db", "db", "--junitxml", "junit.xml", "-pno:cacheprovider"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed, 1 skipped, 1 xfailed" in done.stdout
    assert verdicts(stored(tmp_path / "db")) == PLAIN
    properties = junit_cases(tmp_path / "junit.xml")[TANH.probe].iter("property")
    assert f"{' '.join(TANH)}: fallback (no-kernel" in str([each.get("value") for each in properties])
    assert run_here(tmp_path / "db").stacks[STACK].already_current == len(PLAIN)
    again = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (again.returncode, "Nothing to run" in again.stdout, "workers" in again.stdout) == (0, True, False)


def test_the_catalogues_conftest_activates_the_plugin_only_when_named(tmp_path):
    (tmp_path / "probes").mkdir()
    shutil.copy(shipped_probes() / "conftest.py", tmp_path / "probes")
    (tmp_path / "test_mine.py").write_text("def test_mine():\n    pass\n")

    def pytest_says(*arguments):
        line = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    assert "1 passed" in pytest_says(".").stdout
    refused = pytest_says("probes/", "--metal", "9.9")
    assert (refused.returncode, "known: 0.1.0" in refused.stderr) == (2, True)


def test_where_probes_cannot_run_it_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Plan9")
    with pytest.raises(EnvironmentBroken, match="Plan9"):
        run_here(tmp_path / "db")
    assert not (tmp_path / "db").exists()


def test_a_keyword_that_matches_nothing_is_bad_usage(plain_db):
    done = run_command(plain_db, keyword="Adma")
    assert (done.returncode, done.stderr) == (2, "opmatrix: no probe matches -k 'Adma'\n")


def test_an_unknown_version_lists_the_known_ones(tmp_path):
    done = run_command(tmp_path / "db", "--metal", "9.9")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "0.5.1" in done.stderr
    assert "1.2.0" in done.stderr
    assert not (tmp_path / "db").exists()


def test_a_baseline_of_the_previous_macos_shows_what_the_update_broke(plain_db, tmp_path, no_processes):
    with open_results(plain_db) as results:
        (setting,), info = results.settings(), results.probes()[TANH.probe]
    with Database(tmp_path / "base") as database:
        for macos, outcome in {
            "13.1": Outcome("fail", "xla"),
            "14.2": Outcome("pass"),
            "99": Outcome("fail", "xla"),
        }.items():
            database.record(replace(setting, host=replace(setting.host, macos=macos)), info, {TANH: outcome})
    export_results(tmp_path / "base.gz", tmp_path / "base")
    summary = run_here(plain_db, baseline=tmp_path / "base.gz")
    assert (summary.exit_status, summary.changes.compared) == (1, 1)
    assert f"after the update from macOS 14.2 to {setting.host.macos}" in summary_text(summary)


def test_a_run_names_what_is_worse_than_on_the_previous_macos(plain_run, tmp_path):
    with open_results(plain_run.database) as results:
        (setting,), info = results.settings(), results.probes()[TANH.probe]
    with Database(tmp_path / "db", now="2020-01-01T00:00:00Z") as database:
        database.record(
            replace(setting, host=replace(setting.host, macos="14.2")), info, {TANH: Outcome("pass")}
        )
    text = summary_text(run_here(tmp_path / "db", keyword="plain-tanh"))
    assert f"Worse than in an earlier run (1):\n  {' '.join(TANH)} on {STACK}: pass -> fallback" in text
    assert "after the update from macOS 14.2" in text

"""A slow or unlucky machine still gets through everything, over a few runs."""

import os

import psutil
import pytest

from opmatrix.harness.planning.selection import in_running_order
from opmatrix.harness.process.limits import GB, Limits
from opmatrix.harness.process.plan import Item, Plan
from opmatrix.harness.process.supervised import Supervised
from opmatrix.harness.progress import ProgressDisplay
from opmatrix.harness.summary_text import summary_text
from tests.harness.running import (
    PLAIN,
    STACK,
    alive,
    noted,
    run_here,
    second_cache,
    stored,
    verdicts,
    wait_for,
)


def item(probe, cases=1):
    return Item(STACK, probe, "", 0, "", None, [("default", "float32", "eager")] * cases)


def test_probes_that_never_ran_come_first_and_then_the_least_recent():
    last_seen = {"workloads/new": "2026-01-03T00:00:00Z", "ops/Old": "2026-01-01T00:00:00Z"}
    ordered = in_running_order([item("workloads/new"), item("ops/Old"), item("ops/Never")], last_seen)
    assert [each.probe for each in ordered] == ["ops/Never", "ops/Old", "workloads/new"]


def test_a_run_stops_in_the_middle_of_a_case_when_its_time_is_up(plain_db, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path))
    (tmp_path / "closed").touch()
    summary = run_here(plain_db, "optimizers/gate", stop_after=0.25)
    assert (summary.exit_status, summary.stacks[STACK].error) == (3, "")
    assert "The time was up" in summary_text(summary)
    assert "optimizers/gate" not in {case.probe for case in stored(plain_db)}
    assert not any(map(alive, noted(tmp_path / "at-gate") + noted(tmp_path / "children")))


def test_what_a_deadline_leaves_over_is_done_by_the_next_run(plain_run, tmp_path):
    first = run_here(tmp_path / "db", stop_after=1e-9)
    assert (first.exit_status, first.stacks[STACK].postponed) == (3, len(PLAIN))
    assert verdicts(run_here(tmp_path / "db", stop_after=60).stacks[STACK].outcomes) == PLAIN


def test_a_probe_is_given_up_after_two_timeouts(simulation, tmp_path):
    outcomes = run_here(tmp_path / "db", "endless", faults="hang:Exp").stacks[STACK].outcomes
    assert list(verdicts(outcomes).values()) == [("fail", "timeout"), ("fail", "timeout"), ("error", "probe")]
    assert "had timed out" in list(outcomes.values())[-1].message


@pytest.mark.parametrize("error", [SystemError, RuntimeError])
def test_the_errors_that_psutil_raises_on_macos_do_not_end_supervision(monkeypatch, error):
    def fail(*_, **__):
        raise error("as on macOS")

    for name in ("psutil.Process.environ", "psutil.Process.children", "psutil.virtual_memory"):
        monkeypatch.setattr(name, fail)
    with Supervised(GB) as process:
        process.start(["sh", "-c", "echo $$; exec sleep 600"], os.environ)
        wait_for(process.tail)
        assert process.watch(0.5).kind == "timeout"
        assert not psutil.pid_exists(int(process.tail()))


def test_a_damaged_manifest_is_made_again(plain_db, tmp_path, monkeypatch):
    monkeypatch.setenv("OPMATRIX_CACHE", str(second_cache(tmp_path / "cache")))
    run_here(plain_db)
    (manifest,) = (tmp_path / "cache/manifests").rglob("*.json")
    manifest.write_bytes(manifest.read_bytes().replace(b"plain-tanh", b"plain-sinh"))
    assert run_here(plain_db).stacks[STACK].already_current == len(PLAIN)
    assert b"plain-sinh" not in manifest.read_bytes()


def test_failing_cases_are_run_again_with_metalfix(plain_run):
    tried = {case.probe: each.metalfix for case, each in stored(plain_run.database).items() if each.metalfix}
    assert list(tried) == ["workloads/plain-assign"]
    assert tried["workloads/plain-assign"].ran and tried["workloads/plain-assign"].mends
    assert "With metalfix, 2 of 2 failing cases run" in summary_text(plain_run)


def test_progress_is_weighted_by_time(capsys, monkeypatch):
    monkeypatch.setattr("opmatrix.harness.progress._LINE_INTERVAL", 0)
    slow, quick = item("workloads/slow", 400), item("ops/Quick", 800)
    progress = ProgressDisplay()
    progress.start(Plan([slow, quick], [], Limits(1, GB)), 1)
    progress.advance(slow)
    start, line = capsys.readouterr().err.splitlines()
    assert "this takes about" in start
    assert "400/1,200 cases" in line and int(line.partition("%")[0]) > 80

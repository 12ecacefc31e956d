"""The whole command, with Apple's kernels in the emulator and a real database."""

import math
import signal
import subprocess
import sys

import pytest

from opmatrix.harness.process.worker_process import ready_runtime
from opmatrix.model import EMULATED_HOST, Evidence, Reason, Status
from opmatrix.stacks.catalog import newest_stack
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from opmatrix.sweep.report import Job
from opmatrix.sweep.trials import Trials

OPS = "ops/Neg or SplitV or (LeakyRelu and not Grad)"


def opmatrix(*arguments, cwd=None):
    command = [sys.executable, "-m", "opmatrix", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=cwd)


@pytest.fixture(scope="module")
def swept(simulation, tmp_path_factory):
    db = tmp_path_factory.mktemp("sweep") / "db.sqlite"
    # With a database of its own, the sweep does not start from the shipped failures.
    Database(db).close()
    done = opmatrix("sweep", "-k", OPS, "--calls", 80, "--db", db, cwd=db.parent)
    assert done.returncode == 1, done.stderr
    return done, db


def stored(db, op):
    with open_results(db) as results:
        (setting,) = results.settings()
        assert (setting.evidence, setting.host) == (Evidence.EMULATED, EMULATED_HOST)
        (record,) = results.records(setting, [f"ops/{op}"])
        return record.info.agreeing_calls, results.swept_calls(setting, f"ops/{op}")


def test_calls_that_agree_are_stored_as_a_count_for_each_dtype(swept):
    done, db = swept
    agreeing, calls = stored(db, "Neg")
    assert set(agreeing) == {"float32", "float16", "bfloat16"} and sum(agreeing.values()) == 80 and not calls
    assert "240 calls of 3 ops" in done.stderr
    assert not (db.parent / ".hypothesis").exists()


def test_a_failure_is_shrunk_stored_in_each_dtype_and_tried_with_metalfix(swept):
    done, db = swept
    _, calls = stored(db, "LeakyRelu")
    assert {call.case.dtype for call in calls} == {"float32", "float16", "bfloat16"}
    for _, outcome, script, text in calls:
        assert text == '[["LeakyRelu", {"alpha": 2.0}]]'
        assert (outcome.reason, outcome.culprit, outcome.metalfix.ran) == (
            Reason.WRONG_RESULT,
            "LeakyRelu",
            True,
        )
        assert outcome.proof and script in done.stdout


def test_a_failure_that_needs_an_earlier_call_gets_a_script_with_both(swept, tmp_path):
    _, calls = stored(swept[1], "SplitV")
    # The smallest pair has a shorter last part, so the first call's graph slices past its end.
    assert {call.outcome.reason for call in calls} == {Reason.CRASH}
    script = calls[0].script
    assert script.count("tf.raw_ops.SplitV") == 2
    (tmp_path / "both.py").write_text(script)
    (tmp_path / "alone.py").write_text(script.replace("\nearlier_work_1(DTYPE)", ""))
    python = ("stacks", "python", newest_stack().id, "--emulate", "--")
    both, alone = (opmatrix(*python, tmp_path / name) for name in ("both.py", "alone.py"))
    assert (both.returncode, alone.returncode) == (-signal.SIGABRT, 0)
    assert "passes the end of axis" in both.stderr


def test_another_seed_replays_what_is_stored_and_adds_no_case_of_the_same_kind(swept, driver):
    _, calls = stored(swept[1], "LeakyRelu")
    known = {"sweep-known": calls[0].call.replace("2.0}", '2.0, "x rank": 3}'), "sweep-garbled": "[[1"}
    report = driver.sweep(Job("LeakyRelu", 80, 5, math.inf, known))
    assert report.failing and {call.case.variant for call in report.calls} == {"sweep-known"}


def test_two_adams_in_one_graph_get_one_learning_rate(driver):
    shared = {"optimizer": "adam", "variables": 2}
    right, wrong = (
        driver.trials.afresh(driver.builder.build("workloads/fusion-adagrad", choices))
        for choices in (shared, {**shared, "a rate for each": True})
    )
    assert right.status == Status.PASS and "ResourceApplyAdam" in right.emulated_kernels
    assert wrong.reason == Reason.WRONG_RESULT and "graph pass" in wrong.message


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_seeded_numbers_that_repeat_are_blamed_on_their_kernel(driver, dtype):
    outcome = driver.trials.afresh(driver.builder.build("RandomUniform", {"seed2": 7, "dtype": dtype}))
    assert (outcome.reason, outcome.culprit) == (Reason.WRONG_RESULT, "RandomUniform")
    assert "the same random numbers" in outcome.message


@pytest.mark.exhaustive
def test_under_metalfix_the_same_calls_are_right_and_nothing_is_stored(simulation, tmp_path):
    done = opmatrix("sweep", "-k", OPS, "--calls", 80, "--metalfix", "--db", tmp_path / "db.sqlite")
    assert (done.returncode, done.stdout) == (0, "") and "240 gave the CPU's values" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_call_that_kills_its_worker_is_a_crash_and_the_next_call_runs(driver):
    """On a Mac every abort takes this path."""
    trials = Trials(ready_runtime(newest_stack(), "crash:Neg"), newest_stack().metal, with_metalfix=False)
    try:
        killing, next_call = (trials.run(driver.builder.build(op, {})) for op in ("Neg", "Abs"))
    finally:
        trials.close()
    assert (killing.reason, next_call.status) == (Reason.CRASH, Status.PASS) and "SIGSEGV" in killing.message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["-k", "Einsum"], "matches no op"), (["--calls", "-1"], "-1"), (["--metal", "9"], "9")],
)
def test_bad_options_are_refused_before_anything_runs(arguments, words, tmp_path):
    done = opmatrix("sweep", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())

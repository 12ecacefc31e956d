"""What goes wrong in one case costs that case, and no more."""

import pytest

from opmatrix.harness.process.limits import GB
from opmatrix.harness.summary_text import summary_text
from opmatrix.model import STACK_CASE
from tests.harness.running import PLAIN, STACK, alive, junit_cases, noted, run_here, stored, verdicts

FAULTS = "crash:Tanh,abort:Sqrt,hang:Exp,memory:Square,flood:Log,wrong:Neg"


@pytest.fixture(scope="module")
def faulty(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    return folder, run_here(folder / "db", "faulty", faults=FAULTS, memory=GB, junit=folder / "junit.xml")


@pytest.fixture(scope="module")
def unruly(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTES", str(folder))
        summary = run_here(folder / "db", "unruly or growing", memory=GB)
    assert (summary.broken_stacks, summary.mistaken_probes) == ([], ["workloads/unruly-3-cpu-crash"])
    return folder, {case.probe.partition("/")[2]: outcome for case, outcome in stored(folder / "db").items()}


@pytest.mark.parametrize(
    ("variant", "reason", "cause"),
    [
        ("crash", "crash", "SIGSEGV"),
        ("abort", "crash", "SIGABRT"),
        ("hang", "timeout", "within 5 s"),
        ("memory", "memory", "more than 1 GB"),
        ("flood", "timeout", "printed more than"),
        ("wrong", "wrong-result", "CPU"),
    ],
)
def test_a_fault_fails_its_case_and_names_the_cause(faulty, variant, reason, cause):
    (outcome,) = [each for case, each in faulty[1].stacks[STACK].outcomes.items() if case.variant == variant]
    assert (outcome.status, outcome.reason, outcome.flaky) == ("fail", reason, False)
    assert cause in outcome.message
    assert len(outcome.message) < 5000


def test_the_cases_around_faults_pass(faulty):
    outcomes = faulty[1].stacks[STACK].outcomes
    assert [each.status for case, each in outcomes.items() if case.variant in ("before", "after")] == [
        "pass"
    ] * 4
    assert faulty[1].exit_status == 0


def test_injected_faults_are_shown_but_never_stored(faulty):
    folder, summary = faulty
    assert not (folder / "db").exists()
    text = summary_text(summary)
    assert "faulty-hang hang float32 eager: fail (timeout)" in text
    assert "Evidence: none" in text
    case = junit_cases(folder / "junit.xml")["workloads/faulty-deaths"]
    assert "crash float32 eager: fail (crash)" in case.find("skipped").get("message")


def test_a_poisoned_probe_is_judged_alone_and_marked_flaky(unruly):
    outcome = unruly[1]["unruly-2-victim"]
    assert (outcome.status, outcome.flaky) == ("pass", True)
    assert not unruly[1]["unruly-1-poisoner"].flaky


def test_a_crash_in_the_cpu_reference_is_the_probes_error(unruly):
    outcome = unruly[1]["unruly-3-cpu-crash"]
    assert (outcome.status, outcome.reason) == ("error", "probe")
    assert "last words" in outcome.message


def test_a_simulated_crash_is_not_held_against_metal(unruly):
    outcome = unruly[1]["unruly-4-gpu-crash"]
    assert (outcome.status, outcome.reason) == ("error", "stand-in")


def test_children_of_probes_are_ended(unruly):
    children = noted(unruly[0] / "children")
    assert children
    assert not any(map(alive, children))


def test_a_worker_that_has_grown_is_replaced(unruly):
    folder, outcomes = unruly
    assert outcomes["growing-1"].status == outcomes["growing-2"].status == "pass"
    assert set(noted(folder / "grown")).isdisjoint(noted(folder / "after-growing"))


def test_each_starts_a_worker_for_every_probe_and_agrees_with_batch(plain_run, tmp_path, worker_starts):
    each = run_here(tmp_path / "db", isolate="each")
    assert len(worker_starts) == 4
    assert each.stacks[STACK].outcomes.keys() == plain_run.stacks[STACK].outcomes.keys()
    for case, outcome in each.stacks[STACK].outcomes.items():
        batched = plain_run.stacks[STACK].outcomes[case]
        assert {**vars(outcome), "message": ""} == {**vars(batched), "message": ""}


def test_explained_failures_cost_no_restart(plain_db, worker_starts):
    assert verdicts(run_here(plain_db, force=True).stacks[STACK].outcomes) == PLAIN
    assert len(worker_starts) == 1


@pytest.mark.parametrize(("faults", "cause"), [("no-gpu", "sees no GPU"), ("crash:*", "SIGSEGV")])
def test_a_useless_stack_is_one_error(plain_run, tmp_path, worker_starts, faults, cause):
    summary = run_here(tmp_path / "db", faults=faults, junit=tmp_path / "junit.xml")
    assert summary.exit_status == 3
    assert summary.stacks[STACK].outcomes == {}
    assert cause in summary.stacks[STACK].error.splitlines()[0]
    assert len(worker_starts) <= 4
    cases = junit_cases(tmp_path / "junit.xml")
    assert [name for name, case in cases.items() if case.find("failure") is not None] == [STACK_CASE.probe]


def test_a_stack_that_cannot_start_is_stored_as_one_error_until_it_can(plain_run, tmp_path):
    db = tmp_path / "db"
    assert run_here(db, memory=20 << 20).exit_status == 3
    ((case, outcome),) = stored(db).items()
    assert (case, outcome.status, outcome.reason) == (STACK_CASE, "error", "environment")
    assert "more than 20 MB" in outcome.message
    assert run_here(db).exit_status == 0
    assert verdicts(stored(db)) == PLAIN

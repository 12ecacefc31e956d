"""What the steps decide on nights that go wrong."""

from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest

from opmatrix.automation import github, measure
from opmatrix.automation.commit import commit_and_push
from opmatrix.automation.merge import merge_night
from opmatrix.automation.releases import uncovered
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.model import SweptCall
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.bundles import export_results
from opmatrix.store.sqlite.database import Database
from opmatrix.wheels.links import tensorflow_releases
from tests.automation.test_workflows import Actions, git
from tests.store.samples import (
    ERROR,
    FAIL,
    M1,
    M4,
    PASS,
    SIMULATED,
    bundled,
    case,
    current,
    day,
    record,
    setting,
)


@pytest.fixture(autouse=True)
def summary(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return tmp_path / "summary"


def job(root):
    return measure.StackJob("1.2.0", root / "history", root / "work")


def sections_of(summary):
    """It empties the summary, as a new job would."""
    text = summary.read_text()
    summary.unlink()
    return dict(part.split("\n", 1) for part in text.split("### ")[1:])


def break_stack(path, number, host=M1):
    with Database(path, now=day(number)) as database:
        database.record_stack_error(setting(host=host), "no GPU\n::error::``` <b>")
    return path


def test_a_broken_stack_is_red_only_when_it_is_news(tmp_path):
    def night(number, host, works=False):
        def run(options):
            database = Path(options[1])
            if works:
                record(database, number, PASS, where=setting(host=host))
                return 0
            break_stack(database, number, host)
            return 3

        status = job(tmp_path).measure(run)
        assert measure.pack("1.2.0", tmp_path / "work", tmp_path / f"out-{number}")
        export_results(tmp_path / "history", tmp_path / "work/1.2.0.sqlite", by_stack=True)
        return status

    nights = [night(1, M1), night(2, M1), night(3, M4), night(4, M1, works=True), night(5, M1)]
    assert nights == [3, 0, 3, 0, 3]
    new_kind_of_trouble = job(tmp_path).measure(lambda _: 3)
    assert new_kind_of_trouble == 3


@pytest.mark.parametrize(("alone", "status"), [(PASS, 0), (FAIL, 1), (replace(FAIL, flaky=True), 0)])
def test_another_verdict_in_isolation_is_a_finding(tmp_path, summary, alone, status):
    def run(options):
        record(Path(options[1]), 1, alone if "--isolate" in options else PASS)
        return 0

    assert job(tmp_path).measure(run, 1) == status
    assert ("pass -> fail" in summary.read_text()) == bool(status)


def test_a_night_knows_when_each_probe_was_last_measured_and_shares_out_its_time(tmp_path):
    for number, probe in [(1, "ops/Old"), (1, "ops/New"), (5, "ops/New")]:
        export_results(
            tmp_path / "history", record(tmp_path / "a.sqlite", number, PASS, probe), by_stack=True
        )
    minutes = []

    def run(options):
        minutes.append(float(options[options.index("--stop-after") + 1]))
        record(Path(options[1]), 6, PASS, "ops/Tonight")
        return 0

    assert job(tmp_path).measure(run, 1, stop_after=60) == 0
    assert [one.last_seen for one in current(tmp_path / "work/1.2.0.sqlite")] == [day(5), day(1), day(6)]
    assert (len(minutes), sum(minutes)) == (2, pytest.approx(60))


@pytest.mark.parametrize("outcome", [None, ERROR])
def test_a_run_that_gives_no_verdict_is_red_although_the_history_has_some(tmp_path, summary, outcome):
    export_results(tmp_path / "history", record(tmp_path / "a.sqlite", 1, PASS), by_stack=True)

    def run(options):
        if outcome:
            record(Path(options[1]), 2, outcome)
        return 0

    assert job(tmp_path).measure(run) == 3
    sections = sections_of(summary)
    assert "without a verdict" in sections["Nothing was measured"]
    assert ("pass -> error" in sections.get("No verdict tonight", "")) == bool(outcome)


def test_a_failed_run_gives_its_cause_and_hides_no_regression(tmp_path, summary):
    export_results(tmp_path / "history", record(tmp_path / "a.sqlite", 1, PASS), by_stack=True)

    def run(options):
        record(Path(options[1]), 2, FAIL)
        raise InputError("mine.py does not import")

    assert job(tmp_path).measure(run) == 1
    sections = sections_of(summary)
    assert "mine.py does not import" in sections["The run ended with status 2"]
    assert "ops/Abs" in sections["New regressions"]


def test_the_sweep_has_the_days_seed_and_its_findings_are_named_but_not_red(tmp_path, summary):
    found, seeds = SweptCall(case()._replace(variant="sweep-1"), FAIL, "print()", "{}"), []

    def run(options):
        record(Path(options[1]), 1, PASS)
        return 0

    def sweep(options):
        seeds.append(options[options.index("--seed") + 1])
        with Database(Path(options[1])) as database:
            database.record_sweep(setting(), "ops/Abs", {"float32": 9}, [found])
        return 1

    days = [f"{datetime.now(timezone.utc):%Y%m%d}"]
    assert job(tmp_path).measure(run, sweep=sweep) == 0
    assert seeds[0] in [*days, f"{datetime.now(timezone.utc):%Y%m%d}"]
    assert (
        "ops/Abs sweep-1 float32 eager on 1.2.0: fail"
        in sections_of(summary)["New failures that the sweep found"]
    )
    assert job(tmp_path).measure(run, sweep=lambda _: 3) == 3


def test_a_merge_names_the_macos_update_that_broke_a_case(tmp_path, summary):
    for number, macos, outcome in [(1, "15.1", PASS), (2, "15.2", FAIL)]:
        summary.unlink(missing_ok=True)
        database = record(
            tmp_path / f"{number}.sqlite", number, outcome, where=setting(host=replace(M4, macos=macos))
        )
        export_results(tmp_path / macos / "a.jsonl.gz", database)
        merge_night(tmp_path / macos, tmp_path / "history")
    sections = sections_of(summary)
    assert "1 case compared: 1 regressed" in sections["Changes"]
    assert "after the update from macOS 15.1 to 15.2; open since 2024-01-02" in sections["New regressions"]


def test_a_job_that_stored_nothing_packs_nothing(tmp_path):
    assert measure.pack("1.2.0", tmp_path, tmp_path / "out") is None


def test_the_summary_lists_regressions_fixes_and_missing_stacks(tmp_path, summary):
    old, new = tmp_path / "old.sqlite", tmp_path / "new.sqlite"
    for probe, before, after in [("ops/Worse", PASS, FAIL), ("ops/Better", FAIL, PASS)]:
        record(old, 1, before, probe)
        record(old, 1, PASS, probe, setting(host=SIMULATED))
        record(new, 2, after, probe)
    export_results(tmp_path / "history", old, by_stack=True)
    export_results(tmp_path / "in/a.jsonl.gz", new)
    (tmp_path / "in/0-cut.jsonl.gz").write_bytes((tmp_path / "in/a.jsonl.gz").read_bytes()[:50])
    with pytest.raises(InputError, match="cut short"):
        merge_night(tmp_path / "in", tmp_path / "history", ["1.1.0", "1.2.0"])
    sections = sections_of(summary)
    assert "- 1.1.0: no results arrived\n- 1.2.0: 2 cases measured on Apple M1" in sections["Stacks"]
    assert "agreed on 1 of 2" in sections["Predictions"]
    assert "ops/Worse" in sections["New regressions"]
    assert "ops/Better" in sections["Fixes"]
    assert [one.last_seen for one in bundled(tmp_path / "history")] == [day(2)] * 2 + [day(1)] * 2


def test_a_night_with_no_result_is_red(tmp_path, summary):
    with pytest.raises(EnvironmentBroken, match="no stack gave a new verdict"):
        merge_night(tmp_path / "absent", tmp_path / "history")
    export_results(tmp_path / "in/a.jsonl.gz", break_stack(tmp_path / "a.sqlite", 1))
    with pytest.raises(EnvironmentBroken, match="no stack gave a new verdict"):
        merge_night(tmp_path / "in", tmp_path / "history")
    assert f"- 1.2.0: broken since {day(1)}: no GPU ::error::``` <b>\n" in summary.read_text()
    assert len(bundled(tmp_path / "history")) == 1


def test_a_summary_stays_within_githubs_limit(summary):
    github.summarise("Regressions", ["x" * 1000] * 5000)
    assert summary.stat().st_size < 50_000
    assert "and 4,900 more" in summary.read_text()


def test_commit_survives_a_push_in_between_and_takes_only_the_history(tmp_path):
    origin = Actions(tmp_path).origin
    git(tmp_path, "clone", origin, "job")
    history = tmp_path / "job/reports/results"
    assert not commit_and_push(history)
    git(tmp_path / "seed", "commit", "--allow-empty", "-m", "Meanwhile")
    git(tmp_path / "seed", "push", "origin", "HEAD")
    (history / "notes").write_text("a")
    (tmp_path / "job/stray").write_text("b")
    assert commit_and_push(history)
    assert git(origin, "log", "--format=%s").splitlines()[1:] == ["Meanwhile", "Start"]
    assert git(origin, "show", "--name-only", "--format=").split() == ["reports/results/notes"]
    away = origin.rename(tmp_path / "away")
    (history / "notes").write_text("b")
    for _ in range(2):
        with pytest.raises(EnvironmentBroken, match="git push failed"):
            commit_and_push(history)
    away.rename(origin)
    assert commit_and_push(history)
    assert git(origin, "show", "HEAD:reports/results/notes") == "b"
    assert not commit_and_push(history)


def test_releases_with_no_pin_are_noticed():
    plugins = [stack.metal for stack in all_stacks()]
    tensorflows = ["1.15.5", "2.9.3", "2.15.1", *(release.version for release in tensorflow_releases())]
    assert uncovered(plugins, tensorflows) == []
    lines = uncovered([*plugins, "9.0.0"], [*tensorflows, "2.18.99", "3.0.0", "3.0.1"])
    assert [line.split()[:2] for line in lines] == [
        ["tensorflow-metal", "9.0.0"],
        ["tensorflow", "2.18.99"],
        ["tensorflow", "3.0.1"],
    ]

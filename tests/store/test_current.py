"""The one definition of what is current, as the readers and the flat view both give it."""

import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix import api
from opmatrix.model import Outcome, ProbeInfo, Workaround
from opmatrix.store.bundles import import_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.store.samples import (
    ERROR,
    FAIL,
    FALLBACK,
    M4,
    PASS,
    SIMULATED,
    case,
    current,
    day,
    exported,
    record,
    setting,
    story,
)

FLAKY = replace(PASS, flaky=True)
MISTAKE = Outcome("error", "probe")


@pytest.fixture
def db(tmp_path):
    return tmp_path / "a.sqlite"


def run(path, number, outcome, test="t1"):
    """Its files have changed every time. Without `test`, it is a result of an older format."""
    info = ProbeInfo("ops/Abs", f"h{number}", tests={"default": test} if test else {})
    with Database(path, now=day(number)) as database:
        database.record(setting(), info, {case(): outcome})
    return current(path)[0]


def view(path, columns="*"):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = lambda cursor, row: dict(zip((one[0] for one in cursor.description), row))
        return connection.execute(f"SELECT {columns} FROM current_results").fetchall()


def test_an_error_leaves_the_verdict_standing_with_its_own_date(db):
    run(db, 1, FAIL)
    run(db, 2, ERROR)
    result = run(db, 3, MISTAKE)
    assert (result.outcome, result.last_seen, result.later_error) == (FAIL, day(1), MISTAKE)
    assert [status for status, *_ in story(db)] == ["fail", "error", "error"]
    assert run(db, 4, PASS).later_error is None


def test_a_verdict_of_another_test_does_not_stand(db):
    run(db, 1, PASS)
    assert run(db, 2, ERROR, test="t2").outcome == ERROR


@pytest.mark.parametrize(("error", "stands"), [(ERROR, PASS), (MISTAKE, MISTAKE)])
def test_a_pass_of_an_older_format_stands_unless_its_probe_proves_mistaken(db, error, stands):
    run(db, 1, PASS, test=None)
    assert run(db, 2, error).outcome == stands


def test_an_imported_error_does_not_hand_a_measured_failure_to_the_simulation(db, tmp_path, monkeypatch):
    wrong = Outcome("fail", "wrong-result")
    monkeypatch.chdir(tmp_path)
    for number, host, outcome in [(1, SIMULATED, PASS), (2, M4, wrong), (3, M4, ERROR)]:
        database = record(tmp_path / f"{number}.sqlite", number, outcome, "workloads/p", setting(host=host))
        import_bundles([exported(database)], Path("reports/matrix.sqlite"))
    found = api.query("workloads/p", stacks=["1.2.0"], status="fail")
    assert [(one.setting.evidence, one.outcome) for one in found] == [("measured", wrong)]


def test_a_flaky_mark_lasts_until_a_week_has_had_one_outcome(db):
    runs = [(1, FLAKY), (10, PASS), (12, FAIL), (13, PASS), (19, PASS), (20, PASS), (21, FAIL)]
    assert [run(db, *one).outcome.flaky for one in runs] == [True] * 5 + [False] * 2


def test_a_changed_test_is_not_flaky(db):
    run(db, 1, FLAKY)
    assert not run(db, 2, PASS, test="t2").outcome.flaky


@pytest.mark.parametrize(
    ("number", "outcome", "probe_hash", "is_done"),
    [(3, PASS, "h2", False), (3, PASS, "h1", False), (3, FAIL, "h1", True), (1, PASS, "h2", True)],
)
def test_an_import_never_stands_in_for_this_machines_run(db, tmp_path, number, outcome, probe_hash, is_done):
    record(db, 2, FAIL)
    import_bundles([exported(record(tmp_path / "like.sqlite", number, outcome, probe_hash=probe_hash))], db)
    with Database(db) as database:
        assert ("ops/Abs" in database.done(setting(), "lock")) == is_done


def test_the_view_has_one_plain_row_for_a_case(db):
    outcome = replace(FAIL, cpu_ops=("A", "B"), metrics={"gpu_step_ms": 1.5})
    info = ProbeInfo("ops/Abs", "h", workarounds=(Workaround("default", "do", ()),))
    with Database(db, now=day(1)) as database:
        database.record(setting(host=M4), info, {case(): outcome})
    assert view(db) == [{
        "probe": "ops/Abs", "variant": "default", "dtype": "float32", "mode": "eager",
        "stack": "1.2.0", "metal": "1.2.0", "tensorflow": "2.18.0", "keras": "3.8.0", "evidence": "measured",
        "chip": "Apple M4", "gpu": "Apple M4", "macos": "15.1", "arch": "arm64",
        "status": "fail", "reason": "colocation", "culprit": "RngReadAndSkip", "culprit_dtype": "int64",
        "cpu_ops": "A B", "gpu_ops": None, "flaky": 0, "message": "Cannot assign a device", "metalfix": None,
        "gpu_step_ms": 1.5, "cpu_step_ms": None, "is_workaround": 1, "last_seen": day(1), "later_error": None,
    }]  # fmt: skip


outcomes = st.dictionaries(st.sampled_from("ab"), st.sampled_from([PASS, FAIL, FALLBACK, ERROR, FLAKY]))
runs = st.lists(
    st.tuples(st.integers(1, 20), st.sampled_from(["h1", "h2"]), outcomes), min_size=1, max_size=6
)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(runs)
def test_the_view_the_quick_reader_and_a_bundle_all_say_what_is_current(runs):
    def said(results):
        return [
            {
                "dtype": one.case.dtype,
                "status": one.outcome.status,
                "flaky": one.outcome.flaky,
                "last_seen": one.last_seen,
                "later_error": one.later_error and one.later_error.reason,
            }
            for one in results
        ]

    with tempfile.TemporaryDirectory() as folder:
        db, imported = Path(folder, "a.sqlite"), Path(folder, "b.sqlite")
        for number, probe_hash, of_dtypes in runs:
            with Database(db, now=day(number)) as database:
                cases = {case(dtype=dtype): outcome for dtype, outcome in of_dtypes.items()}
                database.record(setting(), ProbeInfo("ops/Abs", probe_hash), cases)
        import_bundles([exported(db)], imported)
        with open_results(db) as results:
            expected = said(results.current())
            assert said(results.current_undated(["ops/Abs"])) == expected
        assert [row["dtype"] for row in expected] == sorted(runs[-1][2])
        for path in (db, imported):
            rows = view(path, "dtype, status, flaky, last_seen, later_error")
            assert sorted(rows, key=lambda row: row["dtype"]) == expected

"""What a sweep stores lives beside its op's probe, and neither ends the other."""

import pytest

from opmatrix.errors import InputError
from opmatrix.model import Case, SweptCall
from opmatrix.store.bundles import export_results, read_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.store.samples import EMULATED, PASS, PROVEN, day, exported, record


def call(name, outcome=PROVEN):
    return SweptCall(
        Case("ops/Abs", f"sweep-{name}", "float32", "eager"), outcome, f"# {name}\n", f'["{name}"]'
    )


def sweep(path, number, agreeing, *calls):
    with Database(path, now=day(number)) as database:
        database.record_sweep(EMULATED, "ops/Abs", {"float32": agreeing}, calls)
    return path


def test_failures_outlast_runs_and_other_sweeps_until_they_are_made_again(tmp_path):
    db = sweep(tmp_path / "a.sqlite", 1, 500, call("a"), call("b"))
    record(db, 2, PASS, where=EMULATED)
    sweep(db, 3, 20, call("b", PASS), call("c"))
    export_results(tmp_path / "results", db, by_stack=True)
    with open_results(db) as stored:
        for results in (stored, read_bundles([exported(db)]), read_bundles([tmp_path / "results"])):
            assert results.swept_calls(EMULATED, "ops/Abs") == [call("a"), call("b", PASS), call("c")]
            assert [(one.case.variant, one.outcome.status, one.last_seen) for one in results.current()] == [
                ("default", "pass", day(2)),
                ("sweep-a", "fail", day(1)),
                ("sweep-b", "pass", day(3)),
                ("sweep-c", "fail", day(3)),
            ]
            info = results.probes()["ops/Abs"]
            assert (info.hash, info.agreeing_calls) == ("h1", {"float32": 500})
            assert info.snippet(call("c").case) == "# c\n"
            assert "default" in info.snippets


def test_a_small_later_sweep_elsewhere_does_not_replace_a_large_count(tmp_path):
    large, small = sweep(tmp_path / "a.sqlite", 1, 500), sweep(tmp_path / "b.sqlite", 2, 20)
    assert read_bundles([exported(large), exported(small)]).probes()["ops/Abs"].agreeing_calls == {
        "float32": 500
    }


def test_a_nightly_sweep_with_no_news_rewrites_no_bundle(tmp_path):
    written = [
        export_results(tmp_path / "results", sweep(tmp_path / "a.sqlite", *night, call("a")), by_stack=True)
        for night in [(1, 50), (2, 48)]
    ]
    assert list(map(len, written)) == [1, 0]
    assert read_bundles([tmp_path / "results"]).current()[0].last_seen == day(2)


def test_a_call_cannot_take_the_name_of_a_probes_variant(tmp_path):
    taken = call("a")._replace(case=Case("ops/Abs", "default", "float32", "eager"))
    with pytest.raises(InputError, match="begins with sweep-"):
        sweep(tmp_path / "a.sqlite", 1, 1, taken)

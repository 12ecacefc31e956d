import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from opmatrix import paths
from opmatrix.errors import InputError
from opmatrix.model import STACK_CASE, Outcome, ProbeInfo, Workaround
from opmatrix.store.bundles import export_results, import_bundles, read_bundles
from opmatrix.store.encoding import decode_workaround
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite import schema
from opmatrix.store.sqlite.connection import MIGRATIONS
from opmatrix.store.sqlite.database import Database
from opmatrix.store.sqlite.machine import platform_uuid
from opmatrix.store.sqlite.snapshot import REVISION
from tests.store.samples import (
    FAIL,
    FALLBACK,
    FIXTURES,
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
)  # fmt: skip

ABS = ProbeInfo("ops/Abs", "h1")


@pytest.fixture
def db(tmp_path):
    return tmp_path / "odd ?#% name.sqlite"


def test_migrations_give_the_schema_of_a_new_database(tmp_path):
    Database(shutil.copy(FIXTURES / "released/1cafb54/matrix.sqlite", tmp_path / "old.sqlite")).close()
    engine = create_engine(f"sqlite:///{tmp_path}/old.sqlite")
    # Alembic leaves its own table out of the comparison.
    others = {"include_object": lambda _, name, *__: name != schema.version.name}
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=others), schema.metadata) == []
    engine.dispose()
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == REVISION


def test_every_field_comes_back(db):
    outcome = Outcome("fail", "xla", "A", "int32", ("B",), ("C",), ("D",), "é\n", True, {"gpu_step_ms": 1.5})
    info = ProbeInfo(
        "ops/Abs", "h", ("tf.abs",), None, (Workaround("w", "do", ("default",)),), {"default": "x"}
    )
    with Database(db, now=day(1)) as database:
        database.record(setting(), info, {case(): outcome})
    with open_results(db) as results:
        (found,) = results.current()
        assert (found.case, found.outcome, found.setting) == (case(), outcome, setting())
        assert found.setting.packages == {"python": "3.11.9"}
        assert results.probes() == {"ops/Abs": info}
        assert results.probe_info("ops/Abs", "h") == info


@pytest.mark.parametrize("variant", ["single-precision", "workaround-float32"])
@pytest.mark.parametrize("changes_dtype", [False, True])
def test_a_change_of_dtype_survives_a_bundle_whatever_its_name(db, tmp_path, variant, changes_dtype):
    info = ProbeInfo("ops/Abs", "h", workarounds=(Workaround(variant, "do", ("default",), changes_dtype),))
    with Database(db, now=day(1)) as database:
        database.record(setting(), info, {case(): PASS})
    assert read_bundles(export_results(tmp_path / "a.jsonl.gz", db)).probes() == {"ops/Abs": info}


def test_older_results_say_by_the_name_that_a_workaround_changes_the_dtype():
    stored = [{"variant": f"workaround-{name}", "advice": "", "mends": []} for name in ("float32", "cpu")]
    assert [decode_workaround(entry).changes_dtype for entry in stored] == [True, False]


def test_history_is_transitions_only(db):
    noisy = [
        replace(FAIL, message=f"at 0x{n}f __inference_f_{n}", metrics={"cpu_step_ms": n}) for n in (1, 2)
    ]
    for number, outcome in enumerate([*noisy, PASS, PASS, PASS, noisy[1]], 1):
        record(db, number, outcome)
    assert story(db) == [("fail", day(1), day(2)), ("pass", day(3), day(5)), ("fail", day(6), day(6))]
    assert current(db)[0].outcome == noisy[1]


def test_a_changed_probe_or_neighbour_is_no_transition(db):
    for number, other in ((1, PASS), (2, FAIL)):
        with Database(db, now=day(number)) as database:
            info = ProbeInfo("ops/Abs", f"h{number}", snippets={"default": str(number)})
            database.record(setting(), info, {case(): PASS, case(dtype="int32"): other})
    assert story(db) == [("pass", day(1), day(2)), ("pass", day(1), day(1)), ("fail", day(2), day(2))]
    with open_results(db) as results:
        assert results.current()[0].probe_hash == "h2"
        assert results.probe_info("ops/Abs", "h1").snippets == {"default": "1"}


def test_the_last_write_is_current_whatever_the_clock_says(db):
    for number, outcome in [(5, PASS), (5, FAIL), (5, PASS), (1, FALLBACK)]:
        assert current(record(db, number, outcome))[0].outcome == outcome
    assert len(story(db)) == 4


def test_cases_and_probes_that_are_gone_stop_being_current(db):
    record(db, 1, PASS, "ops/Gone")
    with Database(db, now=day(2)) as database:
        database.record(setting(), ABS, {case(): PASS, case(dtype="bool"): FAIL})
        database.record(setting(), ABS, {case(): PASS})
        database.record(setting(), ProbeInfo("ops/TPU", "h", excuse="TPU only"), {})
        assert set(database.done(setting(), "")) == {"ops/Abs", "ops/TPU"}
        # As formats 1 and 2 ended a probe.
        database.record(setting(), ProbeInfo("ops/Gone", ""), {})
    with open_results(db) as results:
        assert [found.case for found in results.current()] == [case()]
        assert list(results.probes()) == ["ops/Abs", "ops/TPU"]
        assert len(results.history()) == 3


def test_a_stack_error_lasts_until_the_stack_works(db):
    record(db, 1, PASS)
    with Database(db, now=day(2)) as database:
        database.record_stack_error(setting(packages={}), "no GPU")
        assert database.done(setting(), "lock") == {}
    assert [found.case for found in current(db)] == [case(), STACK_CASE]
    assert current(db)[0].setting.packages == {"python": "3.11.9"}
    assert [found.case for found in current(record(db, 3, PASS))] == [case()]


def test_only_this_machines_own_runs_are_done(db, tmp_path):
    record(db, 1, PASS)
    record(db, 1, Outcome("error", "environment"), "ops/ShortOfMemory")
    with Database(db) as database:
        assert database.done(setting(packages={}), "lock") == {"ops/Abs": "h1"}
        assert database.done(setting(), "another lock") == {}
        assert database.done(setting(host=M4), "lock") == {}
    with Database(shutil.copy(db, tmp_path / "copy.sqlite"), machine="another Mac") as database:
        assert database.done(setting(), "lock") == {}
    import_bundles([exported(db)], tmp_path / "imported.sqlite")
    with Database(tmp_path / "imported.sqlite") as database:
        assert database.done(setting(), "lock") == {}


def test_a_mac_is_known_by_its_hardware():
    assert (
        platform_uuid('  {\n    "IOPlatformSerialNumber" = "X"\n    "IOPlatformUUID" = "AB-12"\n') == "AB-12"
    )


@pytest.mark.parametrize(
    ("where", "outcomes"),
    [
        (replace(setting(), evidence="declared"), {case(): PASS}),
        (replace(setting(), evidence="reported"), {case(): PASS}),
        (setting(), {case(): Outcome("fine")}),
        (setting(), {case(): Outcome("pass", "crash")}),
        (setting(), {case("ops/Other"): PASS}),
    ],
)
def test_a_refused_write_stores_nothing(db, where, outcomes):
    with Database(db) as database:
        with pytest.raises(InputError):
            database.record_many(where, [(ProbeInfo("ops/A", "h"), {case("ops/A"): PASS}), (ABS, outcomes)])
        database.record(setting(), ABS, {case(): FAIL})
    assert [found.outcome for found in current(db)] == [FAIL]


def test_a_simulation_keeps_no_timings(db):
    record(db, 1, replace(PASS, metrics={"launches": 3, "gpu_step_ms": 2.0}), where=setting(host=SIMULATED))
    assert current(db)[0].outcome.metrics == {"launches": 3}


def test_filters_order_and_reverse_look_up(db):
    record(db, 1, FAIL, "layers/Flip", setting("0.10.0"), "new")
    record(db, 1, PASS, "layers/Flip", setting("0.9.0"), "old")
    record(db, 1, FALLBACK, "layers/Old", setting("0.9.0"))
    with open_results(db) as results:
        assert [one.stack for one in results.settings()] == ["0.9.0", "0.10.0"]
        assert {name: info.hash for name, info in results.probes().items()} == {
            "layers/Flip": "new",
            "layers/Old": "h1",
        }
        assert [one.outcome for one in results.current(["layers/Flip", "nothing"], ["0.9.0"])] == [PASS]
        assert results.probe_ids(["0.10.0"]) == results.probe_ids(None, "RngReadAndSkip") == {"layers/Flip"}


def test_the_default_reader_merges_shipped_and_local_results(db, tmp_path, monkeypatch):
    record(db, 1, FAIL)
    record(db, 1, FAIL, "ops/Sin")
    with Database(db, now=day(2)) as database:
        database.record_stack_error(setting(), "broken when shipped")
    export_results(tmp_path / "shipped", db, by_stack=True)
    monkeypatch.setattr(paths, "shipped_results", lambda: tmp_path / "shipped")
    monkeypatch.chdir(tmp_path)
    assert current(None) == current(db)
    record(paths.DEFAULT_DATABASE, 3, PASS)
    assert [(one.case.probe, one.outcome) for one in current(None)] == [("ops/Abs", PASS), ("ops/Sin", FAIL)]
    assert len(current(paths.DEFAULT_DATABASE)) == 1


def test_reading_imports_no_sqlalchemy(db):
    script = (
        "import sys; from opmatrix.store.reader import open_results\n"
        "with open_results(sys.argv[1]) as found: print(len(found.current()), 'sqlalchemy' in sys.modules)"
    )
    command = [sys.executable, "-c", script, record(db, 1, PASS)]
    assert subprocess.check_output(command, text=True) == "1 False\n"

"""What released versions stored opens whole. write_released_files.py made the files with their code."""

import dataclasses
import gzip
import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from opmatrix.analysis.changes import compare
from opmatrix.model import Outcome, ProbeInfo
from opmatrix.store.bundles import export_results, import_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.scrub import scrub, scrub_paths
from opmatrix.store.sqlite.database import Database
from tests.store.samples import FIXTURES, PASS, current, record

RELEASED = FIXTURES / "released"
HOSTS = {"simulated": "simulated, stand-in, macOS 15", "emulated": "emulated, stand-in, macOS 15"}


@pytest.fixture(params=["1cafb54", "ec13d87"])
def files(request, tmp_path, monkeypatch):
    monkeypatch.setenv("OPMATRIX_CACHE", str(tmp_path / "cache"))
    # A catalogue that is quick to unpack.
    for probe in ("augmentation/RandomFlip", "layers/Dense"):
        record(tmp_path / "catalogue.sqlite", 1, PASS, probe)
    export_results(tmp_path / "shipped", tmp_path / "catalogue.sqlite", by_stack=True)
    monkeypatch.setattr("opmatrix.paths.shipped_results", lambda: tmp_path / "shipped")
    return shutil.copytree(RELEASED / request.param, tmp_path / "files")


def as_json(value):
    return json.loads(json.dumps(value, default=vars))


def known_then(now, then):
    """`now` without the fields that have been added since."""
    return {name: known_then(now[name], then[name]) for name in then} if isinstance(then, dict) else now


@pytest.mark.parametrize("way", ["read", "migrated", "bundle.jsonl.gz", "results"])
def test_every_field_is_as_that_version_read_it(files, way):
    database, then = files / "matrix.sqlite", json.loads((files / "as-read.json").read_text())
    before = database.read_bytes()
    if way == "migrated":
        Database(database).close()
    elif way != "read":
        import_bundles([files / way], database := files / "imported.sqlite")
        for result in then["history"]:
            result["outcome"]["message"] = scrub(result["outcome"]["message"])
        for info in then["probes"]:
            info["snippets"] = {variant: scrub_paths(script) for variant, script in info["snippets"].items()}
    with open_results(database) as results:
        history, probes = results.history(), results.probes()
        assert results.apis() == {info["id"]: info["apis"] for info in then["probes"]}
        assert "augmentation/RandomFlip" in results.probes_blaming("RngReadAndSkip")
    assert len(history) == len(then["history"]) > 5
    for result, old in zip(history, then["history"]):
        assert str(result.setting.host) == HOSTS[result.setting.evidence]
        assert len(result.setting.packages) == old["setting"].pop("packages")
        del old["setting"]["host"]
        assert known_then(as_json(dataclasses.asdict(result)), old) == old
    for info, old in zip(probes.values(), then["probes"]):
        now = as_json({**vars(info), "snippets": dict(info.snippets)})
        now["workarounds"] = list(map(known_then, now["workarounds"], old["workarounds"]))
        assert known_then(now, old) == old
    assert len(probes) == len(then["probes"])
    assert ((files / "matrix.sqlite").read_bytes() == before) == (way != "migrated")


def test_an_old_database_is_read_without_a_cache_and_again_after_it_has_changed(files, tmp_path, monkeypatch):
    database = files / "matrix.sqlite"
    expected = current(database)
    with closing(sqlite3.connect(database)) as older_opmatrix:
        with older_opmatrix:
            older_opmatrix.execute("DELETE FROM sheets WHERE probe = 'workloads/own'")
        # The change is still in the write-ahead log.
        assert current(database) == [one for one in expected if one.case.probe != "workloads/own"] != expected
    (tmp_path / "in the way").touch()
    monkeypatch.setenv("OPMATRIX_CACHE", str(tmp_path / "in the way"))
    assert len(current(database)) == len(expected) - 1


def test_a_migrated_database_has_the_flat_view_and_adds_nothing_to_its_own_bundle(files):
    database = files / "matrix.sqlite"
    cases = sorted(result.case for result in current(database))
    import_bundles([files / "bundle.jsonl.gz"], database)
    with closing(sqlite3.connect(database)) as connection:
        assert sorted(connection.execute("SELECT probe, variant, dtype, mode FROM current_results")) == cases


def test_a_new_run_continues_the_history_and_is_compared_with_it(files):
    database = files / "matrix.sqlite"
    before = current(database)
    passed = [result for result in before if result.outcome.status == "pass"]
    with Database(database, now="2099-01-01T00:00:00Z") as new:
        for result in {result.setting: result for result in passed}.values():
            info = ProbeInfo(result.case.probe, "new", tests={result.case.variant: "test"})
            new.record(result.setting, info, {result.case: Outcome("fail", "xla")})
    assert len(compare(before, current(database)).regressed) == len({result.setting for result in passed})


@pytest.mark.parametrize("by_stack", [False, True])
def test_what_those_versions_leaked_is_not_exported_again(files, by_stack):
    old = gzip.decompress((files / "bundle.jsonl.gz").read_bytes())
    # The script holds the token, or its length where the script was simplified.
    private = re.compile(rb"made-up-token|x \* 13|fraud-model")
    assert len(set(private.findall(old))) == 2
    written = export_results(files / "out", files / "matrix.sqlite", by_stack=by_stack)
    text = b"".join(gzip.decompress(path.read_bytes()) for path in written)
    assert not private.search(text)
    assert b"<folder>/weights.npy" in text and b"augment(" in text
    import_bundles(written, files / "matrix.sqlite")
    with open_results(files / "matrix.sqlite") as results:
        assert "BROKEN" in results.probes()["workloads/own"].snippets["default"]


def test_their_own_bundle_and_folder_take_a_new_export(files):
    database = files / "matrix.sqlite"
    export_results(files / "bundle.jsonl.gz", database)
    export_results(files / "results", database, by_stack=True)
    import_bundles([files / "results", files / "bundle.jsonl.gz"], files / "again.sqlite")
    assert current(files / "again.sqlite") == current(database)

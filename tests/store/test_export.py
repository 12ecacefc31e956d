"""An export never costs anybody a file or a result."""

import gzip
import subprocess
import sys
import tarfile

import psutil
import pytest

from opmatrix.errors import InputError
from opmatrix.files import taking_turns
from opmatrix.model import ProbeInfo
from opmatrix.store import scrub
from opmatrix.store.bundles import export_results
from opmatrix.store.sqlite.database import Database
from tests.harness.running import wait_for
from tests.store.samples import FAIL, M1, M4, PASS, SIMULATED, bundled, case, exported, record, setting


def archive(folder):
    (folder / "thesis.txt").write_text("years of work")
    with tarfile.open(folder / "backup.tar.gz", "w:gz") as packed:
        packed.add(folder / "thesis.txt")
    return folder / "backup.tar.gz"


def another_macs(folder):
    return exported(record(folder / "m4.sqlite", 1, PASS, where=setting(host=M4)))


def a_like_macs_later(folder):
    return exported(record(folder / "m1.sqlite", 9, PASS))


def of_the_history(folder):
    return export_results(folder / "results", folder / "a.sqlite", by_stack=True)[0]


def cut_short(folder):
    bundle = exported(folder / "a.sqlite")
    bundle.write_bytes(bundle.read_bytes()[:-20])
    return bundle


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (archive, "not an opmatrix bundle"),
        (lambda folder: folder / "a.sqlite", "not an opmatrix bundle"),
        (another_macs, "results that this export lacks"),
        (a_like_macs_later, "results that this export lacks"),
        (of_the_history, "with --by-stack"),
        (cut_short, "cut short"),
    ],
)
def test_a_file_that_holds_anything_else_is_left_alone(tmp_path, make, cause):
    database = record(tmp_path / "a.sqlite", 1, PASS)
    target = make(tmp_path)
    before = target.read_bytes()
    with pytest.raises(InputError, match=cause) as refusal:
        export_results(target, database)
    assert str(target) in str(refusal.value) and "left alone" in str(refusal.value)
    assert target.read_bytes() == before


def test_an_earlier_export_is_replaced_but_not_by_a_part_of_itself(tmp_path):
    database = record(tmp_path / "a.sqlite", 1, PASS, where=setting(host=SIMULATED))
    for number, outcome in enumerate([PASS, PASS, PASS, FAIL], 1):
        bundle = exported(record(database, number, outcome))
    assert [one.outcome for one in bundled(bundle)] == [FAIL, PASS]
    with pytest.raises(InputError, match="left alone"):
        export_results(bundle, database, evidence="measured")


def test_a_private_bundle_stays_private_when_it_is_replaced(tmp_path):
    bundle = exported(record(tmp_path / "a.sqlite", 1, PASS))
    bundle.chmod(0o600)
    assert exported(record(tmp_path / "a.sqlite", 2, FAIL)).stat().st_mode & 0o777 == 0o600


def test_a_foreign_file_in_a_folder_is_left_alone(tmp_path):
    foreign = archive(tmp_path).rename(tmp_path / "1.2.0.jsonl.gz")
    before = foreign.read_bytes()
    with pytest.raises(InputError, match="not an opmatrix bundle"):
        export_results(tmp_path, record(tmp_path / "a.sqlite", 1, PASS), by_stack=True)
    assert foreign.read_bytes() == before


def test_two_exports_into_one_folder_take_turns_and_keep_both(tmp_path):
    folder = tmp_path / "results"
    databases = [
        record(tmp_path / f"{host.chip}.sqlite", 1, PASS, where=setting(host=host)) for host in (M1, M4)
    ]
    export = [sys.executable, "-m", "opmatrix", "export", folder, "--by-stack", "--db"]
    with taking_turns(folder):
        writers = [psutil.Popen([*export, database], stdout=subprocess.DEVNULL) for database in databases]
        wait_for(lambda: all(writer.open_files() for writer in writers))
        with pytest.raises(psutil.TimeoutExpired):
            writers[0].wait(2)
        assert list(folder.iterdir()) == []
    assert [writer.wait() for writer in writers] == [0, 0]
    assert [one.setting.host for one in bundled(folder)] == [M1, M4]


def test_an_own_probes_script_leaves_without_names_or_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(scrub, "_own_names", scrub._own_names.__wrapped__)
    monkeypatch.setenv("LOGNAME", "mkowalski")
    script = "mkowalski_data = open('/scratch/mkowalski_data/fraud model/x.npy')\nprint(mkowalski_data)\n"
    with Database(tmp_path / "a.sqlite") as database:
        info = ProbeInfo("ops/Abs", "h", snippets={"default": script}, is_own=True)
        database.record(setting(), info, {case(): PASS})
    text = gzip.decompress(exported(tmp_path / "a.sqlite").read_bytes()).decode()
    assert "USER_data = open('<folder>/x.npy')\\nprint(USER_data)" in text
    assert "mkowalski" not in text and "fraud" not in text

"""Nights in which nothing changes. Their cost must not depend on the number of probes."""

import random
import shutil
import subprocess
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from opmatrix.model import Outcome, ProbeInfo
from opmatrix.store.bundles import export_results, import_bundles
from opmatrix.store.sqlite.database import Database
from tests.store.samples import FAIL, PASS, bundled, case, exported, setting, story

STACKS, YEAR = 17, 365


def night(path, number, probes=3, stacks=1, failing=None, noise=True):
    time = f"{datetime(2023, 1, 1) + timedelta(days=number):%Y-%m-%dT%H:%M:%SZ}"
    number *= noise
    outcomes = [
        replace(PASS, metrics={"gpu_step_ms": 1 + number / 7}),
        Outcome("fail", "xla", message=f"in __inference_step_{number} at /tmp/tmp{'xyz'[number % 3]}/a.py"),
        Outcome("fail", "crash", message="some noise"[number % 9 :]),
    ]
    rows = [
        (
            ProbeInfo(f"ops/Op{n}", random.Random(n).randbytes(32).hex()),
            {case(f"ops/Op{n}"): FAIL if n == failing else outcomes[n % 3]},
        )
        for n in range(probes)
    ]
    with Database(path, now=time) as database:
        for stack in range(stacks):
            database.record_many(setting(f"1.{stack}.0"), rows)
    return time


def git(folder, *arguments, **options):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout


def commit(folder):
    """The size of the whole history, packed."""
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Record the scheduled run's results")
    return len(git(folder, "pack-objects", "--all", "--stdout", input=b""))


@pytest.mark.parametrize("nights", [100, pytest.param(YEAR, marks=pytest.mark.exhaustive)])
def test_a_year_of_runs_does_not_grow_the_database(tmp_path, nights):
    database = tmp_path / "a.sqlite"
    first = night(database, 0)
    size = database.stat().st_size
    last = [night(database, number) for number in range(1, nights)][-1]
    assert database.stat().st_size == size
    assert [span[1:] for span in story(database)] == [(first, last)] * 3


def test_imported_nights_share_one_list_of_times(tmp_path):
    database, sizes = tmp_path / "a.sqlite", []
    for number in range(12):
        source = tmp_path / f"{number}.sqlite"
        night(source, number, probes=30)
        import_bundles([exported(source)], database)
        sizes.append(database.stat().st_size)
    assert sizes[-1] - sizes[0] <= 4096
    assert len(story(database)) == 30


@pytest.mark.parametrize("nights", [5, pytest.param(YEAR, marks=pytest.mark.exhaustive)])
def test_a_year_adds_little_to_git(tmp_path, nights):
    database, folder, sizes = tmp_path / "a.sqlite", tmp_path / "results", []
    git(tmp_path, "init", "results")
    for number in range(nights):
        time = night(database, number, stacks=STACKS)
        assert len(export_results(folder, database, by_stack=True)) == (0 if number else STACKS)
        sizes.append(commit(folder))
    assert (sizes[-1] - sizes[0]) / (nights - 1) * YEAR < 500_000
    assert {result.last_seen for result in bundled(folder)} == {time}


def test_one_changed_result_adds_little_to_git(tmp_path):
    database, folder, sizes = tmp_path / "a.sqlite", tmp_path / "results", []
    git(tmp_path, "init", "results")
    night(database, 0, probes=900, noise=False)
    for number, failing in enumerate([None, 3], 1):
        night(database, number, probes=900, failing=failing, noise=False)
        (bundle,) = export_results(folder, database, by_stack=True)
        sizes.append(commit(folder))
    assert sizes[1] - sizes[0] < bundle.stat().st_size / 3


def test_only_what_ran_is_said_to_be_verified(tmp_path):
    database, folder = tmp_path / "a.sqlite", tmp_path / "results"
    times = []
    for number, probes in enumerate([9, 8, 7]):
        times.append(night(database, number, probes))
        export_results(folder, database, by_stack=True)
    assert [result.last_seen for result in bundled(folder)] == [times[2]] * 7 + [times[1], times[0]]


def test_a_replaced_bundle_does_not_inherit_later_sightings(tmp_path):
    old = night(tmp_path / "old.sqlite", 0, failing=0)
    night(tmp_path / "a.sqlite", 5)
    (bundle,) = export_results(tmp_path / "results", tmp_path / "a.sqlite", by_stack=True)
    shutil.copy(exported(tmp_path / "old.sqlite"), bundle)
    assert {result.last_seen for result in bundled(tmp_path / "results")} == {old}

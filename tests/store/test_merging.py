"""What a folder of bundles says does not depend on the order of arrival, or on anybody's clock."""

import gzip
import json
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.model import ProbeInfo
from opmatrix.store.bundle.folder import update_folder
from opmatrix.store.bundle.reader import VERIFIED, read_own_folder, sha256_of
from opmatrix.store.bundle.writer import write_bundle
from opmatrix.store.bundles import export_results, import_bundles, read_arrivals, read_bundles
from opmatrix.store.results import Results
from opmatrix.store.sheet import DatedSetting, make_sheet, time_from_now
from opmatrix.store.sqlite.copies import temporary_database
from opmatrix.store.sqlite.database import Database
from tests.store.samples import (
    ERROR,
    FAIL,
    PASS,
    bundled,
    case,
    current,
    day,
    exported,
    record,
    setting,
    story,
)

PROBES = ["ops/A", "ops/B", "ops/C"]


def night(number, python, outcomes):
    """The results of one run."""
    sheets = [
        make_sheet(ProbeInfo(probe, "h"), [(case(probe), outcome)], "measured", day(number))
        for probe, outcome in outcomes.items()
    ]
    return DatedSetting(setting(packages={"python": python}), day(number)), sheets


def together(*nights):
    return Results([temporary_database(nights)])


def own(folder):
    return together(*read_own_folder(folder)).current()


def summary(results):
    return [(one.case, one.outcome, one.last_seen, one.setting.packages) for one in results.current()]


outcomes = st.dictionaries(st.sampled_from(PROBES), st.sampled_from([PASS, FAIL, ERROR]), min_size=1)
nights = st.lists(
    st.builds(night, st.integers(1, 9), st.sampled_from("ab"), outcomes), min_size=2, max_size=6
)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(nights, st.randoms())
def test_the_order_of_merging_into_a_folder_changes_no_current_result(nights, random):
    expected = summary(together(*nights))
    random.shuffle(nights)
    with tempfile.TemporaryDirectory() as folder:
        for one in nights:
            update_folder(Path(folder), together(one))
        assert summary(read_bundles([folder])) == expected


def test_a_probe_that_ran_later_than_the_others_keeps_that_time(tmp_path):
    for one in (
        night(1, "a", dict.fromkeys(PROBES, PASS)),
        night(5, "a", {"ops/A": PASS}),
        night(3, "a", {"ops/A": FAIL}),
    ):
        update_folder(tmp_path, together(one))
    assert [one.outcome for one in bundled(tmp_path)] == [PASS] * 3
    assert bundled(tmp_path)[0].last_seen == day(5)


def run_at(path, offset, outcome):
    with Database(path, now=time_from_now(offset)) as database:
        database.record(setting(), ProbeInfo("ops/Abs", "h"), {case(): outcome})
    return path


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_imports_does_not_matter_when_clocks_are_ahead(tmp_path, order):
    bundles = [
        exported(run_at(tmp_path / f"{hours}.sqlite", timedelta(hours=hours), outcome))
        for hours, outcome in [(5, FAIL), (6, PASS)][::order]
    ]
    for bundle in bundles:
        import_bundles([bundle], tmp_path / "a.sqlite")
        update_folder(tmp_path / "folder", read_arrivals([bundle]))
    assert [one.outcome for one in current(tmp_path / "a.sqlite") + bundled(tmp_path / "folder")] == [
        PASS
    ] * 2


def test_a_bundle_from_a_clock_that_is_ahead_does_not_outrank_a_later_run(tmp_path):
    ahead = exported(run_at(tmp_path / "ahead.sqlite", timedelta(hours=30), PASS))
    import_bundles([ahead], tmp_path / "a.sqlite")
    run_at(tmp_path / "a.sqlite", timedelta(), FAIL)
    import_bundles([ahead], tmp_path / "a.sqlite")
    assert [status for status, *_ in story(tmp_path / "a.sqlite")] == ["pass", "fail"]


@pytest.mark.parametrize("by_stack", [False, True])
def test_a_machine_whose_clock_was_years_ahead_exports_no_future_time(tmp_path, by_stack):
    run_at(tmp_path / "a.sqlite", timedelta(days=3000), FAIL)
    run_at(tmp_path / "a.sqlite", timedelta(), PASS)
    export_results(tmp_path / "out.gz", tmp_path / "a.sqlite", by_stack=by_stack)
    (result,) = read_arrivals([tmp_path / "out.gz"]).current()
    assert (result.outcome, result.last_seen <= time_from_now(timedelta())) == (PASS, True)


@pytest.mark.parametrize("written_by_opmatrix", [False, True])
def test_unknown_fields_are_ignored_wherever_a_bundle_is_read(tmp_path, written_by_opmatrix):
    folder = tmp_path / "results"
    (bundle,) = export_results(folder, record(tmp_path / "a.sqlite", 1, FAIL), by_stack=True)
    expected, text = bundled(folder), gzip.decompress(bundle.read_bytes())
    for known in (b'"version":3', b'"arch":"arm64"', b'"metal":"1.2.0"', b'"hash":"h1"', b'"status":"fail"'):
        assert known in text
        text = text.replace(known, known + b',"unknown":[1]')
    bundle.write_bytes(gzip.compress(text))
    if written_by_opmatrix:
        verified = json.loads((folder / VERIFIED).read_bytes())
        verified[bundle.name]["sha256"] = sha256_of(bundle)
        (folder / VERIFIED).write_text(json.dumps(verified))
    assert own(folder) == bundled(bundle) == expected


def test_a_bundle_that_was_put_into_the_folder_by_hand_reads_as_it_would_import(tmp_path):
    folder, database = tmp_path / "results", record(tmp_path / "a.sqlite", 1, FAIL)
    (bundle,) = export_results(folder, database, by_stack=True)
    lines = gzip.decompress(bundle.read_bytes()).splitlines()
    bundle.write_text("\r\n".join(json.dumps(json.loads(line), sort_keys=True) for line in lines), "utf-16")
    assert own(folder) == current(database)
    assert export_results(folder, database, by_stack=True) == [bundle]
    write_bundle(tmp_path / "again.gz", read_bundles([folder]))
    assert (tmp_path / "again.gz").read_bytes() == bundle.read_bytes()

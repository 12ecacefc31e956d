"""The cached copy of the shipped bundles never changes an answer."""

import pytest

from opmatrix.paths import UNPACKED_RESULTS
from opmatrix.stacks import cache
from opmatrix.store.bundles import export_results
from opmatrix.store.results import Results
from opmatrix.store.sqlite.copies import open_shipped
from tests.store.samples import FAIL, M4, PASS, bundled, record, setting


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPMATRIX_CACHE", str(tmp_path / "cache"))
    record(tmp_path / "a.sqlite", 1, FAIL)
    record(tmp_path / "a.sqlite", 1, PASS, 'ops/"é', setting(host=M4))
    export_results(tmp_path / "results", tmp_path / "a.sqlite", by_stack=True)
    return tmp_path / "results"


def cached(folder):
    return Results([open_shipped(folder)])


def copies(folder):
    return list((folder.parent / "cache" / UNPACKED_RESULTS).iterdir())


def test_the_copy_is_used_and_says_the_same(folder, monkeypatch):
    first, expected = cached(folder), bundled(folder)
    monkeypatch.delattr("opmatrix.store.bundle.reader.read_own_folder")
    second = cached(folder)
    assert second.current() == first.current() == expected
    assert second.probes()["ops/Abs"].snippets == {"default": "import tensorflow\n\n\n# h1\n"}
    assert second.probes_blaming("RngReadAndSkip") == {"ops/Abs"}
    assert second.probe_ids(mentioning="pass") == {'ops/"é'}


def test_a_changed_bundle_replaces_its_copy_under_an_open_reader(folder):
    cached(folder)
    reader, before = cached(folder), bundled(folder)
    export_results(folder, record(folder.parent / "a.sqlite", 2, PASS), by_stack=True)
    assert cached(folder).current() == bundled(folder) != before
    assert reader.current() == before
    assert len(copies(folder)) == 1


@pytest.mark.parametrize("kept", [0, 1, 300, 8192, -1])
def test_a_copy_that_is_cut_short_is_made_again(folder, kept):
    cached(folder)
    (copy,) = copies(folder)
    whole = copy.read_bytes()
    copy.write_bytes(whole[:kept])
    assert cached(folder).current() == bundled(folder)
    assert copy.stat().st_size == len(whole)


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    (folder.parent / "cache").write_text("in the way")
    assert cached(folder).current() == bundled(folder)
    assert (folder.parent / "cache").read_text() == "in the way"


def test_a_user_with_no_home_does_without_a_cache(folder, monkeypatch):
    def homeless(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("OPMATRIX_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_path", homeless)
    assert cached(folder).current() == bundled(folder)


def test_clearing_the_cache_removes_the_copies(folder):
    cached(folder)
    assert cache.clear() > 0
    assert list((folder.parent / "cache").iterdir()) == []

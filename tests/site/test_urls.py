import re

from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.site.urls import comparison_path, probe_paths, release_path

SAFE = re.compile(r"[a-z]+/[A-Za-z0-9_][A-Za-z0-9_.~-]{0,130}\.html")
NAMES = st.text(max_size=300) | st.text("aA./~-", max_size=5)
IDS = st.builds("".join, st.tuples(st.sampled_from(["ops/", "OPS/", "layers/", "../", ""]), NAMES))


def test_published_addresses_stay_as_they_are():
    assert probe_paths(["ops/BatchFFT", "ops/BatchFft", "workloads/slice-assign", "mine/a b"]) == {
        "ops/BatchFFT": "ops/BatchFFT.html",
        "ops/BatchFft": "ops/BatchFft~037609e8ee304d05.html",
        "workloads/slice-assign": "workloads/slice-assign.html",
        "mine/a b": "other/mine-a-b~6415c96bed4ada59.html",
    }
    assert release_path("1.1.0-keras3") == "releases/1.1.0-keras3.html"
    assert comparison_path("0.5.0", "0.5.1") == "compare/0.5.0...0.5.1.html"


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.lists(IDS, unique=True, max_size=8))
def test_any_ids_get_safe_names_that_differ_in_more_than_case(ids):
    ids = list(dict.fromkeys([*ids, *map(str.swapcase, ids), *(id[:4] + id[4:].upper() for id in ids)]))
    for paths in (list(probe_paths(ids).values()), [release_path(id) for id in ids]):
        assert all(SAFE.fullmatch(path) for path in paths)
        assert len({path.lower() for path in paths}) == len(ids)

"""Which regressions are open, from the runs of one case."""

from dataclasses import replace

import pytest

from opmatrix.analysis.regressions import open_regressions
from opmatrix.model import Outcome
from opmatrix.store.reader import open_results
from tests.store.samples import ERROR, FAIL, FALLBACK, M1, M4, PASS, day, record, setting

OUTCOMES = {
    "pass": PASS,
    "cpu": FALLBACK,
    "fail": FAIL,
    "wrong": Outcome("fail", "wrong-result"),
    "error": ERROR,
    "flaky": replace(FAIL, flaky=True),
}


def opened(path, runs):
    """Each run is a day after the last, unless it waits: "fail@15.2", "pass#h2" with another hash, "wait"."""
    number = 0
    for run in runs.split():
        number += 8 if run == "wait" else 1
        if run != "wait":
            run, _, probe_hash = run.partition("#")
            name, _, macos = run.partition("@")
            host = M1 if macos == "M1" else replace(M4, macos=macos or "15.1")
            record(path, number, OUTCOMES[name], where=setting(host=host), probe_hash=probe_hash or "h1")
    with open_results(path) as results:
        return [(one.since, one.macos_update) for one in open_regressions(results)]


@pytest.mark.parametrize(
    ("runs", "since", "update"),
    [
        ("pass fail", 2, None),
        ("pass pass fail fail fail", 3, None),
        ("pass error fail error", 3, None),
        ("pass cpu fail cpu", 2, None),
        ("fail wrong", 2, None),
        ("pass fail pass fail", 4, None),
        ("pass fail fail#h2", 2, None),
        ("pass fail pass@M1", 2, None),
        ("pass flaky fail wait fail", 3, None),
        ("pass fail@15.2", 2, ("15.1", "15.2")),
        ("pass@15.9 fail@15.10 fail@26.0", 2, ("15.9", "15.10")),
        ("fail@15.2 pass@15.1", 1, ("15.1", "15.2")),
        ("pass fail fail@15.2", 2, None),
        ("pass fail error@15.2", 2, None),
        ("pass pass@15.2 fail", 3, None),
    ],
)
def test_a_regression_is_open(tmp_path, runs, since, update):
    assert opened(tmp_path / "a.sqlite", runs) == [(day(since), update)]


@pytest.mark.parametrize(
    "runs",
    [
        "fail fail@15.2",
        "pass error",
        "pass fail pass",
        "cpu fail cpu",
        "pass fail pass@15.2",
        "pass fail@M1",
        "pass fail#h2",
        "pass flaky",
        "flaky pass fail",
    ],
)
def test_none_is_open(tmp_path, runs):
    assert opened(tmp_path / "a.sqlite", runs) == []

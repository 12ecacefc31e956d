from dataclasses import replace

import pytest

from opmatrix.analysis.changes import agreement, compare
from opmatrix.model import Outcome
from tests.store.samples import FAIL, FALLBACK, M4, PASS, SIMULATED, result, setting

KINDS = ("regressed", "fixed", "flaky", "probe_changed", "lost")


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (result(PASS), result(FAIL), "regressed"),
        (result(PASS), result(FALLBACK), "regressed"),
        (result(FALLBACK), result(FAIL), "regressed"),
        (result(FAIL), result(FALLBACK), "fixed"),
        (result(PASS), result(replace(FAIL, flaky=True)), "flaky"),
        (result(replace(PASS, flaky=True)), result(FAIL), "flaky"),
        (result(PASS), result(replace(PASS, flaky=True)), "flaky"),
        (result(PASS), result(FAIL, probe_hash="h2"), "probe_changed"),
        (result(PASS), result(Outcome("error", "probe")), "lost"),
        (result(FAIL), result(Outcome("fail", "crash")), None),
        (result(Outcome("skip", "absent")), result(FAIL), None),
        (result(PASS), result(FAIL, setting(host=M4)), None),
        (result(PASS), result(FAIL, replace(setting(), evidence="simulated")), None),
        (result(PASS), result(FAIL, setting("1.1.0")), None),
    ],
)
def test_a_change_has_one_kind(before, after, kind):
    changes = compare([before], [after])
    assert [name for name in KINDS if getattr(changes, name)] == ([kind] if kind else [])


def test_releases_are_compared_on_request():
    (fix,) = compare(
        [result(FAIL, setting("0.5.0"))], [result(PASS, setting("0.5.1"))], across="stacks"
    ).fixed
    assert str(fix) == "ops/Abs default float32 eager on 0.5.1: fail (colocation, RngReadAndSkip) -> pass"


def test_agreement_counts_only_like_with_like():
    measured = [PASS, FALLBACK, Outcome("fail", "wrong-result"), Outcome("error", "probe")]
    results = [result(outcome, probe=f"ops/{n}") for n, outcome in enumerate(measured)]
    results += [result(PASS, probe="ops/4", probe_hash="h2"), result(PASS, setting("1.1.0"), probe="ops/0")]
    results += [result(PASS, setting(host=SIMULATED), probe=f"ops/{n}") for n in range(5)]
    assert str(agreement(results)) == (
        "The simulation agreed on 1 of 3 measured cases (33.3%)."
        " Of the others, 1 failed in a way that only a Mac can show."
    )
    assert agreement([result(PASS)]).compared == 0

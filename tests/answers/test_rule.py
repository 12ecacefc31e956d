"""Which result decides a case, and what a cell then says."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.analysis.cells import cells
from opmatrix.analysis.rule import decide
from opmatrix.analysis.wording import describe, describe_cell, explain_cell, release_ranges
from opmatrix.answers.query.breakdown import breakdown
from opmatrix.model import REASONS, Host, KernelTrace, Outcome
from opmatrix.stacks.catalog import all_stacks
from opmatrix.wheels.tables import releases
from tests.answers.made import (
    CRASH,
    ERROR,
    FAIL,
    FALLBACK,
    MAC,
    OLD_MAC,
    PASS,
    PIPELINE,
    SIMULATED,
    VIRTUAL_MAC,
    WRONG,
    XLA,
    emulated,
    result,
)

OTHER_CHIP = Host("Apple M3", "Apple M3", "14.2")
ON_MAC = "(measured on Apple M1, macOS 15)"
DISPUTED = "; other evidence disagrees"


def said(*results):
    (cell,) = cells(results).values()
    assert describe_cell(cell) == describe_cell(cells(results[::-1])["1.2.0"])
    return describe_cell(cell)


def simulated(outcome, **options):
    return result("1.2.0", outcome, **options)


def on(host, outcome, **options):
    return result("1.2.0", outcome, host=host, **options)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([simulated(PASS)], "not checked (simulated)"),
        ([simulated(PASS), emulated("1.2.0", PASS)], "right (emulated)"),
        ([simulated(PASS), emulated("1.2.0", WRONG)], "wrong values (emulated)"),
        ([emulated("1.2.0", Outcome("fail", "unsound"))], "at risk (emulated)"),
        ([simulated(FALLBACK)], "CPU (simulated)"),
        ([simulated(replace(FALLBACK, gpu_ops=("Mul",)))], "CPU, not checked (simulated)"),
        ([simulated(FAIL), on(MAC, PASS)], f"right {ON_MAC}{DISPUTED}"),
        ([emulated("1.2.0", WRONG), on(MAC, PASS)], f"right {ON_MAC}{DISPUTED}"),
        ([simulated(FAIL), emulated("1.2.0", Outcome("error", "emulator"))], "stops (simulated)"),
        ([simulated(FALLBACK), on(MAC, Outcome("error", "environment"))], "CPU (simulated)"),
        ([simulated(ERROR)], "no verdict (simulated)"),
    ],
)
def test_the_strongest_evidence_that_has_a_verdict_decides(results, expected):
    assert said(*results) == expected


@pytest.mark.parametrize(
    ("on_virtual", "other", "expected"),
    [
        (FAIL, simulated(PASS), "stops (measured on"),
        (PASS, simulated(FAIL), "not checked (measured on"),
        (WRONG, simulated(PASS), "not checked (simulated)"),
        (PASS, emulated("1.2.0", WRONG), "wrong values (emulated)"),
        (PASS, emulated("1.2.0", PASS), "right (emulated)"),
        (FAIL, on(OLD_MAC, PASS), "right (measured on"),
        (CRASH, on(MAC, PASS), "right (measured on"),
    ],
)
def test_a_virtual_gpu_counts_for_placement_only_and_yields_to_a_real_chip(on_virtual, other, expected):
    assert said(on(VIRTUAL_MAC, on_virtual), other).startswith(expected)


def test_each_chip_speaks_through_its_newest_macos_and_the_worst_chip_decides():
    first, sixth = replace(MAC, macos="15.0"), replace(MAC, macos="15.6")
    assert said(on(first, CRASH), on(sixth, PASS)) == "right (measured on Apple M1, macOS 15.6)"
    assert said(on(MAC, PASS), on(OTHER_CHIP, WRONG)) == f"wrong values (measured on {OTHER_CHIP}){DISPUTED}"


def test_a_test_that_has_changed_is_silent_where_the_present_one_has_a_verdict():
    old = replace(on(MAC, PASS), test_hash="old", last_seen="2026-01-01")
    present = replace(emulated("1.2.0", WRONG), test_hash="new", last_seen="2026-02-01")
    assert said(old, present) == "wrong values (emulated)"
    assert said(old, replace(present, outcome=ERROR)) == f"right {ON_MAC}"


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([emulated("1.2.0", WRONG, variant="masked"), emulated("1.2.0", WRONG, variant="masked-gradient")],
         "right, except masked (emulated)"),
        ([emulated("1.2.0", FAIL, dtype="float64"), emulated("1.2.0", WRONG, variant="sweep-empty")],
         "right, except some generated calls, float64 (emulated)"),
        ([emulated("1.2.0", WRONG, mode="eager")], "wrong values in eager mode (emulated)"),
        ([simulated(PASS, mode="eager")], "not checked (simulated)"),
        ([emulated("1.2.0", PIPELINE, mode="dataset")], "right (emulated)"),
        ([simulated(XLA, variant="on-cpu", is_workaround=True)], "right (emulated)"),
        ([simulated(XLA, variant="workaround-in-name", is_workaround=False)],
         "right, except workaround-in-name (emulated)"),
    ],
)  # fmt: skip
def test_a_cell_gives_ordinary_use_and_names_the_exceptions(others, expected):
    assert said(emulated("1.2.0", PASS), *others) == expected


def test_a_generated_call_is_named_by_its_fault_and_never_stands_for_ordinary_use():
    proof = (KernelTrace("LeakyRelu", {"alpha": "2.0"}),)
    steep = emulated(
        "1.2.0", Outcome("fail", "wrong-result", "LeakyRelu", proof=proof), variant="sweep-3e3fc8"
    )
    assert said(emulated("1.2.0", PASS), steep) == "right, except leaky-relu-steep-slope (emulated)"
    assert said(steep) == "wrong values in some generated calls (emulated)"


def test_ordinary_use_is_in_a_dtype_that_applies():
    skipped = simulated(Outcome("skip", "unsupported-on-cpu"))
    assert said(skipped, emulated("1.2.0", PASS, dtype="int32")) == "right (emulated)"


def test_every_reason_has_its_own_words():
    results = [on(MAC, Outcome(status, reason)) for status, reasons in REASONS.items() for reason in reasons]
    assert len(set(map(describe, results))) == len(results)
    assert all(explain_cell(cells([one])["1.2.0"]).startswith("In ordinary use ") for one in results)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["eager", "graph"]), st.sampled_from([SIMULATED, MAC, OTHER_CHIP])),
        st.sampled_from([PASS, FALLBACK, PIPELINE, FAIL, ERROR]),
        min_size=1,
    )
)
def test_no_failure_is_ever_hidden_whatever_the_order(outcomes):
    results = [on(host, outcome, mode=mode) for (mode, host), outcome in outcomes.items()]
    said(*results)
    shown = [one for ruling in decide(results) for one in (ruling.result, *ruling.dissent)]
    assert any(one.outcome == FAIL for one in shown) == (FAIL in outcomes.values())


def test_a_range_never_claims_a_stack_that_is_not_in_it():
    assert release_ranges(["0.3.0", "0.4.0", "0.5.0", "1.2.0"]) == "0.3.0 to 0.5.0, 1.2.0"
    assert release_ranges([stack.id for stack in all_stacks()]) == "0.1.0 to 1.2.0-tf2.19"
    assert release_ranges(releases()) == "0.1.0 to 1.1.0, 1.2.0"
    assert release_ranges(releases(), known=releases()) == "0.1.0 to 1.2.0"


def test_the_breakdown_folds_equal_dtypes_and_shows_a_disagreement():
    results = [simulated(PASS, dtype=dtype) for dtype in ("int32", "float16", "float32")]
    failing, others = breakdown(decide([*results, on(MAC, XLA)]))
    assert others.dtypes == ("float16", "int32")
    assert failing.lines[0].verdict == (
        f"stops: Metal has no XLA compiler {ON_MAC}; but not checked: placed on the GPU (simulated)"
    )

"""What `run --quick` chooses, and what it says at the end on a Mac."""

from dataclasses import replace
from pathlib import Path

from opmatrix.analysis.changes import agreement, surprises
from opmatrix.harness.planning.predictions import quick_sample
from opmatrix.harness.planning.selection import estimated_seconds
from opmatrix.harness.process.plan import Item
from opmatrix.harness.summary import RunSummary, StackSummary
from opmatrix.harness.summary_text import summary_text
from opmatrix.store.reader import open_results
from tests.store.samples import EMULATED, PASS, PROVEN, SIMULATED, case, result, setting


def test_the_sample_is_small_and_holds_every_finding_of_the_emulator():
    with open_results() as shipped:
        results = [each for each in shipped.current(stacks=["1.2.0"]) if "models/" not in each.case.probe]
    cases = {}
    for each in results:
        cases.setdefault(each.case.probe, set()).add(each.case[1:])
    items = [Item("1.2.0", probe, "", 0, "", None, sorted(cases[probe])) for probe in cases]
    chosen = quick_sample(items, "1.2.0")
    findings = {each.case.probe for each in results if each.outcome.proof}
    assert "layers/Dense" in findings
    assert {*findings, "workloads/slice-assign"} <= {item.probe for item in chosen}
    assert len(chosen) >= 150
    assert sum(map(estimated_seconds, chosen)) < sum(map(estimated_seconds, items)) / 2


def test_a_mac_is_told_where_it_differs_from_the_strongest_prediction_and_how_to_send_that():
    known = [
        result(outcome, where, probe=probe)
        for probe, measured in [("ops/AsEmulated", replace(PROVEN, proof=())), ("ops/Surprising", PASS)]
        for outcome, where in [(PASS, setting(host=SIMULATED)), (PROVEN, EMULATED), (measured, setting())]
    ]
    stack = StackSummary(setting(), {case("ops/Surprising"): PASS})
    summary = RunSummary({"1.2.0": stack}, Path("my results.sqlite"), quick=True)
    summary.agreement, summary.surprises = agreement(known), surprises(known)
    text = summary_text(summary)
    assert (
        "(1):\n  ops/Surprising default float32 eager on 1.2.0: fail (wrong-result, _FusedMatMul) -> pass"
        in text
    )
    assert "opmatrix export my-mac.jsonl.gz --evidence measured --db 'my results.sqlite'" in text

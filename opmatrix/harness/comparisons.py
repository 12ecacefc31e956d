"""Compare a finished run with a baseline, and a Mac's run with what Linux predicted."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opmatrix.analysis.changes import agreement, compare, surprises
from opmatrix.harness.recorder import Baseline, Recorder
from opmatrix.model import Evidence, Result
from opmatrix.stacks.catalog import Stack
from opmatrix.store.bundles import read_bundles
from opmatrix.store.reader import open_results


def read_baseline(bundle: Path | None, stacks: Sequence[Stack]) -> Baseline:
    by_item: dict[tuple[str, str], list[Result]] = {}
    if bundle:
        for result in read_bundles([bundle]).current(stacks=[stack.id for stack in stacks]):
            by_item.setdefault((result.setting.stack, result.case.probe), []).append(result)
    return by_item


def compare_with_baseline(recorder: Recorder) -> None:
    if recorder.options.baseline:
        before = [result for of_probe in recorder.baseline.values() for result in of_probe]
        recorder.summary.changes = compare(before, recorder.selected_results())


def compare_with_predictions(recorder: Recorder) -> None:
    """After a measured run, note how far the simulation and the emulator agreed with it."""
    on_a_mac = any(each.setting.evidence == Evidence.MEASURED for each in recorder.workloads.values())
    if not on_a_mac or not (recorder.plan.items or recorder.options.quick):
        return
    measured = recorder.selected_results()
    stacks, probes = set(recorder.workloads), {result.case.probe for result in measured}
    with open_results(None) as shipped, open_results(recorder.options.db) as own:
        known = shipped.merged_with(own).current(probes, stacks)
    results = [*(result for result in known if result.setting.evidence != Evidence.MEASURED), *measured]
    recorder.summary.agreement = agreement(results)
    recorder.summary.emulator_agreement = agreement(results, Evidence.EMULATED)
    recorder.summary.surprises = surprises(results)

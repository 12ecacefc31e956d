"""Compare a finished run with a baseline or with earlier runs, and a Mac's run with what Linux predicted."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opmatrix.analysis.changes import agreement, surprises
from opmatrix.analysis.regressions import open_regressions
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
        recorder.summary.changes = recorder.changes(recorder.selected_results())


def compare_with_history(recorder: Recorder) -> None:
    """Without a baseline, note which of the probes that ran are worse than they once were in the database."""
    if recorder.summary.database and recorder.plan.items and not recorder.options.baseline:
        settings = [workload.setting for workload in recorder.workloads.values()]
        with open_results(recorder.summary.database) as results:
            probes = {item.probe for item in recorder.plan.items}
            found = open_regressions(results, probes, recorder.workloads)
        recorder.summary.open_regressions = [each for each in found if each.after.setting in settings]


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

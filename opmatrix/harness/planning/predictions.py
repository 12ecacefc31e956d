"""Use the results that are known already to choose what is worth running. They never decide an outcome."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opmatrix.analysis.faults import all_faults
from opmatrix.analysis.known_issues import all_issues
from opmatrix.harness.planning.result_cache import ResultCache
from opmatrix.harness.planning.selection import estimated_seconds
from opmatrix.harness.process.plan import Item
from opmatrix.model import Case, Evidence, Outcome, Reason, Result, Status
from opmatrix.store.reader import open_results

QUICK_SECONDS = 60
QUICK_PROBES = 150


def worth_emulating(items: Sequence[Item], stack: str, cache: ResultCache) -> list[Item]:
    """Leave out the cases in which a simulation of the same probe gave Apple's code nothing to do."""
    hashes = {item.probe: item.hash for item in items}
    idle = {
        result.case
        for result in cache.simulated(stack, hashes)
        if result.probe_hash == hashes[result.case.probe] and _stays_off_the_gpu(result.outcome)
    }
    trimmed = (
        item._replace(cases=[case for case in item.cases if Case(item.probe, *case) not in idle])
        for item in items
    )
    return [item for item in trimmed if item.cases]


def _stays_off_the_gpu(outcome: Outcome) -> bool:
    # Where there is more than the work on the data, the GPU may draw the random numbers for it.
    has_more = outcome.bookkeeping_ops and outcome.reason != Reason.INPUT_PIPELINE
    is_on_the_cpu = outcome.status == Status.FALLBACK and not (outcome.gpu_ops or has_more)
    return outcome.status == Status.SKIP or is_on_the_cpu


def quick_sample(items: Sequence[Item], stack: str) -> list[Item]:
    """The probes for which a Mac adds most, up to about QUICK_SECONDS of work and at least QUICK_PROBES.

    Findings of the emulator and the subjects of public reports always run. Next comes the quickest probe
    for each cause of failure, since its cases also try metalfix. The rest of the time goes to the probes
    that put most of their cases on the GPU, whose values only a Mac can confirm.
    """
    with open_results(None) as results:
        known = [result for result in results.current(stacks=[stack]) if result.setting.host.is_stand_in]
    by_probe = {item.probe: item for item in sorted(items, key=estimated_seconds)}
    known = [result for result in known if result.case.probe in by_probe]
    essential = {
        *(result.case.probe for result in known if result.outcome.proof),
        *(fault.probe for fault in all_faults()),
        *(probe for issue in all_issues() for probe in issue.probes),
        *_one_for_each_cause(known, list(by_probe)),
    }
    chosen = [item for probe, item in by_probe.items() if probe in essential]
    seconds = sum(map(estimated_seconds, chosen))
    on_gpu = {r.case for r in known if r.setting.evidence == Evidence.SIMULATED and r.outcome.gpu_ops}

    def cost_per_gpu_case(item: Item) -> float:
        return estimated_seconds(item) / (
            sum(Case(item.probe, *case) in on_gpu for case in item.cases) + 0.01
        )

    for item in sorted((each for each in items if each.probe not in essential), key=cost_per_gpu_case):
        if seconds >= QUICK_SECONDS and len(chosen) >= QUICK_PROBES:
            break
        chosen.append(item)
        seconds += estimated_seconds(item)
    return chosen


def _one_for_each_cause(known: Iterable[Result], quickest_first: Sequence[str]) -> set[str]:
    rank = {probe: number for number, probe in enumerate(quickest_first)}
    failing = sorted((r for r in known if r.outcome.status == Status.FAIL), key=lambda r: rank[r.case.probe])
    by_cause: dict[object, str] = {}
    for result in failing:
        family, outcome = result.case.probe.partition("/")[0], result.outcome
        # Single ops fail alike, so one of them stands for each way in which metalfix mends them.
        culprit = (outcome.metalfix and outcome.metalfix.mends) if family == "ops" else outcome.culprit
        by_cause.setdefault((family, outcome.reason, culprit), result.case.probe)
    return set(by_cause.values())

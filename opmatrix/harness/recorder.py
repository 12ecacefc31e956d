"""Store outcomes as they arrive. Only this, in the controlling process, writes results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opmatrix.analysis.changes import Changes, compare, describe
from opmatrix.analysis.releases import version_numbers
from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.options import RunOptions
from opmatrix.harness.planning.result_cache import ResultCache
from opmatrix.harness.planning.workload import Workload
from opmatrix.harness.process.plan import Delivery, Item, Plan
from opmatrix.harness.progress import ProgressDisplay
from opmatrix.harness.summary import RunSummary, StackSummary
from opmatrix.model import Case, Outcome, Reason, Result

# The baseline's results, by stack and probe.
Baseline = Mapping[tuple[str, str], Sequence[Result]]


class Recorder:
    """Takes each item's delivery into the database, the summary and the progress display."""

    def __init__(
        self,
        options: RunOptions,
        plan: Plan,
        workloads: Sequence[Workload],
        baseline: Baseline,
        cache: ResultCache,
        progress: ProgressDisplay,
        caveats: Mapping[str, str],
    ) -> None:
        self.options, self.plan, self.baseline, self.progress = options, plan, baseline, progress
        self.workloads = {workload.setting.stack: workload for workload in workloads}
        self._cache, self._caveats = cache, caveats
        self._rechecked = {stack: self._outcomes_to_recheck(each) for stack, each in self.workloads.items()}
        self.summary = RunSummary(
            {stack: _stack_summary(each) for stack, each in self.workloads.items()},
            database=options.db if options.stores else None,
            faults=options.faults,
            broken_files={file: error for each in workloads for file, error in each.broken_files.items()},
            quick=options.quick,
            trial=options.trial,
            own_probes={info.id for each in workloads for info in each.infos.values() if info.is_own},
        )

    def receive(self, item: Item, delivery: Delivery) -> None:
        workload, summary = self.workloads[item.stack], self.summary.stacks[item.stack]
        if delivery.fatal_error:
            raise EnvironmentBroken(delivery.fatal_error)
        if delivery.postponed:
            summary.postponed += len(item.cases)
        elif delivery.stack_error:
            summary.error = summary.error or delivery.stack_error
        elif (delivery.evidence, delivery.faults) != (workload.setting.evidence, self.options.faults):
            summary.error = summary.error or "a worker loaded a different GPU from the one planned"
        else:
            earlier = self._rechecked[item.stack]
            outcomes = {case: _rechecked(new, earlier.get(case)) for case, new in delivery.outcomes.items()}
            if self.plan.has_own_runtime(item) and (caveat := self._caveats.get(item.stack)):
                outcomes = {case: _noted(outcome, caveat) for case, outcome in outcomes.items()}
            self._cache.record(workload.setting, workload.infos[item.probe], outcomes)
            summary.outcomes.update(outcomes)
        self.progress.advance(item)

    def store_stack_errors(self) -> None:
        for stack in self.summary.broken_stacks:
            self._cache.record_stack_error(stack.setting, stack.error)

    def store_excuses(self) -> None:
        for stack, workload in self.workloads.items():
            if not self.summary.stacks[stack].error:
                infos = [workload.infos[item.probe] for item in workload.new_excuses]
                self._cache.record_excuses(workload.setting, infos)

    def fresh_results(self, item: Item) -> list[Result]:
        """What this run found for an item. These results carry no dates."""
        summary, tests = self.summary.stacks[item.stack], self.workloads[item.stack].infos[item.probe].tests
        cases = (Case(item.probe, *case) for case in item.cases)
        return [
            Result(case, summary.setting, outcome, item.hash, "", "", test_hash=tests[case.variant])
            for case in cases
            if (outcome := summary.outcomes.get(case))
        ]

    def earlier_results(self, workload: Workload) -> list[Result]:
        """The stored results of the selected probes that did not need to run."""
        return self._cache.stored(workload.setting, [item.probe for item in workload.not_run])

    def selected_results(self) -> list[Result]:
        """The result of every selected case, whether it ran now or earlier."""
        fresh = [result for item in self.plan.items for result in self.fresh_results(item)]
        return fresh + [result for each in self.workloads.values() for result in self.earlier_results(each)]

    def changes(self, results: Sequence[Result]) -> Changes:
        """Against the baseline's result for the same chip: on this macOS, or else on the last before it."""
        before = []
        for stack, probe in dict.fromkeys((each.setting.stack, each.case.probe) for each in results):
            now = version_numbers(self.workloads[stack].setting.host.macos)
            before += [each for each in self.baseline.get((stack, probe), ()) if _macos(each) <= now]
        return compare(sorted(before, key=_macos), results, across="macos")

    def _outcomes_to_recheck(self, workload: Workload) -> Mapping[Case, Outcome]:
        probes = [item.probe for item in workload.current] if self.options.sample else []
        return {result.case: result.outcome for result in self._cache.stored(workload.setting, probes)}


def _macos(result: Result) -> tuple[int, ...]:
    return version_numbers(result.setting.host.macos)


def _stack_summary(workload: Workload) -> StackSummary:
    current = sum(len(item.cases) for item in workload.not_run)
    return StackSummary(
        workload.setting, already_current=current, error=workload.error, cpu_only=workload.cpu_only
    )


def _rechecked(new: Outcome, earlier: Outcome | None) -> Outcome:
    """Nothing has changed since `earlier`, so a different outcome is marked flaky."""
    if earlier is None or new.reason == Reason.ENVIRONMENT:
        return new
    if (earlier.status, earlier.reason) == (new.status, new.reason):
        return new
    return _noted(replace(new, flaky=True), f"An earlier run gave {describe(earlier)}.")


def _noted(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, message=f"{outcome.message}\n{note}".strip())

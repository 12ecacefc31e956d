"""The controller's side of a pytest session: hands out the plan, and turns outcomes into reports."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from opmatrix.errors import EnvironmentBroken, OpmatrixError
from opmatrix.harness.process.plan import Delivery, Item
from opmatrix.harness.pytest_adapter.node_plugin import DELIVERY, PLAN_KEY, NodePlugin
from opmatrix.harness.pytest_adapter.scheduler import StackScheduling
from opmatrix.harness.recorder import Recorder
from opmatrix.harness.summary_text import case_line
from opmatrix.model import STACK_CASE, Case, Outcome, Reason, Result, Status

PLUGIN_NAME = "opmatrix-controller"


class ControllerPlugin:
    """A pytest plugin. Failing probes are data, so they are `xfailed`.

    Only a regression, a broken stack and a probe file that does not import are `failed`.
    """

    __name__ = PLUGIN_NAME

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._unfinished = {item.nodeid: item for item in recorder.plan.items}
        self._properties: dict[str, list[tuple[str, object]]] = {}
        self._workers = recorder.plan.workers
        self._finished = False
        self._failure: OpmatrixError | None = None

    def raise_unless_finished(self) -> None:
        if not self._finished:
            raise self._failure or EnvironmentBroken("pytest ended before the run could begin")

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config
        plan = self._recorder.plan
        if not plan.items:
            config.option.dist, config.option.tx = "no", []
        elif config.option.tx and config.option.dist == "no":
            config.option.dist = "load"
        if config.option.collectonly or not config.option.tx:
            config.pluginmanager.register(NodePlugin(plan))

    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._workers = len(specs)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN_KEY] = self._recorder.plan.dumps()

    def pytest_xdist_make_scheduler(self) -> StackScheduling:
        return StackScheduling(self._recorder.plan.items, self._workers)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and error != "keyboard-interrupt":
            cause = str(error).strip().rpartition("\n")[2]
            self._recorder.progress.note(f"Node {node.gateway.id} died ({cause}); replacing it")

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if item := self._unfinished.get(crashitem):
            lost = Outcome(Status.ERROR, Reason.ENVIRONMENT, message="Two nodes died while supervising it.")
            outcomes = {Case(item.probe, *case): lost for case in item.cases}
            evidence = self._recorder.workloads[item.stack].setting.evidence
            setattr(report, DELIVERY, Delivery(outcomes, evidence, self._recorder.plan.faults).dumps())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._recorder.plan.items:
            self._recorder.progress.start(self._recorder.plan, self._workers)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if hasattr(report, DELIVERY) and (item := self._unfinished.pop(report.nodeid, None)):
            try:
                self._recorder.receive(item, Delivery.loads(vars(report).pop(DELIVERY)))
            except OpmatrixError as error:
                self._stop(error)
            self._dress(report, item, self._recorder.fresh_results(item))
        elif report.failed and report.nodeid in self._unfinished:
            self._stop(EnvironmentBroken(f"the harness failed on {report.nodeid}:\n{report.longreprtext}"))
        elif report.when == "teardown":
            report.user_properties = self._properties.pop(report.nodeid, [])
        return (yield)

    def pytest_internalerror(self, excrepr: object) -> None:
        self._failure = self._failure or EnvironmentBroken(f"the harness failed:\n{excrepr}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, None, None]:
        if not session.config.option.collectonly:
            self._finish(
                interrupted=exitstatus == pytest.ExitCode.INTERRUPTED and not self._config.option.maxfail
            )
        return (yield)

    def _stop(self, error: OpmatrixError) -> None:
        self._failure = self._failure or error
        pytest.exit(str(error), returncode=error.exit_status)

    def _finish(self, *, interrupted: bool) -> None:
        if self._unfinished and not (interrupted or self._failure or self._config.option.maxfail):
            left = f"{len(self._unfinished):,} probes"
            self._failure = EnvironmentBroken(f"nodes keep dying, with {left} left; run again")
        if self._failure:
            return
        try:
            self._recorder.summary.interrupted = interrupted
            self._report_what_did_not_run()
            self._finished = True
        except OpmatrixError as error:
            self._failure = error

    def _report_what_did_not_run(self) -> None:
        summary = self._recorder.summary
        for stack in summary.broken_stacks:
            self._emit(_report(f"{stack.setting.stack}::{STACK_CASE.probe}", stack.error))
        for file, error in summary.broken_files.items():
            self._emit(_report(f"probe-files::{file}", error))
        if not self._config.getoption("xmlpath", None):
            return
        # A JUnit file describes the whole selection, however little of it had to run.
        for workload in self._recorder.workloads.values():
            by_probe: dict[str, list[Result]] = {}
            for result in self._recorder.earlier_results(workload):
                by_probe.setdefault(result.case.probe, []).append(result)
            for item in workload.not_run:
                report = _report(item.nodeid)
                self._dress(report, item, by_probe.get(item.probe, []))
                self._emit(report)

    def _emit(self, report: pytest.TestReport) -> None:
        self._config.hook.pytest_runtest_logreport(report=report)
        teardown = pytest.TestReport(report.nodeid, report.location, {}, "passed", None, "teardown")
        self._config.hook.pytest_runtest_logreport(report=teardown)

    def _dress(self, report: pytest.TestReport, item: Item, results: list[Result]) -> None:
        """Make an item's report say what its cases found."""
        report.when, report.outcome, report.longrepr = "call", "passed", None
        evidence = "faults injected" if self._recorder.plan.faults else None
        self._properties[item.nodeid] = [
            ("evidence", evidence or self._recorder.workloads[item.stack].setting.evidence),
            *(("case", case_line(result.case, result.outcome)) for result in results),
        ]
        bad = [result for result in results if result.outcome.status in (Status.FAIL, Status.ERROR)]
        if regressions := self._recorder.changes(results).regressed:
            report.outcome, report.longrepr = (
                "failed",
                "\n".join(f"regressed: {each}" for each in regressions),
            )
        elif bad:
            report.outcome = "skipped"
            report.wasxfail = "; ".join(case_line(result.case, result.outcome) for result in bad)
        elif not any(result.outcome.ran for result in results):
            broken = self._recorder.summary.stacks[item.stack].error
            why_not_run = "the stack is broken" if broken else "the run's time was up"
            reason = "does not apply to this stack" if results else why_not_run
            report.outcome, report.longrepr = "skipped", (item.nodeid, 0, reason)


def _report(nodeid: str, failure: str | None = None) -> pytest.TestReport:
    group, _, name = nodeid.partition("::")
    return pytest.TestReport(
        nodeid, (group, None, name), {}, "failed" if failure else "passed", failure, "call"
    )

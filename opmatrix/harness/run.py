"""A run, from its options to its summary. `opmatrix run` and the pytest plugin both follow `run_steps`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from opmatrix.harness.comparisons import (
    compare_with_baseline,
    compare_with_history,
    compare_with_predictions,
    read_baseline,
)
from opmatrix.harness.options import RunOptions
from opmatrix.harness.planning.manifest import list_probes
from opmatrix.harness.planning.own_environments import OwnEnvironments
from opmatrix.harness.planning.result_cache import ResultCache
from opmatrix.harness.planning.workload import choose_stacks, make_plan, select_probes
from opmatrix.harness.process.machine import kept_awake
from opmatrix.harness.progress import ProgressDisplay
from opmatrix.harness.pytest_adapter.gateways import check_machines
from opmatrix.harness.recorder import Recorder
from opmatrix.harness.summary import RunSummary
from opmatrix.logs import show_messages

__all__ = ["RunOptions", "RunSummary", "run"]

# pytest gets none of the user's configuration, conftest files or plugins. Values follow "=" because
# xdist refuses to pass a bare path to another machine.
_PYTEST_ARGUMENTS = (
    f"--config-file={os.devnull}",
    "--noconftest",
    "--disable-plugin-autoload",
    "--assert=plain",
    "--capture=no",
    "-pxdist.plugin",
    "-popmatrix.harness.plugin",
    *(f"-pno:{name}" for name in ("cacheprovider", "faulthandler", "logging", "terminal", "tmpdir")),
)
_RESTARTS_PER_NODE = 4


def run(options: RunOptions) -> RunSummary:
    """Run the probes that have no current result, with progress on stderr.

    Raises InputError for bad options or files, and EnvironmentBroken if the run cannot go on.
    """
    with run_steps(options, ProgressDisplay()) as recorder:
        if recorder.plan.items or options.junit:
            _run_pytest(recorder)
    return recorder.summary


@contextmanager
def run_steps(options: RunOptions, progress: ProgressDisplay) -> Iterator[Recorder]:
    """Every step of a run but one: at the `yield`, pytest runs the plan and feeds the recorder."""
    started = time.time()
    show_messages()
    environments = OwnEnvironments(options)
    stacks = choose_stacks(options, environments.additions)
    baseline = read_baseline(options.baseline, stacks)
    shared_machines = check_machines(options, stacks)
    with kept_awake(), closing(environments), closing(ResultCache(options)) as cache, closing(progress):
        manifests = list_probes(stacks, options, environments)
        workloads = select_probes(manifests, options, cache)
        plan = make_plan(workloads, options, shared_machines, started, environments.runtimes)
        recorder = Recorder(options, plan, workloads, baseline, cache, progress, environments.caveats)
        yield recorder
        recorder.store_stack_errors()
        if not recorder.summary.interrupted:
            recorder.store_excuses()
            compare_with_baseline(recorder)
            compare_with_history(recorder)
            compare_with_predictions(recorder)
    recorder.summary.seconds = time.time() - started


def _run_pytest(recorder: Recorder) -> None:
    import pytest

    from opmatrix.harness.pytest_adapter.controller_plugin import ControllerPlugin
    from opmatrix.harness.pytest_adapter.gateways import expand

    options, workers = recorder.options, recorder.plan.workers
    gateways = expand(options.gateways) or ["popen"] * (workers if workers > 1 else 0)
    arguments = [
        *_PYTEST_ARGUMENTS,
        *(f"--tx={spec}" for spec in gateways),
        f"--max-worker-restart={_RESTARTS_PER_NODE * len(gateways)}",
        *([f"--junit-xml={options.junit.resolve()}"] if options.junit else []),
    ]
    plugin = ControllerPlugin(recorder)
    with _without_pytest_variables():
        pytest.main(arguments, plugins=[plugin])
    plugin.raise_unless_finished()


@contextmanager
def _without_pytest_variables() -> Iterator[None]:
    """PYTHONSAFEPATH keeps modules in the working directory out of the nodes."""
    saved = dict(os.environ)
    for name in [name for name in saved if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)

"""A sweep, from its options to its reports. Only this, in the controlling process, writes results."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.harness.planning.selection import keyword_filter
from opmatrix.harness.process.limits import parallel_capacity
from opmatrix.harness.process.machine import kept_awake
from opmatrix.harness.process.worker_process import ready_runtime
from opmatrix.model import EMULATED_HOST, Setting
from opmatrix.paths import DEFAULT_DATABASE
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.host import current_host
from opmatrix.stacks.runtime import Runtime
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from opmatrix.sweep.report import Job, Report
from opmatrix.sweep.strategies import SUBJECTS
from opmatrix.wheels import tables


@dataclass(frozen=True)
class SweepOptions:
    keyword: str = ""
    # For each op.
    calls: int = 50
    seed: int = 0
    minutes: float | None = None
    workers: int | None = None
    # Then nothing is stored, since the results say nothing of the plugin alone.
    metalfix: bool = False
    db: Path = DEFAULT_DATABASE


def subjects_of(stack: Stack, options: SweepOptions) -> list[str]:
    """With a time limit, each seed has its own order, so that successive sweeps reach every op."""
    host, matches = current_host(), keyword_filter(options.keyword)
    ops = {kernel.op for kernel in tables.plugin_kernels(stack.metal, stack.python, host.macos, host.arch)}
    names = [name for name, subject in SUBJECTS.items() if subject.op in ops and matches(subject.probe)]
    if not names:
        raise InputError(
            f"-k {options.keyword!r} matches no op that tensorflow-metal {stack.metal} has a kernel for"
        )
    return names if options.minutes is None else random.Random(options.seed).sample(names, len(names))


def sweep(stack: Stack, subjects: Sequence[str], options: SweepOptions) -> Iterator[Report]:
    """Yields the report of each subject once it is stored. Building the stack does not count as its time."""
    is_emulated = sys.platform != "darwin"
    with contextlib.ExitStack() as resources:
        database = None if options.metalfix else resources.enter_context(Database(options.db))
        stored = _stored_calls(subjects, options.db)
        runtime = ready_runtime(stack, emulate=is_emulated)
        deadline = math.inf if options.minutes is None else time.time() + 60 * options.minutes
        # A few ops are done before a second TensorFlow has started. A Mac has only one GPU.
        workers = options.workers or (min(parallel_capacity(), 1 + len(subjects) // 20) if is_emulated else 1)
        resources.enter_context(kept_awake())
        drivers = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
        resources.callback(drivers.shutdown, cancel_futures=True)
        jobs = (Job(name, options.calls, options.seed, deadline, stored[name]) for name in subjects)
        for future in as_completed(
            [drivers.submit(_drive, stack, runtime, options.metalfix, job) for job in jobs]
        ):
            try:
                report = future.result()
            except BrokenProcessPool as error:
                raise EnvironmentBroken("the sweep's driver was ended from outside") from error
            if report is None:
                continue
            if database and (report.agreeing or report.calls):
                versions = (stack.id, stack.metal, stack.tensorflow, stack.keras)
                setting = Setting(
                    *versions,
                    report.evidence,
                    EMULATED_HOST if is_emulated else current_host(),
                    report.packages,
                )
                database.record_sweep(setting, SUBJECTS[report.subject].probe, report.agreeing, report.calls)
            yield report


def _drive(stack: Stack, runtime: Runtime, under_metalfix: bool, job: Job) -> Report | None:
    """Runs in a driver's process. None if the time is up."""
    from opmatrix.sweep.driver import sweep_in_this_process

    return None if time.time() > job.deadline else sweep_in_this_process(stack, runtime, under_metalfix, job)


def _stored_calls(subjects: Sequence[str], db: Path) -> Mapping[str, Mapping[str, str]]:
    """From every host and stack, so that a Mac runs what emulation found, and releases can be compared."""
    stored: dict[str, dict[str, str]] = {name: {} for name in subjects}
    with open_results(db if db != DEFAULT_DATABASE and db.is_file() else None) as results:
        for setting in results.settings():
            for name in subjects:
                calls = results.swept_calls(setting, SUBJECTS[name].probe)
                stored[name].update((call.case.variant, call.call) for call in calls)
    return stored

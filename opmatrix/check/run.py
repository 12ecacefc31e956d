"""Checks a user's program: build a stack, add the dependencies, run the program and conclude."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opmatrix.check.baseline import Entry, read_baseline, with_changes
from opmatrix.check.execution import Execution, Program
from opmatrix.check.failures import Errors
from opmatrix.check.leftovers import remove_when_unused
from opmatrix.check.report import CheckReport
from opmatrix.check.scripts import scripts_for
from opmatrix.check.sources import choose_sources
from opmatrix.check.target import Target, identify
from opmatrix.check.verdict import Observed, conclude
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.harness.process.evidence import FAULTS_VARIABLE, Provenance, derive_evidence
from opmatrix.harness.process.machine import gpu_claimed, kept_awake
from opmatrix.logs import log
from opmatrix.model import Evidence, Reason, Status
from opmatrix.stacks.additions import Additions
from opmatrix.stacks.catalog import Stack, stack_by_id
from opmatrix.stacks.emulation import CannotEmulate
from opmatrix.stacks.locks import LINUX
from opmatrix.stacks.overlay import Overlay
from opmatrix.stacks.own_environment import active_environment
from opmatrix.stacks.runtime import Runtime, cache_folders, native_target
from opmatrix.worker.program.journal import Told

DEFAULT_TIMEOUT = 1800.0


@dataclass(frozen=True)
class Request:
    """What to check, on whichever stack."""

    target: Target
    arguments: Sequence[str]
    additions: Additions
    timeout: float
    compare_cpu: bool
    emulate: bool
    fix: bool
    once: bool
    on_output: Callable[[bytes], object]
    on_progress: Callable[[str], object] = lambda text: None

    def __post_init__(self) -> None:
        if not (self.timeout > 0 and math.isfinite(self.timeout)):
            raise InputError("--timeout must be a number of seconds above 0")


def check(
    path: Path | None = None,
    *,
    module: str | None = None,
    arguments: Sequence[str] = (),
    stack: str | None = None,
    requirements: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    compare_cpu: bool = True,
    on_output: Callable[[bytes], object] = lambda output: None,
    requirement_files: Sequence[Path] = (),
    emulate: bool = True,
    fix: bool = False,
    once: bool = True,
    baseline: Path | None = None,
    python: Path | None = None,
) -> CheckReport:
    """Execute a script, notebook, module or model with the caller's rights, on the newest or given stack.

    It is executed once. If `once` is false it runs unaided, and a second time if Metal stops it.
    """
    target, named = identify(path, module), [stack_by_id(stack)] if stack else []
    additions = additions_for(target, requirements, requirement_files, python, named)
    request = Request(target, arguments, additions, timeout, compare_cpu, emulate, fix, once, on_output)
    return check_stacks(request, named, baseline)[0]


def additions_for(
    target: Target,
    requirements: Sequence[str],
    files: Sequence[Path],
    python: Path | None,
    named: Sequence[Stack],
) -> Additions:
    if not (python or named) and native_target() != LINUX and (python := active_environment()):
        log.info("Checking in the active environment, %s", python)
    given = Additions(requirements, list(map(Path, files)), python and Path(python))
    missing = [
        tool for tool in target.tools() if not given.own or tool not in given.own.versions or tool == "pip"
    ]
    return replace(given, requirements=[*requirements, *missing]) if missing else given


def check_stacks(
    request: Request, named: Sequence[Stack], baseline: Path | None, accept_all: bool = False
) -> list[CheckReport]:
    """Among several stacks, one that cannot be used gets no verdict and the others go on.

    `accept_all` accepts whatever a baseline could list, for the run that writes one.
    """
    accepted = read_baseline(baseline) if baseline else []
    stacks, reports = request.additions.stacks(named), []
    for stack in stacks:
        if len(stacks) > 1:
            log.info("Checking on stack %s", stack.id)
        try:
            report, was_interrupted = _check_stack(request, stack, None if accept_all else accepted)
        except (EnvironmentBroken, InputError) as error:
            if len(stacks) == 1:
                raise
            status, reason, was_interrupted = Status.ERROR, Reason.ENVIRONMENT, False
            report = CheckReport(status, reason, _native(), stack, (), (), (), (), str(error), (), None)
            report = replace(report, versions={"tensorflow-metal": stack.metal})
        reports.append(report)
        if was_interrupted:
            break
    return with_changes(reports, accepted) if baseline and not accept_all else reports


def _check_stack(
    request: Request, stack: Stack, accepted: Collection[Entry] | None
) -> tuple[CheckReport, bool]:
    """Also says whether the user pressed Ctrl-C."""
    folder = Path(tempfile.mkdtemp(prefix="opmatrix-check-")).resolve()
    try:
        with kept_awake():
            overlay, why_not_emulated = _prepare(request, stack, folder)
            observed = _observe(request, stack, overlay)
            observed = replace(observed, why_not_emulated=why_not_emulated)
            report = conclude(observed, accepted, overlay.warnings, lambda found: scripts_for(found, overlay))
    finally:
        left = remove_when_unused(folder)
    if left:
        warning = (
            f"The program left processes running ({left}). They go on, and what they do now is not checked."
        )
        report = replace(report, warnings=(*report.warnings, warning))
    return report, any(execution.was_interrupted for execution in observed.executions)


def _prepare(request: Request, stack: Stack, folder: Path) -> tuple[Overlay, str]:
    """Also gives the reason if Apple's code was to be emulated and cannot be."""
    # Injected faults belong to the stand-in's own kernels.
    emulate = request.emulate and native_target() == LINUX and not os.environ.get(FAULTS_VARIABLE)
    needs_the_stack = native_target() == LINUX or not request.additions.own
    if needs_the_stack and not all(built.exists() for built in cache_folders(stack, emulate)):
        log.info("Preparing stack %s. This may take a few minutes, and is cached", stack.id)
    try:
        return Overlay(folder, stack, request.additions, emulate), ""
    except CannotEmulate as error:
        return Overlay(folder, stack, request.additions), str(error)


def _observe(request: Request, stack: Stack, overlay: Overlay) -> Observed:
    sources = choose_sources(overlay.runtime, request.compare_cpu)
    program = Program(
        request.target, request.arguments, overlay, stack.metal, sources, request.timeout, request.fix,
        request.on_output, request.on_progress,
    )  # fmt: skip
    with gpu_claimed(alone=program.times_steps):
        first = program.execute(is_aided=request.once)
        provenance = _provenance(first, stack, overlay.runtime)
        retry = None if request.once or request.fix else _rerun(program, first, provenance.kind)
    return Observed(stack, provenance, overlay.runtime.plugin_hash, sources, request.fix, first, retry)


def _native() -> Evidence:
    return Evidence.SIMULATED if native_target() == LINUX else Evidence.MEASURED


def _provenance(execution: Execution, stack: Stack, runtime: Runtime) -> Provenance:
    """Placement is simulated even where the emulator runs. Its findings carry their own evidence."""
    found = [
        derive_evidence({**hello, "emulator": None}, stack.metal, runtime.standin_hash)
        for hello in execution.told(Told.READY)
        if hello["gpus"] or not execution.told(Told.GPU_HIDDEN)
    ]
    return found[0] if found else Provenance(_native())


def _rerun(program: Program, first: Execution, evidence: Evidence) -> Execution | None:
    """Run a program that Metal stopped again with metalfix, to find the failures behind the first."""
    errors = Errors(first, evidence)
    if not errors.metal or first.told(Told.METALFIX) or first.ending.kind != "exit" or first.was_interrupted:
        return None
    tests = [event["test"] for event in errors.metal]
    are_all_tests = not errors.stopped_the_program and all("::" in (test or "") for test in tests)
    log.info("\nRunning the program again with metalfix, to find any further failures")
    return program.execute(is_aided=True, only_tests=tests if are_all_tests else ())

"""Work out what each stack has to run, and freeze that as the plan."""

from __future__ import annotations

import datetime
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.harness.options import RunOptions
from opmatrix.harness.planning.manifest import Manifest
from opmatrix.harness.planning.predictions import quick_sample, worth_emulating
from opmatrix.harness.planning.result_cache import ResultCache
from opmatrix.harness.planning.selection import in_running_order, keyword_filter, rotating_sample
from opmatrix.harness.process.evidence import StackBroken
from opmatrix.harness.process.limits import default_workers
from opmatrix.harness.process.plan import Item, Plan
from opmatrix.logs import is_verbose
from opmatrix.model import EMULATED_HOST, Evidence, ProbeInfo, Setting
from opmatrix.stacks.additions import Additions
from opmatrix.stacks.catalog import Stack, newest_stack, select_stacks
from opmatrix.stacks.host import current_host
from opmatrix.stacks.runtime import Runtime
from opmatrix.store.reader import open_shipped_results

# Fewer probes than this are over before another TensorFlow has started.
_PROBES_PER_WORKER = 8


@dataclass
class Workload:
    """One stack's share of a run."""

    setting: Setting
    infos: Mapping[str, ProbeInfo] = field(default_factory=dict)
    to_run: Sequence[Item] = ()
    # Selected probes that have a current result. With --force or --sample they run all the same.
    current: Sequence[Item] = ()
    # Excused probes that the database does not know yet.
    new_excuses: Sequence[Item] = ()
    # How many selected cases are not emulated, because their simulation put no work on the GPU.
    cpu_only: int = 0
    broken_files: Mapping[Path, str] = field(default_factory=dict)
    error: str = ""

    @property
    def not_run(self) -> list[Item]:
        running = {item.probe for item in self.to_run}
        return [item for item in self.current if item.probe not in running]


def choose_stacks(options: RunOptions, additions: Additions) -> Sequence[Stack]:
    named = select_stacks(options.metal, options.stacks) if options.metal or options.stacks else []
    if additions:
        return additions.stacks(named)
    return named or (
        [newest_stack()] if options.emulate or options.quick or options.trial else select_stacks()
    )


def select_probes(
    manifests: Mapping[Stack, Manifest | StackBroken], options: RunOptions, cache: ResultCache
) -> list[Workload]:
    wanted = _selector(options)
    workloads, matched = [], False
    for stack, manifest in manifests.items():
        if isinstance(manifest, StackBroken):
            workloads.append(Workload(_setting(stack, options, None), error=str(manifest)))
            continue
        _refuse_shipped_ids(manifest, options)
        selected = [item for item in manifest.items if wanted(item)]
        matched = matched or bool(selected or manifest.broken_files)
        workloads.append(_workload(_setting(stack, options, manifest), manifest, selected, options, cache))
    if not matched and not any(workload.error for workload in workloads):
        raise InputError(f"no probe matches -k {options.keyword!r}" if options.keyword else "found no probes")
    return workloads


def make_plan(
    workloads: Sequence[Workload],
    options: RunOptions,
    shared_machines: Sequence[str],
    started: float,
    own_runtimes: Mapping[str, Runtime],
) -> Plan:
    items = [item for workload in workloads for item in workload.to_run]
    workers = options.workers
    if workers is None:
        per_worker = 1 if options.isolate == "each" else _PROBES_PER_WORKER
        busy_stacks = sum(bool(workload.to_run) for workload in workloads)
        workers = min(default_workers(), max(busy_stacks, len(items) // per_worker))
    workers = max(1, min(workers, len(items)))
    return Plan(
        items,
        options.folders,
        options.limits,
        options.isolate,
        options.faults,
        shared_machines=[socket.gethostname()] if workers > 1 and not options.gateways else shared_machines,
        workers=workers,
        emulate=options.emulate,
        deadline=None if options.stop_after is None else started + options.stop_after * 60,
        verbose=is_verbose(),
        own_runtimes=own_runtimes,
    )


def _refuse_shipped_ids(manifest: Manifest, options: RunOptions) -> None:
    """The results of a user's probe would otherwise replace the catalogue's."""
    own = [item for item, info in zip(manifest.items, manifest.infos) if info.is_own]
    taken = {info.id for info in manifest.infos if not info.is_own}
    if own and options.stores:
        taken |= _shipped_among({item.probe for item in own})
    if clash := next((item for item in own if item.probe in taken), None):
        name = clash.probe.partition("/")[2]
        raise InputError(
            f"{options.folders[clash.folder] / clash.file} declares {clash.probe}, which is the id of a "
            f"probe in opmatrix's catalogue; give yours another, such as workloads/my-{name}"
        )


def _shipped_among(probes: Collection[str]) -> set[str]:
    """A fork also ships the results of its own probes. Older formats have no tests, and do not mark those."""
    with open_shipped_results() as shipped:
        infos = [each.info for setting in shipped.settings() for each in shipped.records(setting, probes)]
    return {info.id for info in infos if info and not info.is_own and (info.tests or info.excuse)}


def _selector(options: RunOptions) -> Callable[[Item], bool]:
    matches, folders = keyword_filter(options.keyword), options.folders
    within = {path.resolve() for path in options.within}
    requested = options.everything or bool(options.keyword.strip() or within)

    def wanted(item: Item) -> bool:
        if within:
            file = folders[item.folder] / item.file
            if within.isdisjoint([file, *file.parents]):
                return False
        return matches(item.probe) and (requested or not item.on_request)

    return wanted


def _workload(
    setting: Setting, manifest: Manifest, selected: Sequence[Item], options: RunOptions, cache: ResultCache
) -> Workload:
    done, infos = cache.done(setting), {info.id: info for info in manifest.infos}

    def is_current(item: Item) -> bool:
        return done.get(item.probe) == item.hash and not cache.always_runs(infos[item.probe])

    items = [item for item in selected if item.cases]
    excused = [] if options.emulate or options.quick else [item for item in selected if not item.cases]
    if options.quick:
        items = quick_sample(items, setting.stack)
    cases_before = sum(len(item.cases) for item in items)
    if options.emulate:
        items = worth_emulating(items, setting.stack, cache)
    cpu_only = cases_before - sum(len(item.cases) for item in items)
    if options.sample:
        items = rotating_sample(items, options.sample, datetime.datetime.now(datetime.timezone.utc).date())
    stale = [item for item in items if options.force or options.sample or not is_current(item)]
    return Workload(
        setting,
        infos=infos,
        to_run=in_running_order(stale, cache.last_seen(setting, [item.probe for item in stale])),
        current=[item for item in items if is_current(item)],
        new_excuses=[item for item in excused if options.force or not is_current(item)],
        cpu_only=cpu_only,
        broken_files=manifest.broken_files,
    )


def _setting(stack: Stack, options: RunOptions, manifest: Manifest | None) -> Setting:
    """The evidence that the run expects. Outcomes from a worker that loaded anything else are refused."""
    host = current_host(stack)
    evidence = Evidence.SIMULATED if host.is_stand_in else Evidence.MEASURED
    setting = Setting(stack.id, stack.metal, stack.tensorflow, stack.keras, evidence, host)
    if manifest:
        setting = replace(setting, evidence=manifest.evidence, packages=manifest.packages)
    return replace(setting, evidence=Evidence.EMULATED, host=EMULATED_HOST) if options.emulate else setting

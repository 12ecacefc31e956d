"""Reads the store a batch of probes at a time, so that memory does not grow with the number of hosts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opmatrix.analysis.declared import declared_results
from opmatrix.analysis.regressions import Regression, open_in
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.summary import Summary, merged_info
from opmatrix.model import ProbeInfo, Result, Setting
from opmatrix.stacks.catalog import Stack
from opmatrix.store.reader import Results
from opmatrix.store.record import ProbeRecord
from opmatrix.store.scrub import scrub_paths

_BATCH = 20


@dataclass
class Record:
    """All that is known of one probe."""

    info: ProbeInfo
    # Current results, oldest release first; then those that a later run replaced.
    run: list[Result] = field(default_factory=list)
    ended: list[Result] = field(default_factory=list)
    declared: list[Result] = field(default_factory=list)
    # The probe as each setting last saw it: its scripts differ between versions of Keras.
    versions: dict[Setting, ProbeInfo] = field(default_factory=dict)
    regressions: list[Regression] = field(default_factory=list)
    first_seen: str = ""

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.run + self.declared, self.info.workarounds)

    def script(self, result: Result) -> str | None:
        info = self.versions.get(result.setting)
        return info.snippet(result.case) if info else None


def columns_of(settings: Sequence[Setting], catalog: Sequence[Stack]) -> list[Stack]:
    """Oldest first. A bundle from a later opmatrix may hold stacks that this one does not know."""
    stacks = {s.stack: Stack(s.stack, s.metal, s.tensorflow, s.keras, "") for s in settings}
    stacks.update((stack.id, stack) for stack in catalog)
    return [stacks[name] for name in sorted(stacks, key=release_order)]


def stored_records(store: Results, catalog: Sequence[Stack]) -> Iterator[Record]:
    taken = store.probe_ids()
    ids = sorted(taken)
    for start in range(0, len(ids), _BATCH):
        for record in _read(ids[start : start + _BATCH], store):
            _scrub_names(record, taken)
            record.declared = declared_results(record.info.id, record.run, catalog)
            yield record


def declared_record(op: str, catalog: Sequence[Stack]) -> Record:
    """For an op that has a kernel or appears in a result, but has no probe in this database."""
    return Record(ProbeInfo(f"ops/{op}", ""), declared=declared_results(f"ops/{op}", [], catalog))


def _read(probes: Sequence[str], store: Results) -> Iterator[Record]:
    batch: dict[str, list[ProbeRecord]] = {probe: [] for probe in probes}
    for setting in store.settings():
        for stored in store.records(setting, probes):
            batch[stored.probe].append(stored)
    for parts in batch.values():
        if versions := {part.setting: part.info for part in parts if part.info}:
            yield Record(
                merged_info(list(versions.values())),
                run=[result for part in parts for result in part.current],
                ended=[result for part in parts for result in part.ended],
                versions=versions,
                regressions=open_in(parts),
                first_seen=min(part.first_seen for part in parts),
            )


def _scrub_names(record: Record, taken: set[str]) -> None:
    """The store scrubs texts but keeps ids, and someone's own probe may be named after a file."""
    family, slash, name = scrub_paths(record.info.id).partition("/")
    probe = family + slash + scrub_paths(name)
    if probe != record.info.id:
        while probe in taken:
            probe += "'"
        taken.add(probe)

        def renamed(results: Iterable[Result]) -> list[Result]:
            return [replace(result, case=result.case._replace(probe=probe)) for result in results]

        record.run, record.ended = renamed(record.run), renamed(record.ended)
        record.regressions = [Regression(*renamed(one)) for one in record.regressions]
    apis, ordinary = (
        tuple(map(scrub_paths, names)) for names in (record.info.apis, record.info.ordinary_apis)
    )
    record.info = replace(record.info, id=probe, apis=apis, ordinary_apis=ordinary)

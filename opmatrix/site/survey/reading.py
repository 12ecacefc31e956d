"""Reads the store a batch of probes at a time, so that memory does not grow with the number of hosts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from opmatrix.analysis.declared import declared_results
from opmatrix.analysis.grades import trusted
from opmatrix.analysis.releases import release_order
from opmatrix.model import ProbeInfo, Result, Setting, Workaround
from opmatrix.stacks.catalog import Stack
from opmatrix.store.reader import Results
from opmatrix.store.scrub import scrub_paths
from opmatrix.store.timeline import latest, transitions

_BATCH = 200


@dataclass
class Record:
    """All that is known of one probe."""

    # As the newest stack saw it.
    info: ProbeInfo
    # Current results, oldest release first; then those that a later run replaced.
    run: list[Result] = field(default_factory=list)
    ended: list[Result] = field(default_factory=list)
    declared: list[Result] = field(default_factory=list)
    # The probe as each setting last saw it, by stack and hash: its script differs between versions of Keras.
    versions: dict[tuple[str, str], ProbeInfo] = field(default_factory=dict)
    first_seen: str = ""
    # Its id in the store, if that held a home folder.
    stored_as: str | None = None

    @property
    def results(self) -> list[Result]:
        return self.run + self.declared

    @cached_property
    def counted(self) -> list[Result]:
        """The results that decide its status, without what a virtual GPU cannot show."""
        return [trusted(result) for result in self.results if not result.is_workaround]

    @property
    def workarounds(self) -> tuple[Workaround, ...]:
        """Those of every stack, since an old Keras may have one that the newest lacks."""
        return tuple(
            {one.variant: one for info in self.versions.values() for one in info.workarounds}.values()
        )

    def snippet(self, result: Result) -> str | None:
        info = self.versions.get((result.setting.stack, result.probe_hash))
        return info.snippet(result.case) if info else None


def columns_of(settings: Sequence[Setting], catalog: Sequence[Stack]) -> list[Stack]:
    """Oldest first. A bundle from a later opmatrix may hold stacks that this one does not know."""
    stacks = {s.stack: Stack(s.stack, s.metal, s.tensorflow, s.keras, "") for s in settings}
    stacks.update((stack.id, stack) for stack in catalog)
    return [stacks[name] for name in sorted(stacks, key=release_order)]


def stored_records(results: Results, catalog: Sequence[Stack]) -> Iterator[Record]:
    infos = results.probes()
    ids, taken = list(infos), set(infos)
    for start in range(0, len(ids), _BATCH):
        batch = {probe: Record(infos.pop(probe)) for probe in ids[start : start + _BATCH]}
        _fill(batch, results)
        for record in batch.values():
            _scrub_names(record, taken)
            record.declared = declared_results(record.info.id, record.run, catalog)
            yield record


def declared_record(op: str, catalog: Sequence[Stack]) -> Record:
    """For an op that has a kernel or appears in a result, but has no probe in this database."""
    return Record(ProbeInfo(f"ops/{op}", ""), declared=declared_results(f"ops/{op}", [], catalog))


def _fill(batch: dict[str, Record], results: Results) -> None:
    for setting in results.settings():
        for sheets in results.sheets_by_probe(setting, batch):
            newest = latest(sheets)
            record = batch[newest.probe]
            ended, current = transitions(sheets, setting)
            record.ended += ended
            record.run += sorted(current, key=attrgetter("case"))
            record.first_seen = min(record.first_seen or newest.seen[0], *(one.seen[0] for one in sheets))
            if current and (version := (setting.stack, newest.hash)) not in record.versions:
                record.versions[version] = newest.info()


def _scrub_names(record: Record, taken: set[str]) -> None:
    """The store scrubs texts but keeps ids, and someone's own probe may be named after a file."""
    family, slash, name = scrub_paths(record.info.id).partition("/")
    probe = family + slash + scrub_paths(name)
    if probe != record.info.id:
        while probe in taken:
            probe += "'"
        taken.add(probe)
        record.stored_as = record.info.id
        for results in (record.run, record.ended):
            results[:] = [replace(result, case=result.case._replace(probe=probe)) for result in results]
    apis, ordinary = (
        tuple(map(scrub_paths, names)) for names in (record.info.apis, record.info.ordinary_apis)
    )
    record.info = replace(record.info, id=probe, apis=apis, ordinary_apis=ordinary)

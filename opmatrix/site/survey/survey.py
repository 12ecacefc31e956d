"""One pass over the results, which keeps of each probe only what the pages need."""

from __future__ import annotations

from opmatrix.analysis.declared import ops_with_kernels
from opmatrix.analysis.grades import cells, trusted
from opmatrix.analysis.usage import users_by_op
from opmatrix.model import STACK_CASE, Result, Status
from opmatrix.site.matrix.rows import Matrix
from opmatrix.site.probes.page import ProbePage, probe_page
from opmatrix.site.releases.totals import Releases
from opmatrix.site.remedies.bugs import Bugs
from opmatrix.site.remedies.metalfix import MetalfixRecord
from opmatrix.site.survey.banner import Banner
from opmatrix.site.survey.downloads import Downloads
from opmatrix.site.survey.reading import Record, columns_of, declared_record, stored_records
from opmatrix.site.urls import probe_paths
from opmatrix.stacks.catalog import all_stacks, newest_stack
from opmatrix.store.changes import Agreement, agreement
from opmatrix.store.reader import Results


class Survey:
    def __init__(self, results: Results) -> None:
        self.catalog = all_stacks()
        self.settings = results.settings()
        self.columns = columns_of(self.settings, self.catalog)
        self.stacks = [stack.id for stack in self.columns]
        self.broken = results.current([STACK_CASE.probe])

        self.banner = Banner()
        self.matrix = Matrix(self.stacks)
        self.releases = Releases()
        self.downloads = Downloads()
        self.bugs = Bugs()
        self.metalfix = MetalfixRecord(newest_stack().id)
        self.pages: list[ProbePage] = []
        self.users: dict[str, list[str]] = {}
        # One failure for each distinct error of a probe.
        self.failures: list[Result] = []
        self.agreement = Agreement(0, [])
        self._ages: dict[str, tuple[bool, str]] = {}
        self._plugin_ops = {f"ops/{op}" for op in ops_with_kernels()}

        for record in stored_records(results, self.catalog):
            self._add(record)
        for probe in sorted({*self._plugin_ops, *(f"ops/{op}" for op in self.users)} - self._ages.keys()):
            self._add(declared_record(probe.removeprefix("ops/"), self.catalog))
        self.paths = probe_paths(sorted(self._ages, key=lambda probe: (self._ages[probe], probe)))

    def _add(self, record: Record) -> None:
        probe, results = record.info.id, record.results
        summary = cells(record.counted)
        failures = [result for result in record.counted if result.outcome.status == Status.FAIL]
        self._ages[probe] = (probe not in self._plugin_ops, record.first_seen or "later")
        self.banner.add(results)
        row = self.matrix.add(record.info, record.counted, summary)
        self.releases.add(probe, summary)
        self.downloads.add(probe, record.run, summary, row.cells)
        self.bugs.add(failures)
        self.metalfix.add(failures)
        self.pages.append(probe_page(record, summary, self.stacks))
        for op in users_by_op(record.run):
            self.users.setdefault(op, []).append(probe)
        self.failures += {r.outcome.message: r for r in failures if r.outcome.message}.values()
        if self.banner.measured.results:
            found = agreement(map(trusted, record.run))
            self.agreement.disagreements.extend(found.disagreements)
            self.agreement = Agreement(self.agreement.compared + found.compared, self.agreement.disagreements)

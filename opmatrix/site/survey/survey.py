"""One pass over the results, which keeps of each probe only what the pages need."""

from __future__ import annotations

from opmatrix.analysis.advice.similar_failures import FailureFinder
from opmatrix.analysis.declared import ops_with_kernels
from opmatrix.analysis.history.moves import Histories
from opmatrix.analysis.usage import users_by_op
from opmatrix.answers.macos import every_update
from opmatrix.model import STACK_CASE, Result
from opmatrix.site.matrix.rows import Matrix
from opmatrix.site.probes.page import ProbePage, probe_page
from opmatrix.site.releases.totals import Releases, predecessors
from opmatrix.site.remedies.bugs import Bugs
from opmatrix.site.remedies.recommend import Standings
from opmatrix.site.survey.banner import Banner
from opmatrix.site.survey.downloads import Downloads
from opmatrix.site.survey.reading import Record, columns_of, declared_record, stored_records
from opmatrix.site.survey.scorecard import Scorecard
from opmatrix.site.urls import probe_paths
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.reader import Results


class Survey:
    def __init__(self, store: Results) -> None:
        self.catalog = all_stacks()
        self.settings = store.settings()
        self.columns = columns_of(self.settings, self.catalog)
        self.stacks = [stack.id for stack in self.columns]
        self.predecessors = predecessors(self.columns)
        self.broken = store.current([STACK_CASE.probe])
        self.updates = every_update(store)

        self.banner = Banner()
        self.matrix = Matrix(self.stacks, self.predecessors)
        self.releases = Releases()
        self.histories = Histories()
        self.finder = FailureFinder(store)
        self.downloads = Downloads()
        self.bugs = Bugs()
        self.scorecard = Scorecard()
        self.standings = Standings()
        self.pages: list[ProbePage] = []
        self.users: dict[str, list[str]] = {}
        # One failure for each distinct error of a probe.
        self.failures: list[Result] = []
        self._ages: dict[str, tuple[bool, str]] = {}
        self._plugin_ops = {f"ops/{op}" for op in ops_with_kernels()}

        for record in stored_records(store, self.catalog):
            self._add(record)
        for probe in sorted({*self._plugin_ops, *(f"ops/{op}" for op in self.users)} - self._ages.keys()):
            self._add(declared_record(probe.removeprefix("ops/"), self.catalog))
        self.paths = probe_paths(sorted(self._ages, key=lambda probe: (self._ages[probe], probe)))
        # The site leads with the newest stack that has been run.
        run = [stack for stack in self.catalog if stack.id in self.histories.stacks]
        self.leading = (run or self.catalog)[-1]

    def _add(self, record: Record) -> None:
        probe, summary = record.info.id, record.summary
        self._ages[probe] = (probe not in self._plugin_ops, record.first_seen or "later")
        self.banner.add(record.run + record.declared)
        self.matrix.add(record)
        self.releases.add(probe, summary)
        self.histories.add(summary)
        self.finder.learn(probe, summary)
        self.downloads.add(record)
        self.bugs.add(summary)
        self.standings.add(record)
        self.scorecard.add(record, is_measured=bool(self.banner.measured.results))
        self.pages.append(probe_page(record, self.stacks, self.finder.destinations))
        for op in users_by_op(record.run):
            self.users.setdefault(op, []).append(probe)
        self.failures += {one.result.outcome.message: one.result for one in summary.failures}.values()

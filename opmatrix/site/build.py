"""Builds the site: surveys the results, renders each kind of page, and writes them out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, timezone
from itertools import combinations
from pathlib import Path

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.known_issues import all_issues, wrong_result_issues
from opmatrix.analysis.usage import probe_order
from opmatrix.answers.explain.patterns import load_patterns
from opmatrix.answers.install import MACS
from opmatrix.answers.pairs import CAVEAT, OTHER_WAYS, install_advice
from opmatrix.fix import metalfix_source
from opmatrix.model import EVIDENCE, STATUSES
from opmatrix.site.matrix.rows import family_and_name
from opmatrix.site.matrix.search import search_data
from opmatrix.site.output import File, write_site
from opmatrix.site.probes.page import advice_by_culprit
from opmatrix.site.releases.chart import line_chart
from opmatrix.site.releases.comparisons import MOST_COMPARED, Comparison, predecessors
from opmatrix.site.releases.totals import kernel_counts, pair_rows
from opmatrix.site.remedies.install import get_opmatrix, install_choices
from opmatrix.site.remedies.paste import site_data
from opmatrix.site.render import Renderer, static_files
from opmatrix.site.survey.downloads import MATRIX_FIELDS, RESULT_FIELDS
from opmatrix.site.survey.second_process import Answers, results_and_answers
from opmatrix.site.survey.survey import Survey
from opmatrix.site.urls import comparison_path, release_path
from opmatrix.stacks.catalog import install_line, newest_stack
from opmatrix.store.changes import describe
from opmatrix.store.results import collector_paused


def build_site(db: Path | None, out: Path, today: date | None = None) -> Path:
    """Returns the home page. `db` is as for `open_results`."""
    with collector_paused(), results_and_answers(db) as (results, wait_for_answers):
        site = _Site(Survey(results), today or datetime.now(timezone.utc).date())
        write_site(out, site.files(wait_for_answers))
    return out / "index.html"


class _Site:
    def __init__(self, survey: Survey, today: date) -> None:
        self._survey = survey
        self._kernels = {stack.id: kernel_counts(stack) for stack in survey.catalog}
        self._compared = survey.columns[-MOST_COMPARED:]
        releases = [stack.id for stack in survey.catalog if stack.id == stack.metal]
        series = {name: [self._kernels[one][name] for one in releases] for name in self._kernels[releases[0]]}
        self._page = Renderer(
            paths=survey.paths,
            stacks=survey.stacks,
            columns=survey.columns,
            compared=[stack.id for stack in self._compared],
            banner=survey.banner,
            chart=line_chart(releases, series),
            install={stack.id: install_line(stack) for stack in survey.catalog},
            newest=newest_stack(),
            macs=MACS,
            choices_of_install=install_choices(),
            metalfix=survey.metalfix,
            today=today,
        ).page

    def files(self, wait_for_answers: Callable[[], Answers]) -> Iterator[File]:
        yield from static_files()
        yield from self._probe_pages()
        answers = wait_for_answers()
        yield from self._release_pages(answers.comparisons)
        yield from self._data_pages()
        yield self._page(
            "pairs.html",
            "pairs.html",
            rows=pair_rows(),
            caveat=CAVEAT,
            advice=install_advice(),
            other_ways=OTHER_WAYS,
        )
        yield from self._bug_pages()
        yield self._paste_page(answers.explain_data)
        yield self._method_page()
        yield self._home_page()

    def _home_page(self) -> File:
        matrix, bugs = self._survey.matrix, self._survey.bugs
        rows = matrix.rows()
        return self._page(
            "index.html",
            "home.html",
            rows=rows,
            families=list(dict.fromkeys(row.family for row in rows)),
            data=matrix.as_json(),
            choices=matrix.choices(),
            statuses=STATUSES,
            evidence=EVIDENCE,
            search=search_data(rows),
            bugs=bugs.on(newest_stack().metal),
            hazards=[one for one in wrong_result_issues(newest_stack().metal) if one in bugs.only_reported()],
            broken=self._survey.broken,
        )

    def _bug_pages(self) -> Iterator[File]:
        bugs = self._survey.bugs
        yield self._page(
            "bugs.html", "bugs.html", bugs=list(bugs.proven.values()), reported=bugs.only_reported()
        )
        yield "metalfix.py", metalfix_source().encode()

    def _paste_page(self, explain_data: object) -> File:
        return self._page(
            "paste.html",
            "paste.html",
            data=explain_data,
            site=site_data(self._survey.paths),
            rules=load_patterns()["rules"],
        )

    def _probe_pages(self) -> Iterator[File]:
        survey = self._survey
        behind, advice = culprits_behind(survey.failures), advice_by_culprit(survey.pages)
        guilty = Counter(op for page in survey.pages for op in {one.culprit for one in page.failures})
        for page in survey.pages:
            family, name = family_and_name(page.id)
            op = page.op or ""
            yield self._page(
                survey.paths[page.id],
                "probe.html",
                page=page,
                family=family,
                name=name,
                users=sorted(survey.users.get(op, ()), key=probe_order),
                behind=behind.get(op, {}),
                usually_innocent=len(set().union(*behind.get(op, {}).values())) > guilty[op],
                borrowed=advice.get(op, ()),
            )

    def _release_pages(self, comparisons: Mapping[tuple[str, str], Comparison]) -> Iterator[File]:
        survey = self._survey
        loads = {row.metal: [pair for pair in row.pairs if pair.loads] for row in pair_rows()}
        changes = {new.id: comparisons[old.id, new.id] for new, old in predecessors(survey.columns).items()}
        for stack in survey.columns:
            yield self._page(
                release_path(stack.id),
                "release.html",
                stack=stack,
                comparison=changes.get(stack.id),
                totals=survey.releases,
                bugs=survey.bugs.on(stack.metal),
                loads=loads.get(stack.metal),
                settings=[setting for setting in survey.settings if setting.stack == stack.id],
                broken=[error for error in survey.broken if error.setting.stack == stack.id],
                reports=[issue for issue in all_issues() if issue.is_open_on(stack.metal)],
            )
        yield self._page(
            "releases.html", "releases.html", changes=changes, kernels=self._kernels, totals=survey.releases
        )
        for older, newer in combinations(self._compared, 2):
            comparison = comparisons[older.id, newer.id]
            yield self._page(comparison_path(older.id, newer.id), "comparison.html", comparison=comparison)

    def _data_pages(self) -> Iterator[File]:
        files = dict(self._survey.downloads.files())
        yield from files.items()
        sizes = {name: len(content) for name, content in files.items()}
        yield self._page(
            "data.html", "data.html", sizes=sizes, matrix_fields=MATRIX_FIELDS, result_fields=RESULT_FIELDS
        )

    def _method_page(self) -> File:
        disputes: dict[tuple[str, str, str, str], set[str]] = {}
        for simulated, measured in self._survey.agreement.disagreements:
            verdicts = describe(simulated.outcome), describe(measured.outcome)
            key = (measured.case.probe, *verdicts, str(measured.setting.host))
            disputes.setdefault(key, set()).add(measured.setting.stack)
        repository, commands = get_opmatrix()
        return self._page(
            "method.html",
            "method.html",
            agreement=self._survey.agreement,
            disputes=disputes,
            repository=repository,
            get_commands=commands,
        )

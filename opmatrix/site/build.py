"""Builds the site: surveys the results, renders each kind of page, and writes them out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timezone
from itertools import combinations
from pathlib import Path

from opmatrix.analysis.advice.blamed_ops import culprits_behind
from opmatrix.analysis.known_issues import all_issues
from opmatrix.analysis.usage import by_use
from opmatrix.answers.diff import diff
from opmatrix.answers.explain.browser import browser_data
from opmatrix.answers.explain.patterns import load_patterns
from opmatrix.answers.install import MACS
from opmatrix.answers.pairs import CAVEAT, OTHER_WAYS, install_advice
from opmatrix.fix import metalfix_source
from opmatrix.model import EVIDENCE
from opmatrix.site.matrix.rows import family_and_name
from opmatrix.site.matrix.search import search_data
from opmatrix.site.output import File, write_site
from opmatrix.site.probes.page import advice_by_culprit
from opmatrix.site.releases.chart import line_chart
from opmatrix.site.releases.totals import kernel_counts, pair_rows
from opmatrix.site.remedies.install import install_choices, repository_address
from opmatrix.site.remedies.paste import site_data
from opmatrix.site.render import Renderer, static_files
from opmatrix.site.survey.downloads import MATRIX_FIELDS, RESULT_FIELDS
from opmatrix.site.survey.survey import Survey
from opmatrix.site.urls import comparison_path, release_path
from opmatrix.stacks.catalog import install_line
from opmatrix.store.reader import Results, open_results
from opmatrix.store.results import collector_paused
from opmatrix.store.sharing import fit_to_share

# Each pair has a page, so beyond this many stacks only the newest can be compared freely.
MOST_COMPARED = 40


def build_site(
    db: Path | None, out: Path, today: date | None = None, *, repository: str | None = None
) -> Path:
    """Returns the home page. `db` is as for `open_results`, and `repository` is the project's web address."""
    address, today = repository_address(repository), today or datetime.now(timezone.utc).date()
    with collector_paused(), open_results(db) as store:
        write_site(out, _files(fit_to_share(store), today, address))
    return out / "index.html"


def _files(store: Results, today: date, repository: str | None) -> Iterator[File]:
    site = _Site(Survey(store), today, repository)
    yield from static_files()
    yield from site.home_page()
    yield from site.probe_pages()
    yield from site.release_pages()
    yield from site.remedy_pages()
    yield from site.data_pages()


class _Site:
    def __init__(self, survey: Survey, today: date, repository: str | None) -> None:
        self._survey = survey
        self._compared = survey.columns[-MOST_COMPARED:]
        self._page = Renderer(
            paths=survey.paths,
            stacks=survey.stacks,
            columns=survey.columns,
            compared=[stack.id for stack in self._compared],
            banner=survey.banner,
            totals=survey.releases,
            newest=survey.leading,
            macs=MACS,
            choices_of_install=install_choices(),
            regressions=[one for page in survey.pages for one in page.regressions],
            refuted=[bug for bug in survey.bugs.every() if bug.refutations],
            repository=repository,
            today=today,
        ).page

    def home_page(self) -> Iterator[File]:
        survey = self._survey
        rows = survey.matrix.rows()
        yield "static/filtered-cells.js", survey.matrix.filters_script()
        yield self._page(
            "index.html",
            "home.html",
            rows=rows,
            groups=list(dict.fromkeys(row.group for row in rows)),
            families=list(dict.fromkeys(row.family for row in rows)),
            data=survey.matrix.as_json(),
            choices=survey.matrix.choices(),
            evidence=EVIDENCE,
            search=search_data(rows),
            bugs=survey.bugs.on(survey.leading.metal),
            broken=survey.broken,
        )

    def probe_pages(self) -> Iterator[File]:
        survey = self._survey
        behind, advice = culprits_behind(survey.failures), advice_by_culprit(survey.pages)
        guilty = Counter(op for op, _ in {(one.outcome.culprit, one.case.probe) for one in survey.failures})
        for page in survey.pages:
            family, name = family_and_name(page.id)
            op, given = page.op or "", {one.offer.advice for one, _ in page.advice if one.offer}
            yield self._page(
                survey.paths[page.id],
                "probe.html",
                page=page,
                family=family,
                name=name,
                users=sorted(survey.users.get(op, ()), key=by_use),
                behind=behind.get(op, {}),
                usually_innocent=len(set().union(*behind.get(op, {}).values())) > guilty[op],
                borrowed={text: probes for text, probes in advice.get(op, {}).items() if text not in given},
            )

    def release_pages(self) -> Iterator[File]:
        survey = self._survey
        by_id = {stack.id: stack for stack in survey.columns}
        steps = {
            new: diff(by_id[old], by_id[new], survey.histories) for new, old in survey.predecessors.items()
        }
        loads = {row.metal: [pair for pair in row.pairs if pair.loads] for row in pair_rows()}
        for stack in survey.columns:
            yield self._page(
                release_path(stack.id),
                "release.html",
                stack=stack,
                diff=steps.get(stack.id),
                install=install_line(stack) if stack in survey.catalog else None,
                bugs=survey.bugs.on(stack.metal),
                loads=loads.get(stack.metal),
                settings=[setting for setting in survey.settings if setting.stack == stack.id],
                broken=[error for error in survey.broken if error.setting.stack == stack.id],
                reports=[issue for issue in all_issues() if issue.is_open_on(stack.metal)],
            )
        kernels = {stack.id: kernel_counts(stack) for stack in survey.catalog}
        releases = [stack.id for stack in survey.catalog if stack.id == stack.metal]
        chart = line_chart(
            releases, {name: [kernels[one][name] for one in releases] for name in kernels[releases[0]]}
        )
        yield self._page("releases.html", "releases.html", changes=steps, kernels=kernels, chart=chart)
        yield self._page("macos.html", "macos.html", updates=survey.updates)
        for older, newer in combinations(self._compared, 2):
            changes = diff(older, newer, survey.histories)
            yield self._page(comparison_path(older.id, newer.id), "comparison.html", diff=changes)

    def remedy_pages(self) -> Iterator[File]:
        survey = self._survey
        current = survey.bugs.on(survey.leading.metal)
        earlier = [bug for bug in survey.bugs.every() if bug not in current]
        yield self._page(
            "bugs.html", "bugs.html", current=current, earlier=earlier, reported=survey.bugs.only_reported()
        )
        yield self._page("symptoms.html", "symptoms.html")
        index, site = search_data(survey.matrix.rows())["index"], site_data(survey.paths)
        yield self._page(
            "recommend.html", "recommend.html", data=survey.standings.as_json(), index=index, site=site
        )
        yield "metalfix.py", metalfix_source().encode()
        explained = browser_data(survey.finder)
        rules = load_patterns()["rules"]
        yield self._page("paste.html", "paste.html", data=explained, site=site, rules=rules)
        yield self._page(
            "pairs.html",
            "pairs.html",
            rows=pair_rows(),
            caveat=CAVEAT,
            advice=install_advice(),
            other_ways=OTHER_WAYS,
        )

    def data_pages(self) -> Iterator[File]:
        survey = self._survey
        files = dict(survey.downloads.files())
        yield from files.items()
        sizes = {name: len(content) for name, content in files.items()}
        yield self._page(
            "data.html", "data.html", sizes=sizes, matrix_fields=MATRIX_FIELDS, result_fields=RESULT_FIELDS
        )
        yield self._page("method.html", "method.html", scorecard=survey.scorecard)

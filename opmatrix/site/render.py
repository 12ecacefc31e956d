"""Turns a template into a page. Everything that a template is given is escaped."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sized
from pathlib import Path
from urllib.parse import urlsplit

import jinja2
from markupsafe import Markup, escape

from opmatrix.analysis import wording
from opmatrix.analysis.advice.remedies import METALFIX_ADVICE, NOT_ON_A_MAC
from opmatrix.analysis.rule import Verdict
from opmatrix.answers.explain import browser
from opmatrix.answers.query import names
from opmatrix.answers.symptoms import SYMPTOMS
from opmatrix.model import Case
from opmatrix.site import urls
from opmatrix.site.matrix import badges
from opmatrix.site.output import File
from opmatrix.site.remedies.paste import HOW_TO_USE
from opmatrix.site.survey.banner import STALE_AFTER
from opmatrix.store.scrub import scrub_paths
from opmatrix.wheels.tables import releases

_FOLDER = Path(__file__).parent
_NAVIGATION = (
    ("index.html", "Matrix"),
    ("symptoms.html", "Symptoms"),
    ("paste.html", "Paste"),
    ("bugs.html", "Bugs"),
    ("recommend.html", "Versions"),
    ("releases.html", "Releases"),
    ("pairs.html", "Install"),
    ("method.html", "Method"),
    ("data.html", "Data"),
)


class Renderer:
    def __init__(self, **shared: object) -> None:
        """`shared` is given to every page."""
        self._shared = shared
        self._jinja = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            auto_reload=False,
        )
        self._jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        self._jinja.globals.update(
            navigation=_NAVIGATION,
            verdicts=list(Verdict),
            styles=badges.STYLES,
            symptoms=SYMPTOMS,
            stale_days=STALE_AFTER.days,
            plugin_releases=releases(),
            metalfix_advice=METALFIX_ADVICE,
            how_to_use_metalfix=HOW_TO_USE,
            not_on_a_mac=NOT_ON_A_MAC,
        )
        self._jinja.filters.update(
            basis=wording.basis,
            capitalised=wording.capitalised,
            case_name=_case_name,
            case_names=wording.name_cases,
            comparison_path=urls.comparison_path,
            count=_count,
            describe=wording.describe,
            explain_cell=wording.explain_cell,
            release_path=urls.release_path,
            report_name=_report_name,
            listing=wording.listing,
            plugin_ranges=lambda chosen: wording.release_ranges(chosen, releases()),
            ranges=wording.release_ranges,
            scrub_paths=scrub_paths,
            source=wording.source,
            stack_slug=urls.stack_slug,
            ticks=_ticks,
            where_reported=wording.where_reported,
        )
        self._jinja.tests["open_for"] = lambda metal, report: report.is_open_on(metal)
        # These are called again and again with the same few arguments.
        parts = self._jinja.get_template("parts/common.html").module
        for name in ("cell", "command", "legend", "move"):
            setattr(parts, name, functools.cache(getattr(parts, name)))

    def page(self, path: str, template: str, /, **values: object) -> File:
        root = "../" * path.count("/")
        text = self._jinja.get_template(template).render(self._shared, path=path, root=root, **values)
        return path, text.encode(errors="replace")


def static_files() -> Iterator[File]:
    for file in sorted((_FOLDER / "static").iterdir()):
        if file.suffix in (".css", ".js", ".svg"):
            yield f"static/{file.name}", file.read_bytes()
    yield "static/explain.js", browser.SCRIPT.read_bytes()
    yield "static/names.js", names.SCRIPT.read_bytes()


def _case_name(case: Case) -> str:
    return ", ".join(part for part in case[1:] if part not in ("", "default"))


def _count(amount: int | Sized, noun: str) -> str:
    return wording.counted(amount if isinstance(amount, int) else len(amount), noun)


def _report_name(url: str) -> str:
    parts = urlsplit(url)
    steps = parts.path.strip("/").split("/")
    return f"{steps[1]}#{steps[3]}" if parts.netloc == "github.com" and len(steps) == 4 else parts.netloc


def _ticks(text: str) -> Markup:
    """Sets what is between backticks as code."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return escape(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(piece) if index % 2 else piece for index, piece in enumerate(pieces))

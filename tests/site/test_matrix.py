"""What the cells say, and which rows the filters leave, in real Chromium."""

import json
import re
from itertools import product
from urllib.parse import urlencode

import pytest

from opmatrix.analysis.cells import cells as cells_of
from opmatrix.analysis.rule import Verdict
from opmatrix.answers.query.lookup import Filter, query
from opmatrix.site.build import build_site
from opmatrix.site.matrix.badges import badge
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.site.reading import cells, names
from tests.site.sample import M1, M3, OLD_MACOS, STACKS, VIRTUAL

WHAT_TO_DO, DISAGREES = "What to do instead.", "The evidence disagrees."
REPORTS = "See the public reports."


@pytest.mark.parametrize(
    ("name", "filters", "expected"),
    [
        ("Sigmoid", {}, ["not checked sim"]),
        ("Sigmoid", {"dtype": "float16"}, ["CPU sim"]),
        (
            "Conv2D",
            {"family": "ops"},
            ["not checked except groups sim †", f"Stops with groups. {WHAT_TO_DO} {REPORTS}"],
        ),
        ("TopKV2", {}, ["not checked sim †", REPORTS]),
        ("Transpose", {}, ["right emu"]),
        ("Transpose", {"evidence": "simulated"}, ["not checked sim"]),
        (
            "Sum",
            {},
            ["right except some generated calls emu", f"At risk with some generated calls. {WHAT_TO_DO}"],
        ),
        ("Huber", {}, ["not checked sim"]),
        ("Huber", {"evidence": "emulated"}, ["no verdict emu"]),
        ("Masking", {}, ["stops Mac ≠", f"{WHAT_TO_DO} {DISAGREES}"]),
        ("Masking", {"host": M3}, ["CPU Mac"]),
        ("Embedding", {}, ["right Mac ≠", DISAGREES]),
        ("Embedding", {"host": VIRTUAL}, ["CPU VM"]),
        ("Softmax", {"family": "layers"}, ["not checked sim"]),
        ("Reshape", {"family": "layers"}, ["right Mac"]),
        ("FusedBatchNormV3", {"dtype": "float32", "mode": "graph"}, ["has a kernel decl"]),
    ],
)
def test_a_cell_gives_ordinary_use_in_words_and_its_notes_give_the_catch(visit, name, filters, expected):
    assert (
        cells(visit(f"index.html?{urlencode({'q': name, 'release': '1.2.0', **filters})}"), name) == expected
    )


def test_a_fault_marks_only_the_cases_that_show_it(visit):
    page = visit("index.html?q=fused-dense-relu&release=1.2.0")
    assert cells(page, "fused-dense-relu")[0] == "wrong values in graph mode emu"
    page.select_option("[name=mode]", "eager")
    page.wait_for_url("**mode=eager")
    assert cells(page, "fused-dense-relu") == ["right emu"]
    page.select_option("[name=mode]", "graph")
    page.get_by_role("link", name="Dense with ReLU gives negative numbers.").click()
    page.wait_for_url("**/bugs.html#fused-matmul-drops-activation")


def test_a_page_that_is_open_during_a_build_mixes_in_no_other_rows(page, sample_db, tmp_path):
    Database(tmp_path / "empty.sqlite").close()
    page.goto(f"{build_site(tmp_path / 'empty.sqlite', tmp_path / 'site').as_uri()}?release=1.2.0&q=relu")
    assert "fused-dense-relu" not in names(page)
    build_site(sample_db, tmp_path / "site")
    with page.expect_event("load"):
        page.select_option("[name=evidence]", "emulated")
    page.wait_for_selector("#matrix.live")
    assert "evidence=emulated" in page.url
    assert cells(page, "fused-dense-relu")[0] == "wrong values in graph mode emu"


_LOOK_UP_ALL = """(choices) => {
  const data = JSON.parse(document.getElementById("matrix-data").textContent);
  const { probes } = JSON.parse(document.getElementById("search-data").textContent);
  const painter = cellPainter(data);
  return new Promise((done) => painter.load(() => done(JSON.stringify(choices.map((filters) =>
    probes.flatMap((probe, row) => data.stacks.flatMap((stack, column) => {
      const view = painter.lookUp(row, column, filters);
      return view && !view.badge[3].startsWith("decl") ? [[probe, stack, ...view.badge.slice(0, 3)]] : [];
    })))))));
}"""


def test_under_every_choice_of_filters_a_cell_is_the_rule_applied_to_the_results_that_are_left(
    visit, sample_db
):
    options = {
        "dtype": ("", "float32", "float16"),
        "mode": ("", "eager", "graph"),
        "evidence": ("", "measured", "emulated"),
        "host": ("", str(M1), str(OLD_MACOS)),
    }
    choices = [dict(zip(options, values)) for values in product(*options.values())]
    with open_results(sample_db) as store:
        entries = [one for one in query(None, store, Filter(), fill_gaps=False) if "annak" not in one.info.id]
    views = json.loads(visit("index.html").evaluate(_LOOK_UP_ALL, choices))
    assert len(views) == len(choices) and views[0]
    for chosen, shown in zip(choices, views):
        expected = set()
        for entry in entries:
            left = [
                one
                for one in entry.results
                if one.case.mode
                and all(
                    wanted in ("", value)
                    for wanted, value in zip(
                        chosen.values(), (*one.case[2:], one.setting.evidence, str(one.setting.host))
                    )
                )
            ]
            expected |= {(entry.info.id, stack, *badge(cell)[:3]) for stack, cell in cells_of(left).items()}
        assert {tuple(row) for row in shown if not row[0].startswith("mine/")} == expected, chosen


def test_the_legend_explains_every_word_and_mark(visit):
    page = visit("index.html")
    page.click(".legend summary")
    terms = page.locator(".legend :is(b, strong)").all_inner_texts()
    data = json.loads(page.text_content("#matrix-data"))
    used = {word for (_, words, _, basis), *_ in data["views"] for word in (words, *basis.split())}
    assert len(used) > 12 and used | set(Verdict) <= set(terms)
    assert "A partial failure" in page.inner_text(".legend")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("status=fail&evidence=simulated", ["Adam", "RandomFlip", "Conv2D", "slice-assign"]),
        ("status=fail&evidence=simulated&release=1.2.0", ["Conv2D", "slice-assign"]),
        ("status=wrong-values", ["Dense", "Sum", "fused-dense-relu"]),
        ("status=fallback&mode=eager&evidence=simulated", ["Sin"]),
        ("status=error", ["Odd"]),
        ("mode=dataset&evidence=simulated", ["RandomFlip"]),
        ("dtype=Float16&evidence=simulated", ["Sigmoid"]),
        ("changed=1&evidence=simulated&release=0.5.1", ["RandomFlip"]),
        ("changed=1&evidence=declared&q=rng", ["RngReadAndSkip", "RngSkip"]),
        ("evidence=reported&family=layers", ["Dense", "BatchNormalization"]),
        ("host=Amiga", []),
        ("release=9.9", []),
    ],
)
def test_a_link_applies_its_filters(visit, filters, expected):
    assert names(visit(f"index.html?{filters}")) == expected


def test_rows_that_pass_have_no_failure_and_no_cpu_in_any_cell(visit):
    page = visit("index.html?status=pass&evidence=simulated")
    assert "Transpose" in names(page)
    assert not re.search("stops|wrong|except|CPU", page.inner_text("#matrix"))


def test_filters_repaint_cells_and_live_in_the_address(visit):
    page = visit("index.html?q=sigmoid")
    page.select_option("[name=dtype]", "float16")
    page.select_option("[name=release]", "1.2.0")
    page.wait_for_url("**?q=sigmoid&release=1.2.0&dtype=float16")
    assert page.locator("#matrix thead th:visible a").all_inner_texts() == ["1.2.0"]
    page.click("#matrix tbody td:visible")
    page.wait_for_url("**/ops/Sigmoid.html")
    page.go_back()
    assert cells(page, "Sigmoid") == ["CPU sim"]
    page.click("#clear")
    assert page.url.endswith("index.html")
    assert len(cells(page, "Adam")) == len(STACKS)


def test_the_browser_paints_every_cell_as_the_build_did(visit, site):
    page = visit("index.html?dtype=float32")
    show_all = "() => { const more = document.getElementById('more'); while (!more.hidden) more.click(); }"
    page.evaluate(show_all)
    page.select_option("[name=dtype]", "")
    page.evaluate(show_all)
    built, painted = page.evaluate(
        """(html) => [new DOMParser().parseFromString(html, "text/html"), document].map((one) =>
             [...one.querySelectorAll("#matrix td")].map((td) => [td.className, td.textContent].join()))""",
        (site / "index.html").read_text(),
    )
    assert len(built) > 3000
    assert painted == built


def test_scrolling_brings_more_rows_and_back_returns_to_the_same_place(visit):
    page = visit("index.html")
    page.set_viewport_size({"width": 375, "height": 700})
    rows = page.locator("#matrix tbody th[scope=row] a")
    while (count := rows.count()) < 90:
        page.locator("#more").scroll_into_view_if_needed()
        rows.nth(count).wait_for()
    rows.nth(80).scroll_into_view_if_needed()
    page.evaluate("document.querySelector('.frame').scrollBy(300, 0)")
    frame, place = page.locator(".frame").bounding_box(), rows.nth(80).bounding_box()
    assert page.locator("#matrix thead th").last.bounding_box()["y"] == pytest.approx(frame["y"], abs=1)
    assert place["x"] == pytest.approx(frame["x"], abs=1)
    target = rows.nth(80).get_attribute("href")
    page.mouse.click(place["x"] + 5, place["y"] + 5)
    page.wait_for_url(f"**/{target}")
    page.go_back()
    assert rows.nth(80).bounding_box() == pytest.approx(place, abs=1)

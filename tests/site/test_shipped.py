"""The site of the shipped results: what was released stays, and no page contradicts the data."""

import ast
import csv
import gzip
import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from html import unescape
from pathlib import Path

import pytest

from opmatrix import api
from opmatrix.answers.diff import diff_stored
from opmatrix.site.urls import comparison_path
from opmatrix.stacks.catalog import newest_stack, stack_by_id
from opmatrix.store.reader import open_results
from tests.site import reading
from tests.site.reading import text_of
from tests.site.test_paste import check_cards

RELEASED_FIELDS = {
    "matrix": "probe stack evidence status reason culprit mixed known_issues",
    "results": "probe variant dtype mode stack metal tensorflow host evidence status reason culprit cpu_ops"
    " known_issues flaky message last_seen",
    "pairs": "metal tensorflow tensorflow_read loads reason pythons macos "
    "missing_libraries missing_symbols evidence",
}
RELEASED_ANCHORS = {
    "index.html": "install coverage banner matrix augmentation optimizers layers workloads ops",
    "method.html": "evidence statuses disagreements contribute",
    "data.html": "matrix results pairs",
    "pairs.html": "reasons",
    "releases/1.2.0.html": "changes failures reports hosts",
    "augmentation/RandomFlip.html": "dtypes failures workarounds reproduce history",
}


@pytest.fixture(scope="module")
def results(shipped_site):
    return json.loads(gzip.decompress((shipped_site / "data/results.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def matrix(shipped_site):
    return json.loads((shipped_site / "data/matrix.json").read_bytes())


def test_every_released_address_still_leads_to_a_file(shipped_site):
    files = {path.relative_to(shipped_site).as_posix() for path in shipped_site.rglob("*")}
    released = (Path(__file__).parent / "released_addresses.txt").read_text("utf-8").split()
    assert [address for address in released if address not in files] == []
    for address, anchors in RELEASED_ANCHORS.items():
        html = (shipped_site / address).read_text("utf-8")
        assert [anchor for anchor in anchors.split() if f'id="{anchor}"' not in html] == [], address


def test_every_released_field_is_still_in_its_place(shipped_site, results, matrix):
    pairs = json.loads((shipped_site / "data/pairs.json").read_bytes())
    assert set(RELEASED_FIELDS["pairs"].split()) <= pairs[0].keys()
    for name, rows, opener, file in [
        ("matrix", matrix, open, "matrix.csv"),
        ("results", results, gzip.open, "results.csv.gz"),
    ]:
        fields = RELEASED_FIELDS[name].split()
        assert set(fields) <= rows[0].keys()
        with opener(shipped_site / "data" / file, "rt", encoding="utf-8", newline="") as table:
            assert next(csv.reader(table))[: len(fields)] == fields


def test_the_home_page_is_light(shipped_site):
    home = (shipped_site / "index.html").read_text("utf-8")
    files = ["index.html", *set(re.findall(r'"(static/[^"]*)"', home))]
    assert sum(len(gzip.compress((shipped_site / file).read_bytes(), 6)) for file in files) <= 150_000


def test_counts_agree_with_the_downloads(shipped_site, results):
    banner = text_of(shipped_site / "index.html", "banner")
    for evidence, count in Counter(row["evidence"] for row in results).items():
        assert f"{evidence.capitalize()}: {count:,} results" in banner
    cases = [row for row in results if row["decides"] and not row["workaround"]]
    assert len({tuple(row.values())[:5] for row in results if not row["workaround"]}) == len(cases)
    for stack in {row["stack"] for row in cases}:
        page, counts = (
            shipped_site / f"releases/{stack}.html",
            Counter(r["verdict"] for r in cases if r["stack"] == stack),
        )
        assert stated_counts(page) == counts
        failing = sum(counts[verdict] for verdict in ("wrong values", "at risk", "stops"))
        assert text_of(page, "failing").startswith(f"{failing:,} cases in all")
        assert f"of which {failing:,} fail" in text_of(shipped_site / "releases.html")


def stated_counts(page):
    listed = re.search(r"\): (.*?)\. A case is", text_of(page, "cases"))[1]
    return {words: int(number.replace(",", "")) for number, words in re.findall(r"([\d,]+) ([^;]+)", listed)}


def test_the_script_on_the_data_page_gives_the_counts_of_the_newest_stack(shipped_site):
    script = unescape(re.search(r"<pre[^>]*>(.*?)</pre>", (shipped_site / "data.html").read_text(), re.S)[1])
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=shipped_site / "data", text=True)
    assert ast.literal_eval(printed) == stated_counts(shipped_site / f"releases/{newest_stack().id}.html")


@pytest.mark.parametrize("ids", [("0.5.0", "1.1.0"), ("1.2.0", "1.2.0-tf2.19")])
def test_a_change_list_says_what_diff_says_from_all_results(shipped_site, ids):
    with open_results() as stored:
        found = diff_stored(*map(stack_by_id, ids), stored)
    text = text_of(shipped_site / comparison_path(*ids))
    lines = [line.replace("`", "") for line in found.headline] + [
        f"{move.probe}: {move.before} → {move.after}. {move.case_names} ({move.evidence}). {move.credit}"
        for moves in found.moves.values()
        for move in moves
    ]
    assert [line for line in lines if line.strip() not in text] == []


def test_every_probe_page_and_cell_agrees_with_the_downloads(shipped_site, results, matrix):
    failing = defaultdict(set)
    for row in results:
        if row["decides"] and row["status"] == "fail" and not row["workaround"]:
            failing[row["probe"]].add(row["stack"])
    rows = {(row["probe"], row["stack"]): row for row in matrix}
    home = (shipped_site / "index.html").read_text("utf-8")
    lines = re.findall(r'<th scope="row"><a href="([^"]*)".*?</th>(.*?)</tr>', home)
    probes = json.loads(re.search(r'id="search-data">(.*?)</script>', home)[1])["probes"]
    stacks = json.loads(re.search(r'id="matrix-data">(.*?)</script>', home)[1])["stacks"]
    assert len(lines) == len(probes) > 1600
    for probe, (address, line) in zip(probes, lines):
        for stack, (words, rest) in zip(stacks, re.findall(r"<td[^>]*>([^<]*)(.*?)</td>", line)):
            row = rows.get((probe, stack))
            assert row["cell"].startswith(words.strip()) and words if row else not words, (probe, stack)
            if row and row["evidence"] != "declared":
                is_red = bool(re.search("wrong values|at risk|stops|<i>except", words + rest))
                assert is_red == (stack in failing[probe]) == (row["status"] == "fail"), (probe, stack)
        html = (shipped_site / address).read_text("utf-8")
        if not any((probe, stack) in rows for stack in stacks):
            assert "No release has a verdict" in html, probe
            continue
        stack, label = re.search(r'"answer">On <a[^>]*>(.*?)</a>: (.*?)</p>', html).groups()
        assert unescape(re.sub("<[^>]*>", "", label)) == rows[probe, stack]["cell"], probe
        assert ('id="faults"' in html, 'id="failures"' in html) == (
            stack in failing[probe],
            bool(failing[probe]),
        )
        assert html.count('class="card problem"') == html.count(">Reproduce it <"), probe
        advice = re.findall(r'class="card advice">\s*<p>(.*?)</p>', html)
        assert len(advice) == len(set(advice)) and "\x1b" not in html, probe


@pytest.mark.parametrize("probe", ["optimizers/Adam", "losses/CTC", "workloads/variational-fit"])
def test_a_script_is_that_of_the_failing_case_and_stack_named_above_it(shipped_site, probe):
    html = (shipped_site / f"{probe}.html").read_text("utf-8")
    shown = re.findall(
        r'Reproduce it <span class="muted">\(([^)]*) on (\S+)\).*?<pre[^>]*>(.*?)</pre>', html, flags=re.S
    )
    assert shown
    with open_results() as stored:
        for case, stack, script in shown:
            written = {
                record.info.snippet(one.case)
                for setting in stored.only([stack]).settings()
                for record in stored.records(setting, [probe])
                for one in record.current
                if ", ".join(one.case[1:]) == case and one.outcome.status == "fail"
            }
            assert unescape(script) in written, stack


@pytest.mark.parametrize("size", [(1320, 960), (375, 750)])
def test_the_first_screen_shows_what_most_people_use_on_the_newest_stack(page, shipped_site, size):
    page.set_viewport_size(dict(zip(("width", "height"), size)))
    page.goto(f"{shipped_site.as_uri()}/index.html")
    assert (reading.names(page)[0], page.inner_text("#matrix thead a")) == ("Dense", newest_stack().id)
    box = page.locator("#matrix td").first.bounding_box()
    assert box["x"] + box["width"] <= size[0] and box["y"] + box["height"] <= size[1]


def test_dense_is_wrong_on_1_2_0_and_matmul_is_not(page, shipped_site):
    page.goto(f"{shipped_site.as_uri()}/index.html?release=1.2.0&q=Dense")
    assert reading.cells(page, "Dense")[0] == "wrong values in graph mode emu"
    page.fill("#q", "tf.matmul")
    assert (reading.names(page)[0], reading.cells(page, "MatMul")[0].split()[0]) == ("MatMul", "right")


@pytest.mark.parametrize(
    ("uses", "python", "arch"),
    [("LSTM Adam", "3.10", "arm64"), ("Dense, GRU(8), Adam(amsgrad=True)", "", "arm64"),
     ("tfp Conv2D", "3.11", "arm64"), ("Conv2D RandomFlip", "3.9", "x86_64"), ("Dense", "3.13", "arm64")],
)  # fmt: skip
def test_the_page_recommends_what_the_api_does(page, shipped_site, uses, python, arch):
    expected = api.recommend(uses, python=python or None, arch=arch)
    page.goto(f"{shipped_site.as_uri()}/recommend.html?python={python}&arch={arch}")
    page.fill("#names", uses)
    cards = page.locator("#recommendation .card").all()
    assert [card.get_attribute("data-stack") for card in cards] == [
        one.stack for one in expected.candidates[:2]
    ]
    assert cards or page.inner_text("#recommendation") == expected.reason.replace("`", "")
    for card, candidate in zip(cards, expected.candidates):
        lines = [
            line for one in candidate.standings for line in (f"{one.probe}: {one.label}", *one.still_wrong)
        ]
        text = card.text_content()
        assert [
            line for line in (candidate.command, candidate.note, *lines) if line.replace("`", "") not in text
        ] == []


def test_the_emulator_is_scored_on_every_sighting_from_a_stored_run(shipped_site):
    table = text_of(shipped_site / "method.html", "sightings")
    assert re.search(r"Dense skips its ReLU[^.]* reproduced", table)
    assert re.search(r"top_k with k = 20[^.]* contradicted", table)
    assert re.findall(r"not run There is no emulated verdict for (\S+ \S+ on \S+)", table) == []


def test_failing_on_one_release_lists_just_what_the_downloads_say(page, shipped_site, matrix):
    page.goto(f"{shipped_site.as_uri()}/index.html?release=1.2.0&status=fail")
    expected = {row["probe"] for row in matrix if (row["stack"], row["status"]) == ("1.2.0", "fail")}
    assert text_of(shipped_site / "releases/1.2.0.html", "failures").startswith(f"{len(expected)} probes")
    assert page.inner_text("#count").startswith(f"{len(expected)} of ")


def test_the_paste_box_shows_what_explain_says_from_the_shipped_results(page, shipped_site):
    check_cards(page, shipped_site, None)

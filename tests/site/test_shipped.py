"""The site of the shipped results: what was released stays, and no page contradicts the data."""

import csv
import gzip
import json
import re
from collections import Counter, defaultdict
from html import unescape
from pathlib import Path

import pytest

from opmatrix.answers.diff import diff_stored
from opmatrix.site.urls import comparison_path
from opmatrix.stacks.catalog import stack_by_id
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
    for stack in {row["stack"] for row in results}:
        rows = [row for row in results if row["stack"] == stack and not row["workaround"]]
        cases = {(row["probe"], row["variant"], row["dtype"], row["mode"]) for row in rows}
        stated = re.search(r" Cases (\d.*?)\(", text_of(shipped_site / f"releases/{stack}.html"))[1]
        assert sum(int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", stated)) == len(cases)


@pytest.mark.parametrize("ids", [("0.5.0", "1.1.0"), ("1.1.0", "1.2.0")])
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


def contradictions(html, newest, fails_on, has_fault):
    """`newest` is the last stack on which the probe has a verdict, and `fails_on` those on which it fails."""
    top = " ".join(re.sub(r"<[^>]*>", "", html.partition("</h1>")[2].partition("<h2")[0]).split())
    answer = " ".join(re.findall(r'<p class="answer[^>]*><strong>(.*?)</strong>', html))
    on_gpu = re.search(r"([Pp]laced|[Rr]uns) on the GPU|[Hh]as a GPU kernel", answer)
    # Such as "fails up to 0.5.0", which is over.
    still_fails = re.search(rf"[Ff]ails (?!up to|from \S+ to|on (?!{re.escape(newest or '')}))", top)
    checks = {
        "on the GPU with nobody's kernel": on_gpu
        and "No release of the plugin has" in top
        and not re.search("itself supplie[sd]", top),
        "hides a failure": newest in fails_on and not still_fails,
        "claims a failure": newest not in fails_on
        and re.search(r"cases fail\b|fails (with|in) (?!every)", answer),
        "lists other failures than the data": ('id="failures"' in html) != bool(fails_on),
        "hides a bug": has_fault and 'id="faults"' not in html,
    }
    return [name for name, found in checks.items() if found]


def test_no_probe_page_contradicts_the_data(shipped_site, results, matrix):
    newest, failing = {}, defaultdict(set)
    for row in results:
        if row["status"] in ("pass", "fallback", "fail") and not row["workaround"]:
            newest[row["probe"]] = row["stack"]
            if row["status"] == "fail":
                failing[row["probe"]].add(row["stack"])
    faulty = {row["probe"] for row in matrix if row["faults"]}
    home = (shipped_site / "index.html").read_text("utf-8")
    addresses = re.findall(r'<th scope="row"><a href="([^"]*)"', home)
    probes = json.loads(re.search(r'id="search-data">(.*?)</script>', home)[1])["probes"]
    assert len(addresses) == len(probes) > 1600
    found = {
        probe: contradictions(
            (shipped_site / address).read_text("utf-8"), newest.get(probe), failing[probe], probe in faulty
        )
        for probe, address in zip(probes, addresses)
    }
    assert {probe: problems for probe, problems in found.items() if problems} == {}


@pytest.mark.parametrize(
    "probe", ["optimizers/Adam", "losses/Huber", "functions/keras.ops.sin", "workloads/variational-fit"]
)
def test_a_script_is_the_one_that_was_written_for_the_stack_named_above_it(shipped_site, probe):
    """These probes have one hash on every stack, and other scripts with Keras 2 than with Keras 3."""
    html = (shipped_site / f"{probe}.html").read_text("utf-8").partition('id="reproduce"')[2]
    shown = re.findall(r'<span class="muted">on (\S+): .*?<pre[^>]*>(.*?)</pre>', html, flags=re.S)
    assert shown
    with open_results() as stored:
        for stack, script in shown:
            of_stack = stored.only([stack])
            cases = of_stack.current(probes=[probe])
            written = {of_stack.probe_info(probe, one.probe_hash).snippet(one.case) for one in cases}
            assert unescape(script) in written, stack


def test_dense_fails_on_the_newest_release_and_matmul_does_not(page, shipped_site):
    page.goto(f"{shipped_site.as_uri()}/index.html?release=1.2.0&q=Dense")
    assert re.fullmatch(r"Fail .*emu bug", reading.cells(page, "Dense")[0])
    page.fill("#q", "tf.matmul")
    assert reading.names(page)[0] == "MatMul"
    assert reading.cells(page, "MatMul")[0].startswith("GPU *")


def test_failing_on_one_release_lists_just_what_the_downloads_say(page, shipped_site, results, matrix):
    page.goto(f"{shipped_site.as_uri()}/index.html?release=1.2.0&status=fail")
    expected = {
        row["probe"]
        for row in matrix
        if row["stack"] == "1.2.0" and "fail" in (row["status"], row["ordinary_status"])
    }
    assert page.inner_text("#count").startswith(f"{len(expected)} of ")


def test_the_paste_box_shows_what_explain_says_from_the_shipped_results(page, shipped_site):
    check_cards(page, shipped_site, None)

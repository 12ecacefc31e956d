"""What the built files say, without a browser and so without JavaScript."""

import csv
import gzip
import json
import posixpath
import re
import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations
from urllib.parse import urlsplit

import pytest
from opmatrix.site.releases.comparisons import Comparisons

from opmatrix.answers.diff import diff
from opmatrix.answers.pairs import install_advice, pairs
from opmatrix.paths import PACKAGE
from opmatrix.site.survey import downloads
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.site.reading import text_of
from tests.site.sample import MARKUP, ODD_IDS, STACKS


class Links(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.ids, self.links, self.resources = [], set(), set()
        # Cells are most of the markup, and hold no links.
        self.feed(re.sub(r"<td[^>]*>[^<]*(<small>[^<]*</small>)?</td>", "", html))

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name == "id":
                self.ids.append(value)
            elif name in ("href", "src", "action"):
                (self.links if tag == "a" else self.resources).add(value)


def test_every_link_leads_somewhere_and_every_page_is_linked(site):
    files = {path.relative_to(site).as_posix() for path in site.rglob("[!.]*") if path.is_file()}
    pages = {name: Links((site / name).read_text()) for name in files if name.endswith(".html")}
    reached = set()
    for name, page in pages.items():
        assert len(page.ids) == len(set(page.ids)), name
        for link in page.links | page.resources:
            parts = urlsplit(link)
            if parts.scheme == "https" and link not in page.resources:
                continue
            assert not parts.scheme and not link.startswith("/"), (name, link)
            target = posixpath.normpath(posixpath.join(name, "..", parts.path)) if parts.path else name
            assert target in files, (name, link)
            assert not parts.fragment or parts.fragment in pages[target].ids, (name, link)
            reached.add(target)
    assert reached == files
    assert len({name.lower() for name in files}) == len(files)


@pytest.mark.parametrize(
    ("page", "section", "expected"),
    [
        ("index.html", "banner", "Simulated: 136 results on 4 stacks"),
        ("index.html", "banner", "Apple M3, macOS 14.6; last verified 2026-03-05"),
        ("index.html", "banner", "Emulated: 4 results on 1 stack"),
        ("index.html", "install", install_advice().gpu_install),
        ("bugs.html", "reported", install_advice().wrong_results[1].symptom),
        ("index.html", None, "RandomFlip Fail sim GPU sim GPU sim GPU sim"),
        ("index.html", None, "Fail † ≠ Mac bug Embedding"),
        ("index.html", None, "The last run of 0.1.0 (measured on Apple M1, macOS 14.5) gave no verdicts"),
        ("augmentation/RandomFlip.html", None, "RandomFlip Fails up to 0.5.0; runs from 0.5.1. simulated"),
        ("augmentation/RandomFlip.html", "failures", "Culprit: RngReadAndSkip in float32"),
        ("augmentation/RandomFlip.html", "failures", "Cannot assign a device for operation"),
        ("augmentation/RandomFlip.html", "workarounds", "From 0.5.0, move to the whole 1.2.0 stack."),
        ("augmentation/RandomFlip.html", "reproduce", "'float32', 'dataset' print(1 < 2, 'version old of"),
        ("augmentation/RandomFlip.html", "history", "No verdict has changed"),
        ("optimizers/Adam.html", "dtypes", "Case 0.5.0 to 0.5.1 1.1.0 1.2.0 float32 GPU sim"),
        ("optimizers/Adam.html", "dtypes", "amsgrad float32 Fail sim GPU sim GPU sim"),
        ("optimizers/Adam.html", "speed", "No step time has been measured"),
        ("workloads/slice-assign.html", "workarounds", "Create the variable on the CPU. Ran on"),
        (
            "workloads/slice-assign.html",
            "workarounds",
            "Ran on 0.5.0, 0.5.1, 1.1.0, 1.2.0, for float32 (simulated)",
        ),
        ("layers/Dense.html", "reports", "tensorflow#92686"),
        ("layers/Dense.html", "dtypes", "float32 graph GPU sim GPU sim Fail ≠ Mac"),
        (
            "layers/Dense.html",
            "disagreements",
            "fail (wrong-result) (measured on Apple M1, macOS 14.5), but pass",
        ),
        ("layers/Dense.html", "speed", "9.00 ms 3.00 ms 3.0\u00d7 slower"),
        ("layers/Dense.html", "history", "2026-03-05, 1.2.0 (measured on Apple M1, macOS 14.5): pass → fail"),
        ("layers/Odd.html", None, "No release has a verdict."),
        (
            "ops/Sigmoid.html",
            "fallbacks",
            "Sigmoid default in float16 on 0.5.0, 0.5.1, 1.1.0, 1.2.0 simulated",
        ),
        ("ops/Sigmoid.html", "users", "optimizers/Adam layers/Dense"),
        ("ops/Sin.html", None, "Reached through tf.math.sin"),
        ("ops/RngReadAndSkip.html", "users", "augmentation/RandomFlip"),
        ("ops/ReadVariableOp.html", "innocent", "ResourceApplyAdamWithAmsgrad, ResourceStridedSliceAssign"),
        ("ops/TPUCompile.html", None, "Has no GPU kernel in any release. declared"),
        ("ops/ResourceStridedSliceAssign.html", "workarounds", "on the CPU. Where this op was the culprit"),
        ("ops/ResourceApplyAdam.html", None, "The plugin has ResourceApplyAdam for float32 only"),
        ("ops/TPUCompile.html", None, "This is not run: TPU only"),
        ("releases/0.5.1.html", "changes", "any dtype new ops RngReadAndSkip"),
        (
            "releases/0.5.1.html",
            "changes",
            "augmentation/RandomFlip: failing (no kernel for RngReadAndSkip) → on the GPU",
        ),
        ("releases/1.2.0.html", "changes", "Changes since 1.1.0 "),
        ("releases/1.2.0.html", "hosts", "Measured on Apple M1, macOS 14.5 (arm64) numpy 1.26.4"),
        ("releases/0.1.0.html", "broken", "no wheel"),
        ("compare/0.5.1...1.2.0.html", None, "Newly runs: cases of 1 probe optimizers/Adam: failing"),
        ("compare/0.5.1...1.2.0.html", None, "Moved to the GPU: cases of 1 probe layers/Moved"),
        ("compare/1.1.0...1.2.0.html", None, "Gone: cases of 1 probe layers/Gone"),
        ("compare/1.1.0...1.2.0.html", "headline", "Newly fails: nothing."),
        ("compare/1.0.0...1.0.1.html", None, "No kernel was found added or removed (declared)."),
        ("compare/0.6.0...1.2.0.html", None, "there are no results for 0.6.0"),
        ("pairs.html", "reasons", pairs("1.1.0", "2.18")[0].reason),
        ("method.html", "disagreements", "agreed on 3 of 8 measured cases"),
        (
            "layers/Masking.html",
            "disagreements",
            "Apple M1, macOS 14.5), but fallback (no-kernel) (measured on Apple M3",
        ),
        ("layers/Masking.html", "disagreements", "but pass (simulated)"),
        ("workloads/fused-dense-relu.html", "failures", "t3 = matrixMultiplication(t0, t1)"),
        ("ops/Transpose.html", None, "Apple's code gives the CPU's values on 1.2.0. emulated, 1 release"),
        ("ops/Transpose.html", None, "Placed on the GPU in every release tested. simulated, 4 releases"),
        ("losses/Huber.html", "limits", "no selector"),
        ("method.html", "disagreements", "layers/Dense pass fail (wrong-result) 1.2.0"),
    ],
    ids=lambda value: (value or "")[:24],
)
def test_page_says(site, page, section, expected):
    assert expected in text_of(site / page, section)


def test_comparisons_give_what_diff_gives_from_all_results(sample_db):
    with open_results(sample_db) as results:
        comparisons = Comparisons(STACKS)
        for probe in results.probes():
            comparisons.add([result for result in results.current([probe]) if not result.is_workaround])
        current = results.current()
    for older, newer in combinations(map(stack_by_id, STACKS), 2):
        short, full = comparisons.between(older, newer).diff, diff(older, newer, current)
        assert (short.notes, short.headline) == (full.notes, full.headline)
        assert short.cases.evidence == full.cases.evidence
        for heading, moves in full.moves.items():
            assert [move._replace(cases=move.case_names) for move in short.moves[heading]] == [
                move._replace(cases=move.case_names) for move in moves
            ]
        for kind in ("fixed", "regressed", "flaky", "probe_changed"):
            kept, every = ({one.after.case.probe for one in getattr(d.cases, kind)} for d in (short, full))
            assert kept == every


def test_a_bundles_text_stays_text_and_names_nobody(site):
    assert [path.name for path in site.parent.iterdir()] == [site.name]
    for path in site.rglob("*.*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"annak" not in content and "annak" not in path.name
        assert path.suffix != ".html" or b"<img src=x" not in content, path
    (odd,) = site.glob("layers/script*.html")
    assert f"@SUM(1) {MARKUP}" in text_of(odd, "failures")


@pytest.mark.parametrize(
    ("name", "fields"), [("matrix.{}", downloads.MATRIX_FIELDS), ("results.{}.gz", downloads.RESULT_FIELDS)]
)
def test_json_and_csv_hold_the_same_documented_rows(site, name, fields):
    opener = gzip.open if name.endswith(".gz") else open
    with opener(site / "data" / name.format("json"), "rt", encoding="utf-8") as file:
        objects = json.load(file)
    with opener(site / "data" / name.format("csv"), "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {tuple(row) for row in objects + rows} == {tuple(fields)}
    assert [(row["probe"].lstrip("'"), row["status"]) for row in rows] == [
        (row["probe"], row["status"]) for row in objects
    ]
    assert {row["probe"] for row in objects} >= set(ODD_IDS[:-1])
    assert not any(value.startswith(("=", "+", "-", "@")) for row in rows for value in row.values())
    flip = next(row for row in objects if row["probe"] == "augmentation/RandomFlip")
    assert flip.items() >= {"stack": "0.5.0", "evidence": "simulated", "culprit": "RngReadAndSkip"}.items()
    manual = (PACKAGE.parent / "docs/site.md").read_text()
    assert [field for field in fields if f"`{field}`" not in manual] == []


def test_the_results_download_has_every_current_result(site, sample_db):
    with open_results(sample_db) as results:
        stored = results.current(results.probes())
    assert len(json.loads(gzip.decompress((site / "data/results.json.gz").read_bytes()))) == len(stored)


def test_an_empty_database_gives_a_useful_site_and_a_bad_one_leaves_it(tmp_path):
    Database(tmp_path / "empty.sqlite").close()
    command = [sys.executable, "-m", "opmatrix", "report", "--out", "site", "--db"]
    done = subprocess.run([*command, "empty.sqlite"], cwd=tmp_path, capture_output=True, text=True)
    home = tmp_path / "site" / "index.html"
    assert home.resolve().as_uri() in done.stdout
    assert "Nothing here is measured on a Mac yet" in text_of(home)
    assert "What to install today" in text_of(home)
    assert "has a GPU kernel from 0.5.1" in text_of(home.parent / "ops/RngReadAndSkip.html")

    before = home.read_bytes()
    (tmp_path / "bad.sqlite").write_text("not a database")
    done = subprocess.run([*command, "bad.sqlite"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "bad.sqlite" in done.stderr
    assert home.read_bytes() == before

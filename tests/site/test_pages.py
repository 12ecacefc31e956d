"""What the built files say, without a browser and so without JavaScript."""

import csv
import gzip
import json
import posixpath
import re
import subprocess
import sys
from html.parser import HTMLParser
from urllib.parse import urlsplit

import pytest

from opmatrix.answers.pairs import install_advice, pairs
from opmatrix.site.survey import downloads
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.site.reading import text_of
from tests.site.sample import MARKUP, ODD_IDS

FLIP = "augmentation/RandomFlip.html"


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
    assert files - reached == {"static/filtered-cells.js"}
    assert len({name.lower() for name in files}) == len(files)


@pytest.mark.parametrize(
    ("page", "section", "expected"),
    [
        ("index.html", "banner", "Simulated: 136 results on 4 stacks"),
        ("index.html", "banner", "Apple M3, macOS 14.6; last verified 2026-03-05"),
        ("index.html", "banner", "Emulated: 7 results on 1 stack"),
        ("index.html", "install", install_advice().gpu_install),
        ("index.html", None, "Most used Dense wrong values in graph mode Mac not checked sim"),
        ("index.html", None, "The last run of 0.1.0 (measured on Apple M1, macOS 14.5) gave no verdicts"),
        ("index.html", None, "2 open regressions, the oldest since 2026-03-01"),
        (FLIP, "answer", "On 1.2.0: not checked In ordinary use it runs on the GPU, and its values were not"),
        (FLIP, "answer", "Stops on 0.5.0; is on the GPU, not checked, from 0.5.1 (simulated, 4 releases)"),
        (FLIP, "failures", "only on other stacks Culprit: RngReadAndSkip in float32"),
        (FLIP, "failures", "Cannot assign a device for operation"),
        (FLIP, "failures", """on 0.5.0) DTYPE = "float32" MODE = "dataset" print(1 < 2, 'version old of"""),
        (FLIP, "workarounds", "From 0.5.0, upgrade to 1.1.0."),
        (FLIP, "history", "No verdict has changed"),
        ("optimizers/Adam.html", "dtypes", "amsgrad float32 not checked sim not checked sim stops sim"),
        ("optimizers/Adam.html", "failures", "Reproduce it (amsgrad, float32, graph on 0.5.1)"),
        ("optimizers/Adam.html", "speed", "No step time has been measured"),
        ("workloads/slice-assign.html", "workarounds", "on the CPU. On 0.5.0, 0.5.1, 1.1.0, 1.2.0 it mends"),
        ("layers/Dense.html", "answer", "On 1.2.0: wrong values in graph mode"),
        ("layers/Dense.html", "regressions", "Since 2026-03-05: layers/Dense (float32, graph) on 1.2.0."),
        ("layers/Dense.html", "reports", "tensorflow#92686"),
        ("layers/Dense.html", "speed", "9.00 ms 3.00 ms 3.0\u00d7 slower"),
        (
            "layers/Dense.html",
            "history",
            "2026-03-05, 1.2.0 (measured on Apple M1, macOS 14.5): right → wrong",
        ),
        ("layers/Masking.html", "disagreements", "macOS 14.5); but CPU: no GPU kernel (measured on Apple M3"),
        ("layers/Odd.html", "answer", "no verdict, because the simulation cannot tell"),
        ("losses/Huber.html", "limits", "no selector"),
        (
            "ops/Sum.html",
            "answer",
            "500 generated calls gave the CPU's values (emulated): 412 in float32 and 88",
        ),
        ("ops/Sum.html", "failures", "Culprit: Sum at risk"),
        ("ops/Sum.html", "failures", "print('empty')"),
        ("ops/Sigmoid.html", "fallbacks", "default in float16 on 0.5.0, 0.5.1, 1.1.0, 1.2.0 simulated"),
        ("ops/Sigmoid.html", "users", "layers/Dense optimizers/Adam"),
        ("ops/Sin.html", "users", "tf.math.sin"),
        ("ops/TopKV2.html", "dtypes", "k20 float32 not checked sim †"),
        ("ops/RngReadAndSkip.html", "users", "augmentation/RandomFlip"),
        ("ops/ReadVariableOp.html", "innocent", "ResourceApplyAdamWithAmsgrad, ResourceStridedSliceAssign"),
        ("ops/ResourceStridedSliceAssign.html", "workarounds", "on the CPU. Where this op was the culprit"),
        ("ops/ResourceApplyAdam.html", None, "The plugin has ResourceApplyAdam for float32 only"),
        ("ops/TPUCompile.html", "answer", "no kernel This was read from the wheels, and not run."),
        ("ops/TPUCompile.html", "answer", "This is not run: TPU only"),
        ("workloads/fused-dense-relu.html", "failures", "t3 = matrixMultiplication(t0, t1)"),
        ("workloads/refuted.html", "answer", "slopes above 1. A Mac refutes this: workloads/refuted"),
        ("releases/0.5.1.html", "changes", "any dtype new ops RngReadAndSkip"),
        ("releases/0.5.1.html", "changes", "RandomFlip: stops (no kernel for RngReadAndSkip) → not checked"),
        ("releases/1.2.0.html", "changes", "Changes since 1.1.0 "),
        ("releases/1.2.0.html", "hosts", "Measured on Apple M1, macOS 14.5 (arm64) numpy 1.26.4"),
        ("releases/1.2.0-tf2.19.html", "cases", "None has been run, so its column is declared."),
        ("releases/0.1.0.html", "broken", "no wheel"),
        ("compare/0.5.1...1.2.0.html", None, "Newly works: cases of 1 probe optimizers/Adam: stops"),
        ("compare/0.5.1...1.2.0.html", None, "Moved to the GPU: cases of 1 probe layers/Moved"),
        ("compare/1.1.0...1.2.0.html", None, "Gone: cases of 1 probe layers/Gone"),
        ("compare/1.0.0...1.0.1.html", None, "No kernel of the plugin was added or removed (declared)."),
        ("compare/0.6.0...1.2.0.html", None, "there are no results for 0.6.0"),
        ("macos.html", "regressions", "by the update from macOS 12.6 to 14.6: layers/Masking"),
        ("macos.html", None, "macOS 12.6 to 14.6 on Apple M3, with 1.2.0"),
        ("macos.html", None, "layers/Reshape: stops (crash) → right"),
        ("pairs.html", "reasons", pairs("1.1.0", "2.18")[0].reason),
        ("bugs.html", "reported", install_advice().wrong_results[1].symptom),
        ("bugs.html", "leaky-relu-steep-slope", "A Mac refutes this: workloads/refuted"),
        ("method.html", "disagreements", "LeakyRelu is wrong for slopes above 1. A Mac refutes this"),
        ("method.html", "disagreements", "The emulator agreed on 0 of 1 measured cases"),
        ("method.html", "disagreements", "The simulation agreed on 4 of 9 measured cases"),
        ("method.html", "disagreements", "layers/Dense on 1.2.0: default in float32 not checked"),
    ],
    ids=lambda value: (value or "")[:24],
)
def test_page_says(site, page, section, expected):
    assert expected in text_of(site / page, section)


def test_a_bundles_text_stays_text_and_names_nobody(site):
    assert [path.name for path in site.parent.iterdir()] == [site.name]
    for path in site.rglob("*.*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not re.search(rb"annak|merger|\x1b|u001b\[1m", content) and "annak" not in path.name, path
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
    assert [
        field for field, meaning in fields.items() if f"{field} {meaning}" not in text_of(site / "data.html")
    ] == []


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

"""How quickly answers come, and how that scales with the number of results."""

from __future__ import annotations

import gzip
import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Ratio, opmatrix, timed
from opmatrix.paths import shipped_results
from opmatrix.store.bundle.reader import bundles_in

REPEATS = 11
# A layer, an op that many layers use, an op that errors name innocently, and an API name.
QUERIES = ("RandomFlip", "MatMul", "ReadVariableOp", "tf.sort")
# Five hosts, each with a past in which every probe was different, make ten times the results.
HOSTS = 5
LONG_AGO = "2020-01-01T00:00:00Z"
ERROR = "No registered 'RngReadAndSkip' OpKernel for 'GPU' devices compatible with node\n"


def answers(stack: str, scratch: Path) -> Iterator[Ratio]:
    (scratch / "error.txt").write_text(ERROR)
    cold = {**os.environ, "OPMATRIX_CACHE": str(scratch / "empty-cache")}
    first = timed([sys.executable, "-m", "opmatrix", "query", QUERIES[0]], cold)
    yield Ratio("the first query, with an empty cache / 5 s", first.seconds, 5, 1)
    start = [sys.executable, "-c", "import argparse, json, pathlib, re, sqlite3"]
    for command in (
        *(["query", name] for name in QUERIES),
        ["explain", str(scratch / "error.txt")],
        ["pairs"],
        ["recommend", "LSTM", "Adam", "--python", "3.10"],
    ):
        rounds = [(opmatrix(*command).seconds, timed(start).seconds) for _ in range(REPEATS)]
        ours, python = map(statistics.median, zip(*rounds))
        yield Ratio(f"{' '.join(Path(word).name for word in command)} / Python starting", ours, python, 10)


def scale(stack: str, scratch: Path) -> Iterator[Ratio]:
    tenfold = _multiplied(shipped_results(), scratch / "tenfold")
    for step in ("import", "query", "report"):
        small, large = (
            opmatrix(*_arguments(step, bundles, scratch / name), "--db", scratch / f"{name}.sqlite")
            for name, bundles in (("small", shipped_results()), ("large", tenfold))
        )
        yield Ratio(f"{step}, ten times the results / today's", large.seconds, small.seconds, 12)
        megabytes = large.peak_bytes / 1e6
        if step == "report":
            # The system gives the peak of the largest process. A second one holds the site to write it.
            site = sum(path.stat().st_size for path in (scratch / "large").rglob("*"))
            megabytes += (site + opmatrix("--version").peak_bytes) / 1e6
        yield Ratio(f"{step}, its peak memory / 1 GB", megabytes, 1000, 1, unit="MB")


def _arguments(step: str, bundles: Path, site: Path) -> list[str | Path]:
    arguments: dict[str, list[str | Path]] = {
        "import": [bundles],
        "query": ["RandomFlip"],
        "report": ["--out", site],
    }
    return [step, *arguments[step]]


def _multiplied(source: Path, folder: Path) -> Path:
    folder.mkdir()
    for bundle in bundles_in(source):
        lines = gzip.decompress(bundle.read_bytes()).splitlines()
        for host in range(HOSTS):
            for past in (False, True):
                text = "".join(json.dumps(_moved(json.loads(line), host, past)) + "\n" for line in lines)
                (folder / f"{host}-{past}-{bundle.name}").write_bytes(gzip.compress(text.encode(), 1))
    return folder


def _moved(record: dict[str, object], host: int, past: bool) -> dict[str, object]:
    if isinstance(setting := record.get("setting"), dict):
        setting["host"]["macos"] = f"{20 + host}"
        if past:
            record.update(seen=LONG_AGO, latest=LONG_AGO)
    elif past and "probe" in record:
        record.update(hash=f"old{record['hash']}", seen=[LONG_AGO])
    return record

"""Ways to start a run, and to look at what it did."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil

from opmatrix.harness.run import RunOptions, run
from opmatrix.paths import cache_dir
from opmatrix.store.reader import open_results

# The default stack that starts quickest.
STACK = "0.5.1"
PROBES = Path(__file__).with_name("probes")
PLAIN = {
    ("layers/plain-first", "default", "float32", "eager"): ("pass", None),
    ("layers/plain-first", "default", "float32", "graph"): ("pass", None),
    ("workloads/plain-absent", "default", "float32", "eager"): ("skip", "absent"),
    ("workloads/plain-absent", "default", "float32", "graph"): ("skip", "absent"),
    ("workloads/plain-assign", "default", "float32", "eager"): ("fail", "no-kernel"),
    ("workloads/plain-assign", "default", "float32", "graph"): ("fail", "colocation"),
    ("workloads/plain-tanh", "default", "float32", "eager"): ("pass", None),
    ("workloads/plain-tanh", "default", "float32", "graph"): ("pass", None),
    ("workloads/plain-tanh", "default", "float64", "eager"): ("fallback", "no-kernel"),
    ("workloads/plain-tanh", "default", "float64", "graph"): ("fallback", "no-kernel"),
}


def run_here(db, keyword="plain", **options):
    defaults = {"metal": [STACK], "probes": [PROBES], "catalogue": False, "workers": 1}
    return run(RunOptions(db=db, keyword=keyword, **{**defaults, **options}))


def command(db, *arguments, keyword="plain"):
    ours = ["--metal", STACK, "--no-catalogue", "--probes", PROBES, "--db", db, "-k", keyword]
    return [str(Path(sys.executable).with_name("opmatrix")), "run", *map(str, (*ours, *arguments))]


def run_command(db, *arguments, keyword="plain", **options):
    line = command(db, *arguments, keyword=keyword)
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


def verdicts(outcomes):
    return {case: (outcome.status, outcome.reason) for case, outcome in outcomes.items()}


def stored(db):
    with open_results(db) as results:
        return {result.case: result.outcome for result in results.current()}


def junit_cases(path):
    return {case.get("name"): case for case in ElementTree.parse(path).iter("testcase")}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def noted(path):
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def second_cache(folder):
    """A cache with no manifests, which borrows the builds of the real one."""
    folder.mkdir()
    for entry in cache_dir().iterdir():
        if entry.name != "manifests":
            (folder / entry.name).symlink_to(entry)
    return folder

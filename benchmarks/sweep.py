"""What the sweep costs, compared with a bare loop over the same calls."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

from hypothesis.configuration import set_hypothesis_home_dir

from benchmarks.timing import Ratio, timed
from opmatrix.paths import PACKAGE
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare
from opmatrix.sweep.driver import Driver
from opmatrix.sweep.report import Job

CALLS = 500
# A third of them have faults, as a third of all ops do. The sweep alone isolates and shrinks those.
OPS = ("AddV2", "Tanh", "Softmax", "Conv2D", "GatherV2", "MirrorPad", "Sum", "SplitV", "ResourceApplyAdam")
BARE_LOOP = """
import json, runpy, sys
helpers = runpy.run_path(sys.argv[1])
np, tf, as_array = helpers["np"], helpers["tf"], helpers["as_array"]
for source, dtype in json.load(open(sys.argv[2])):
    names = dict(helpers)
    exec(source, names)
    try:
        tf.config.run_functions_eagerly(True)
        with tf.device("/CPU:0"):
            expected = tf.nest.flatten(names.get("reference", names["work"])("float32"))
        tf.config.run_functions_eagerly(False)
        for cpu, gpu in zip(expected, tf.nest.flatten(names["work"](dtype))):
            np.allclose(as_array(gpu).astype(float), as_array(cpu), 1e-2)
    except (tf.errors.OpError, ValueError):
        pass
"""


def sweep(stack_id: str, scratch: Path) -> Iterator[Ratio]:
    """Both run under emulation, and both times include TensorFlow's start."""
    stack = stack_by_id(stack_id)
    runtime = prepare(stack, emulate=True)
    set_hypothesis_home_dir(scratch)
    start = time.perf_counter()
    driver, calls = Driver(stack, runtime, under_metalfix=False), []
    for op in OPS:
        driver.sweep(Job(op, CALLS, 0, math.inf, {}))
        calls += list(driver.search.outcomes)
    driver.close()
    sweeping = time.perf_counter() - start
    (scratch / "calls.json").write_text(json.dumps(calls))
    files = (PACKAGE / "worker/sweep/helpers.py", scratch / "calls.json")
    bare = timed([runtime.python, "-c", BARE_LOOP, *files], runtime.variables)
    yield Ratio("the sweep / a bare loop over its calls", sweeping, bare.seconds, 2)

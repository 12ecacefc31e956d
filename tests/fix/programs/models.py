"""Runs each model of the catalogue with metalfix. Prints JSON: by model, the ops that were mended."""

import json
import sys
from pathlib import Path

import metalfix

from opmatrix.worker.declare.loader import Loader
from opmatrix.worker.judge.execution import Plan

catalogue, mended = Path(sys.argv[1]), {}
for probe in Loader([catalogue]).load(catalogue / "workloads/applications.py").values():
    for variant in probe.variants:
        instance = Plan(variant, "float32", "graph").build()
        start = metalfix.moment()
        instance.call()
        mended[probe.id] = sorted({(mend.kind, mend.op) for mend in metalfix.mended(since=start) if mend.op})
print(json.dumps(mended))

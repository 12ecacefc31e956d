"""Make the files in fixtures/released/COMMIT with that commit's own code, on Linux.

    PYTHONPATH=CHECKOUT python tests/store/write_released_files.py tests/store/fixtures/released/COMMIT

It runs a few probes twice, one of them a user's own, exports them, and notes what that commit reads back.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from opmatrix.harness.options import RunOptions
from opmatrix.store.reader import open_results

OWN_PROBE = """
import os

import tensorflow as tf

from opmatrix.worker.api import probe


@probe("workloads/own", modes=["eager"], params={"token": os.environ["TOKEN"]})
def own(dtype, token):
    if os.environ["BROKEN"]:
        open("/srv/fraud-model/weights.npy")
    return (lambda x: x * len(token)), [tf.ones(2)]
"""


def opmatrix(folder, *arguments, broken=""):
    variables = {**os.environ, "TOKEN": "made-up-token", "BROKEN": broken}
    subprocess.run([sys.executable, "-m", "opmatrix", *arguments], cwd=folder, env=variables, check=True)


def main(out):
    out.mkdir(parents=True)
    database = ["--db", out / "matrix.sqlite"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "own.py").write_text(OWN_PROBE)
        run = ["run", "-n", "1", "--metal", "0.5.0", *database]
        opmatrix(
            folder, *run, "-k", "workloads/own or augmentation/RandomFlip", "--probes", ".", broken="yes"
        )
        opmatrix(folder, *run, "--no-catalogue", "--probes", ".", "--force")
        if hasattr(RunOptions, "emulate"):
            opmatrix(folder, "run", "-n", "1", "--emulate", "-k", "layers/Dense", *database)
        opmatrix(folder, "export", out / "bundle.jsonl.gz", *database)
        opmatrix(folder, "export", out / "results", "--by-stack", *database)
    with open_results(out / "matrix.sqlite") as results:
        history = [dataclasses.asdict(result) for result in results.history()]
        for result in history:
            result["setting"]["packages"] = len(result["setting"]["packages"])
        probes = [{**vars(info), "snippets": dict(info.snippets)} for info in results.probes().values()]
    read = {"history": history, "probes": probes}
    (out / "as-read.json").write_text(json.dumps(read, default=vars) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

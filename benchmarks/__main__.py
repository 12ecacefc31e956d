"""Measures each speed target as a ratio within one run: `make bench`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks import check, emulation, mends, reading, runs, sweep

BENCHMARKS = {
    "answers": reading.answers,
    "scale": reading.scale,
    "overhead": runs.overhead,
    "isolation": runs.isolation,
    "emulation": emulation.emulation,
    "sweep": sweep.sweep,
    "rerun": runs.rerun,
    "metalfix": mends.metalfix,
    "check": check.training,
}


def _scratch(name: str, keep: Path | None) -> contextlib.AbstractContextManager[str]:
    if keep is None:
        return tempfile.TemporaryDirectory()
    keep.mkdir(parents=True, exist_ok=True)
    # A new folder each time, since a run with a filled database has nothing to do.
    return contextlib.nullcontext(tempfile.mkdtemp(prefix=f"{name}-", dir=keep))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="repeatable; default: all")
    parser.add_argument("--stack", default="1.2.0", help="the stack for overhead and isolation")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs' databases in this folder")
    arguments = parser.parse_args()
    missed = False
    for name in arguments.only or BENCHMARKS:
        with _scratch(name, arguments.keep) as scratch:
            for ratio in BENCHMARKS[name](arguments.stack, Path(scratch)):
                print(ratio, flush=True)
                missed |= not ratio.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

"""opmatrix as a job has it, with the checkout's results as the shipped ones.

PLAYED_MACOS gives the runner's macOS, and SWEPT_OPS keeps a sweep short.
"""

import os
from dataclasses import replace
from pathlib import Path

from opmatrix import model, paths

if __name__ == "__main__":
    paths.shipped_results = lambda: Path("reports/results")
    if macos := os.environ.get("PLAYED_MACOS"):
        model.SIMULATED_HOST = replace(model.SIMULATED_HOST, macos=macos)
    if keyword := os.environ.get("SWEPT_OPS"):
        from opmatrix.sweep import run

        subjects_of = run.subjects_of
        run.subjects_of = lambda stack, options: subjects_of(stack, replace(options, keyword=keyword))

    from opmatrix.cli.main import main

    main()

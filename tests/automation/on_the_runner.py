"""opmatrix as a job has it: the shipped results are the checkout's, and macOS is PLAYED_MACOS."""

import os
from dataclasses import replace
from pathlib import Path

from opmatrix import model, paths

if __name__ == "__main__":
    paths.shipped_results = lambda: Path("reports/results")
    if macos := os.environ.get("PLAYED_MACOS"):
        model.SIMULATED_HOST = replace(model.SIMULATED_HOST, macos=macos)

    from opmatrix.cli.main import main

    main()

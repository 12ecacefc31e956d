"""Runs the program of each fault that is named, from a line of its own file."""

import runpy
import sys

for name in sys.argv[1:]:
    runpy.run_path(f"{name}.py")

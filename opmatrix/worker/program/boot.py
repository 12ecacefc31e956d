"""The first code of every Python that a checked program starts.

`check` copies this file into the run's virtual environment, beside task.json, and a .pth file calls `boot`.
So it also reaches children that are given other environment variables.
"""

import functools
import json
import os
import sys
import types


# Python reads a virtual environment's .pth files twice.
@functools.cache
def boot() -> None:
    with open(os.path.join(os.path.dirname(__file__), "task.json"), encoding="utf-8") as file:
        task = json.load(file)
    for name, value in task["variables"].items():
        os.environ.setdefault(name, value)
    # This makes `opmatrix.worker` importable without putting the controller's packages on the path.
    package = sys.modules["opmatrix"] = types.ModuleType("opmatrix")
    package.__path__ = [task["opmatrix"]]
    from opmatrix.worker.program.start import start

    start(task)

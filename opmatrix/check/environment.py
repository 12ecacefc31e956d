"""Puts the hooks of `check` into its temporary environment."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opmatrix.paths import PACKAGE
from opmatrix.stacks.overlay import Overlay


def arm(overlay: Overlay, task: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, str]:
    """Have every Python of the environment observe itself. Returns all variables for the program."""
    given, packages = overlay.runtime.program_variables, overlay.packages
    # A child that is started with other variables gets back those that make it see the GPU.
    needed = {
        name: value
        for name, value in given.items()
        if name.startswith("OPMATRIX_")
        or (name.startswith(("TF_", "METALFIX")) and value != os.environ.get(name))
    }
    settings = {
        **task,
        "opmatrix": str(PACKAGE),
        "projects": overlay.projects(),
        "variables": {**needed, **variables},
    }
    (packages / "task.json").write_text(json.dumps(settings), encoding="utf-8")
    shutil.copyfile(PACKAGE / "worker/program/boot.py", packages / "_opmatrix_boot.py")
    (packages / "opmatrix.pth").write_text("import _opmatrix_boot; _opmatrix_boot.boot()\n")
    plugin = packages / "opmatrix_check-1.dist-info"
    plugin.mkdir(exist_ok=True)
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: opmatrix-check\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text(
        "[pytest11]\nopmatrix_check = opmatrix.worker.program.pytest_plugin\n"
    )
    return {**given, **variables, "PYTHONUNBUFFERED": "1"}


def shortened(overlay: Overlay, path: str) -> str:
    """A path as users know it: from the working folder, or from the package's name."""
    for folder in (overlay.packages, *overlay.behind, Path.cwd()):
        if path.startswith(f"{folder}{os.sep}"):
            return os.path.relpath(path, folder)
    return path

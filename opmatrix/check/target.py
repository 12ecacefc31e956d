"""What `check` is asked to run."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from opmatrix.check.notebook import read_notebook
from opmatrix.errors import InputError

_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5")
_HDF5_SIGNATURE = b"\x89HDF"
_RUN_MODEL = (
    "import sys; del sys.path[0]; "
    "from opmatrix.worker.program.models import run_model; run_model(sys.argv[1])"
)
_RUN_NOTEBOOK = "from opmatrix.worker.program.notebook import run_notebook; run_notebook()"


@dataclass(frozen=True)
class Target:
    kind: Literal["script", "module", "model", "notebook"]
    name: str
    notebook: Mapping[int, str] = field(default_factory=dict)

    def python_arguments(self) -> list[str]:
        """A script or a module is started by Python itself, exactly as it would be without `check`."""
        if self.kind == "script":
            return ["--", self.name]
        if self.kind == "module":
            return ["-m", self.name]
        return ["-c", _RUN_MODEL if self.kind == "model" else _RUN_NOTEBOOK, self.name]

    def tools(self) -> list[str]:
        """The packages that run it. With pip, a notebook's `%pip install` is for this run only."""
        if self.kind == "notebook":
            return ["ipython", "pip"]
        return ["pytest"] * ((self.kind, self.name) == ("module", "pytest"))

    def working_folder(self) -> Path:
        """Jupyter runs a notebook in its own folder."""
        return Path(self.name).absolute().parent if self.kind == "notebook" else Path.cwd()

    def cells(self) -> list[tuple[str, str]]:
        """Each cell of a notebook, under the file name that findings give it."""
        path = os.path.abspath(self.name)
        return [(f"{path}:cell {number}", code) for number, code in self.notebook.items()]


def identify(typed: str | Path | None, module: str | None) -> Target:
    path = None if typed is None else Path(typed)
    if (path is None) == (module is None):
        raise InputError("give one script, notebook or model, or -m MODULE")
    if path is None:
        if not re.fullmatch(r"\w+(\.\w+)*", module or ""):
            raise InputError(f"{module!r} is not a module name")
        return Target("module", str(module))
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name == "saved_model.pb":
        path = path.parent
    if path.is_dir():
        if not (path / "saved_model.pb").is_file():
            raise InputError(f"{path} is a folder without saved_model.pb; to run a package, use -m MODULE")
        return Target("model", str(path))
    if path.suffix.lower() == ".ipynb":
        return Target("notebook", str(path), read_notebook(path))
    if path.suffix.lower() not in _MODEL_SUFFIXES:
        return Target("script", str(typed))
    with path.open("rb") as file:
        if file.read(4) != _HDF5_SIGNATURE and not zipfile.is_zipfile(file):
            raise InputError(f"{path} is not a Keras model: it is neither a zip archive nor HDF5")
    return Target("model", str(path))

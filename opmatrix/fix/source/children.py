"""Python processes that the program starts import metalfix by themselves, through a sitecustomize module."""

from __future__ import annotations

import os
import tempfile

# Any Python that the program starts will run this, however old.
_SITECUSTOMIZE = """\
# metalfix wrote this file, so that the children of a mended program are mended too.
import os, sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
if sys.version_info >= (3, 8) and "metalfix" not in sys.modules and os.path.isfile({file!a}):
    import importlib.util

    spec = importlib.util.spec_from_file_location("metalfix", {file!a})
    sys.modules["metalfix"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["metalfix"])
"""


def _pass_on_to_children(file: str) -> None:
    """The folder is beside metalfix's own bytecode, so that it outlives this process as a child may."""
    text = _SITECUSTOMIZE.format(file=file)
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if any(_holds(folder, text) for folder in inherited):
        return
    folder = os.path.join(os.path.dirname(file), "__pycache__", "metalfix")
    if os.pathsep in folder or not (_holds(folder, text) or _could_write(folder, text)):
        folder = tempfile.mkdtemp(prefix="metalfix")
        _could_write(folder, text)
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *inherited])


def _holds(folder: str, text: str) -> bool:
    try:
        with open(os.path.join(folder, "sitecustomize.py"), "rb") as file:
            return file.read() == text.encode()
    except OSError:
        return False


def _could_write(folder: str, text: str) -> bool:
    draft = os.path.join(folder, f"{os.getpid()}.partial")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(text.encode())
        os.replace(draft, os.path.join(folder, "sitecustomize.py"))
    except OSError:
        return False
    return True

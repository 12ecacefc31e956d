"""Hashes of source code, which decide what is stale. They do not depend on where the code lies."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from opmatrix.paths import PACKAGE

_WORKER = PACKAGE / "worker"
# The parts of the harness that can change a verdict.
_JUDGES = ("evidence.py", "supervisor.py")
# The parts of the worker that cannot, or only through source that the probe hashes cover.
_BYSTANDERS = ("program*.py", "trial.py", "manifest.py", "snippet.py", "source.py")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def folder_digest(folder: Path) -> str:
    """Of every Python file under `folder`."""
    return _files_digest(folder, _python_files(folder))


def worker_digest() -> str:
    """Of the code that writes manifests."""
    return _files_digest(_WORKER, [file for file in _python_files(_WORKER) if not file.match("program*.py")])


def verdict_digest() -> str:
    """Of the code that runs and judges cases."""
    judges = [PACKAGE / "harness" / name for name in _JUDGES]
    worker = [file for file in sorted(_WORKER.glob("*.py")) if not any(map(file.match, _BYSTANDERS))]
    return _files_digest(PACKAGE, [*worker, *judges])


def _python_files(folder: Path) -> list[Path]:
    found = []
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if not name.startswith(".") and name != "__pycache__"]
        found += [Path(parent, name) for name in names if name.endswith(".py")]
    return sorted(found)


def _files_digest(root: Path, files: Iterable[Path]) -> str:
    return digest(*((str(file.relative_to(root)), _content(file)) for file in files))


def _content(file: Path) -> str:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        # The worker reports such a file by name when it tries to import it.
        return "unreadable"

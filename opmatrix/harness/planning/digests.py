"""Hashes of source code, which decide what is stale. They do not depend on where the code lies."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from opmatrix.errors import EnvironmentBroken
from opmatrix.paths import PACKAGE
from opmatrix.stacks.builds import digest

# The code that decides what a manifest lists.
LISTING_CODE = ("model.py", "worker")


def code_digest(parts: Sequence[str], package: Path = PACKAGE) -> str:
    """Hash files and folders of opmatrix itself. A part that is missing is an error."""
    try:
        files = [file for part in parts for file in _files(package / part)]
        return digest(*((file.relative_to(package).as_posix(), _content(file)) for file in files))
    except OSError as error:
        raise EnvironmentBroken(f"opmatrix is not installed whole: {error}") from error


def catalogue_file_digest(catalogue: Path, file: str) -> str:
    """Hash a file of the catalogue and, if it imports any, the helpers in the folders that lead to it."""
    path = catalogue / file
    folders = [catalogue / parent for parent in Path(file).parents] if b"from ." in path.read_bytes() else []
    return digest(
        *map(_content, [path, *(each for folder in folders for each in sorted(folder.glob("_*.py")))])
    )


def probes_digest(folder: Path) -> str:
    """Hash every file under a folder of probes, data files included."""
    contents = []
    for file in _files(folder):
        try:
            contents.append((file.relative_to(folder).as_posix(), _content(file)))
        except OSError:
            # The worker names a probe file that cannot be read. Until it can, nothing counts as unchanged.
            return uuid.uuid4().hex
    return digest(*contents)


def _content(file: Path) -> str:
    content = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def _files(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for parent, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith(".") and name != "__pycache__")
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.suffix == ".py" or path.is_file())

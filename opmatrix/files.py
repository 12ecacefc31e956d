"""Write a file so that readers see either its old content or all of the new."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opmatrix.errors import EnvironmentBroken, InputError

_DRAFT = re.compile(r"\..+\.(\d{1,9})\.partial")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and keeps its permissions."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{threading.get_ident()}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(target.parent)
        try:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise EnvironmentBroken(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Wait until no other writer holds `folder`, which is made if need be. It leaves no lock file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise EnvironmentBroken(f"cannot write in {folder}: {error.strerror}") from error
    try:
        with suppress(OSError):  # Some network disks cannot lock a folder.
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A folder to download into. It is removed afterwards, or by the next writer if this one is killed."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(parent)
    with tempfile.TemporaryDirectory(f".{os.getpid()}.partial", ".", parent) as folder:
        yield Path(folder)


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove what writers that were killed have left. A draft's name holds its writer's process id."""
    for draft in folder.glob(".*.partial"):
        if match := _DRAFT.fullmatch(draft.name):
            with suppress(OSError):
                try:
                    os.kill(int(match[1]), 0)
                except ProcessLookupError:
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()

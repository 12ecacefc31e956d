"""Puts a site into a folder whole or not at all, and touches only files that an earlier build wrote."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from filelock import FileLock

from opmatrix.errors import InputError

# Every file of the last build, with its hash.
LEDGER = ".opmatrix-files.json"
_LOCK = ".opmatrix-lock"
_STAGING = ".opmatrix-staging"

# A path relative to the site's folder, and its content.
File = tuple[str, bytes]


def write_site(out: Path, files: Iterable[File]) -> int:
    """Returns the number of files. Nothing in `out` changes until `files` has been produced in full."""
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"{out} is not a folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except NotADirectoryError:
        raise InputError(f"cannot make the folder {out}: part of that path is a file") from None
    staging = out / _STAGING
    with FileLock(out / _LOCK):
        # A killed build may have left it behind.
        shutil.rmtree(staging, ignore_errors=True)
        try:
            previous = _read_ledger(out)
            hashes, changed = _stage(out, staging / "new", files, previous)
            _publish(out, staging, previous, hashes, changed)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return len(hashes)


def _stage(
    out: Path, new: Path, files: Iterable[File], previous: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Writes to `new` the files that differ from those in `out`."""
    hashes: dict[str, str] = {}
    changed = []
    folders = set()
    for name, content in files:
        hashes[name] = _digest(content)
        folder = name.rpartition("/")[0]
        if folder not in folders:
            folders.add(folder)
            _check_folder(out, folder)
            (new / folder).mkdir(parents=True, exist_ok=True)
        target = out / name
        if os.path.lexists(target):
            if _digest_on_disk(target) == hashes[name]:
                continue
            if not _is_ours(target, name, previous):
                raise InputError(
                    f"{target} is in the way and opmatrix did not write it; choose another --out"
                )
        (new / name).write_bytes(content)
        changed.append(name)
    return hashes, changed


def _publish(
    out: Path, staging: Path, previous: Mapping[str, str], hashes: Mapping[str, str], changed: list[str]
) -> None:
    # A file that someone has edited since is no longer ours to delete.
    stale = [
        name
        for name, digest in previous.items()
        if name not in hashes and _inside(out, name) and _digest_on_disk(out / name) == digest
    ]
    # Claim the new names first, so that a build which is killed half-way does not block the next.
    _write_ledger(out, staging, {**hashes, **previous})
    kept: dict[str, Path] = {}
    placed = []
    try:
        # Stale files go first: where case is ignored, one of them may hold a new file's name.
        for number, name in enumerate([*stale, *changed]):
            if os.path.lexists(out / name):
                kept[name] = staging / str(number)
                os.replace(out / name, kept[name])
            if name in hashes:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                placed.append(name)
                os.replace(staging / "new" / name, out / name)
        _write_ledger(out, staging, hashes)
    except BaseException:
        for name in placed:
            (out / name).unlink(missing_ok=True)
        for name, backup in kept.items():
            if os.path.lexists(backup):
                os.replace(backup, out / name)
        with contextlib.suppress(OSError):
            _write_ledger(out, staging, previous)
        raise
    for folder in {(out / name).parent for name in stale} - {out}:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _is_ours(target: Path, name: str, previous: Mapping[str, str]) -> bool:
    if target.is_symlink() or not target.is_file():
        return False
    if name in previous:
        return True
    # Where case is ignored, it may be an earlier page under another spelling.
    digest = _digest_on_disk(target)
    return any(old.lower() == name.lower() and previous[old] == digest for old in previous)


def _check_folder(out: Path, folder: str) -> None:
    path = out / folder
    if folder and (path.is_symlink() or (path.exists() and not path.is_dir())):
        raise InputError(f"{path} is in the way and opmatrix did not write it; choose another --out")


def _inside(out: Path, name: str) -> bool:
    """Whether a name from the ledger stays in `out`, also when links are followed."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        return False
    return (out / path).resolve() == out.resolve() / path


def _read_ledger(out: Path) -> dict[str, str]:
    try:
        return dict(json.loads((out / LEDGER).read_bytes())["files"].items())
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{out / LEDGER} is damaged, so the old site's files cannot be told from yours;"
            " delete the old site or choose another --out"
        ) from None


def _write_ledger(out: Path, staging: Path, hashes: Mapping[str, str]) -> None:
    staging.mkdir(exist_ok=True)
    draft = staging / LEDGER
    draft.write_text(json.dumps({"files": hashes}, indent=0, sort_keys=True), encoding="utf-8")
    os.replace(draft, out / LEDGER)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _digest_on_disk(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None

"""Puts a site into a folder whole or not at all, and touches only files that are as a build wrote them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from opmatrix.errors import EnvironmentBroken, InputError, OpmatrixError
from opmatrix.files import taking_turns

# Every file of the last build, with its hash.
LEDGER = ".opmatrix-files.json"
_STAGING = ".opmatrix-staging"
_END = None
# The writer must import the same opmatrix as its parent, wherever that was found.
_WRITER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

# A path relative to the site's folder, and its content.
File = tuple[str, bytes]


def write_site(out: Path, files: Iterable[File]) -> None:
    """Nothing changes until `files` has been produced in full.

    They are then written by a process in a session of its own, which finishes even if this one is killed.
    """
    if any(os.path.lexists(part) and not part.is_dir() for part in (out, *out.parents)):
        raise InputError(f"{out} is not a folder")
    command = [sys.executable, "-c", _WRITER, *map(str, sys.path)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as writer:
        assert writer.stdin
        # Each file is sent as it is made, so that only the writer holds the whole site.
        with contextlib.suppress(BrokenPipeError):
            for message in itertools.chain([out], files, [_END]):
                pickle.dump(message, writer.stdin)
        refusal, _ = writer.communicate(b"")
    if refusal:
        raise pickle.loads(refusal)
    if writer.returncode:
        raise EnvironmentBroken(f"writing {out} ended with status {writer.returncode}; run the command again")


def serve() -> None:
    """The writer's side of `write_site`."""
    receive = functools.partial(pickle.load, sys.stdin.buffer)
    # The end never comes if the parent failed or was killed.
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        try:
            publish(receive(), dict(iter(receive, _END)))
        except OpmatrixError as error:
            sys.stdout.buffer.write(pickle.dumps(error))


def publish(out: Path, files: Mapping[str, bytes]) -> None:
    staging = out / _STAGING
    with taking_turns(out):
        # A power cut may have left it behind.
        shutil.rmtree(staging, ignore_errors=True)
        try:
            hashes = {name: _digest(content) for name, content in files.items()}
            ours = _unedited(out)
            changed = [name for name in files if ours.get(name) != hashes[name]]
            _check_room(out, {name: hashes[name] for name in changed}, ours)
            for name in changed:
                (staging / "new" / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / "new" / name).write_bytes(files[name])
            _swap(out, staging, ours, hashes, changed)
        except OSError as error:
            raise EnvironmentBroken(f"cannot write in {out}: {error.strerror or error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _unedited(out: Path) -> dict[str, str]:
    """The files that are still as the last build, or one that was cut short, wrote them."""
    try:
        ledger = json.loads((out / LEDGER).read_bytes())
        entries = [*ledger["files"].items(), *ledger.get("coming", {}).items()]
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{out / LEDGER} is damaged, so the old site's files cannot be told from yours;"
            " delete the old site or choose another --out"
        ) from None
    return {
        name: digest
        for name, digest in entries
        if _inside(out, name) and _digest_on_disk(out / name) == digest
    }


def _check_room(out: Path, hashes: Mapping[str, str], ours: Mapping[str, str]) -> None:
    folders = {out / name.rpartition("/")[0] for name in hashes} - {out}
    obstacles = [path for path in folders if path.is_symlink() or (path.exists() and not path.is_dir())]
    # Where case is ignored, a file may be an earlier page under another spelling.
    written = {(name.lower(), digest) for name, digest in (*ours.items(), *hashes.items())}
    obstacles += [
        out / name
        for name in hashes
        if os.path.lexists(out / name) and (name.lower(), _digest_on_disk(out / name)) not in written
    ]
    if obstacles:
        more = f", and so are {len(obstacles) - 1} more" * (len(obstacles) > 1)
        raise InputError(
            f"{obstacles[0]} is in the way{more}: it was edited, or opmatrix did not write it;"
            " move it away or choose another --out"
        )


def _swap(
    out: Path, staging: Path, ours: Mapping[str, str], hashes: Mapping[str, str], changed: list[str]
) -> None:
    stale = [name for name in ours if name not in hashes]
    # Claim the new contents first, so that a build which a power cut ends does not block the next.
    _write_ledger(out, staging, files=ours, coming=hashes)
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
        _write_ledger(out, staging, files=hashes)
    except BaseException:
        for name in placed:
            (out / name).unlink(missing_ok=True)
        for name, backup in kept.items():
            if os.path.lexists(backup):
                os.replace(backup, out / name)
        raise
    for folder in {(out / name).parent for name in stale} - {out}:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _inside(out: Path, name: str) -> bool:
    """Whether a name from the ledger stays in `out`, also when links are followed."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        return False
    return (out / path).resolve() == out.resolve() / path


def _write_ledger(out: Path, staging: Path, **ledger: Mapping[str, str]) -> None:
    staging.mkdir(exist_ok=True)
    draft = staging / LEDGER
    draft.write_text(json.dumps(ledger, indent=0, sort_keys=True), encoding="utf-8")
    os.replace(draft, out / LEDGER)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _digest_on_disk(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None

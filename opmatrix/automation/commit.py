"""Commit the history and push it."""

from __future__ import annotations

import contextlib
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from opmatrix.analysis.releases import release_order
from opmatrix.automation.night import Night, Standing, commit_message
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.store.bundle.folder import history_of, stacks_in
from opmatrix.store.bundle.reader import SUFFIX, VERIFIED

# The account that GitHub shows for a workflow's commits.
_IDENTITY = (
    "-c", "user.name=github-actions[bot]",
    "-c", "user.email=41898282+github-actions[bot]@users.noreply.github.com",
)  # fmt: skip
_PUSH_ATTEMPTS = 3


def commit_and_push(history: Path) -> bool:
    """Whether anything was pushed, which includes a commit that an earlier call failed to push.

    Nothing outside `history` is committed.
    """
    if not history.is_dir():
        raise InputError(f"{history} is not a folder")
    _git(history, "add", "--all", ".")
    if _git(history, "status", "--porcelain", "."):
        _git(history, "commit", "--message", commit_message(_nights(history)), "--", ".")
    if not _git(history, "rev-list", "HEAD", "--not", "--remotes", "--", "."):
        return False
    for _ in range(_PUSH_ATTEMPTS - 1):
        try:
            _git(history, "push")
            return True
        except EnvironmentBroken as error:
            if "[rejected]" not in str(error):
                raise
            # Somebody pushed since the checkout.
            _catch_up(history)
    _git(history, "push")
    return True


def _nights(history: Path) -> list[Night]:
    """Each stack of the history against its last commit."""
    with TemporaryDirectory() as folder:
        committed = Path(folder)
        for name in _git(history, "ls-tree", "-z", "--name-only", "HEAD").decode().split("\0"):
            if name == VERIFIED or name.endswith(SUFFIX):
                (committed / name).write_bytes(_git(history, "show", f"HEAD:./{name}"))
        return [
            Night(stack, Standing.of(history_of(committed, stack)), Standing.of(history_of(history, stack)))
            for stack in sorted(stacks_in(history), key=release_order)
        ]


def _catch_up(history: Path) -> None:
    try:
        _git(history, "pull", "--rebase", "--autostash")
    except EnvironmentBroken:
        # A rebase that is left half done would hide the unpushed commit from the next call.
        with contextlib.suppress(EnvironmentBroken):
            _git(history, "rebase", "--abort")
        raise


def _git(folder: Path, *arguments: str) -> bytes:
    command = ["git", *_IDENTITY, *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True)
    if finished.returncode:
        said = finished.stderr.decode(errors="replace")
        cause = " ".join(line for line in said.splitlines() if not line.startswith("hint:"))
        raise EnvironmentBroken(f"git {arguments[0]} failed: {cause.strip()}")
    return finished.stdout

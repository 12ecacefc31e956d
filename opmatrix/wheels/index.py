"""Lists and downloads wheels with pip, so the user's index, proxy and certificate settings apply."""

from __future__ import annotations

import functools
import hashlib
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename
from packaging.version import Version

from opmatrix.errors import EnvironmentBroken
from opmatrix.files import draft_folder
from opmatrix.logs import log
from opmatrix.paths import cache_dir
from opmatrix.wheels.names import WheelName

PIP_TIMEOUT_SECONDS = 1800
# Below every tag in use, so that pip accepts no wheel and logs each one that it passes over.
_NO_PLATFORM = "opmatrix_none"


def published_releases(project: str) -> list[str]:
    """The final releases of `project` that have a macOS wheel, oldest first."""
    return sorted({wheel.version for wheel in macos_wheels(project)}, key=Version)


def newest_release(project: str) -> str:
    """The newest final release, whichever Python it needs."""
    listing = _pip("index", "versions", "--ignore-requires-python", project)
    if match := re.match(r"\S+ \((\S+)\)", listing.stdout):
        return match[1]
    raise EnvironmentBroken(f"the package index lists no release of {project}: {_cause(listing)}")


@functools.cache
def macos_wheels(project: str) -> tuple[WheelName, ...]:
    """The CPython macOS wheels of every final, unyanked release of `project`."""
    listing = _pip("index", "versions", "-vv", "--platform", _NO_PLATFORM, "--only-binary=:all:", project)
    wheels = wheels_in_log(project, listing.stdout.splitlines())
    if not wheels:
        raise EnvironmentBroken(f"the package index lists no macOS wheel of {project}: {_cause(listing)}")
    return wheels


def wheels_in_log(project: str, lines: Iterable[str]) -> tuple[WheelName, ...]:
    """pip has no command that lists files, but its verbose log names every link."""
    pattern = re.compile(re.escape(project).replace(r"\-", "[-_]") + r"-\d[^/\s#]*macosx[^/\s#]*\.whl")
    found = set()
    for line in lines:
        if "yanked for reason" in line or not (match := pattern.search(unquote(line))):
            continue
        try:
            wheel = WheelName.parse(match.group())
        except InvalidWheelFilename:
            continue
        if not Version(wheel.version).is_prerelease:
            found.add(wheel)
    return tuple(sorted(found, key=WheelName.order))


def download(wheel: WheelName) -> Path:
    """The wheel's path in the cache. It appears there whole or not at all."""
    folder = cache_dir() / "wheels"
    target = folder / wheel.filename
    if target.is_file():
        return target
    log.info("Downloading %s", wheel.filename)
    with draft_folder(folder) as partial:
        fetched = _pip(
            "download", "--no-deps", "--no-cache-dir", "--only-binary=:all:", "--ignore-requires-python",
            "--dest", str(partial), "--platform", wheel.platform, "--python-version", wheel.python,
            f"{wheel.project}=={wheel.version}",
        )  # fmt: skip
        arrived = partial / wheel.filename
        if not arrived.is_file():
            raise EnvironmentBroken(f"cannot download {wheel.filename}: {_cause(fetched)}")
        arrived.replace(target)
    return target


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=PIP_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise EnvironmentBroken(f"the package index did not answer in {PIP_TIMEOUT_SECONDS} s") from None


def _cause(pip: subprocess.CompletedProcess[str]) -> str:
    lines = pip.stderr.strip().splitlines()
    unreachable = [line for line in lines if "Retrying" in line]
    return (unreachable or lines or ["pip chose another file"])[-1].strip()

"""The lock files: hashed pip requirements whose comments name each wheel and its size."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opmatrix.stacks.catalog import Stack

LOCKS = Path(__file__).with_name("locks")
LINUX, APPLE_SILICON, INTEL_MAC = "linux-x86_64", "macos-arm64", "macos-x86_64"
TARGETS = (APPLE_SILICON, INTEL_MAC, LINUX)

_HEADER = "# Written by `opmatrix stacks lock`. Install with --no-deps --require-hashes.\n"


class Wheel(NamedTuple):
    filename: str
    sha256: str
    size: int


class Pin(NamedTuple):
    name: str
    version: str
    wheels: tuple[Wheel, ...]


def lock_path(stack: Stack, target: str) -> Path:
    """A Linux lock holds no plugin, so the stacks of one TensorFlow share it."""
    name = f"tensorflow-{stack.tensorflow}" if target == LINUX else stack.id
    return LOCKS / target / f"{name}.txt"


def read_lock(path: Path) -> list[Pin]:
    return parse_lock(path.read_text(encoding="utf-8"))


def parse_lock(text: str) -> list[Pin]:
    pins = []
    for name, version, hashes, files in re.findall(r"^([\w.-]+)==(\S+) (.+?)  # (.+)$", text, re.MULTILINE):
        digests = re.findall(r"--hash=sha256:(\w+)", hashes)
        described = re.findall(r"(\S+\.whl) (\d+)", files)
        wheels = tuple(Wheel(file, digest, int(size)) for digest, (file, size) in zip(digests, described))
        pins.append(Pin(name, version, wheels))
    return pins


def format_lock(pins: Iterable[Pin]) -> str:
    lines = [_HEADER]
    for pin in pins:
        hashes = " ".join(f"--hash=sha256:{wheel.sha256}" for wheel in pin.wheels)
        files = ", ".join(f"{wheel.filename} {wheel.size}" for wheel in pin.wheels)
        lines.append(f"{pin.name}=={pin.version} {hashes}  # {files}\n")
    return "".join(lines)


def oldest_macos(lock: Path) -> tuple[int, int]:
    """The first version of macOS on which every package of the lock has a wheel."""

    def first_macos(wheel: Wheel) -> tuple[int, int]:
        tags = re.findall(r"macosx_(\d+)_(\d+)_", wheel.filename)
        return min(((int(major), int(minor)) for major, minor in tags), default=(0, 0))

    return max(min(map(first_macos, pin.wheels)) for pin in read_lock(lock))


def download_size(pins: Iterable[Pin]) -> int:
    """Bytes that installing these downloads, at most. A repeated pin is downloaded once."""
    return sum(max(wheel.size for wheel in pin.wheels) for pin in set(pins))

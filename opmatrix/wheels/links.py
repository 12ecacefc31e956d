"""The shipped record of what each plugin lacks in each TensorFlow, on Apple silicon."""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

from opmatrix.wheels.tables import DATA, version_key


class TensorFlowRelease(NamedTuple):
    """The newest patch of one minor version."""

    minor: str
    version: str
    # The distribution that holds the binaries.
    project: str
    pythons: tuple[str, ...]
    macos: str
    wheel: str
    sha256: str


class Link(NamedTuple):
    """The plugin's wheels for `pythons` against one TensorFlow. They load if nothing is missing."""

    metal: str
    tensorflow: str
    pythons: tuple[str, ...]
    missing_libraries: tuple[str, ...]
    missing_symbols: tuple[str, ...]


def minor_of(version: str) -> str:
    return ".".join(map(str, version_key(version)[:2]))


def tensorflow_project(version: str) -> str:
    """The distribution that holds the arm64 binaries; the other one merely depends on it."""
    return "tensorflow-macos" if version_key(version) <= version_key("2.15.0") else "tensorflow"


def tensorflow_releases() -> list[TensorFlowRelease]:
    """One for each minor version, oldest first."""
    return [
        TensorFlowRelease(**{**row, "pythons": tuple(row["pythons"])}) for row in _document()["tensorflow"]
    ]


@functools.cache
def all_links() -> tuple[Link, ...]:
    symbols = _document()["symbols"]
    return tuple(
        Link(
            metal, tensorflow, tuple(pythons), tuple(libraries), tuple(symbols[number] for number in missing)
        )
        for metal, tensorflow, pythons, libraries, missing in _document()["links"]
    )


@functools.cache
def _document() -> Any:
    return json.loads((DATA / "pairs.json").read_bytes())

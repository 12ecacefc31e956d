"""The stacks, as stacks.toml declares them. Importing this builds and downloads nothing."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from opmatrix.errors import InputError
from opmatrix.wheels.links import tensorflow_project
from opmatrix.wheels.tables import version_key

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CATALOG = Path(__file__).with_name("stacks.toml")
# Written by `opmatrix stacks lock`.
PYTHONS = Path(__file__).with_name("locks") / "pythons.json"


class Mend(NamedTuple):
    """One edit to an installed file, named from site-packages."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Stack:
    """One pinned environment. The comments in stacks.toml explain the last six fields."""

    id: str
    metal: str
    tensorflow: str
    keras: str
    python: str
    pins: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    before: str = ""
    mends: tuple[Mend, ...] = ()
    uses_tf_keras: bool = False

    def __hash__(self) -> int:
        # Stacks are the keys of many caches, and hashing every field is slow.
        return hash(self.id)

    @property
    def tensorflow_minor(self) -> tuple[int, int]:
        major, minor = self.tensorflow.split(".")[:2]
        return int(major), int(minor)

    @property
    def probability(self) -> str:
        """The version of TensorFlow Probability that goes with it."""
        return dict(pin.split("==") for pin in self.probes).get("tensorflow-probability", "")

    @property
    def variables(self) -> dict[str, str]:
        """What a program's environment must hold to get this stack's Keras."""
        return {"TF_USE_LEGACY_KERAS": "1"} if self.uses_tf_keras else {}

    def tensorflow_distribution(self, arch: str = "arm64") -> str:
        """The distribution that holds this TensorFlow's macOS binaries."""
        return tensorflow_project(self.tensorflow, arch)

    def requirements(self, arch: str = "arm64") -> list[str]:
        """What a Mac user installs."""
        tensorflow = f"{self.tensorflow_distribution(arch)}=={self.tensorflow}"
        pins = self.pins
        if self.uses_tf_keras:
            pins = (*(pin for pin in pins if not pin.startswith("keras==")), f"tf-keras=={self.keras}")
        return [tensorflow, f"tensorflow-metal=={self.metal}", *pins]

    def pythons(self, arch: str = "arm64") -> list[str]:
        """The versions of Python with which that kind of Mac has wheels of all that the stack needs."""
        return list(_read_pythons().get(self.id, {}).get(arch, ()))

    def python_on(self, arch: str) -> str:
        """Its own Python, or the newest that installs where that one does not."""
        pythons = self.pythons(arch)
        return self.python if self.python in pythons else pythons[-1]


def all_stacks() -> list[Stack]:
    """Every stack, oldest first."""
    return list(_stacks())


def default_stack(metal: str) -> Stack:
    """The stack that `--metal` picks for a release."""
    releases = {stack.metal: stack for stack in all_stacks() if stack.id == stack.metal}
    if metal not in releases:
        raise InputError(f"unknown tensorflow-metal version {metal!r}; known: {', '.join(releases)}")
    return releases[metal]


def stack_by_id(stack_id: str) -> Stack:
    stacks = {stack.id: stack for stack in all_stacks()}
    if stack_id not in stacks:
        raise InputError(f"unknown stack {stack_id!r}; known: {', '.join(stacks)}")
    return stacks[stack_id]


def newest_stack() -> Stack:
    """The newest versions that load together. Commands use it where no stack is named."""
    return all_stacks()[-1]


def select_stacks(metal: Sequence[str] = (), stack_ids: Sequence[str] = ()) -> list[Stack]:
    """The stacks that `--metal` and `--stack` name, oldest first; the default ones if they name none.

    A value may be "all", or several names apart by spaces or commas.
    """
    releases, ids = _names(metal), _names(stack_ids)
    if not releases and not ids:
        ids = _read_catalog()["default"]
    chosen = {default_stack(release) for release in releases if release != "all"}
    chosen |= {stack_by_id(stack_id) for stack_id in ids if stack_id != "all"}
    return [stack for stack in all_stacks() if stack in chosen or "all" in (*releases, *ids)]


def install_line(
    stack: Stack, python: str | None = None, arch: str = "arm64", also: Sequence[str] = ()
) -> str:
    """A shell command that installs the stack in a virtual environment, by default with its own Python."""
    python = python or stack.python
    if stack.overrides:
        # TensorFlow's own requirements cannot be met from wheels, so only the lock installs.
        return (
            f"opmatrix stacks requirements {stack.id} > requirements.txt"
            f" && python{python} -m pip install --no-deps -r requirements.txt"
        )
    arguments = dict.fromkeys([*pip_arguments(stack, python, arch), *also])
    exports = (f" && export {name}={value}" for name, value in stack.variables.items())
    return f"python{python} -m pip install {' '.join(arguments)}{''.join(exports)}"


def pip_arguments(stack: Stack, python: str, arch: str) -> list[str]:
    # The newest versions of some dependencies have no wheel there, and pip would try to compile them.
    lacks_wheels = arch != "arm64" or version_key(python) < version_key(stack.python)
    return [*(["--only-binary=:all:"] if lacks_wheels else []), *stack.requirements(arch)]


def _names(values: Sequence[str]) -> list[str]:
    return [name for value in values for name in value.lower().replace(",", " ").split()]


def _stack(entry: Mapping[str, str], companions: Mapping[str, Any]) -> Stack:
    return Stack(
        id=entry.get("id", entry["metal"]),
        metal=entry["metal"],
        tensorflow=entry["tensorflow"],
        keras=entry.get("tf_keras", companions["keras"]),
        python=companions["python"],
        pins=tuple(companions.get("pins", ())),
        probes=tuple(companions.get("probes", ())),
        overrides=tuple(companions.get("overrides", ())),
        before=str(companions["before"]),
        mends=tuple(Mend(**mend) for mend in companions.get("mends", ())),
        uses_tf_keras="tf_keras" in entry,
    )


@functools.cache
def _stacks() -> tuple[Stack, ...]:
    catalog = _read_catalog()
    stacks: dict[str, Stack] = {}
    for entry in catalog["stacks"]:
        try:
            stack = _stack(entry, catalog["tensorflow"][entry["tensorflow"]])
        except KeyError as error:
            (key,) = error.args
            lacking = f'a [tensorflow."{key}"] table' if key == entry.get("tensorflow") else f"`{key}`"
            raise InputError(f"{CATALOG}: the stack {entry} needs {lacking}") from error
        if stacks.setdefault(stack.id, stack) is not stack:
            raise InputError(f"{CATALOG}: two stacks have the id {stack.id}; give the later one an `id`")
    return tuple(stacks.values())


@functools.cache
def _read_catalog() -> dict[str, Any]:
    try:
        catalog: dict[str, Any] = tomllib.loads(CATALOG.read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{CATALOG}: {error}") from error
    return catalog


@functools.cache
def _read_pythons() -> dict[str, dict[str, list[str]]]:
    return dict(json.loads(PYTHONS.read_bytes()))

"""What `--with`, `--with-requirements` and `--python` ask for, and which stacks have those versions."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from opmatrix.errors import InputError
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.stacks.locks import LINUX
from opmatrix.stacks.own_environment import PLUGIN, TENSORFLOWS, OwnEnvironment, inspect_environment
from opmatrix.stacks.runtime import native_target
from opmatrix.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_REQUIREMENTS_FILE = 4 * 2**20

_INCLUDE = re.compile(r"(?:-[rc]|--(?:requirement|constraint)[\s=])\s*(\S.*)")
_A_MAC = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64", "extra": ""}


@dataclass(frozen=True)
class Additions:
    """Making one finds the mistakes that can be found before a stack is built."""

    requirements: Sequence[str] = ()
    files: Sequence[Path] = ()
    # The interpreter or the folder of the user's own environment.
    python: Path | None = None

    def __post_init__(self) -> None:
        self.stated  # noqa: B018

    def __bool__(self) -> bool:
        return bool(self.requirements or self.files or self.python)

    @functools.cached_property
    def own(self) -> OwnEnvironment | None:
        return inspect_environment(self.python) if self.python else None

    @functools.cached_property
    def stated(self) -> list[Requirement]:
        """The requirements that name a package, without those of a project's folder."""
        found = [one for file in self.files for one in _read(file, ())]
        for text in self.requirements:
            try:
                found.append(Requirement(text))
            except InvalidRequirement as error:
                if not (re.search(r"[/\\]|^\.", text) or Path(text.partition("[")[0]).exists()):
                    raise InputError(f"cannot add {text}: {str(error).splitlines()[0]}") from error
        return found

    def stacks(self, named: Sequence[Stack] = ()) -> list[Stack]:
        """The named stacks, or else the newest that has the pinned versions. Other versions are refused."""
        own = self.own
        if own and native_target() != LINUX:
            return _of_an_installed_plugin(own, named)
        pins = [*self.stated, *([Requirement(f"tensorflow=={own.tensorflow}")] if own else [])]
        for stack in named:
            require_pins(stack, pins)
        if named:
            return list(named)
        fitting = [stack for stack in all_stacks() if not _unmet(stack, pins)]
        if not fitting:
            raise InputError(_why_none_fits(pins))
        return [max(reversed(fitting), key=lambda stack: _keras_of(stack) in pinned(pins, stack, "keras"))]


def pinned(pins: Iterable[Requirement], stack: Stack, *names: str) -> SpecifierSet:
    """The versions that the pins allow on a Mac, for a package that goes by these names."""
    facts = {**_A_MAC, "python_version": stack.python, "python_full_version": f"{stack.python}.0"}
    allowed = SpecifierSet()
    for pin in pins:
        if canonicalize_name(pin.name) in names and (not pin.marker or pin.marker.evaluate(facts)):
            allowed &= pin.specifier
    return allowed


def require_pins(stack: Stack, pins: Sequence[Requirement]) -> None:
    if unmet := _unmet(stack, pins):
        fitting = [other.id for other in all_stacks() if not _unmet(other, pins)]
        advice = f"--stack {fitting[-1]} has those versions" if fitting else _why_none_fits(pins)
        raise InputError(f"stack {stack.id} has {unmet}; {advice}")


def _unmet(stack: Stack, pins: Sequence[Requirement]) -> str:
    versions = [("TensorFlow", stack.tensorflow, TENSORFLOWS), (PLUGIN, stack.metal, (PLUGIN,))]
    # Keras 2 belongs to its TensorFlow. Any Keras 3 can be installed beside one that takes Keras 3.
    wanted = pinned(pins, stack, "keras")
    if stack.tensorflow_minor < (2, 16) or not any(wanted.filter(_keras_3_versions(wanted))):
        versions.append(("Keras", _keras_of(stack), ("keras",)))
    return " and ".join(
        f"{title} {version}, where {names[0]}{allowed} is asked for"
        for title, version, names in versions
        if version not in (allowed := pinned(pins, stack, *names))
    )


def _keras_of(stack: Stack) -> str:
    """The version of the package `keras`, which is installed beside tf-keras too."""
    return "3" if stack.uses_tf_keras else stack.keras


def _keras_3_versions(wanted: SpecifierSet) -> list[str]:
    named = [one.version.replace("*", "0") for one in wanted if one.version.startswith("3")]
    return [*named, *(f"3.{minor}" for minor in range(100))]


def _why_none_fits(pins: Sequence[Requirement]) -> str:
    names = (*TENSORFLOWS, PLUGIN, "keras")
    asked = dict.fromkeys(
        f"{pin.name}{pin.specifier}" for pin in pins if canonicalize_name(pin.name) in names and pin.specifier
    )
    pairs = dict.fromkeys(f"{stack.tensorflow} with {stack.metal}" for stack in reversed(all_stacks()))
    return (
        f"no stack has {', '.join(asked)}, and other versions would give other results. The newest pairs of "
        f"TensorFlow and {PLUGIN} are {', '.join(list(pairs)[:6])}; `opmatrix stacks` lists all. "
        "On a Mac, --python uses any environment."
    )


def _of_an_installed_plugin(own: OwnEnvironment, named: Sequence[Stack]) -> list[Stack]:
    """The stack only names the release here, since everything comes from the environment."""
    metal = own.versions.get(PLUGIN)
    if metal is None:
        raise InputError(f"the environment of {own.python} has no {PLUGIN}")
    if other := next((stack for stack in named if stack.metal != metal), None):
        raise InputError(f"the environment of {own.python} has {PLUGIN} {metal}, not {other.metal}")
    alike = [stack for stack in reversed(named or all_stacks()) if stack.metal == metal]
    if not alike:
        raise InputError(f"this version of opmatrix does not know {PLUGIN} {metal}; upgrade it")
    return [max(alike, key=lambda stack: stack.tensorflow == own.tensorflow)]


def _read(file: Path, including: tuple[Path, ...]) -> Iterator[Requirement]:
    """uv reads the file too, and names any line that it cannot use."""
    if not file.is_file():
        raise InputError(f"the requirements file {file} does not exist")
    if file.stat().st_size > LARGEST_REQUIREMENTS_FILE:
        raise InputError(f"{file} is larger than 4 MB, so it is not a requirements file")
    if file.resolve() in including:
        return
    text = decode(file.read_bytes())
    lines = re.sub(r"\\\r?\n", " ", text).splitlines()
    if file.suffix == ".toml":
        with contextlib.suppress(tomllib.TOMLDecodeError):
            lines = tomllib.loads(text).get("project", {}).get("dependencies", [])
    for line in lines:
        line = re.sub(r"(^|\s)(#|--hash).*", "", line).strip()
        if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
            yield from _read(file.parent / included[1], (*including, file.resolve()))
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(line)

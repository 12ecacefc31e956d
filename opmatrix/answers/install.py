"""What to install on one kind of Mac, with one version of Python."""

from __future__ import annotations

import re
from dataclasses import dataclass

from opmatrix.answers.pairs import find_pair
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.wheels.links import tensorflow_releases
from opmatrix.wheels.tables import check_arch, version_key

MACS = {"arm64": "Apple silicon", "x86_64": "Intel"}
_ARCH_NAMES = {"aarch64": "arm64", "apple": "arm64", "intel": "x86_64", "amd64": "x86_64", "x86-64": "x86_64"}
# The dependencies that have no wheel for a Python and a Mac. An exhaustive test compares this with the index.
_BUILT_FROM_SOURCE = {("3.8", "arm64"): "cffi and jax"}


@dataclass(frozen=True)
class InstallChoice:
    """Either a `command` with its `note`, or the `reason` why there is none."""

    python: str
    arch: str
    command: str | None = None
    note: str = ""
    reason: str | None = None
    stack: str | None = None
    macos: str | None = None

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "evidence": "declared"}


def known_pythons() -> list[str]:
    """Those for which some TensorFlow has a macOS wheel."""
    return sorted(
        {python for release in tensorflow_releases() for python in release.pythons}, key=version_key
    )


def python_minor(typed: str) -> str:
    """Such as "3.12", also from "3.12.4" and "python3.12"."""
    if match := re.fullmatch(r"(?:python\s*)?(\d\.\d{1,2})(?:\.\d+)?", typed.strip().lower()):
        return match[1]
    raise InputError(f"{typed!r} is not a version of Python; give one such as 3.12")


def mac_arch(typed: str) -> str:
    arch = _ARCH_NAMES.get(typed.strip().lower(), typed.strip().lower())
    check_arch(arch)
    return arch


def loads_on(metal: str, tensorflow: str, python: str, arch: str) -> bool:
    pair = find_pair(metal, tensorflow, arch)
    return pair is not None and pair.loads and python in pair.pythons


def newest_stack_for(python: str, arch: str) -> Stack | None:
    """Stacks that pip cannot install without overriding TensorFlow's requirements are left out."""
    fitting = (stack for stack in all_stacks()[::-1] if loads_on(stack.metal, stack.tensorflow, python, arch))
    return next((stack for stack in fitting if not stack.overrides), None)


def requirements_for(stack: Stack, python: str, arch: str) -> list[str]:
    # The pinned Keras may need a newer Python than this one.
    older = version_key(python) < version_key(stack.python)
    return [line for line in stack.requirements(arch) if not (older and line.startswith("keras"))]


def install_choice(python: str, arch: str = "arm64") -> InstallChoice:
    python, arch = python_minor(python), mac_arch(arch)
    stack = newest_stack_for(python, arch)
    pair = stack and find_pair(stack.metal, stack.tensorflow, arch)
    if not (stack and pair):
        return InstallChoice(python, arch, reason=_why_none(python, arch))
    note = f"Run it in a new virtual environment, on macOS {pair.macos} or later."
    arguments = requirements_for(stack, python, arch)
    if arch == "x86_64":
        # The newest versions of some dependencies have no wheel for Intel, and pip would try to compile them.
        arguments.insert(0, "--only-binary=:all:")
        note += " No newer release has a wheel for Intel, and the plugin needs an AMD GPU."
    if built := _BUILT_FROM_SOURCE.get((python, arch)):
        note += f" pip must build {built} from source, which needs Apple's command line tools and may fail."
    if (python, arch) != (stack.python, "arm64"):
        note += f" The results of stack {stack.id} are for Python {stack.python} on Apple silicon."
    command = f"python{python} -m pip install {' '.join(arguments)}"
    return InstallChoice(python, arch, command, note, stack=stack.id, macos=pair.macos)


def _why_none(python: str, arch: str) -> str:
    usable = [other for other in known_pythons() if newest_stack_for(other, arch)]
    reason = (
        f"No release of tensorflow-metal has a wheel for Python {python} on {MACS[arch]}."
        f" For the GPU, use Python {usable[0]} to {usable[-1]}."
    )
    if on_cpu := [release for release in tensorflow_releases(arch) if python in release.pythons]:
        newest = on_cpu[-1]
        reason += f" On the CPU, `python{python} -m pip install {newest.project}=={newest.version}` installs."
    return reason

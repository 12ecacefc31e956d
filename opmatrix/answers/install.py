"""What to install on one kind of Mac, with one version of Python."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass

from opmatrix.answers.pairs import find_pair
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import Stack, all_stacks, install_line
from opmatrix.wheels.links import tensorflow_releases
from opmatrix.wheels.tables import check_arch, version_key

MACS = {"arm64": "Apple silicon", "x86_64": "Intel"}
_ARCH_NAMES = {"aarch64": "arm64", "apple": "arm64", "intel": "x86_64", "amd64": "x86_64", "x86-64": "x86_64"}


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


def mac_arch(typed: str | None) -> str:
    """By default this Mac's processor, and on other machines Apple silicon."""
    if typed is None:
        return arch_of(platform.system(), platform.machine(), platform.version())
    arch = _ARCH_NAMES.get(typed.strip().lower(), typed.strip().lower())
    check_arch(arch)
    return arch


def arch_of(system: str, machine: str, kernel: str) -> str:
    # Rosetta changes the machine's name, but not the kernel's (".../RELEASE_ARM64_T6000").
    return "x86_64" if (system, machine) == ("Darwin", "x86_64") and "ARM64" not in kernel else "arm64"


def loads_on(metal: str, tensorflow: str, python: str, arch: str) -> bool:
    pair = find_pair(metal, tensorflow, arch)
    return pair is not None and pair.loads and python in pair.pythons


def stacks_for(python: str | None, arch: str) -> list[Stack]:
    """Those that install on that Mac, with that Python or with any, oldest first."""
    pythons = {stack: stack.pythons(arch) for stack in all_stacks()}
    return [stack for stack in pythons if (python in pythons[stack] if python else pythons[stack])]


def newest_stack_for(python: str | None, arch: str) -> Stack | None:
    """It installs with a plain pip command, and has the Keras that its TensorFlow comes with."""
    fitting = stacks_for(python, arch)[::-1]
    return next((stack for stack in fitting if not (stack.overrides or stack.uses_tf_keras)), None)


def install_choice(python: str | None = None, arch: str | None = "arm64") -> InstallChoice:
    """Without a Python, it is that of the newest stack for that Mac."""
    python, arch = python and python_minor(python), mac_arch(arch)
    if stack := newest_stack_for(python, arch):
        return choice_of(stack, python, arch)
    return InstallChoice(python or "", arch, reason=_why_none(python or "", arch))


def choice_of(stack: Stack, python: str | None, arch: str, also: Sequence[str] = ()) -> InstallChoice:
    """How to install one of `stacks_for(python, arch)`."""
    python = python or stack.python_on(arch)
    pair = find_pair(stack.metal, stack.tensorflow, arch)
    macos = pair.macos if pair else None
    note = f"Run it in a new virtual environment, on macOS {macos} or later."
    if arch == "x86_64":
        note += " On an Intel Mac the plugin needs an AMD GPU, and its newest releases have no wheel."
    if (python, arch) != (stack.python, "arm64"):
        note += f" The results of stack {stack.id} are for Python {stack.python} on Apple silicon."
    command = install_line(stack, python, arch, also)
    return InstallChoice(python, arch, command, note, stack=stack.id, macos=macos)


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

"""What kind of machine this is, and whether probes can run on it."""

from __future__ import annotations

import functools
import json
import os
import platform
import subprocess
from typing import NamedTuple

from opmatrix.emulator.compiler import find_compiler
from opmatrix.model import PARAVIRTUAL_GPU, SIMULATED_HOST, Host
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.locks import APPLE_SILICON, INTEL_MAC, LINUX, lock_path, oldest_macos
from opmatrix.standin.compiler import NO_COMPILER
from opmatrix.wheels import tables
from opmatrix.wheels.tables import version_key


class Computer(NamedTuple):
    system: str
    # The hardware's architecture, also when this Python is translated by Rosetta.
    arch: str
    rosetta: bool = False

    @property
    def target(self) -> str | None:
        """Which locks it installs."""
        targets = {("Darwin", "arm64"): APPLE_SILICON, ("Darwin", "x86_64"): INTEL_MAC}
        return {**targets, ("Linux", "x86_64"): LINUX}.get((self.system, self.arch))


def this_machine() -> Computer:
    system, arch = platform.system(), platform.machine()
    if system == "Darwin" and arch == "x86_64" and _ask("sysctl", "-n", "sysctl.proc_translated") == "1":
        return Computer(system, "arm64", rosetta=True)
    return Computer(system, arch)


def why_cannot_run(stack: Stack | None = None) -> str | None:
    """Why no probe can run here, on any stack or on this one; None if they can."""
    machine = this_machine()
    if machine.target is None:
        return f"probes run on macOS or on Linux x86_64, and this is {machine.system} {machine.arch}"
    if machine.rosetta:
        return (
            "this Python is an x86_64 build under Rosetta, where the Apple silicon plugin cannot load;"
            " use an arm64 one, such as `arch -arm64 /usr/bin/python3`"
        )
    if machine.target == LINUX and find_compiler() is None:
        return NO_COMPILER
    return None if stack is None else _why_no_wheels(stack, machine.target)


def _why_no_wheels(stack: Stack, target: str) -> str | None:
    lock = lock_path(stack, target)
    if not lock_path(stack, APPLE_SILICON).is_file():
        return f"stack {stack.id} has no locks yet; run `opmatrix stacks lock {stack.id}`"
    if not lock.is_file():
        return f"stack {stack.id} has no wheels for {target} and Python {stack.python}"
    if target == LINUX:
        return None
    plugin = tables.plugin_wheel(stack.metal, stack.python, this_machine().arch)
    needed = max(oldest_macos(lock), version_key(tables.oldest_macos(plugin))[:2])
    if (0, 0) < version_key(_macos())[:2] < needed:
        return f"stack {stack.id} needs macOS {needed[0]}.{needed[1]} or later, and this is {_macos()}"
    return None


def current_host(stack: Stack | None = None) -> Host:
    """The host that results from this machine are stored under. It is the same for every stack."""
    machine = this_machine()
    if machine.system != "Darwin":
        return SIMULATED_HOST
    chip = _ask("sysctl", "-n", "machdep.cpu.brand_string") or "unknown chip"
    if _ask("sysctl", "-n", "kern.hv_vmm_present") == "1":
        # A guest can report its host's chip, but its GPU is another driver.
        gpu = PARAVIRTUAL_GPU
    elif machine.arch == "arm64":
        gpu = chip
    else:
        gpu = _graphics_cards()
    return Host(chip=chip, gpu=gpu, macos=_macos(), arch=machine.arch)


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> int | None:
    """None if the system does not say. On some versions of macOS, psutil fails after a few calls."""
    import psutil

    try:
        return int(psutil.virtual_memory().available)
    except (OSError, RuntimeError, SystemError):
        return None


def _macos() -> str:
    # platform.mac_ver() says 10.16 in a Python built with an old SDK.
    return ".".join(_ask("sw_vers", "-productVersion").split(".")[:2]) or "unknown"


def _graphics_cards() -> str:
    try:
        displays = json.loads(_ask("system_profiler", "-json", "SPDisplaysDataType"))["SPDisplaysDataType"]
        names = sorted({display["sppci_model"] for display in displays})
    except (ValueError, KeyError):
        return "unknown GPU"
    # The plugin drives an Intel Mac's AMD cards only.
    return " + ".join([name for name in names if "Intel" not in name] or names) or "unknown GPU"


def _ask(*command: str) -> str:
    # A launchd job's PATH may lack /usr/sbin.
    return _output(command, os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/bin"]))


@functools.cache
def _output(command: tuple[str, ...], path: str) -> str:
    variables = {**os.environ, "PATH": path, "SYSTEM_VERSION_COMPAT": "0"}
    try:
        finished = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return finished.stdout.strip()

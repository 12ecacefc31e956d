"""Gets Apple's code ready for the emulator, and tells the stand-in how to start that."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opmatrix.errors import EnvironmentBroken, OpmatrixError
from opmatrix.paths import PACKAGE, cache_dir
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.host import this_machine
from opmatrix.stacks.locks import APPLE_SILICON, LINUX, Wheel, lock_path, read_lock
from opmatrix.stacks.sealed import build_sealed
from opmatrix.wheels import index, tables
from opmatrix.wheels.names import WheelName

# The first release whose graph pass does anything. It takes protobuf from TensorFlow's macOS library.
_FIRST_WITH_FRAMEWORK = (0, 8)
_PLUGIN = "tensorflow-plugins/libmetal_plugin.dylib"
_FRAMEWORK = "tensorflow/libtensorflow_framework.2.dylib"
_SETTINGS = "emulator.txt"
_START_SECONDS = 600
# With these, an abort of Apple's code ends the process, and so does anything that cannot be emulated.
AS_ON_A_MAC = {"OPMATRIX_EMULATOR_FATAL": "1"}
# The user's PYTHON* variables are meant for the stack's Python, so this one is isolated and given its path.
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from opmatrix.emulator.server.main import main; main(sys.argv[2:])"
)


class CannotEmulate(EnvironmentBroken):
    """Apple's code cannot be run here. The simulation still can."""


def why_cannot_emulate(stack: Stack) -> str | None:
    """Needs no network and builds nothing."""
    if (this_machine().target or LINUX) != LINUX:
        return "emulation runs on Linux; a Mac runs Apple's plugin itself"
    if not lock_path(stack, APPLE_SILICON).is_file():
        return f"stack {stack.id} has no lock for Apple silicon, which names the wheels to emulate"
    if all(pin.name != "tensorflow-metal" for pin in read_lock(lock_path(stack, APPLE_SILICON))):
        return f"the lock of stack {stack.id} has no tensorflow-metal"
    return None


def plugin_hash(stack: Stack) -> str:
    """The SHA-256 of the binary that the emulator should load."""
    return tables.plugin_wheel(stack.metal, stack.python).binary_sha256


def emulation_digest(stack: Stack) -> str:
    """Covers Apple's binaries and every file of the emulator."""
    files = sorted(path for path in (PACKAGE / "emulator").rglob("*") if _is_source(path))
    code = (part for path in files for part in (path.relative_to(PACKAGE).as_posix(), path.read_bytes()))
    return digest(*(wheel.sha256 for wheel, _ in _wanted(stack)), *code)


def emulation_folders(stack: Stack) -> list[Path]:
    if why_cannot_emulate(stack):
        return []
    return [*(_library_dir(wheel) for wheel, _ in _wanted(stack)), _settings_dir(stack)]


def prepare_emulator(stack: Stack) -> dict[str, str]:
    """Fetch and unpack what the cache lacks. Returns the variables that turn emulation on."""
    if reason := why_cannot_emulate(stack):
        raise CannotEmulate(reason)
    try:
        for wheel, member in _wanted(stack):
            _prepare_library(wheel, member)
        settings = build_sealed(_settings_dir(stack), lambda folder: _write_settings(stack, folder))
    except (OpmatrixError, OSError, subprocess.TimeoutExpired) as error:
        raise CannotEmulate(f"cannot emulate tensorflow-metal {stack.metal}: {error}") from error
    return {"OPMATRIX_EMULATOR": str(settings / _SETTINGS)}


def comparing(findings: Path) -> dict[str, str]:
    """The variables under which a program keeps the CPU's values, and differences are added to `findings`."""
    return {"OPMATRIX_EMULATOR_FINDINGS": str(findings.absolute())}


def read_findings(findings: Path) -> list[dict[str, Any]]:
    """The events that a program left. A last line that was cut short is left out."""
    lines = findings.read_bytes().split(b"\n")[:-1] if findings.is_file() else []
    return [json.loads(line) for line in lines]


def _is_source(path: Path) -> bool:
    return path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")


def _wanted(stack: Stack) -> Iterator[tuple[Wheel, str]]:
    """Each wheel of the Mac's lock that the emulator needs, with the library to take from it."""
    pins = {pin.name: pin.wheels[0] for pin in read_lock(lock_path(stack, APPLE_SILICON))}
    yield pins["tensorflow-metal"], _PLUGIN
    if tables.version_key(stack.metal) >= _FIRST_WITH_FRAMEWORK:
        yield pins[stack.tensorflow_distribution()], _FRAMEWORK


def _library_dir(wheel: Wheel) -> Path:
    return cache_dir() / "stand-ins" / f"library-{digest(wheel.sha256)}"


def _prepare_library(wheel: Wheel, member: str) -> None:
    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(_download(wheel)) as archive:
            name = next(name for name in archive.namelist() if name.endswith(member))
            with archive.open(name) as packed, (folder / Path(member).name).open("wb") as library:
                shutil.copyfileobj(packed, library)

    build_sealed(_library_dir(wheel), unpack)


def _download(wheel: Wheel) -> Path:
    """A wheel that differs from the lock's is fetched once more, since the cached copy may be damaged."""
    for _ in range(2):
        path = index.download(WheelName.parse(wheel.filename))
        if index.sha256(path) == wheel.sha256:
            return path
        path.unlink()
    raise EnvironmentBroken(f"the package index's {wheel.filename} does not have the SHA-256 of the lock")


def _command(stack: Stack) -> list[str]:
    # The script's folder and the working folder are left out: they change from run to run.
    packages = [entry for entry in sys.path if entry and (entry != sys.path[0] or "-packages" in entry)]
    path = json.dumps(list(dict.fromkeys([str(PACKAGE.parent), *packages])))
    libraries = (str(_library_dir(wheel) / Path(member).name) for wheel, member in _wanted(stack))
    return [sys.executable, "-I", "-c", _BOOTSTRAP, path, str(cache_dir()), stack.tensorflow, *libraries]


def _settings_dir(stack: Stack) -> Path:
    return cache_dir() / "stand-ins" / f"emulator-{digest(emulation_digest(stack), *_command(stack))}"


def _write_settings(stack: Stack, folder: Path) -> None:
    """Write what source/emulation/link.h reads. Asking for the plugin's ops also shows that it loads."""
    command = _command(stack)
    asked = subprocess.run(
        [*command, "--list-ops"], capture_output=True, text=True, errors="replace", timeout=_START_SECONDS
    )
    if asked.returncode:
        lines = asked.stderr.strip().splitlines() or [f"the emulator ended with status {asked.returncode}"]
        raise EnvironmentBroken(lines[-1])
    (folder / _SETTINGS).write_text("\t".join(["command", *command]) + f"\n{asked.stdout}end\n", "utf-8")

"""A stack made ready to run: its Python, and the variables under which that sees one GPU."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from opmatrix.errors import EnvironmentBroken
from opmatrix.model import STAND_IN_MACOS
from opmatrix.paths import cache_dir
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.emulation import (
    CannotEmulate,
    emulation_digest,
    emulation_folders,
    plugin_hash,
    prepare_emulator,
    why_cannot_emulate,
)
from opmatrix.stacks.environments import build_environment, environment_digest, environment_dir, site_packages
from opmatrix.stacks.host import this_machine, why_cannot_run
from opmatrix.stacks.locks import LINUX, lock_path
from opmatrix.stacks.sealed import build_sealed
from opmatrix.standin.compiler import LIBRARY, build_standin, source_files
from opmatrix.standin.table import table_text

# Settings of the user's shell that would change outcomes, or load other packages than the lock's.
_NOT_FOR_PROBES = (
    "PYTHON",
    "TF_",
    "KERAS_",
    "XLA_",
    "CUDA_",
    "AUTOGRAPH_",
    "LD_PRELOAD",
    "DYLD_",
    "TURN_OFF_REMAPPER",
)
# These would point the stack's Python at another installation, or turn emulation on unasked.
_NOT_FOR_ANYONE = (
    "PYTHONHOME", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__",
    "OPMATRIX_EMULATOR", "OPMATRIX_EMULATOR_FINDINGS", "OPMATRIX_EMULATOR_FATAL",
)  # fmt: skip

_SIMULATION = {
    # Macs have no oneDNN, which would add graph passes and change what the CPU accepts.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Or the allocator claims all of the stand-in's memory, which is the host's.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
_LEAN = {
    # Probes are tiny and run side by side: more threads only spin, and reorder sums.
    "TF_NUM_INTRAOP_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Optimising a graph makes and frees thousands of small objects, of which glibc keeps only 7 at hand.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=4000",
}


@dataclass(frozen=True)
class Runtime:
    python: Path
    # The complete environment of a probe's process.
    variables: dict[str, str]
    # The SHA-256 of the stand-in's library; None on a Mac.
    standin_hash: str | None
    # The same for a user's program, which keeps the user's PYTHONPATH, TF_* and KERAS_* settings.
    program_variables: dict[str, str] = field(default_factory=dict)
    # The SHA-256 of Apple's binary that the emulator should load; None without emulation.
    plugin_hash: str | None = None


def fingerprint(stack: Stack, emulate: bool = False) -> str:
    """Changes when the stack's outcomes might. Builds nothing, and is the same on like machines."""
    target = native_target()
    if not lock_path(stack, target).is_file():
        return digest(stack.id)
    locked = environment_digest(stack, target)
    if stack.variables:
        locked = digest(locked, repr(stack.variables))
    if target != LINUX:
        return locked
    simulated = digest(locked, _source_digest(), _table(stack), repr(_SIMULATION))
    return (
        digest(simulated, emulation_digest(stack)) if emulate and not why_cannot_emulate(stack) else simulated
    )


def prepare(stack: Stack, emulate: bool = False) -> Runtime:
    """Build whatever the cache lacks. A failure's EnvironmentBroken may carry the tool's `log`.

    With `emulate`, the GPU runs Apple's code. CannotEmulate means that only this part failed.
    """
    if reason := why_cannot_run(stack):
        raise EnvironmentBroken(reason)
    if emulate and (reason := why_cannot_emulate(stack)):
        raise CannotEmulate(reason)
    target = native_target()
    try:
        environment = build_environment(stack, target)
        if target != LINUX:
            return _runtime(environment, None, needed=stack.variables, for_probes={})
        site = _prepare_standin(stack, environment)
        table = _prepare_table(stack)
    except OSError as error:
        raise EnvironmentBroken(f"cannot build stack {stack.id} in {cache_dir()}: {error}") from error
    needed = {**_SIMULATION, "OPMATRIX_STANDIN": str(site), "OPMATRIX_STANDIN_TABLE": str(table)}
    # On a Mac, metalfix finds the release among the installed distributions.
    needed.update(stack.variables, METALFIX_RELEASE=stack.metal)
    library_hash = hashlib.sha256((site / LIBRARY).read_bytes()).hexdigest()
    if not emulate:
        return _runtime(environment, library_hash, needed, for_probes=_LEAN)
    runtime = _runtime(environment, library_hash, {**needed, **prepare_emulator(stack)}, for_probes=_LEAN)
    return replace(runtime, plugin_hash=plugin_hash(stack))


def runtime_of(environment: Path) -> Runtime:
    """For an environment on a Mac that brings its own TensorFlow and plugin."""
    return _runtime(environment, None, needed={}, for_probes={})


def native_target() -> str:
    return this_machine().target or LINUX


def cache_folders(stack: Stack, emulate: bool = False) -> list[Path]:
    """The builds that `prepare` uses on this machine, whether or not they exist yet."""
    target = native_target()
    if not lock_path(stack, target).is_file():
        return []
    standin = [_standin_dir(stack), _table_dir(stack)] if target == LINUX else []
    return [environment_dir(stack, target), *standin, *(emulation_folders(stack) if emulate else [])]


def _runtime(
    environment: Path, standin_hash: str | None, needed: Mapping[str, str], for_probes: Mapping[str, str]
) -> Runtime:
    users = {name: value for name, value in os.environ.items() if name not in _NOT_FOR_ANYONE}
    users["VIRTUAL_ENV"] = str(environment)
    users["PATH"] = os.pathsep.join([str(environment / "bin"), *os.get_exec_path()])
    neutral = {name: value for name, value in users.items() if not name.startswith(_NOT_FOR_PROBES)}
    # ~/.keras/keras.json can change the back end, the float type and the order of channels.
    neutral.update(KERAS_HOME=str(cache_dir() / "keras"), PYTHONHASHSEED="0", PYTHONUTF8="1")
    return Runtime(
        python=environment / "bin" / "python",
        variables={**neutral, **for_probes, **needed, "KERAS_BACKEND": "tensorflow"},
        standin_hash=standin_hash,
        program_variables={**users, **needed, "KERAS_BACKEND": "tensorflow"},
    )


def _prepare_standin(stack: Stack, environment: Path) -> Path:
    tensorflow = site_packages(environment, stack) / "tensorflow"
    built = build_sealed(
        _standin_dir(stack),
        lambda folder: build_standin(tensorflow, stack.tensorflow_minor, folder / "site-packages"),
    )
    return built / "site-packages"


def _prepare_table(stack: Stack) -> Path:
    def write(folder: Path) -> None:
        (folder / "kernels.txt").write_text(_table(stack), encoding="utf-8")

    return build_sealed(_table_dir(stack), write) / "kernels.txt"


def _standin_dir(stack: Stack) -> Path:
    name = digest(lock_path(stack, LINUX).read_bytes(), _source_digest())
    return cache_dir() / "stand-ins" / f"tensorflow-{stack.tensorflow}-{name}"


def _table_dir(stack: Stack) -> Path:
    return cache_dir() / "stand-ins" / f"kernels-{digest(_table(stack))}"


def _table(stack: Stack) -> str:
    return table_text(stack.metal, stack.tensorflow, stack.python, STAND_IN_MACOS)


def _source_digest() -> str:
    return digest(*(path.read_bytes() for path in source_files()))

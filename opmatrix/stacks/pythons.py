"""Finds the Python that a stack needs, on this machine or through uv."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from opmatrix.paths import cache_dir
from opmatrix.stacks.uv import BuildFailed, run_uv

_DESCRIBE = "import os, sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2], os.uname()[4])"
_CONDA_HOMES = ("miniconda3", "miniforge3", "anaconda3", "mambaforge", "micromamba", ".conda")


def find_python(version: str, arch: str) -> Path | None:
    """An installed CPython of that version and architecture; one under Rosetta does not count."""
    return next(
        (path for path in _candidates(version) if _describe(path) == ["cpython", version, arch]), None
    )


def obtain_python(version: str, arch: str) -> Path:
    if found := find_python(version, arch):
        return found
    advice = f"install Python {version} for {arch} and put python{version} on PATH"
    system = "macos" if sys.platform == "darwin" else "linux"
    request = f"cpython-{version}-{system}-{'aarch64' if arch == 'arm64' else arch}"
    run_uv(
        ["python", "install", "--no-bin", "--install-dir", cache_dir() / "pythons", request],
        doing=f"find or download Python {version} ({advice})",
    )
    if found := find_python(version, arch):
        return found
    raise BuildFailed(f"the Python {version} that uv downloaded does not start; {advice}")


def _candidates(version: str) -> Iterator[Path]:
    home, name = Path.home(), f"python{version}"
    folders = [Path(folder) for folder in os.get_exec_path() if folder]
    # A pyenv shim's answer depends on the current folder; its versions are searched directly.
    yield from (folder / name for folder in folders if folder.name != "shims")
    yield Path(sys.base_prefix, "bin", name)
    collections = [
        cache_dir() / "pythons",
        Path(os.environ.get("PYENV_ROOT", home / ".pyenv"), "versions"),
        *(folder.with_name("versions") for folder in folders if folder.name == "shims"),
        Path(os.environ.get("UV_PYTHON_INSTALL_DIR", home / ".local/share/uv/python")),
        Path("/Library/Frameworks/Python.framework/Versions"),
        *(home / conda / "envs" for conda in _CONDA_HOMES),
    ]
    for collection in collections:
        yield from sorted(collection.glob(f"*/bin/{name}"), reverse=True)
    prefixes = [Path("/opt/homebrew"), Path("/usr/local"), *(home / conda for conda in _CONDA_HOMES)]
    yield from (prefix / "bin" / name for prefix in prefixes)
    yield Path("/Library/Developer/CommandLineTools/usr/bin/python3")


def _describe(python: Path) -> list[str]:
    try:
        finished = subprocess.run([python, "-I", "-c", _DESCRIBE], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return finished.stdout.split()

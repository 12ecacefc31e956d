"""An environment that the user made, which `--python` names."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from opmatrix.errors import InputError

PLUGIN = "tensorflow-metal"
TENSORFLOWS = ("tensorflow", "tensorflow-macos", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-intel")

_OLDEST_PYTHON = (3, 9)
_DESCRIBE_ITSELF = (
    "import json, site, sys; "
    "user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []; "
    "print(json.dumps([sys.version_info[:2], user + site.getsitepackages()]))"
)


@dataclass(frozen=True)
class OwnEnvironment:
    python: Path
    # The folders of its installed packages.
    packages: tuple[Path, ...]
    versions: Mapping[str, str]
    tensorflow: str


def inspect_environment(given: Path) -> OwnEnvironment:
    """`given` is an interpreter, its name on the PATH, or the folder of an environment."""
    found = shutil.which(given / "bin" / "python" if given.is_dir() else given)
    if found is None:
        raise InputError(f"--python needs an interpreter or an environment's folder, and {given} is neither")
    # A link's target would be the interpreter outside the environment.
    python = Path(found).absolute()
    try:
        described = subprocess.run(
            [python, "-E", "-c", _DESCRIBE_ITSELF], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        version, folders = json.loads(described.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, TypeError, IndexError) as error:
        raise InputError(f"{given} does not run as a Python") from error
    if tuple(version) < _OLDEST_PYTHON:
        raise InputError("{} is Python {}.{}, and opmatrix needs 3.9 or later".format(given, *version))
    packages = tuple(Path(folder) for folder in folders if os.path.isdir(folder))
    versions = installed_versions(packages)
    tensorflow = next((versions[name] for name in TENSORFLOWS if name in versions), None)
    if tensorflow is None:
        raise InputError(f"the environment of {given} has no TensorFlow; use --with-requirements instead")
    return OwnEnvironment(python, packages, versions, tensorflow)


def active_environment() -> Path | None:
    """The folder of the shell's virtual or conda environment, if it holds the plugin."""
    folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if folder and PLUGIN in installed_versions(Path(folder).glob("lib/python*/site-packages")):
        return Path(folder)
    return None


def installed_versions(folders: Iterable[Path]) -> dict[str, str]:
    """An earlier folder hides a later one."""
    found = reversed(list(distributions(path=list(map(str, folders)))))
    return {canonicalize_name(name): one.version for one in found if (name := one.metadata["Name"])}

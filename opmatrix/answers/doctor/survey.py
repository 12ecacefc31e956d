"""Learns what another Python has installed and whether its TensorFlow sees a GPU, from subprocesses."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from email.parser import HeaderParser
from importlib import metadata
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from opmatrix.answers.install import arch_of
from opmatrix.errors import InputError

TENSORFLOWS = (
    "tensorflow", "tensorflow-macos", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-aarch64",
    "tf-nightly", "tf-nightly-macos", "tf-nightly-cpu",
)  # fmt: skip
PLUGIN = "tensorflow-metal"
PROBABILITY, TF_KERAS = "tensorflow-probability", "tf-keras"
SURVEY_SECONDS = 60
# A first import, with nothing compiled and Gatekeeper checking each library, can take a minute.
IMPORT_SECONDS = 180

WATCHED = (*TENSORFLOWS, PLUGIN, "numpy", "protobuf", "keras", TF_KERAS, PROBABILITY, "pip")
_MARK = "opmatrix-answer:"
_TAIL_BYTES = 64 << 10

# Both scripts also suit the old Pythons that turn up on Macs.
_SURVEY = f"""
import json, os, platform, sys, sysconfig
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
managed = sys.prefix == getattr(sys, "base_prefix", sys.prefix) and os.path.isfile(marker)
print("\\n{_MARK}" + json.dumps(dict(
    version=platform.python_version(), system=platform.system(), machine=platform.machine(),
    kernel=platform.version(), macos=platform.mac_ver()[0], managed=managed,
    path=[folder for folder in sys.path if folder])))
"""
_IMPORT = f"""
import json
import tensorflow as tf
print("\\n{_MARK}" + json.dumps([device.name for device in tf.config.list_physical_devices("GPU")]))
"""


class Package(NamedTuple):
    version: str
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    python: str
    version: str
    system: str
    machine: str
    macos: str
    rosetta: bool
    packages: Mapping[str, Package]
    # None if TensorFlow is absent or could not be imported; `import_error` then says why.
    gpus: tuple[str, ...] | None = None
    import_error: str | None = None
    # Whether pip refuses to change it, as with Homebrew's global Python.
    externally_managed: bool = False

    @property
    def uses_tf_keras(self) -> bool:
        """Whether `tf.keras` is the package tf-keras, or the program needs that Keras for another reason."""
        wanted = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
        return TF_KERAS in self.packages and (wanted or PROBABILITY in self.packages)

    @property
    def is_forecast(self) -> bool:
        """Whether it describes what would be installed, and so has no Python's path."""
        return not os.path.isabs(self.python)

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def tensorflows(self) -> dict[str, Package]:
        return {name: package for name, package in self.packages.items() if name in TENSORFLOWS}

    @property
    def tensorflow(self) -> str | None:
        """Its version, or None unless every installed distribution agrees."""
        versions = {package.version for package in self.tensorflows.values()}
        return versions.pop() if len(versions) == 1 else None

    @property
    def arch(self) -> str:
        """Which wheels are meant for this machine. Off a Mac, the question is about Apple silicon."""
        return (
            "x86_64" if (self.system, self.machine, self.rosetta) == ("Darwin", "x86_64", False) else "arm64"
        )

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "packages": {name: package.version for name, package in self.packages.items()}}


def survey(python: str | None = None) -> Survey:
    """Examine `python`: by default the active environment's, or else the one that runs opmatrix."""
    executable = _find_python(python)
    facts, failure = _ask(executable, _SURVEY, SURVEY_SECONDS)
    if not isinstance(facts, dict):
        raise InputError(f"{executable} is not a working Python: {str(failure)[:120]}")
    packages = _installed(facts["path"])
    gpus, import_error = None, None
    if packages.keys() & set(TENSORFLOWS):
        gpus, import_error = _ask(executable, _IMPORT, IMPORT_SECONDS)
    is_translated = arch_of(facts["system"], facts["machine"], facts["kernel"]) != facts["machine"]
    rosetta = facts["system"] == "Darwin" and is_translated
    return Survey(
        executable, facts["version"], facts["system"], facts["machine"], facts["macos"], rosetta, packages,
        None if gpus is None else tuple(gpus), import_error, facts["managed"],
    )  # fmt: skip


def _find_python(given: str | None) -> str:
    if given is None:
        given = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.executable
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise InputError(f"{given!r} is neither a Python nor a folder that holds bin/python")
    # Not resolved: a virtual environment's Python is a link out of it.
    return os.path.abspath(found)


def _installed(path: list[str]) -> dict[str, Package]:
    packages: dict[str, Package] = {}
    for distribution in metadata.distributions(path=path):
        try:
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
        except (OSError, ValueError):
            continue
        headers = HeaderParser().parsestr(text or "")
        name = canonicalize_name(headers.get("Name", ""))
        if name in WATCHED and "Version" in headers:
            # The first on the path is the one that is imported.
            packages.setdefault(
                name, Package(headers["Version"], tuple(headers.get_all("Requires-Dist", ())))
            )
    return dict(sorted(packages.items()))


def _ask(python: str, script: str, seconds: float) -> tuple[Any, str | None]:
    """The script's answer, or None and the reason. An empty folder keeps the user's files off its path."""
    with tempfile.TemporaryDirectory(prefix="opmatrix-") as folder, tempfile.TemporaryFile() as output:
        # Keras writes its settings when it is first imported, so it gets a copy of the user's.
        settings = os.path.join(os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras"), "keras.json")
        with contextlib.suppress(OSError):
            shutil.copy(settings, folder)
        # A Python built for an old macOS is otherwise told that every newer one is 10.16.
        variables = {**os.environ, "SYSTEM_VERSION_COMPAT": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        variables.update(KERAS_HOME=folder, TMPDIR=folder)
        try:
            status = subprocess.run(
                [python, "-c", script], cwd=folder, env=variables, timeout=seconds,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            ).returncode  # fmt: skip
        except subprocess.TimeoutExpired:
            return None, f"it did not finish in {seconds:g} s"
        except OSError as error:
            return None, error.strerror
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = output.read().decode(errors="replace").splitlines()
    answers = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    if status == 0 and answers:
        return json.loads(answers[-1]), None
    return None, _failure(status, [line.strip() for line in lines if line.strip()])


def _failure(status: int, lines: list[str]) -> str:
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    said = (errors or lines or ["it printed nothing"])[-1][:500]
    return f"it was killed by signal {-status}: {said}" if status < 0 else said

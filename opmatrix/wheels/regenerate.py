"""Writes the shipped data from the published wheels."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.wheels import archive, index, plugin_reader, tensorflow_reader
from opmatrix.wheels.macho import Library, UnreadableBinary
from opmatrix.wheels.names import WheelName
from opmatrix.wheels.tables import PluginWheel, version_key

PLUGIN = "tensorflow-metal"


def write_plugins(folder: Path) -> None:
    """Nothing is written unless every wheel was read to its end."""
    wheels, binaries, tables = [], {}, {}
    for name in index.macos_wheels(PLUGIN):
        path = index.download(name)
        library = archive.plugin_library(path)
        binary = hashlib.sha256(library.content).hexdigest()
        wheel = PluginWheel(
            name.filename, name.version, name.python, name.arch, name.macos, index.sha256(path), binary
        )
        wheels.append(wheel._asdict())
        if binary in binaries:
            continue
        _progress(name.filename)
        names = {}
        for macos, kernels in plugin_reader.read_kernels(library).items():
            text = _as_lines({"kernels": kernels})
            names[macos] = hashlib.sha256(text.encode()).hexdigest()[:12]
            tables[names[macos]] = text
        binaries[binary] = {"tables": names, "optimizer_slots": plugin_reader.read_optimizer_slots(library)}
    for table, text in tables.items():
        _write(folder / "plugin" / f"{table}.json", text)
    _write(folder / "plugins.json", _as_lines({"wheels": wheels, "binaries": binaries}))
    for path in (folder / "plugin").glob("*.json"):
        if path.stem not in tables:
            path.unlink()


def write_tensorflow(folder: Path, version: str) -> None:
    name = tensorflow_wheel(version)
    path = index.download(name)
    _progress(name.filename)
    libraries, kernels = [], []
    for library in archive.extracted(path, archive.TENSORFLOW_CORE):
        libraries.append(library.name)
        kernels += tensorflow_reader.read_kernels(Library(library))
    if not any(kernel.device == "DEFAULT" for kernel in kernels):
        raise UnreadableBinary(f"found no DEFAULT kernel in {name.filename}")
    kernels.sort(key=lambda kernel: kernel.op)
    document = {"wheel": name.filename, "sha256": index.sha256(path), "libraries": sorted(libraries)}
    _write(folder / "tensorflow" / f"{version}.json", _as_lines({**document, "kernels": kernels}))


def tensorflow_project(version: str) -> str:
    """The distribution that holds the binaries; the other one merely depends on it."""
    return "tensorflow-macos" if version_key(version) <= version_key("2.15.0") else "tensorflow"


def tensorflow_wheel(version: str) -> WheelName:
    """The arm64 wheel for the oldest Python from 3.9 on."""
    for wheel in index.macos_wheels(tensorflow_project(version)):
        if (wheel.version, wheel.arch) == (version, "arm64") and version_key(wheel.python) >= (3, 9):
            return wheel
    raise InputError(f"the package index has no arm64 macOS wheel of TensorFlow {version!r}")


def _as_lines(document: Mapping[str, object]) -> str:
    """JSON with a line for each row, so that a diff shows which rows changed."""

    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    def field(value: object) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(compact, value)) + "\n]"
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"{compact(key)}:{compact(value[key])}" for key in value) + "\n}"
        return compact(value)

    return "{\n" + ",\n".join(f"{compact(key)}:{field(value)}" for key, value in document.items()) + "\n}\n"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _progress(filename: str) -> None:
    print(f"reading {filename}", file=sys.stderr, flush=True)

"""Regenerates the lock files from stacks.toml. Works on any platform, for every platform."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from opmatrix.stacks import catalog
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.stacks.locks import APPLE_SILICON, INTEL_MAC, LINUX, Pin, Wheel, format_lock, lock_path
from opmatrix.stacks.uv import OLDEST_MACOS, BuildFailed, for_target, run_uv
from opmatrix.wheels.tables import plugin_wheels, version_key

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def write_locks(stack: Stack) -> Iterator[Path]:
    """Resolve for Apple silicon, then hold the other platforms to the same versions."""
    reference = _resolve(stack, APPLE_SILICON, [*stack.requirements(), *stack.pins, *stack.probes])
    yield _write(stack, APPLE_SILICON, reference)

    same_versions = [f"{pin.name}=={pin.version}" for pin in reference]
    # The stacks of one TensorFlow share a Linux lock, which follows the newest of them.
    if stack == [other for other in all_stacks() if other.tensorflow == stack.tensorflow][-1]:
        linux = [f"tensorflow-cpu=={stack.tensorflow}", *stack.pins, *stack.probes]
        # tf-keras asks for `tensorflow`, whose files tensorflow-cpu already provides.
        yield _write(stack, LINUX, _resolve(stack, LINUX, linux, same_versions, without=["tensorflow"]))

    if intel := _solution(stack, INTEL_MAC, [*stack.requirements("x86_64"), *stack.probes], same_versions):
        yield _write(stack, INTEL_MAC, intel)
    else:
        lock_path(stack, INTEL_MAC).unlink(missing_ok=True)


def write_pythons(stacks: Sequence[Stack]) -> Path:
    """Record with which versions of Python each stack installs from wheels today."""
    table = json.loads(catalog.PYTHONS.read_bytes())
    for stack in stacks:
        table[stack.id] = {"arm64": pythons_of(stack, "arm64"), "x86_64": pythons_of(stack, "x86_64")}
    rows = (f'"{stack.id}": {json.dumps(table[stack.id])}' for stack in all_stacks() if stack.id in table)
    catalog.PYTHONS.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
    return catalog.PYTHONS


def pythons_of(stack: Stack, arch: str) -> list[str]:
    target = APPLE_SILICON if arch == "arm64" else INTEL_MAC
    if stack.overrides:
        return [stack.python] if lock_path(stack, target).is_file() else []
    built = {wheel.python for wheel in plugin_wheels(stack.metal) if wheel.arch == arch}
    today = replace(stack, before=date.today().isoformat())
    return [
        python
        for python in sorted(built, key=version_key)
        if _solution(replace(today, python=python), target, stack.requirements(arch))
    ]


def _solution(
    stack: Stack, target: str, requirements: Sequence[str], constraints: Sequence[str] = ()
) -> list[Pin] | None:
    try:
        return _resolve(stack, target, requirements, constraints)
    except BuildFailed as error:
        if "No solution found" not in error.log:
            raise
        return None


def _resolve(
    stack: Stack,
    target: str,
    requirements: Sequence[str],
    constraints: Sequence[str] = (),
    without: Sequence[str] = (),
) -> list[Pin]:
    overrides = [*stack.overrides, *(f"{name}; sys_platform == 'never'" for name in without)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, lines in (("wanted", requirements), ("constraints", constraints), ("overrides", overrides)):
            (folder / name).write_text("\n".join(lines), encoding="utf-8")
        # uv splits the value of --constraints at spaces, which a URL does not have.
        arguments: list[str | Path] = [
            "pip", "compile", folder / "wanted", "--quiet", "--format", "pylock.toml",
            "--constraints", (folder / "constraints").as_uri(),
            "--overrides", (folder / "overrides").as_uri(),
            *for_target(stack.python, target), "--only-binary", ":all:",
            "--exclude-newer", f"{stack.before}T00:00:00Z",
        ]  # fmt: skip
        resolved = run_uv(arguments, doing=f"lock stack {stack.id} for {target}", variables=OLDEST_MACOS)
    return [
        Pin(
            package["name"],
            package["version"],
            tuple(
                Wheel(wheel["url"].rpartition("/")[2], wheel["hashes"]["sha256"], wheel.get("size", 0))
                for wheel in package["wheels"]
            ),
        )
        for package in tomllib.loads(resolved)["packages"]
    ]


def _write(stack: Stack, target: str, pins: Sequence[Pin]) -> Path:
    path = lock_path(stack, target)
    path.parent.mkdir(exist_ok=True)
    path.write_text(format_lock(pins), encoding="utf-8")
    return path

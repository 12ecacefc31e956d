"""Whether a requirements file will install and load on a Mac. It needs the package index, but no Mac."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opmatrix.answers.doctor import fixes
from opmatrix.answers.doctor.problems import Problem, problems_of_probability, problems_of_versions
from opmatrix.answers.doctor.survey import PLUGIN, TENSORFLOWS, WATCHED, Package, Survey
from opmatrix.answers.install import MACS, install_choice, known_pythons, newest_stack_for
from opmatrix.errors import InputError
from opmatrix.stacks.locks import APPLE_SILICON, INTEL_MAC
from opmatrix.stacks.uv import BuildFailed, for_target, run_uv

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 10 << 20
# Newer than the tag of any wheel that matters, so that only the plugin's own needs limit the macOS.
_RECENT_MACOS = {"MACOSX_DEPLOYMENT_TARGET": "15.0"}
_SECONDS = 600


@dataclass(frozen=True)
class Forecast:
    # What pip would install. It has no packages if nothing resolves.
    environment: Survey
    problems: list[Problem]
    notes: list[str]


class _NoSolution(Exception):
    pass


def forecast(file: Path, python: str, arch: str) -> Forecast:
    if not file.is_file():
        raise InputError(f"{file} is not a file")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is too large: a requirements file is at most {MAX_BYTES >> 20} MB")
    try:
        resolved = _resolve(file, python, arch)
    except _NoSolution as cause:
        return Forecast(_mac(python, arch, []), [_unresolvable(file, python, arch, str(cause))], [])
    mac = _mac(python, arch, resolved)
    names = mac.packages.keys()
    # Without the plugin, TensorFlow's own requirements have been met.
    problems = problems_of_versions(mac) if PLUGIN in names else list(problems_of_probability(mac))
    return Forecast(mac, problems, list(_notes(mac, resolved)))


def _resolve(file: Path, python: str, arch: str) -> list[dict[str, Any]]:
    target = APPLE_SILICON if arch == "arm64" else INTEL_MAC
    arguments = ["pip", "compile", str(file.resolve()), "--quiet", "--format", "pylock.toml"]
    try:
        with tempfile.TemporaryDirectory(prefix="opmatrix-") as scratch:
            variables = {**_RECENT_MACOS, **_building_in(Path(scratch))}
            arguments += for_target(python, target)
            lock = run_uv(arguments, doing=f"resolve {file}", variables=variables, timeout=_SECONDS)
    except BuildFailed as error:
        cause = str(error).partition(": ")[2]
        if "No solution found" in error.log:
            raise _NoSolution(cause.partition("dependencies:")[2].strip() or cause) from error
        if any(
            words in error.log for words in ("Couldn't parse", "Unexpected", "failed to decode", "parsing")
        ):
            raise InputError(f"{file} is not a requirements file: {cause}") from error
        raise
    return list(tomllib.loads(lock).get("packages", []))


def _building_in(scratch: Path) -> dict[str, str]:
    """To learn what a line such as `-e .` needs, setuptools would write into the user's project."""
    (scratch / "setup.cfg").write_text(f"[egg_info]\negg_base = {scratch}\n", encoding="utf-8")
    return {"DIST_EXTRA_CONFIG": str(scratch / "setup.cfg"), "PYTHONDONTWRITEBYTECODE": "1"}


def _mac(python: str, arch: str, resolved: list[dict[str, Any]]) -> Survey:
    versions = {package["name"]: package.get("version", "") for package in resolved}
    packages = {name: Package(versions[name]) for name in sorted(versions) if name in WATCHED}
    return Survey(f"python{python}", python, "Darwin", arch, "", False, packages)


def _unresolvable(file: Path, python: str, arch: str, cause: str) -> Problem:
    message = f"These pins do not install with Python {python} on {MACS[arch]}. {cause}"
    usable = [other for other in known_pythons()[::-1] if newest_stack_for(other, arch)]
    for other in (other for other in usable if other != python):
        try:
            _resolve(file, other, arch)
        except (_NoSolution, BuildFailed):
            continue
        return Problem("resolve", f"{message} They do with Python {other}.", f"python{other} -m venv .venv")
    choice = install_choice(python if python in usable else usable[0], arch)
    return Problem("resolve", f"{message} This command gives pins that do.", choice.command or "")


def _notes(mac: Survey, resolved: list[dict[str, Any]]) -> Iterator[str]:
    tensorflow = next((mac.packages[name].version for name in TENSORFLOWS if name in mac.packages), None)
    if tensorflow is None and PLUGIN not in mac.packages:
        yield "These pins install no TensorFlow."
    elif tensorflow and PLUGIN not in mac.packages:
        metal = fixes.plugin_for(tensorflow, mac)
        way = f"For the GPU, add {PLUGIN}=={metal}." if metal else "No release of it loads with this one."
        yield f"These pins have no {PLUGIN}, so TensorFlow will use the CPU. {way}"
    if built := [package["name"] for package in resolved if "sdist" in package and not package.get("wheels")]:
        yield f"The Mac must build these from source, which may fail: {', '.join(built)}."

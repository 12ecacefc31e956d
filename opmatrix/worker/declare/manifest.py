"""List the probes and cases that exist with this stack's TensorFlow."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opmatrix.worker.api import Probe, Variant
from opmatrix.worker.declare.identity import hash_of_test
from opmatrix.worker.declare.loader import BrokenProbeFile, Loader, cases_of
from opmatrix.worker.declare.script import write_script
from opmatrix.worker.declare.written import refuse_private_names
from opmatrix.worker.startup import start_tensorflow


def write_manifest(folders: Sequence[Path], out: Path, skipped: Sequence[Path]) -> None:
    hello = start_tensorflow()
    loader = Loader(folders)
    entries: dict[tuple[str, Path], dict[str, Any]] = {}

    def describe(file: Path, probes: Iterable[Probe]) -> None:
        # At once, since a later file may change the values that these probes read.
        for probe in probes:
            entries[probe.id, file] = _entry(probe, file, loader.module_name(file))

    files = _leaving_a_trace(loader.files(), skipped, Path(f"{out}.importing"))
    found, broken = collect(loader, files, describe)
    probes = [entries[probe.id, file] for probe, file in found]
    out.write_text(json.dumps({"probes": probes, "broken": broken, "hello": hello}), encoding="utf-8")


def _leaving_a_trace(files: Iterable[Path], skipped: Sequence[Path], trace: Path) -> Iterator[Path]:
    """Name each file before it is imported, so that the supervisor can skip one that kills this process."""
    for file in files:
        if file not in skipped:
            trace.write_text(str(file), encoding="utf-8")
            yield file
    trace.unlink(missing_ok=True)


def collect(
    loader: Loader, files: Iterable[Path], on_load: Callable[[Path, Iterable[Probe]], None] | None = None
) -> tuple[list[tuple[Probe, Path]], list[dict[str, str]]]:
    """Every probe with its file, and every file that is at fault."""
    found: dict[str, tuple[Probe, Path]] = {}
    broken = []
    for file in files:
        try:
            probes = loader.load(file)
            if on_load:
                on_load(file, probes.values())
        except Exception as error:
            cause = (
                ""
                if isinstance(error, BrokenProbeFile)
                else f"cannot list its probes: {type(error).__name__}: "
            )
            broken.append({"file": str(file), "error": f"{cause}{error}"})
            continue
        for probe in probes.values():
            earlier = found.get(probe.id)
            if earlier is None or (probe.variants and not earlier[0].variants):
                found[probe.id] = (probe, file)
            elif probe.variants:
                broken.append({"file": str(file), "error": f"{earlier[1].name} declares {probe.id} already"})
    return list(found.values()), broken


def _with_cases(probe: Probe) -> list[Variant]:
    return [variant for variant in probe.variants if variant.dtypes and variant.modes]


def _entry(probe: Probe, file: Path, module: str) -> dict[str, Any]:
    refuse_private_names(probe, module)
    # Declarations may share a variant's name, and then one script and one hash stand for all their cases.
    by_name: dict[str, list[Variant]] = {}
    for variant in _with_cases(probe):
        by_name.setdefault(variant.name, []).append(variant)
    scripts = {name: write_script(probe.id, _joined(each), module) for name, each in by_name.items()}
    workarounds = {
        variant.name: _workaround(variant, probe) for variant in _with_cases(probe) if variant.workaround
    }
    return {
        "id": probe.id,
        "tests": {name: hash_of_test(probe.id, each, module) for name, each in by_name.items()},
        "file": str(file),
        "apis": list(dict.fromkeys((*probe.apis, *probe.ordinary_apis))),
        "ordinary_apis": list(probe.ordinary_apis),
        "on_request": probe.on_request,
        "excuse": probe.excuse,
        "timeout": probe.timeout,
        "workarounds": list(workarounds.values()),
        "snippets": {name: script for name, script in scripts.items() if script},
        "cases": cases_of(probe),
    }


def _joined(declarations: Sequence[Variant]) -> Variant:
    dtypes = list(dict.fromkeys(dtype for variant in declarations for dtype in variant.dtypes))
    modes = list(dict.fromkeys(mode for variant in declarations for mode in variant.modes))
    return dataclasses.replace(declarations[0], dtypes=dtypes, modes=modes)


def _workaround(variant: Variant, probe: Probe) -> dict[str, Any]:
    """It changes the dtype if it has none of the mended variants' dtypes, or if nothing else differs."""
    entry = {"variant": variant.name, "advice": variant.workaround, "mends": list(variant.mends)}
    mended = [other for other in _with_cases(probe) if other.name in variant.mends]
    own = {dtype for name, dtype, _ in cases_of(probe) if name == variant.name}
    theirs = {dtype for other in mended for dtype in other.dtypes}
    works = [(one.build, one.params, set(one.modes), one.self_driven) for one in (variant, *mended)]
    changes_dtype = theirs - own and (own.isdisjoint(theirs) or works[0] in works[1:])
    return {**entry, "changes_dtype": True} if changes_dtype else entry

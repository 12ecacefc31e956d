"""Which probes and cases a stack has. Only its TensorFlow can tell, so the answer is cached."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opmatrix.faults.known import FAULTS
from opmatrix.files import replacing
from opmatrix.harness.options import RunOptions
from opmatrix.harness.planning.digests import LISTING_CODE, catalogue_file_digest, code_digest, probes_digest
from opmatrix.harness.planning.own_environments import OwnEnvironments
from opmatrix.harness.process.evidence import StackBroken, derive_evidence
from opmatrix.harness.process.limits import default_memory, parallel_capacity
from opmatrix.harness.process.plan import Item, is_catalogue
from opmatrix.harness.process.supervised import Ending, Supervised
from opmatrix.harness.process.worker_process import START_TIMEOUT, launch_command, ready_runtime
from opmatrix.logs import log
from opmatrix.model import Evidence, ProbeInfo, Workaround
from opmatrix.paths import cache_dir
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.host import current_host
from opmatrix.stacks.runtime import Runtime, fingerprint
from opmatrix.worker.judge import JUDGING_VERSION

_KEPT_PER_STACK = 32


@dataclass(frozen=True)
class Manifest:
    evidence: Evidence
    packages: Mapping[str, str]
    infos: Sequence[ProbeInfo]
    # An excused probe has no cases.
    items: Sequence[Item]
    # Why each file that does not import does not.
    broken_files: Mapping[Path, str]


def list_probes(
    stacks: Sequence[Stack], options: RunOptions, environments: OwnEnvironments
) -> dict[Stack, Manifest | StackBroken]:
    """Each stack's manifest, or why it has none. Stacks are built side by side where that is needed."""
    cancelled = threading.Event()
    # Listed apart, since the catalogue takes longest, seldom changes and gets no additions.
    catalogue = [folder for folder in options.folders if is_catalogue(folder)]
    own = options.folders[len(catalogue) :]
    lists = [Manifests(folders, cancelled) for folders in (catalogue, own) if folders]

    def listed(manifests: Manifests, stack: Stack) -> Manifest:
        has_additions = options.has_additions and manifests.folders == own
        if not has_additions and (manifest := manifests.cached(stack)):
            return manifest
        whose = "your probes" if manifests.folders == own else "its cases"
        log.info("Preparing stack %s (TensorFlow %s) and listing %s", stack.id, stack.tensorflow, whose)
        return manifests.build(stack, environments.build(stack) if has_additions else None)

    def load(stack: Stack) -> Manifest | StackBroken:
        try:
            return functools.reduce(_followed_by, (listed(manifests, stack) for manifests in lists))
        except StackBroken as error:
            return error

    with ThreadPoolExecutor(parallel_capacity()) as pool:
        try:
            return dict(zip(stacks, pool.map(load, stacks)))
        finally:
            cancelled.set()


def _followed_by(catalogue: Manifest, own: Manifest) -> Manifest:
    return replace(
        catalogue,
        infos=[*catalogue.infos, *own.infos],
        items=[*catalogue.items, *(item._replace(folder=item.folder + 1) for item in own.items)],
        broken_files={**catalogue.broken_files, **own.broken_files},
    )


class Manifests:
    """The manifests of one list of probe folders. Once `cancelled` is set, `build` gives up."""

    def __init__(self, folders: Sequence[Path], cancelled: threading.Event | None = None) -> None:
        self.folders = folders
        self._contents = [probes_digest(folder) for folder in folders]
        # The catalogue makes a probe of each fault's program.
        programs = [(fault.id, fault.source) for fault in FAULTS]
        self._sources = digest(
            code_digest(LISTING_CODE), programs, *self._contents, *map(is_catalogue, folders)
        )
        self._cancelled = cancelled or threading.Event()

    def cached(self, stack: Stack) -> Manifest | None:
        path = self._path(stack)
        try:
            checksum, _, text = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(text):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return self._parse(stack, json.loads(text))

    def build(self, stack: Stack, own_environment: Runtime | None = None) -> Manifest:
        """Builds the stack and starts its TensorFlow. Raises StackBroken."""
        runtime = own_environment or ready_runtime(stack)
        data = self._ask_worker(runtime)
        data["evidence"] = derive_evidence(data["hello"], stack.metal, runtime.standin_hash).kind
        for entry in (*data["probes"], *data["broken"]):
            entry["file"] = self._locate(Path(entry["file"]))
        if own_environment:
            # A setting lists the stack's packages, and the names of the user's are private.
            data["hello"]["packages"] = {}
        else:
            _save(self._path(stack), data)
        return self._parse(stack, data)

    def _path(self, stack: Stack) -> Path:
        key = digest(self._sources, fingerprint(stack), current_host(stack))
        return cache_dir() / "manifests" / stack.id / f"{key}.json"

    def _ask_worker(self, runtime: Runtime) -> dict[str, Any]:
        """A file whose import kills the worker is left out of the next attempt."""
        lethal: dict[str, str] = {}
        while True:
            with Supervised(default_memory()) as process:
                out = process.scratch / "manifest.json"
                command = [*launch_command(runtime, "manifest", self.folders), f"--out={out}"]
                process.start([*command, *(f"--skip={file}" for file in lethal)], runtime.variables)
                ending = process.watch(START_TIMEOUT, cancelled=self._cancelled)
                assert ending is not None
                if ending.returncode == 0 and out.exists():
                    data: dict[str, Any] = json.loads(out.read_bytes())
                    data["broken"] += [{"file": file, "error": error} for file, error in lethal.items()]
                    return data
                process.require_disk_space()
                file = _file_being_imported(out, ending)
                if not file or file in lethal:
                    raise StackBroken(f"TensorFlow did not start: it {ending.description}\n{process.tail()}")
                lethal[file] = f"the process that imported it {ending.description}"

    def _locate(self, file: Path) -> tuple[int, str]:
        """By folder number and relative path, which hold in another checkout and on another machine."""
        index = next(index for index, folder in enumerate(self.folders) if folder in file.parents)
        return index, str(file.relative_to(self.folders[index]))

    def _parse(self, stack: Stack, data: Mapping[str, Any]) -> Manifest:
        @functools.cache
        def files_digest(folder: int, file: str) -> str:
            # A user's probe may read anything in its folder.
            path = self.folders[folder]
            return catalogue_file_digest(path, file) if is_catalogue(path) else self._contents[folder]

        infos, items = [], []
        for entry in data["probes"]:
            folder, file = entry["file"]
            fresh = digest(JUDGING_VERSION, files_digest(folder, file), entry["tests"], entry["cases"])
            infos.append(_info(entry, fresh, is_own=not is_catalogue(self.folders[folder])))
            details = entry["timeout"], entry["cases"], entry["on_request"]
            items.append(Item(stack.id, entry["id"], fresh, folder, file, *details))
        broken = {self.folders[each["file"][0]] / each["file"][1]: each["error"] for each in data["broken"]}
        return Manifest(Evidence(data["evidence"]), data["hello"]["packages"], infos, items, broken)


def _file_being_imported(out: Path, ending: Ending) -> str | None:
    marker = out.with_name(f"{out.name}.importing")
    return marker.read_text(encoding="utf-8").strip() if ending.kind != "host" and marker.exists() else None


def _info(entry: Mapping[str, Any], probe_hash: str, is_own: bool) -> ProbeInfo:
    workarounds = (Workaround(**{**each, "mends": tuple(each["mends"])}) for each in entry["workarounds"])
    return ProbeInfo(
        entry["id"],
        probe_hash,
        apis=tuple(entry["apis"]),
        excuse=entry["excuse"],
        workarounds=tuple(workarounds),
        snippets=entry["snippets"],
        ordinary_apis=tuple(entry["ordinary_apis"]),
        tests=entry["tests"],
        is_own=is_own,
    )


def _checksum(text: bytes) -> bytes:
    """The first line of a cached manifest. One that does not match is made again."""
    return hashlib.sha256(text).hexdigest().encode()


def _save(path: Path, data: Mapping[str, Any]) -> None:
    text = json.dumps(data).encode()
    with replacing(path) as file:
        file.write(_checksum(text) + b"\n" + text)
    # Another run may be pruning too.
    with contextlib.suppress(FileNotFoundError):
        by_last_use = sorted(path.parent.glob("*.json"), key=lambda each: each.stat().st_mtime)
        for unused in by_last_use[:-_KEPT_PER_STACK]:
            unused.unlink()

"""Import probe files and collect what they declare."""

from __future__ import annotations

import dataclasses
import importlib
import re
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path

from opmatrix.model import FAMILIES, MODES
from opmatrix.worker import api

PACKAGE_PREFIX = "opmatrix_probes_"
CATALOGUE_PACKAGE = f"{PACKAGE_PREFIX}catalogue"
_OPMATRIX = Path(__file__).resolve().parents[2]
# In an installation, and in a checkout.
_CATALOGUES = (_OPMATRIX / "shipped" / "probes", _OPMATRIX.parent / "probes")
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_PROBE_ID = re.compile(rf"({'|'.join(FAMILIES)})/{_WORD.pattern}")


class BrokenProbeFile(Exception):
    pass


class _UncachedSource(SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class Loader:
    """Each folder becomes a package of its own, so that its files can import each other relatively."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._packages: dict[Path, str] = {}
        self._loaded: dict[Path, dict[str, api.Probe]] = {}
        for folder in dict.fromkeys(folder.resolve() for folder in folders):
            name = CATALOGUE_PACKAGE if folder in _CATALOGUES else f"{PACKAGE_PREFIX}{len(self._packages)}"
            package = types.ModuleType(name)
            package.__path__ = [str(folder)]
            sys.modules[package.__name__] = package
            self._packages[folder] = package.__name__
        # Python trusts a cached module whose size and second are unchanged, and a quick edit can keep both.
        sys.path_hooks.insert(0, self._finder_without_cache)

    def _finder_without_cache(self, path: str) -> FileFinder:
        place = Path(path)
        is_ours = any(folder in (place, *place.parents) for folder in self._packages)
        if not is_ours or Path(sys.prefix) in place.parents:
            raise ImportError
        return FileFinder(path, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_UncachedSource, [".py"]))

    def files(self) -> Iterator[Path]:
        for folder in self._packages:
            for file in sorted(folder.rglob("*.py")):
                hidden = any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
                if not hidden and file.name != "conftest.py":
                    yield file

    def folder_of(self, file: Path) -> Path:
        return next(folder for folder in self._packages if folder in file.parents)

    def module_name(self, file: Path) -> str:
        folder = self.folder_of(file)
        return ".".join((self._packages[folder], *file.relative_to(folder).with_suffix("").parts))

    def load(self, file: Path) -> dict[str, api.Probe]:
        """The probes that one file declares, by id."""
        if file not in self._loaded:
            self._loaded[file] = _merge(self._import(file))
        return self._loaded[file]

    def _import(self, file: Path) -> list[api.Probe]:
        name = self.module_name(file)
        # Another probe file may have imported it already, and it must declare its probes again.
        sys.modules.pop(name, None)
        api.declared.clear()
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise BrokenProbeFile(_describe(error, file)) from error
        return [probe for module, probe in api.declared if module == name]


def _describe(error: BaseException, file: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
    ]
    return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")


def _merge(declarations: Sequence[api.Probe]) -> dict[str, api.Probe]:
    probes: dict[str, api.Probe] = {}
    for probe in declarations:
        if earlier := probes.get(probe.id):
            probe = api.Probe(
                probe.id,
                variants=(*earlier.variants, *probe.variants),
                apis=tuple(dict.fromkeys((*earlier.apis, *probe.apis))),
                excuse=earlier.excuse or probe.excuse,
                timeout=probe.timeout or earlier.timeout,
                ordinary_apis=tuple(dict.fromkeys((*earlier.ordinary_apis, *probe.ordinary_apis))),
                on_request=earlier.on_request or probe.on_request,
            )
        probes[probe.id] = dataclasses.replace(probe, excuse=None) if probe.variants else probe
    for probe in probes.values():
        _validate(probe)
    return probes


def cases_of(probe: api.Probe) -> list[tuple[str, str, str]]:
    return [
        (variant.name, dtype, mode)
        for variant in probe.variants
        for dtype in variant.dtypes
        for mode in variant.modes
    ]


def _validate(probe: api.Probe) -> None:
    if not isinstance(probe.id, str) or not _PROBE_ID.fullmatch(probe.id):
        raise BrokenProbeFile(
            f"{probe.id!r} is no probe id: write FAMILY/NAME, where FAMILY is one of {', '.join(FAMILIES)}, "
            "and NAME has letters, digits, '_', '.' and '-'"
        )
    for variant in probe.variants:
        if any(isinstance(names, str) for names in (variant.dtypes, variant.modes, variant.mends)):
            raise BrokenProbeFile(f"{probe.id}: dtypes, modes and mends are lists, not strings")
        for word in (variant.name, *variant.dtypes):
            if not isinstance(word, str) or not _WORD.fullmatch(word):
                raise BrokenProbeFile(f"{probe.id}: {word!r} is no name for a variant or dtype")
        for mode in variant.modes:
            if mode not in MODES:
                raise BrokenProbeFile(f"{probe.id}: mode {mode!r} is not one of {', '.join(MODES)}")
    cases = cases_of(probe)
    if len(cases) != len(set(cases)):
        twice = next(case for case in cases if cases.count(case) > 1)
        raise BrokenProbeFile(f"{probe.id}: the case {' '.join(twice)} is declared twice")

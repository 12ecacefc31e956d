"""Loads metalfix into the program, and listens to the program's own copy."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from opmatrix.faults.known import FAULTS
from opmatrix.faults.record import Mending
from opmatrix.worker.program.journal import Journal, Told

_PRIVATE_NAME = "_opmatrix_metalfix"
# metalfix corrects the results of these ops, so under emulation they must be Apple's and not the CPU's.
_CORRECTED = {op for one in FAULTS if one.mend is Mending.REPLACED for op in one.kernels if "CudnnRNN" in op}


_loaded: list[Any] = []


def introduce_copy(copy: str, original: str) -> None:
    """metalfix takes shapes from the graph that a function was traced from, and must mend its copy alike."""
    for graphs in (getattr(module, "_traced_graphs", {}) for module in _loaded):
        if (graph := graphs.get(original)) is not None:
            graphs[copy] = graph


class Metalfix:
    """`task["metalfix"]` is the file, and `task["mends"]` the switches under which it stops only failures."""

    def __init__(self, journal: Journal, task: Mapping[str, Any]) -> None:
        self._journal, self._task = journal, task
        self._whole: ModuleType | None = None
        # Hears each mend, and whether it comes from `check` alone.
        self.on_mend: Callable[[Any, bool], None] = lambda mend, is_ours: None
        if task["fix"]:
            self._whole = self._load({})
            self._listen(self._whole, is_ours=False)

    @property
    def is_whole(self) -> bool:
        return self._whole is not None

    def keep_the_program_going(self) -> None:
        """Once TensorFlow has been imported. A program that has metalfix already needs no second one."""
        if self._task["mends"] and not self._whole:
            logging.getLogger("metalfix").disabled = True
            self._listen(self._load(self._task["mends"]), is_ours=True)

    def spec_in_place_of_the_programs(self, name: str) -> Any:
        """With --fix there is one metalfix, whether or not the program imports it."""
        if not self._task["fix"]:
            return None
        self._journal.send_once(Told.METALFIX)
        return importlib.machinery.ModuleSpec(name, _Loaded(self._whole))  # type: ignore[arg-type]

    def on_import(self, module: ModuleType) -> None:
        if hasattr(module, "listeners") and module is not self._whole:
            self._journal.send_once(Told.METALFIX)
            logging.getLogger("metalfix").disabled = False
            self._whole = module
            self._listen(module, is_ours=False)

    def _listen(self, module: Any, is_ours: bool) -> None:
        _loaded.append(module)
        module.listeners.append(lambda mend: self.on_mend(mend, is_ours))
        if not is_ours:
            os.putenv("OPMATRIX_EMULATOR_CORRECTED", ",".join(_CORRECTED))

    def _load(self, switches: Mapping[str, str]) -> ModuleType:
        """Under its private name it does not pass itself on to children."""
        before = {name: os.environ.get(name) for name in switches}
        spec: Any = importlib.util.spec_from_file_location(_PRIVATE_NAME, self._task["metalfix"])
        module = sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
        os.environ.update(switches)
        spec.loader.exec_module(module)
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        return module


class _Loaded:
    """A loader that hands over a module which has run already."""

    def __init__(self, module: ModuleType | None) -> None:
        self._module = module

    def create_module(self, spec: Any) -> ModuleType | None:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        pass

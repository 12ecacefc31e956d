"""Reads a plugin's kernel table by running its TF_InitKernel and recording what it registers."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

from opmatrix.emulator.machine.macho import Library, UnreadableBinary
from opmatrix.wheels.dtypes import DTYPE_NAMES
from opmatrix.wheels.extract import archive, libc
from opmatrix.wheels.extract.emulator import EarlyStop, Handler, LibraryRunner
from opmatrix.wheels.tables import Kernel, for_macos

MacOS = tuple[int, int]

# The plugin tells versions of macOS apart by the methods that MPSGraph has.
SELECTOR_SINCE: dict[str, MacOS] = {
    "GRUWithSourceTensor:recurrentWeight:inputWeight:bias:initState:descriptor:name:": (13, 0),
}
SECONDS = 20
_NEWEST: MacOS = (999, 0)
_OPTIMIZER_SLOTS = 32
_IDENTIFIER = re.compile(r"[A-Za-z_][\w>]*", re.ASCII)


@dataclass
class _Builder:
    op: str
    constraints: dict[str, str] = field(default_factory=dict)
    host_memory: list[str] = field(default_factory=list)


def read_wheel(wheel: Path, macos: str | None = None) -> list[Kernel]:
    """The table of any plugin wheel, on `macos` (the newest by default)."""
    return for_macos(read_kernels(archive.plugin_library(wheel)), macos)


def read_kernels(library: Library) -> dict[str, list[Kernel]]:
    """Each different table, under the first macOS that gets it. The oldest is under "0.0"."""
    tables: dict[MacOS, list[Kernel]] = {}
    macos = _NEWEST
    while True:
        run = _Run(library, macos)
        kernels = run.kernels()
        since = max((version for version in run.asked if version <= macos), default=(0, 0))
        tables = {start: table for start, table in tables.items() if table != kernels}
        tables[since] = kernels
        if since == (0, 0):
            return {f"{major}.{minor}": tables[major, minor] for major, minor in sorted(tables)}
        macos = (since[0], since[1] - 1) if since[1] else (since[0] - 1, 99)


def read_optimizer_slots(library: Library) -> dict[int, bool]:
    """Which fields of TP_OptimizerConfigs the plugin's TF_InitGraph sets, by position."""
    return _Run(library, _NEWEST).optimizer_slots()


class _Run:
    """The plugin, loaded by a pretended TensorFlow on one version of macOS."""

    def __init__(self, library: Library, macos: MacOS) -> None:
        self.asked: set[MacOS] = set()
        self._macos = macos
        self._builders: dict[int, _Builder] = {}
        self._registered: list[Kernel] = []
        self._machine = machine = LibraryRunner(library)
        stream_handlers, stream_data = libc.silent_streams(machine)
        handlers: dict[str, Handler] = {
            "_TF_NewKernelBuilder": self._new_builder,
            "_TF_KernelBuilder_TypeConstraint": self._constrain,
            "_TF_KernelBuilder_HostMemory": self._keep_on_host,
            "_TF_RegisterKernelBuilder": self._register,
            "_TF_NewStatus": lambda _: machine.allocate(8),
            "_TF_DeleteStatus": libc.nothing,
            "_TF_SetStatus": libc.nothing,
            "_TF_GetCode": libc.zero,
            "_TF_NewOpDefinitionBuilder": lambda _: machine.allocate(8),
            "_TF_OpDefinitionBuilderAddAttr": libc.nothing,
            "_TF_OpDefinitionBuilderAddInput": libc.nothing,
            "_TF_OpDefinitionBuilderAddOutput": libc.nothing,
            "_TF_OpDefinitionBuilderSetShapeInferenceFunction": libc.nothing,
            "_TF_RegisterOpDefinition": libc.nothing,
            "_NSClassFromString": self._find_class,
            "_objc_msgSend": self._send_message,
            "___isPlatformVersionAtLeast": lambda _: self._is_at_least(self._version_argument(1)),
            "___isOSVersionAtLeast": lambda _: self._is_at_least(self._version_argument(0)),
        }
        machine.link({**libc.HANDLERS, **stream_handlers, **handlers}, {**libc.data(machine), **stream_data})

    def kernels(self) -> list[Kernel]:
        self._call("TF_InitKernel")
        if not self._registered:
            raise UnreadableBinary(f"{self._machine.library.name} registers no kernel")
        return self._registered

    def optimizer_slots(self) -> dict[int, bool]:
        machine = self._machine
        if "_TF_InitGraph" not in machine.library.defined:
            return {}
        configs, optimizer = machine.allocate(16 + 4 * _OPTIMIZER_SLOTS), machine.allocate(64)
        parameters = machine.store(bytes(40) + struct.pack("<2Q", configs, optimizer))
        self._call("TF_InitGraph", parameters, machine.allocate(8))
        states = struct.unpack(f"<{_OPTIMIZER_SLOTS}I", machine.read(configs + 16, 4 * _OPTIMIZER_SLOTS))
        # TF_TriState: 0 leaves the default, 1 is off, 2 is on.
        return {slot: state == 2 for slot, state in enumerate(states) if state}

    def _call(self, function: str, *arguments: int) -> None:
        library = self._machine.library
        if f"_{function}" not in library.defined:
            raise UnreadableBinary(f"{library.name} is not a TensorFlow plugin: it has no {function}")
        try:
            self._machine.call(library.defined[f"_{function}"], *arguments, seconds=SECONDS)
        except EarlyStop as fault:
            raise UnreadableBinary(
                f"cannot follow {function} of {library.name} to its end: {fault}"
            ) from fault

    def _name_argument(self, position: int) -> str:
        name = self._machine.text_argument(position)
        if not _IDENTIFIER.fullmatch(name):
            raise EarlyStop(f"it registers the impossible name {name[:40]!r}")
        return name

    def _builder_argument(self, position: int) -> _Builder:
        builder = self._builders.get(self._machine.argument(position))
        if builder is None:
            raise EarlyStop("it uses a kernel builder that it did not create")
        return builder

    def _new_builder(self, machine: LibraryRunner) -> int:
        op, device = self._name_argument(0), self._name_argument(1)
        if device != "GPU":
            raise EarlyStop(f"it registers {op} for the device {device}, not GPU")
        handle = machine.allocate(8)
        self._builders[handle] = _Builder(op)
        return handle

    def _constrain(self, machine: LibraryRunner) -> None:
        builder, attribute = self._builder_argument(0), self._name_argument(1)
        number = machine.argument(2) & 0xFFFF_FFFF
        if number not in DTYPE_NAMES:
            raise EarlyStop(f"it registers {builder.op} for the unknown dtype {number}")
        if builder.constraints.setdefault(attribute, DTYPE_NAMES[number]) != DTYPE_NAMES[number]:
            raise EarlyStop(f"it constrains {attribute} of {builder.op} to two dtypes")

    def _keep_on_host(self, _machine: LibraryRunner) -> None:
        self._builder_argument(0).host_memory.append(self._name_argument(1))

    def _register(self, _machine: LibraryRunner) -> None:
        builder = self._builder_argument(1)
        self._registered.append(Kernel(builder.op, dict(builder.constraints), tuple(builder.host_memory)))

    def _find_class(self, machine: LibraryRunner) -> int:
        name = machine.c_string(machine.read_word(machine.argument(0) + 16))  # a constant CFString's text
        if name != b"MPSGraph":
            raise EarlyStop(f"it asks for the class {name!r}, which this reader does not know")
        return machine.allocate(8)

    def _send_message(self, machine: LibraryRunner) -> int:
        message = machine.text_argument(1)
        if message != "instancesRespondToSelector:":
            raise EarlyStop(f"it sends the message {message!r}, which this reader does not know")
        selector = machine.text_argument(2)
        if selector not in SELECTOR_SINCE:
            raise EarlyStop(
                f"it asks for the method {selector!r}, whose first macOS this reader does not know"
            )
        return self._is_at_least(SELECTOR_SINCE[selector])

    def _version_argument(self, position: int) -> MacOS:
        return self._machine.argument(position) & 0xFFFF, self._machine.argument(position + 1) & 0xFFFF

    def _is_at_least(self, version: MacOS) -> int:
        self.asked.add(version)
        return int(self._macos >= version)

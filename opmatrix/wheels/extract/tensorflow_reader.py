"""Reads the DEFAULT and GPU kernels of a macOS TensorFlow by running its static initialisers.

Every registration names its device in one call. All such calls are first found in the code, only the
initialisers that lead to one are run, and the read counts as complete only when each has been made.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

from opmatrix.emulator.machine.macho import Library, UnreadableBinary
from opmatrix.wheels.dtypes import DTYPE_NAMES
from opmatrix.wheels.extract import libc
from opmatrix.wheels.extract.calls import CallGraph
from opmatrix.wheels.extract.emulator import EarlyStop, Handler, LibraryRunner
from opmatrix.wheels.tables import TensorFlowKernel

_BUILDER = "__ZN10tensorflow16KernelDefBuilder"
_NAMES_A_DEVICE = {f"{_BUILDER}6DeviceEPKc", "_TF_NewKernelBuilder", "_TF_NewAsyncKernelBuilder"}
_KEPT_DEVICES = ("DEFAULT", "GPU")
_OTHER_DEVICES = ("CPU", "TPU", "TPU_SYSTEM", "XLA_CPU", "XLA_GPU", "XLA_CPU_JIT", "XLA_GPU_JIT")
# The TensorFlow Lite converter registers placeholder CPU kernels when it is asked to.
_AFTER_LOADING = "RegisterCustomOpdefs"
_CALL_DEPTH = 3
_MAX_SKIPS = 200
_SECONDS = 60


@dataclass
class _Builder:
    op: str
    device: str = ""
    constraints: dict[str, tuple[int, ...]] = field(default_factory=dict)
    host_memory: list[str] = field(default_factory=list)
    label: str = ""
    priority: int = 0
    constrains_a_value: bool = False
    registered: bool = False


def read_kernels(library: Library) -> list[TensorFlowKernel]:
    graph = CallGraph(library)
    entries = graph.entries(_NAMES_A_DEVICE)
    elsewhere = entries | {address for name, address in library.defined.items() if _AFTER_LOADING in name}
    sites = {site for entry in entries for site in graph.call_sites(entry)}
    sites = {site for site in sites if graph.function_at(site) not in elsewhere}
    registering = {graph.function_at(site) for site in sites}
    recorder = _Recorder(library, graph)
    for initialiser in library.initialisers():
        if graph.reaches(initialiser, registering, _CALL_DEPTH):
            recorder.run(initialiser)
    if missed := sites - recorder.visited:
        names = {address: name for name, address in library.defined.items()}
        functions = ", ".join(sorted({names.get(graph.function_at(site), hex(site)) for site in missed})[:8])
        raise UnreadableBinary(f"{len(missed)} registrations in {library.name} were not reached: {functions}")
    return [_finished(builder) for builder in recorder.builders if builder.device not in _OTHER_DEVICES]


def _finished(builder: _Builder) -> TensorFlowKernel:
    known_types = all(types and DTYPE_NAMES.keys() >= set(types) for types in builder.constraints.values())
    if (
        builder.device not in _KEPT_DEVICES
        or not builder.registered
        or not known_types
        or builder.constrains_a_value
    ):
        raise UnreadableBinary(f"a registration could not be read whole: {builder}")
    constraints = {
        name: tuple(map(DTYPE_NAMES.__getitem__, types)) for name, types in builder.constraints.items()
    }
    return TensorFlowKernel(
        builder.op, builder.device, constraints, tuple(builder.host_memory), builder.label, builder.priority
    )


def _chained(handler: Handler) -> Handler:
    """A builder's methods return the builder."""

    def run(machine: LibraryRunner) -> int:
        result = handler(machine)
        return machine.argument(0) if result is None else result

    return run


class _Recorder:
    """Stands in for TensorFlow's kernel registry."""

    def __init__(self, library: Library, graph: CallGraph) -> None:
        self.builders: list[_Builder] = []
        self.visited: set[int] = set()
        self._graph, self._instructions = graph, graph.instructions
        self._at: dict[int, _Builder] = {}
        self._machine = machine = LibraryRunner(library)
        data = libc.data(machine)
        for device in ("CPU", "TPU", "TPU_SYSTEM", *_KEPT_DEVICES):
            text = machine.store(device.encode())
            data[f"__ZN10tensorflow{len(device) + 7}DEVICE_{device}E"] = machine.store(
                struct.pack("<Q", text)
            )
        machine.link(self._handlers(library), data)

    def _handlers(self, library: Library) -> dict[str, Handler]:
        # By prefix, since the rest of a mangled name changes with the version of Abseil.
        by_prefix: dict[str, Handler] = {
            f"{_BUILDER}C": self._create,
            "__ZN10tensorflow15register_kernel4NameC": self._create,
            f"{_BUILDER}D": libc.nothing,
            f"{_BUILDER}6DeviceE": self._set_device,
            f"{_BUILDER}14TypeConstraintEPKcNS_8DataTypeE": self._allow_type,
            f"{_BUILDER}14TypeConstraintEPKcN4absl": self._allow_types,
            f"{_BUILDER}14AttrConstraint": self._constrain_value,
            f"{_BUILDER}10HostMemoryE": self._keep_on_host,
            f"{_BUILDER}5LabelE": self._set_label,
            f"{_BUILDER}8PriorityE": self._set_priority,
            f"{_BUILDER}5BuildE": self._build,
            "__ZN10tensorflow14kernel_factory17OpKernelRegistrar12InitInternalE": self._register,
            "__ZN10tensorflow12OpDefBuilder": libc.nothing,
            "_TF_NewKernelBuilder": self._create_in_c,
            "_TF_NewAsyncKernelBuilder": self._create_in_c,
            "_TF_KernelBuilder_": libc.nothing,
            "_TF_RegisterKernelBuilder": libc.nothing,
        }
        imported = {name for _, name, _ in library.bindings}
        # The initialisers also fill registries that do not matter here; their calls do nothing.
        handlers: dict[str, Handler] = dict.fromkeys(imported - library.defined.keys(), libc.zero)
        handlers.update(libc.HANDLERS)
        prefixes = tuple(by_prefix)
        for name in (*imported, *library.defined):
            if name.startswith(prefixes) and "." not in name:
                handlers[name] = _chained(next(by_prefix[p] for p in prefixes if name.startswith(p)))
        return handlers

    def run(self, initialiser: int) -> None:
        """After a fault, blank the initialiser's step that led to it and start again."""
        machine, recorded = self._machine, len(self.builders)
        for _ in range(_MAX_SKIPS):
            try:
                machine.call(initialiser, seconds=_SECONDS)
            except EarlyStop as fault:
                for builder in self.builders[recorded:]:
                    if builder.device in _KEPT_DEVICES and not builder.registered:
                        raise UnreadableBinary(f"cannot read a kernel of {builder.op}: {fault}") from fault
                del self.builders[recorded:]
                step = self._step_within(initialiser)
                body = self._graph.body(self._graph.function_at(step))
                machine.patch(*self._instructions.blank(body, step))
            else:
                return
        raise UnreadableBinary(f"the initialiser at {initialiser:#x} still faults after {_MAX_SKIPS} skips")

    def _step_within(self, initialiser: int) -> int:
        """A byte of the initialiser's instruction that faulted, or of its call that led to the fault."""
        machine, instructions = self._machine, self._instructions
        steps = [machine.cpu.reg_read(instructions.COUNTER)]
        # Once an Intel function has begun, its return address is no longer on top of the stack.
        if machine.arch == "arm64" or not self._graph.holds(steps[0]):
            steps.append(instructions.return_address(machine) - 1)
        frame = machine.cpu.reg_read(instructions.FRAME)
        while frame and len(steps) < _MAX_SKIPS:
            steps.append(machine.read_word(frame + 8) - 1)
            frame = machine.read_word(frame)
        inside = [step for step in steps if step > 0 and self._graph.function_at(step) == initialiser]
        return int((inside or steps)[0])

    def _this(self) -> _Builder:
        builder = self._at.get(self._machine.argument(0))
        if builder is None:
            raise UnreadableBinary(f"{self._machine.library.name} uses a kernel builder of unknown origin")
        return builder

    def _create(self, machine: LibraryRunner) -> None:
        self._at[machine.argument(0)] = _Builder(machine.text_argument(1))

    def _set_device(self, machine: LibraryRunner) -> None:
        self._this().device = machine.text_argument(1)
        self._note(self._this())

    def _create_in_c(self, machine: LibraryRunner) -> int:
        """Only CPU kernels use the C API. Any other is left unregistered, and so fails the read."""
        self._note(_Builder(machine.text_argument(0), machine.text_argument(1)))
        return 0

    def _note(self, builder: _Builder) -> None:
        self.builders.append(builder)
        self.visited.add(self._instructions.return_address(self._machine) - self._instructions.CALL_SIZE)

    def _allow_type(self, machine: LibraryRunner) -> None:
        self._constrain(machine.text_argument(1), (machine.argument(2) & 0xFFFF_FFFF,))

    def _allow_types(self, machine: LibraryRunner) -> None:
        count = machine.argument(3)
        types = struct.unpack(f"<{count}I", machine.read(machine.argument(2), 4 * count))
        self._constrain(machine.text_argument(1), types)

    def _constrain(self, attribute: str, types: tuple[int, ...]) -> None:
        constraints = self._this().constraints
        constraints[attribute] = tuple(dtype for dtype in types if dtype in constraints.get(attribute, types))

    def _constrain_value(self, _machine: LibraryRunner) -> None:
        self._this().constrains_a_value = True

    def _keep_on_host(self, machine: LibraryRunner) -> None:
        self._this().host_memory.append(machine.text_argument(1))

    def _set_label(self, machine: LibraryRunner) -> None:
        self._this().label = machine.text_argument(1)

    def _set_priority(self, machine: LibraryRunner) -> None:
        self._this().priority = struct.unpack("<i", struct.pack("<Q", machine.argument(1))[:4])[0]

    def _build(self, machine: LibraryRunner) -> int:
        definition = machine.allocate(8)
        self._at[definition] = self._this()
        return definition

    def _register(self, machine: LibraryRunner) -> None:
        self._at.pop(machine.argument(1)).registered = True
        machine.write_word(machine.argument(4), 0)  # takes the factory out of its unique_ptr

"""Loads a release of Apple's plugin as TensorFlow does, and runs its kernels on NumPy arrays."""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opmatrix.emulator import metal
from opmatrix.emulator.errors import KernelError
from opmatrix.emulator.runtime import Runtime
from opmatrix.emulator.tensorflow_api import (
    Input,
    Output,
    Registration,
    checks,
    construction,
    launch,
    registry,
    tensors,
)
from opmatrix.emulator.tensorflow_api.status import delete_status, error_in, new_status

# More than any of the structs that TensorFlow gives a plugin to fill in.
_STRUCT_SIZE = 512
# Offsets in SP_PlatformFns and SP_StreamExecutor.
_GET_DEVICE_COUNT, _CREATE_DEVICE, _CREATE_STREAM_EXECUTOR = 16, 24, 56
_CREATE_STREAM = 80


class Result(NamedTuple):
    # None for an output that the kernel did not set.
    outputs: list[Any]
    # The MPSGraph operations that ran.
    operations: tuple[str, ...]
    # For each output that is a reference, the input that it came from.
    forwarded_refs: dict[int, int]
    # The new value of each input that is not a variable and that the kernel wrote to all the same.
    changed_inputs: dict[int, Any]


class Plugin:
    """It stays usable after a `KernelError` or a `Gap`. After a `GuestCrash`, make a new one.

    The plugin's imports are bound to `libraries` where those export them, except for TensorFlow's
    C API and its log. Of the libraries' initialisers, only the ones named in `initialisers` run.
    """

    def __init__(self, path: Path, libraries: Sequence[Path] = (), initialisers: Sequence[str] = ()) -> None:
        self._path = Path(path)
        self.runtime = runtime = Runtime()
        self.machine = machine = runtime.machine
        self.tensors = tensors.Tensors(runtime, metal.new_buffer)
        self.construction = construction.Construction(machine)
        self.launch = launch.Launch(machine, self.tensors)
        registered = registry.Registry(machine)
        self.registrations, self.op_definitions = registered.registrations, registered.op_definitions
        runtime.define(tensors.FUNCTIONS, self.tensors)
        runtime.define(construction.FUNCTIONS, self.construction)
        runtime.define(launch.FUNCTIONS, self.launch)
        runtime.define(registry.FUNCTIONS, registered)
        runtime.define(checks.FUNCTIONS)
        metal.install(runtime)
        runtime.load([Path(path), *map(Path, libraries)], from_host=("_TF_", *checks.FUNCTIONS.declarations))
        # TensorFlow's threads have no autorelease pool, so what is autoreleased at start-up stays valid.
        self._kept: list[object] = []
        for function in (*map(machine.symbol, initialisers), *machine.images[0].initialisers):
            runtime.run(function, keep=self._kept)
        self.launch.stream = self._open_device()
        runtime.run(machine.symbol("_TF_InitKernel"), keep=self._kept)

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self._path.read_bytes()).hexdigest()

    def _open_device(self) -> int:
        """Go through the StreamExecutor C API as far as a stream."""
        machine = self.machine

        def parameters(layout: str, *fields: int) -> int:
            """Each struct starts with its size and a pointer for extensions."""
            return machine.store(struct.pack(f"<QQ{layout}", 16 + struct.calcsize(f"<{layout}"), 0, *fields))

        platform, functions, device, executor, answer = (machine.allocate(_STRUCT_SIZE) for _ in range(5))
        self._set_up(machine.symbol("_SE_InitPlugin"), parameters("3i4x2Q16x", 0, 0, 1, platform, functions))
        self._set_up(machine.read_word(functions + _GET_DEVICE_COUNT), platform, answer)
        self._set_up(machine.read_word(functions + _CREATE_DEVICE), platform, parameters("qQ", 0, device))
        self._set_up(
            machine.read_word(functions + _CREATE_STREAM_EXECUTOR), platform, parameters("Q", executor)
        )
        self._set_up(machine.read_word(executor + _CREATE_STREAM), device, answer)
        return machine.read_word(answer)

    def _set_up(self, function: int, *arguments: int) -> None:
        status = new_status(self.machine)
        self.runtime.run(function, *arguments, status, keep=self._kept)
        if error := error_in(self.machine, status):
            raise error
        delete_status(self.machine, status)

    def create_kernel(self, op: str, attributes: Mapping[str, Any], name: str = "") -> Kernel:
        """Run the constructor of the kernel that TensorFlow would choose for a node with these attributes."""
        for registration in self.registrations:
            if registration.op == op and registration.accepts(attributes):
                return Kernel(self, registration, name or op, attributes)
        raise LookupError(f"the plugin has no kernel of {op} for these attributes")


class Kernel:
    def __init__(
        self, plugin: Plugin, registration: Registration, name: str, attributes: Mapping[str, Any]
    ) -> None:
        self.registration = registration
        self._plugin, self._instance = plugin, 0
        # What the constructor autoreleases outside any pool of its own stays valid on a Mac.
        self._kept: list[object] = []
        plugin.construction.begin(name, attributes)
        if registration.create:
            context = plugin.machine.stub("the fields of a TF_OpKernelConstruction")
            self._instance = plugin.runtime.run(registration.create, context, keep=self._kept)
        if failure := plugin.construction.failure:
            raise self._with_trace(failure)

    def compute(
        self,
        inputs: Sequence[Input],
        outputs: Sequence[Output],
        fill: int = 0,
        forwardable: Collection[int] = (),
    ) -> Result:
        """Launch the kernel. Variables among the inputs are updated in place if it succeeds.

        New outputs start as the byte `fill`. Two launches with different bytes show what is never written.
        An output may take over the buffer of an input whose position is in `forwardable`.
        """
        plugin, current = self._plugin, self._plugin.launch
        try:
            current.begin(inputs, outputs, self.registration.host_memory, fill, forwardable)
            context = plugin.machine.stub("the fields of a TF_OpKernelContext")
            plugin.runtime.run(self.registration.compute, self._instance, context)
            if current.failure:
                raise self._with_trace(current.failure)
            operations = tuple(plugin.runtime.trace)
            return Result(current.collect(), operations, current.forwarded_refs, current.changed_inputs())
        finally:
            current.begin((), (), ())

    def _with_trace(self, failure: KernelError) -> KernelError:
        failure.operations = tuple(self._plugin.runtime.trace)
        return failure

    def close(self) -> None:
        """Run the kernel's destructor."""
        instance, self._instance = self._instance, 0
        if instance and self.registration.delete:
            self._plugin.runtime.run(self.registration.delete, instance)
        self._kept.clear()

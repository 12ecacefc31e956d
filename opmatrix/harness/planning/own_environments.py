"""The environments in which a user's own probes run, under `--with`, `--with-requirements` and `--python`."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.options import RunOptions
from opmatrix.harness.process.evidence import StackBroken
from opmatrix.harness.process.worker_process import with_faults
from opmatrix.logs import log
from opmatrix.stacks.additions import Additions
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.overlay import Overlay
from opmatrix.stacks.own_environment import TENSORFLOWS
from opmatrix.stacks.runtime import Runtime


class OwnEnvironments:
    """One for each stack, until `close`. The catalogue's probes always run in the stack as it is locked."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self.additions = Additions(options.requirements, options.requirement_files, options.python)
        self._folders: list[tempfile.TemporaryDirectory[str]] = []
        # By stack id.
        self.runtimes: dict[str, Runtime] = {}
        # A sentence for each stack whose TensorFlow or Keras is not the one that its own probes get.
        self.caveats: dict[str, str] = {}

    def build(self, stack: Stack) -> Runtime:
        """Raises StackBroken, or InputError if the additions cannot be installed."""
        self._folders.append(folder := tempfile.TemporaryDirectory(prefix="opmatrix-"))
        try:
            overlay = Overlay(Path(folder.name), stack, self.additions, self._options.emulate)
        except EnvironmentBroken as error:
            raise StackBroken(str(error)) from error
        if others := _other_versions(stack, overlay):
            self.caveats[stack.id] = f"This ran with {' and '.join(others)}."
        for warning in (*overlay.warnings, *(f"Your probes get {other}." for other in others)):
            log.warning("%s", warning)
        self.runtimes[stack.id] = with_faults(overlay.runtime, self._options.faults)
        return self.runtimes[stack.id]

    def close(self) -> None:
        for folder in self._folders:
            folder.cleanup()


def _other_versions(stack: Stack, overlay: Overlay) -> Sequence[str]:
    versions = overlay.versions()
    tensorflow = next(versions[name] for name in TENSORFLOWS if name in versions)
    keras = versions.get("tf-keras" if stack.uses_tf_keras else "keras", stack.keras)
    pairs = (("TensorFlow", tensorflow, stack.tensorflow), ("Keras", keras, stack.keras))
    return [
        f"{name} {used} in place of the stack's {locked}" for name, used, locked in pairs if used != locked
    ]

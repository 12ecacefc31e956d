"""The ways in which emulated code fails, kept apart because each has a different culprit."""

from __future__ import annotations

import enum


class EmulationError(Exception):
    """A call into Apple's code gave no result."""

    # The MPSGraph operations that had run by then.
    operations: tuple[str, ...] = ()


class Gap(EmulationError):
    """The code uses something that the emulator does not model. This says nothing about a Mac."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the emulator does not model {name}")
        self.name = name


class CrashKind(str, enum.Enum):
    # The plugin, TensorFlow or MPSGraph ends the process.
    ABORT = "abort"
    THROW = "throw"
    # Memory or MPSGraph was misused, and only a Mac can tell what follows.
    UNSOUND = "unsound"


class GuestCrash(EmulationError):
    """The code cannot go on."""

    def __init__(self, kind: CrashKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


class Unsound(GuestCrash):
    """The code does something that Apple's documentation or the language rules out."""

    def __init__(self, message: str) -> None:
        super().__init__(CrashKind.UNSOUND, message)


class KernelError(EmulationError):
    """The plugin reported an error to TensorFlow. `code` is a TF_Code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

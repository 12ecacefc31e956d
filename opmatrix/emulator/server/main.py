"""The emulator's process. The stand-in starts it with a socket as its standard input."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

# The exit status of a copy that asks for a successor.
_RESTART = 75


def main(arguments: Sequence[str]) -> None:
    """The arguments are the cache, TensorFlow's version, the libraries to load, and perhaps --list-ops."""
    os.environ.update(OPMATRIX_CACHE=arguments[0], OPENBLAS_NUM_THREADS="1")
    libraries = [Path(argument) for argument in arguments[2:] if argument != "--list-ops"]
    if "--list-ops" in arguments:
        _list_ops(libraries)
    else:
        _serve(libraries, tuple(map(int, arguments[1].split("."))))


def _serve(libraries: Sequence[Path], tensorflow: tuple[int, ...]) -> None:
    # Ctrl-C is for the user's program, which may go on after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # NumPy reads the number of its threads as it is imported.
    import numpy as np

    from opmatrix.emulator.server.session import Session
    from opmatrix.emulator.server.wire import Connection

    session = Session(libraries, tensorflow, Connection(socket.socket(fileno=0)))
    np.seterr(all="ignore")
    gc.freeze()
    # A copy of this process serves, so that a restart needs no second loading.
    while os.fork():
        if os.waitstatus_to_exitcode(os.wait()[1]) != _RESTART:
            os._exit(0)
    threading.Thread(target=_end_with_tensorflow, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        session.serve_until_restart()
        os._exit(_RESTART)
    os._exit(0)


def _end_with_tensorflow() -> None:
    """Notice that the socket has closed, even while a kernel is running."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _list_ops(libraries: Sequence[Path]) -> None:
    """Print the ops that the plugin defines, as standin/source/emulation/link.h reads them."""
    from opmatrix.emulator.errors import EmulationError
    from opmatrix.emulator.server.session import load_plugin

    try:
        definitions = load_plugin(libraries).op_definitions
    except EmulationError as error:
        sys.exit(str(error))
    for op in definitions:
        parts = (("input", op.inputs), ("output", op.outputs), ("attr", op.attributes))
        print("op", op.name, *(f"{kind}\t{spec}" for kind, specs in parts for spec in specs), sep="\t")

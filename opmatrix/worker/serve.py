"""Answer a supervisor: requests and replies are JSON lines on two pipes of their own."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import json
import os
import queue
import signal
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from opmatrix.model import Outcome, Reason, Status
from opmatrix.worker.declare.loader import Loader
from opmatrix.worker.declare.written import is_own, private_texts
from opmatrix.worker.mended import import_metalfix, run_case
from opmatrix.worker.observe.logtext import OutputLog
from opmatrix.worker.startup import start_tensorflow


def serve(
    folders: Sequence[Path], requests_fd: int, replies_fd: int, log_path: Path, metalfix_file: Path | None
) -> None:
    faulthandler.enable(all_threads=False)
    for descriptor in (requests_fd, replies_fd):
        # A child that held the reply pipe open would hide this process's death.
        os.set_inheritable(descriptor, False)
    requests: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=_listen, args=(requests_fd, requests), daemon=True).start()
    with open(replies_fd, "w", encoding="utf-8") as replies:
        hello = start_tensorflow()
        metalfix = import_metalfix(metalfix_file)
        _send(replies, hello)
        loader, log = Loader(folders), OutputLog(log_path)
        while True:
            if "sweep" in (request := requests.get()):
                from opmatrix.worker.sweep.answer import answer

                answer(request, functools.partial(_send, replies), metalfix)
            else:
                _answer(request, loader, log, replies, metalfix)


def _listen(descriptor: int, requests: queue.Queue[dict[str, Any]]) -> None:
    with open(descriptor, encoding="utf-8") as lines:
        for line in lines:
            requests.put(json.loads(line))
    # The supervisor is gone or done. Take along whatever a probe left running.
    if os.getpgrp() == os.getpid():
        with contextlib.suppress(OSError):
            os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _send(replies: TextIO, message: dict[str, Any]) -> None:
    replies.write(json.dumps(message, default=vars) + "\n")
    replies.flush()


def _announce(replies: TextIO, case: list[str], phase: str) -> None:
    _send(replies, {"event": "phase", "case": case, "phase": phase})


def _answer(
    request: dict[str, Any], loader: Loader, log: OutputLog, replies: TextIO, metalfix: ModuleType | None
) -> None:
    from opmatrix.worker.judge.cases import ProbeRun

    run = None
    for case in request["cases"]:
        announce = functools.partial(_announce, replies, case)
        try:
            if run is None:
                announce("cpu")
                file = Path(request["file"])
                probe = loader.load(file)[request["probe"]]
                if is_own(module := loader.module_name(file)):
                    _send(replies, {"event": "private", "texts": private_texts(probe, module)})
                run = ProbeRun(probe, log, request["timing"], is_mended=metalfix is not None)
            outcome = run_case(run, case, announce, metalfix)
        except (Exception, SystemExit) as error:
            outcome = Outcome(Status.ERROR, Reason.PROBE, message=f"{type(error).__name__}: {error}"[:2000])
        _send(replies, {"event": "result", "case": case, "outcome": outcome})
    _send(replies, {"event": "done"})

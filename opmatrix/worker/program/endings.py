"""Reports each exception that ends a process, a thread or a test. It needs no TensorFlow."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from opmatrix.model import Reason, Word
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.origins import Origin, origin_among

_LONGEST_MESSAGE = 4000

_journal: Journal
_running_unittest: str | None = None


class Ended(Word):
    """What an exception ended."""

    PROCESS = "process"
    THREAD = "thread"
    # A process of multiprocessing, whose exit status programs seldom look at.
    TASK = "task"
    TEST = "test"


def current_test() -> str | None:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or _running_unittest


def raised_at(error: BaseException) -> Origin:
    return origin_among(reversed(list(traceback.walk_tb(error.__traceback__))))


def describe_plainly(error: BaseException) -> dict[str, Any]:
    message = "".join(traceback.format_exception_only(type(error), error)).strip()[:_LONGEST_MESSAGE]
    return {"reason": Reason.EXCEPTION, "message": message, **raised_at(error).fields()}


# Replaced, once TensorFlow is imported, by a function that knows its errors.
describe: Callable[[BaseException], dict[str, Any]] = describe_plainly


def report(error: BaseException, ended: Ended, test: str | None = None) -> None:
    test = test or current_test()
    _journal.send(Told.RAISED, **describe(error), ended=ended, test=test, parent=os.getppid())


def watch(journal: Journal) -> None:
    global _journal
    _journal = journal
    atexit.register(_report_uncaught)
    # Not threading.excepthook, which programs and pytest replace.
    _report_what_run_raises(threading.Thread, "_bootstrap_inner", Ended.THREAD)


def watch_multiprocessing(module: Any) -> None:
    _report_what_run_raises(module.BaseProcess, "_bootstrap", Ended.TASK)


def _report_uncaught() -> None:
    """Python leaves the exception in sys.last_value, whichever excepthook the program has set."""
    error = getattr(sys, "last_value", None)
    # pytest leaves a failed test's exception there too. An uncaught one has reached the outermost frame.
    if error and error.__traceback__ and error.__traceback__.tb_frame.f_back is None:
        outermost = error.__traceback__.tb_frame.f_globals.get("__name__")
        if outermost in ("__main__", "runpy") and not isinstance(error, KeyboardInterrupt):
            report(error, Ended.PROCESS)


def _report_what_run_raises(kind: type, starter: str, ended: Ended) -> None:
    start = getattr(kind, starter)

    def start_watched(instance: Any, *arguments: Any, **keywords: Any) -> Any:
        run = instance.run

        def run_watched() -> None:
            try:
                run()
            except Exception as error:
                report(error, ended)
                raise
            finally:
                del instance.run

        instance.run = run_watched
        return start(instance, *arguments, **keywords)

    setattr(kind, starter, start_watched)


def watch_unittest(module: Any) -> None:
    def before(method: str, act: Callable[..., None]) -> None:
        original = getattr(module.TestResult, method)

        def wrapper(result: Any, test: Any, *details: Any) -> Any:
            act(test, *details)
            return original(result, test, *details)

        setattr(module.TestResult, method, wrapper)

    def started(test: Any) -> None:
        global _running_unittest
        _running_unittest = test.id()

    def failed(test: Any, *details: Any) -> None:
        if details[-1]:
            report(details[-1][1], Ended.TEST, test.id())

    before("startTest", started)
    for method in ("addError", "addFailure", "addSubTest"):
        before(method, failed)

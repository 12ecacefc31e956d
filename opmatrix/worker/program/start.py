"""Sets the hooks of one process. TensorFlow is imported when the program imports it, and not before."""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from opmatrix.worker.observe.logtext import LAUNCH_LOG
from opmatrix.worker.program import endings, origins
from opmatrix.worker.program.aside import is_aside
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.mending import Metalfix

if TYPE_CHECKING:
    from opmatrix.worker.program.runtime import Runtime

_LOG_LEVEL = b"TF_CPP_MIN_LOG_LEVEL"

journal: Journal
task: Mapping[str, Any]
_metalfix: Metalfix
_runtime: Runtime | None = None
_execute_cancelable: Any


def start(given: Mapping[str, Any]) -> None:
    global journal, task, _metalfix
    task, journal = given, Journal(given["folder"])
    origins.configure(task["projects"], lambda role, name: journal.send_once(Told.USED, role=role, name=name))
    endings.watch(journal)
    hooks = _ImportHooks()
    hooks.after["multiprocessing.process"] = endings.watch_multiprocessing
    hooks.after["unittest.result"] = endings.watch_unittest
    hooks.before["tensorflow"] = _before_tensorflow
    # This early, our wrappers lie inside those of metalfix and see what really runs.
    hooks.after["tensorflow.python.pywrap_tfe"] = _wrap_execution
    hooks.after["tensorflow"] = _after_tensorflow
    hooks.after["keras"] = hooks.after["tf_keras"] = _tell_version
    sys.meta_path = _FirstStaysFirst([hooks, *sys.meta_path])
    _metalfix = Metalfix(journal, task)
    hooks.after["metalfix"] = _metalfix.on_import


class _FirstStaysFirst(list):  # type: ignore[type-arg]
    """A finder that the program put in front of ours, as metalfix does, would hide TensorFlow's import."""

    def insert(self, index: Any, finder: Any) -> None:
        super().insert(index or 1, finder)


class _ImportHooks:
    """Calls a function just before or after a module's code runs, once."""

    def __init__(self) -> None:
        self.before: dict[str, Callable[[], None]] = {}
        self.after: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Users copy metalfix.py into any package.
        key = "metalfix" if name.endswith(".metalfix") else name
        if key == "metalfix" and (in_its_place := _metalfix.spec_in_place_of_the_programs(name)):
            return in_its_place
        if key not in self.after:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute, key, spec.loader.exec_module)
        return spec

    def _execute(self, name: str, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self.before.pop(name, lambda: None)()
        execute(module)
        self.after.pop(name, lambda module: None)(module)


def _before_tensorflow() -> None:
    journal.send(Told.IMPORTING)
    faulthandler.enable(2, all_threads=False)
    _divert_native_output()
    _pin_log_level()
    if task["is_exposed"]:
        os.putenv("TF_CPP_VMODULE", LAUNCH_LOG)


def _tell_version(package: ModuleType) -> None:
    journal.send(Told.IMPORTED, name=package.__name__, version=getattr(package, "__version__", None))


def _native_log() -> Path:
    return Path(journal.folder, f"{journal.process}.log")


def _divert_native_output() -> None:
    """Point C's stdout and stderr at a log, where the program cannot capture or redirect them."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stream = libc.fopen(os.fsencode(_native_log()), b"a")
    libc.setbuf(ctypes.c_void_p(stream), None)
    for name in ("__stdoutp", "__stderrp") if sys.platform == "darwin" else ("stdout", "stderr"):
        ctypes.c_void_p.in_dll(libc, name).value = stream


def _pin_log_level() -> None:
    """Placement is logged at INFO. The program's os.environ keeps its own level, which C never sees."""
    putenv = os.putenv
    putenv(_LOG_LEVEL, b"0")
    os.putenv = lambda name, value: putenv(name, b"0" if os.fsencode(name) == _LOG_LEVEL else value)


def _wrap_execution(pywrap: Any) -> None:
    global _execute_cancelable
    fast_path, _execute_cancelable = pywrap.TFE_Py_FastPathExecute, pywrap.TFE_Py_ExecuteCancelable

    def run_quickly(*arguments: Any) -> Any:
        if _runtime is None or is_aside():
            return fast_path(*arguments)
        # TensorFlow then takes its other path, on which an op comes with all its inputs and attributes.
        raise sys.modules["tensorflow.python.eager.core"]._FallbackException

    def run(execute: Callable[..., Any], *arguments: Any) -> Any:
        return execute(*arguments) if _runtime is None or is_aside() else _runtime.execute(execute, arguments)

    pywrap.TFE_Py_FastPathExecute = run_quickly
    # Under IPython, TensorFlow would print placements among the program's output and not into the log.
    pywrap.TFE_Py_EnableInteractivePythonLogging = lambda: None
    for name in ("TFE_Py_Execute", "TFE_Py_ExecuteCancelable"):
        setattr(pywrap, name, functools.partial(run, getattr(pywrap, name)))


def _after_tensorflow(tensorflow: ModuleType) -> None:
    global _runtime
    from tensorflow.python.eager.context import Context

    from opmatrix.worker.program import optimised
    from opmatrix.worker.program.errors import ErrorWatcher
    from opmatrix.worker.program.observer import ProgramObserver
    from opmatrix.worker.program.running import Running
    from opmatrix.worker.program.runtime import Runtime
    from opmatrix.worker.program.sessions import observe_sessions
    from opmatrix.worker.program.traces import ProgramTraces
    from opmatrix.worker.program.triggers import Triggers
    from opmatrix.worker.program.twin.calls import Twin
    from opmatrix.worker.startup import start_tensorflow

    journal.send(Told.READY, **start_tensorflow())
    _tell_version(tensorflow)
    # The program cannot switch the placement log off, nor lose it by making a new context.
    Context._log_device_placement = property(lambda context: True, lambda context, enable: None)
    Context.log_device_placement = Context._log_device_placement
    optimised.execute_cancelable = _execute_cancelable
    traces = ProgramTraces()
    traces.watch()
    triggers = Triggers(journal, traces, task["metal"]) if task["triggers"] else None
    observer = ProgramObserver(journal, traces, triggers, _native_log())
    running = Running(journal) if task["is_exposed"] else None
    runtime = _runtime = Runtime(journal, traces, observer, triggers, running)
    observe_sessions(observer)
    endings.describe = ErrorWatcher(journal, traces, observer).watch()
    if task["twin"]:
        Twin(
            journal, traces, observer, runtime, running, lambda: task["is_exposed"] or _metalfix.is_whole
        ).watch()

    def begin_again() -> None:
        _divert_native_output()
        observer.begin(_native_log())

    os.register_at_fork(after_in_child=begin_again)
    _metalfix.on_mend = lambda mend, is_ours: None if is_aside() else runtime.on_mend(mend, is_ours)
    _metalfix.keep_the_program_going()

"""Starts when TensorFlow has been imported, and runs a program for `python -m metalfix`."""

from __future__ import annotations

import builtins
import importlib
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from typing import Any

from opmatrix.fix.source.children import _pass_on_to_children
from opmatrix.fix.source.hooks import _install_hooks, _installed
from opmatrix.fix.source.journal import _release, _suspensions, _switched_on
from opmatrix.fix.source.selftest import _selftest

__version__ = "VERSION"

_USAGE = """\
usage: python -m metalfix PROGRAM.py [ARGUMENTS]
       python -m metalfix -m MODULE [ARGUMENTS]
       python -m metalfix -c CODE [ARGUMENTS]
       python -m metalfix --selftest [PART OF A FAULT'S ID ...]
       python -m metalfix --version"""
_FILE = os.path.abspath(__file__)


class _AfterTensorFlow:
    """An import finder that installs the hooks as soon as the program has imported TensorFlow."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "tensorflow":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_then_install(module: Any) -> None:
            load(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                _install_hooks()

        spec.loader.exec_module = load_then_install
        return spec


def _start() -> None:
    # A project can hold several copies of this file, and only one of them may mend.
    retire_earlier = vars(sys).get("_retire_metalfix")
    if retire_earlier and retire_earlier.__globals__ is not globals():
        retire_earlier()
    vars(sys)["_retire_metalfix"] = _retire
    if _release and __name__.rpartition(".")[2] == "metalfix":
        _pass_on_to_children(_FILE)
    if "tensorflow" in sys.modules:
        _install_hooks()
    else:
        sys.meta_path.insert(0, _AfterTensorFlow())


def _retire() -> None:
    _suspensions.append(None)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _AfterTensorFlow)]
    for owner, name, original, hook in _installed:
        if getattr(owner, name) is hook:
            setattr(owner, name, original)


def _main(arguments: list[str]) -> None:
    first = arguments[0] if arguments else "-"
    if first == "--selftest":
        sys.exit(_selftest(_FILE, __version__, arguments[1:]))
    elif first in ("--version", "--help", "-h"):
        print(f"metalfix {__version__}" if first == "--version" else _USAGE)
    elif first.startswith("-") and not (first in ("-m", "-c") and arguments[1:]):
        sys.exit(_USAGE)
    elif not first.startswith("-") and not os.path.exists(first):
        sys.exit(f"metalfix: there is no file {first}")
    else:
        try:
            _run_as_main(first, arguments[1:])
        except Exception as error:
            trace: Any = error.__traceback__
            while trace and trace.tb_frame.f_globals is globals():
                trace = trace.tb_next
            sys.excepthook(type(error), error.with_traceback(trace), trace)
            sys.exit(1)


def _run_as_main(first: str, others: list[str]) -> None:
    """The program gets a `__main__` of its own, which stays for its late threads and its exit handlers."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    # Python runs a module, a folder or an archive through this function too.
    run_module = vars(runpy)["_run_module_as_main"]
    is_option, program = first.startswith("-"), os.path.abspath(first)
    sys.argv = [first, *others[is_option:]]
    if not is_option and pkgutil.get_importer(program) is not None:
        sys.path[0] = program
        run_module("__main__", alter_argv=False)
        return
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = {"-m": os.getcwd(), "-c": ""}.get(first, os.path.dirname(os.path.realpath(program)))
    if first == "-m":
        run_module(others[0])
    elif first == "-c":
        exec(compile(others[0], "<string>", "exec", dont_inherit=True), vars(main))
    else:
        loader = importlib.machinery.SourceFileLoader("__main__", program)
        vars(main).update(__file__=program, __loader__=loader, __cached__=None)
        exec(compile(loader.get_data(program), program, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    # The mends belong to a module of their own, which the program can import and whose classes pickle.
    _spec = globals().get("__spec__")
    importlib.import_module(_spec.name if _spec else os.path.basename(_FILE)[:-3])._main(sys.argv[1:])
elif _switched_on and (_release or sys.platform == "darwin"):
    _start()

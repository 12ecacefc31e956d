"""Runs the cells of a notebook through IPython, as Jupyter's "Run All" does."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from opmatrix.worker.program import endings, start


class _Compiler(CachingCompiler):  # type: ignore[misc]
    cell_name = ""

    def get_code_name(self, *_: Any, **__: Any) -> str:
        return self.cell_name

    def format_code_name(self, name: str) -> None:
        return None


class _Shell(InteractiveShell):  # type: ignore[misc]
    # IPython reports success for a cell whose error was shown under %%capture.
    error: BaseException | None = None

    def showtraceback(self, *arguments: Any, **keywords: Any) -> None:
        self.error = self.error or sys.exc_info()[1]
        super().showtraceback(*arguments, **keywords)

    def transform_cell(self, raw_cell: str) -> str:
        """IPython drops the empty lines at the start, and findings should have Jupyter's line numbers."""
        empty_lines = raw_cell[: len(raw_cell) - len(raw_cell.lstrip())].count("\n")
        return "\n" * empty_lines + str(super().transform_cell(raw_cell))

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """A plot must not open a window and wait."""
        return None, "agg"

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def init_virtualenv(self) -> None:
        pass


def run_notebook() -> None:
    settings = Config(
        HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor", "xmode": "Plain"}
    )
    shell = _Shell.instance(config=settings, compiler_class=_Compiler, ipython_dir=start.journal.folder)
    warnings.filterwarnings("ignore", ".*pickleshare")
    # Jupyter's kernel adds these to IPython's own.
    for name in ("clear", "autosave"):
        shell.register_magic_function(lambda line: None, magic_name=name)
    for name, source in start.task["cells"]:
        shell.compile.cell_name = name
        result = shell.run_cell(source, store_history=True)
        if error := shell.error or result.error_before_exec or result.error_in_exec:
            if not isinstance(error, KeyboardInterrupt):
                endings.report(error, endings.Ended.PROCESS)
            sys.exit(1)

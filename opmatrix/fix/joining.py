"""Joins the records of the faults and the modules in `source/` into the text of metalfix.py."""

from __future__ import annotations

import ast
import functools
import hashlib
from importlib import metadata
from pathlib import Path

_PACKAGES = Path(__file__).parents[2]
_LAST_MODULE = "opmatrix.fix.source.start"
_RULE = "# " + "-" * 100
# The file's last line starts so, and ends with the hash of all that comes before it.
SEAL = "# `opmatrix fix` replaces this file only while the text above has this SHA-256: "


def version() -> str:
    return metadata.version("opmatrix")


@functools.cache
def metalfix_source() -> str:
    imports: set[str] = set()
    sections: dict[str, str] = {}
    _add_section(_LAST_MODULE, sections, imports)
    ordered = sorted(imports, key=lambda line: (line.startswith("from "), line))
    heading = _text_of("opmatrix.fix.source.__init__")
    start = "\n".join([heading, "from __future__ import annotations", "", *ordered])
    text = "\n\n".join([start, *sections.values()]).replace('"VERSION"', f'"{version()}"') + "\n\n"
    return f"{text}{SEAL}{text_hash(text)}\n"


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _text_of(module: str) -> str:
    return _PACKAGES.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


def _add_section(name: str, sections: dict[str, str], imports: set[str]) -> None:
    """A module's code under its docstring as a heading, after those of ours that it imports."""
    text = _text_of(name)
    module = ast.parse(text)
    last = module.body[0]
    for statement in module.body[1:]:
        if isinstance(statement, ast.Import):
            imports.add(f"import {statement.names[0].name}")
        elif not isinstance(statement, ast.ImportFrom):
            break
        elif (origin := str(statement.module)).startswith("opmatrix."):
            if origin not in sections:
                _add_section(origin, sections, imports)
        elif origin != "__future__":
            imports.update(f"from {origin} import {alias.name}" for alias in statement.names)
        last = statement
    heading = [f"# {line}".rstrip() for line in str(ast.get_docstring(module)).splitlines()]
    code = "\n".join(text.splitlines()[last.end_lineno :]).strip()
    sections[name] = "\n".join(["", _RULE, *heading, _RULE, "", code])

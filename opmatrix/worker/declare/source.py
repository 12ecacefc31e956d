"""Gather the source that a build function needs, as it is written, to be hashed and shown on its own."""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import io
import re
import sys
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opmatrix.worker import api
from opmatrix.worker.declare.loader import CATALOGUE_PACKAGE, PACKAGE_PREFIX

_IMPORT_LINE = re.compile(r"^(?:import|from) \S.*\n?", re.MULTILINE)
_RELATIVE_IMPORT = re.compile(r"^\s*from \.", re.MULTILINE)
_ABSENT = 'class Absent(Exception):\n    """This TensorFlow lacks the API."""'


@dataclass(frozen=True)
class ModuleSource:
    lines: list[str]
    package: str
    # The top-level statements that bind or may change each name.
    bindings: dict[str, list[ast.stmt]]
    statements: list[ast.stmt]


class Excerpt:
    """Imports and definitions, each after those that it uses."""

    def __init__(self) -> None:
        self.imports: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        # The module that defines each name.
        self.defined: dict[str, str] = {}
        # False if it imports a probe file inside a function, or if two files give one name two meanings.
        self.stands_alone = True
        self._seen: set[tuple[str, str]] = set()

    def add_source(self, source: str, module_name: str) -> None:
        """Add generated source, and the names that it takes from the probe module that wrote it."""
        self.imports.update(dict.fromkeys(line.strip() for line in _IMPORT_LINE.findall(source)))
        if module_name.startswith(PACKAGE_PREFIX):
            tree = ast.parse(source)
            own = set(_bound_names(tree))
            for name in _used_names(tree):
                if name not in own:
                    self.add_name(module_name, name)
        self.definitions[_IMPORT_LINE.sub("", source).strip()] = None

    def add_name(self, module_name: str, name: str) -> None:
        """Add what binds `name` at the top of a module, and all that this uses."""
        if (module_name, name) in self._seen:
            return
        self._seen.add((module_name, name))
        module = parsed(module_name)
        if name not in module.bindings:
            self._add_from_star_import(module, name)
        for statement in module.bindings.get(name, ()):
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._add_import(module, statement, name)
                continue
            if name in _bound_names(statement):
                self.stands_alone &= self.defined.setdefault(name, module_name) == module_name
            self._add_definition(module_name, statement)

    def add_expression(self, module_name: str, expression: str) -> None:
        for name in _used_names(ast.parse(f"({expression})")):
            self.add_name(module_name, name)

    def _add_from_star_import(self, module: ModuleSource, name: str) -> None:
        for statement in module.bindings.get("*", ()):
            if isinstance(statement, ast.ImportFrom):
                origin = _origin(module, statement)
                if statement.level and hasattr(sys.modules.get(origin), name):
                    self.add_name(origin, name)
                elif hasattr(sys.modules.get(origin), name):
                    self.imports[f"from {origin} import {name}"] = None

    def _add_import(self, module: ModuleSource, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        alias = next(alias for alias in statement.names if _bound_by(alias) == name)
        if isinstance(statement, ast.Import):
            self.imports[f"import {ast.unparse(alias)}"] = None
        elif statement.level:
            self.add_name(_origin(module, statement), alias.name)
            if alias.asname:
                self.definitions[f"{alias.asname} = {alias.name}"] = None
        elif alias.name == "Absent":
            self.definitions[_ABSENT] = None
        else:
            self.imports[f"from {statement.module} import {ast.unparse(alias)}"] = None

    def _add_definition(self, module_name: str, statement: ast.stmt) -> None:
        module = parsed(module_name)
        text, names = _text_and_names(module_name, statement)
        self.stands_alone &= not _RELATIVE_IMPORT.search(text)
        for name in names:
            if sibling := _sibling_module(module, name):
                # The excerpt is flat, so `helpers.thing` becomes `thing`.
                for attribute in re.findall(rf"(?<![\w.]){name}\.(\w+)", text):
                    self.add_name(sibling, attribute)
                text = re.sub(rf"(?<![\w.]){name}\.(?=\w)", "", text)
            else:
                self.add_name(module_name, name)
        self.definitions[text] = None


def is_top_level(function: object) -> bool:
    """Whether an excerpt can hold this function: it is a `def` at the top of a probe module."""
    return (
        inspect.isfunction(function)
        and function.__module__.startswith(PACKAGE_PREFIX)
        and function.__qualname__ in parsed(function.__module__).bindings
    )


@functools.cache
def parsed(module_name: str) -> ModuleSource:
    module = sys.modules.get(module_name) or importlib.import_module(module_name)
    file = getattr(module, "__file__", None)
    text = _decoded(Path(file).read_bytes()) if file and file.endswith(".py") else ""
    statements = ast.parse(text).body
    bindings: dict[str, list[ast.stmt]] = {}
    for statement in statements:
        names = list(_bound_names(statement))
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
        if not _only_defines(statement) and api.declaring_lines.get(module_name, set()).isdisjoint(lines):
            names += [name for name in _used_names(statement) if name in bindings]
        for name in dict.fromkeys(names):
            bindings.setdefault(name, []).append(statement)
    return ModuleSource(text.split("\n"), module.__package__ or "", bindings, statements)


def _decoded(source: bytes) -> str:
    """As Python imports it: by its BOM or coding line, with any line ends, and with any bytes in comments."""
    lines = (line.decode(errors="replace").encode() for line in source.splitlines(keepends=True))
    encoding, _ = tokenize.detect_encoding(lambda: next(lines, b""))
    return io.TextIOWrapper(io.BytesIO(source), encoding, errors="replace").read()


@functools.cache
def _text_and_names(module_name: str, statement: ast.stmt) -> tuple[str, tuple[str, ...]]:
    """A statement without its `@probe` and annotations, and the top-level names that it then needs."""
    decorators = [node for node in getattr(statement, "decorator_list", ()) if called_name(node) != "probe"]
    lines = parsed(module_name).lines[statement.lineno - 1 : statement.end_lineno]
    text = _without_annotations("\n".join(lines))
    if module_name.startswith(CATALOGUE_PACKAGE):
        text = _without_guards(text)
    text = "\n".join([*(f"@{ast.unparse(node)}" for node in decorators), text])
    tree = ast.parse(text)
    return text, tuple(dict.fromkeys(_used_names(tree)))


def _without_annotations(text: str) -> str:
    data = text.encode()
    starts = [0, *(match.end() for match in re.finditer(b"\n", data))]
    nodes: list[Any] = list(ast.walk(ast.parse(text)))
    # A dataclass finds its fields by their annotations.
    fields = [each for node in nodes if isinstance(node, ast.ClassDef) for each in node.body]
    found = [
        getattr(node, "returns", None) or getattr(node, "annotation", None)
        for node in nodes
        if not isinstance(node, ast.AnnAssign) or (node.value and node not in fields)
    ]
    spans = [
        (starts[each.lineno - 1] + each.col_offset, starts[each.end_lineno - 1] + each.end_col_offset)
        for each in filter(None, found)
    ]
    for start, end in sorted(spans, reverse=True):
        before = re.sub(rb"\s*(:|->)\s*\Z", b"", data[:start], count=1)
        is_parameter = before.count(b"(") > before.count(b")")
        data = before + (re.sub(rb"\A = ", b"=", data[end:]) if is_parameter else data[end:])
    return re.sub(r" +# type: ignore.*", "", data.decode())


def _without_guards(text: str) -> str:
    """The catalogue's `require_...` calls only decide whether a case applies. They are no part of a test."""
    return re.sub(r"(?m)^( +if .*:\n)? +require_\w+\(.*\)\n", "", text)


def called_name(node: ast.AST) -> str:
    """Such as "probe" for `api.probe(...)`."""
    return ast.unparse(node.func).split(".")[-1] if isinstance(node, ast.Call) else ""


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        parts = (node for target in targets for node in ast.walk(target))
        return not any(isinstance(node, (ast.Attribute, ast.Subscript)) for node in parts)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom))


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.split(".")[0]


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _bound_by(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    # A top-level loop declares probes; its variables are not definitions.
    elif not isinstance(node, (ast.For, ast.comprehension, ast.Expr)):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _used_names(node: ast.AST) -> Iterator[str]:
    """Names that are evaluated, leaving out the node's own decorators and locals."""
    local = set()
    if isinstance(node, ast.FunctionDef):
        local = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        local |= {name for statement in node.body for name in _bound_names(statement)}
        local -= {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}
        # Defaults are evaluated outside.
        local -= {name.id for name in ast.walk(node.args) if isinstance(name, ast.Name)}
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        if field != "decorator_list":
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    nested = [*getattr(child, "decorator_list", ()), child]
                    yield from (name for part in nested for name in _used_names(part) if name not in local)


def _origin(module: ModuleSource, statement: ast.ImportFrom) -> str:
    return importlib.util.resolve_name("." * statement.level + (statement.module or ""), module.package)


def _sibling_module(module: ModuleSource, name: str) -> str | None:
    """The probe module that `from . import name` binds, if it is one."""
    for statement in module.bindings.get(name, ()):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            alias = next(alias for alias in statement.names if _bound_by(alias) == name)
            if (sibling := f"{_origin(module, statement)}.{alias.name}") in sys.modules:
                return sibling
    return None

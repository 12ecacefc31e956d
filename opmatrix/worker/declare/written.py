"""Tell what a user's probe files spell out, which may be stored, from what they compute, such as a token."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from opmatrix.worker.api import Probe, Variant
from opmatrix.worker.declare.loader import CATALOGUE_PACKAGE, BrokenProbeFile
from opmatrix.worker.declare.source import called_name, parsed

_NAMES_A_SECRET = re.compile(r"TOKEN|SECRET|KEY$|PASSW|CREDENTIAL", re.IGNORECASE)
# Shorter text would be found by chance in TensorFlow's own messages.
_SHORTEST_SECRET = 6
_DEEPEST_LITERAL = 12


def is_own(module: str) -> bool:
    return not module.startswith(CATALOGUE_PACKAGE)


def literal_params(variant: Variant, module: str) -> str | None:
    """The parameters as a literal, if each of their values is written somewhere in the probe's files."""
    params = dict(variant.params)
    literals = _literals(module) if is_own(module) else None
    for leaf in _leaves(params):
        if type(leaf) not in (type(None), bool, int, float, complex, str, bytes):
            return None
        if literals is not None and leaf not in literals and not (_is_number(leaf) and -leaf in literals):
            return None
    return repr(params)


def params_expression(probe_id: str, variant: Variant, module: str) -> str | None:
    """What stands after `params=`, if one statement spells out the probe's id and the variant's name."""
    source, found = parsed(module), []
    for statement in source.statements:
        roots = [statement] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", ())
        for nodes in (list(ast.walk(root)) for root in roots):
            if any(getattr(node, "value", None) == probe_id for node in nodes):
                found += [params for node in nodes if (params := _params_of(node, variant.name))]
    return ast.get_source_segment("\n".join(source.lines), found[0]) if len(found) == 1 else None


def private_texts(probe: Probe, module: str) -> list[str]:
    """What must be taken out of the messages of a user's probe, longest first."""
    top_level = [value for name, value in vars(sys.modules[module]).items() if not name.startswith("__")]
    computed = _leaves([*top_level, *(dict(variant.params) for variant in probe.variants)])
    texts = {*_from_environment(module).values(), *(each for each in computed if _is_private(each, module))}
    return sorted(texts - {variant.name for variant in probe.variants}, key=len, reverse=True)


def refuse_private_names(probe: Probe, module: str) -> None:
    """Ids, names and advice are published as they are."""
    published = [probe.id, probe.excuse, *probe.apis, *probe.ordinary_apis]
    for variant in probe.variants:
        published += [variant.name, variant.workaround, *variant.dtypes, *variant.mends]
    for name, value in _from_environment(module).items() if is_own(module) else ():
        if any(value in str(text) for text in published):
            raise BrokenProbeFile(
                f"a probe's id, variant or advice holds the value of ${name}, which would be published; "
                "write the name out in the file"
            )


def _params_of(node: Any, variant: str) -> ast.expr | None:
    positions = {"probe": ("id", "name"), "Variant": ("name", "build", "params")}.get(called_name(node))
    if positions is None:
        return None
    given = {**dict(zip(positions, node.args)), **{keyword.arg: keyword.value for keyword in node.keywords}}
    name = given.get("name") or given.get("variant") or ast.Constant("default")
    return given.get("params") if getattr(name, "value", None) == variant else None


def _from_environment(module: str) -> dict[str, str]:
    literals = _literals(module)
    return {
        name: value
        for name, value in os.environ.items()
        if (name in literals or _NAMES_A_SECRET.search(name)) and _is_private(value, module)
    }


def _is_private(value: object, module: str) -> bool:
    # The store shortens paths itself, and must see them whole.
    return (
        isinstance(value, str)
        and len(value) >= _SHORTEST_SECRET
        and not os.path.exists(value)
        and value not in _literals(module)
    )


@functools.cache
def _literals(module: str) -> frozenset[object]:
    """The constants and keywords of a probe module, and of the loaded modules of its folder."""
    package = module.partition(".")[0]
    modules = [name for name in sys.modules if name.startswith(f"{package}.")]
    nodes = [node for name in modules for each in parsed(name).statements for node in ast.walk(each)]
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return frozenset([None, *constants, *(node.arg for node in nodes if isinstance(node, ast.keyword))])


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth < _DEEPEST_LITERAL and type(value) in (list, tuple, dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item, depth + 1)
    else:
        yield value


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))

"""The dtypes that TensorFlow's op definitions allow, which tell a live registration from a dead one."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

from opmatrix.wheels.links import minor_of
from opmatrix.wheels.tables import DATA, Kernel, version_key

# Run by a stack's Python. For each op named, its type attributes and their allowed dtypes (none: any).
DUMP_SCRIPT = """
import json, sys
import tensorflow as tf
from tensorflow.python.framework import op_def_registry
definitions = filter(None, map(op_def_registry.get, sys.argv[1:]))
print(json.dumps({
    op.name: {a.name: list(a.allowed_values.list.type) for a in op.attr if a.type in ("type", "list(type)")}
    for op in definitions
}))
"""


def why_dead(kernel: Kernel, tensorflow: str | None = None) -> str | None:
    """Why no node can ever match `kernel` in that TensorFlow (by default the newest on record).

    None if one can, and also for an op whose definition is not on record, such as the plugin's own.
    """
    attributes = _definitions(tensorflow).get(kernel.op)
    if attributes is None:
        return None
    for name, dtype in kernel.constraints.items():
        if name not in attributes:
            return f"{kernel.op} has no attribute {name}"
        if attributes[name] and dtype not in attributes[name].split():
            return f"{kernel.op} does not allow {name}={dtype}"
    return None


@functools.cache
def _definitions(tensorflow: str | None) -> Mapping[str, Mapping[str, str]]:
    """The record holds, for each op, the versions at which its definition changed."""
    wanted = version_key(minor_of(tensorflow) if tensorflow else "999")
    definitions = {}
    for op, history in _document()["ops"].items():
        for since, attributes in history.items():
            if version_key(since) <= wanted:
                definitions[op] = attributes
    return definitions


@functools.cache
def _document() -> Any:
    return json.loads((DATA / "op_types.json").read_bytes())

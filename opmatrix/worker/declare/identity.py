"""Whether two results are of the same test: a hash of one variant's own source and parameters.

Its dtypes and modes are left out, since each case names its own.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from opmatrix.worker.api import Variant
from opmatrix.worker.declare.loader import PACKAGE_PREFIX
from opmatrix.worker.declare.source import Excerpt, is_top_level
from opmatrix.worker.declare.written import literal_params, params_expression

_DEEPEST_VALUE = 8


def hash_of_test(probe_id: str, declarations: Sequence[Variant], module: str) -> str:
    """`declarations` share one name, and differ in their dtypes or modes."""
    content = sorted({repr(_content(probe_id, variant, module)) for variant in declarations})
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def _content(probe_id: str, variant: Variant, module: str) -> list[object]:
    excerpt = Excerpt()
    # A computed value counts as it is written, so that a new token makes no new test.
    params: object = literal_params(variant, module)
    if params is None and (params := params_expression(probe_id, variant, module)):
        excerpt.add_expression(module, params)
    params = params or _described(dict(variant.params), excerpt)
    code = variant.source or _described([variant.build, variant.reference], excerpt)
    options = [variant.judge, variant.self_driven, variant.timed, variant.leak_steps]
    return [code, params, *options, *excerpt.imports, *excerpt.definitions]


def _described(value: Any, excerpt: Excerpt, depth: int = 0) -> object:
    """What stays the same from run to run. The source of functions goes into `excerpt`."""
    if is_top_level(value):
        excerpt.add_name(value.__module__, value.__name__)
        return value.__name__
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        return value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value) and value.__module__.startswith(PACKAGE_PREFIX):
        value = _parts_of_closure(value, excerpt)
    elif callable(value) and hasattr(value, "__name__"):
        return value.__name__
    if isinstance(value, (list, tuple, dict)) and depth < _DEEPEST_VALUE:
        items = value.items() if isinstance(value, dict) else value
        return [_described(item, excerpt, depth + 1) for item in items]
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _parts_of_closure(function: Any, excerpt: Excerpt) -> list[object]:
    parts: list[object] = [function.__defaults__, function.__kwdefaults__]
    # A function that `exec` made has no source, and a cell may still be empty.
    with contextlib.suppress(OSError, ValueError):
        parts.append(source := inspect.getsource(function))
        for name in re.findall(r"(?<![\w.])\w+", source):
            excerpt.add_name(function.__module__, name)
        parts += [cell.cell_contents for cell in function.__closure__ or ()]
    return parts

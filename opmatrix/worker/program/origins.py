"""Finds the user's line behind an op, and the layer, loss, metric or optimizer that it belongs to."""

from __future__ import annotations

import functools
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

Frames = Iterable[tuple[FrameType, int]]

_BOOKKEEPING = re.compile(r"initializer|init_ops|check_ops|seed_generator|summary_ops")
_MACHINERY = re.compile(
    r"(tensorflow|keras|tf_keras|_?pytest|pluggy|xdist|execnet|absl|numpy|wrapt|IPython|decorator)\b"
)
_OURS = os.path.dirname(os.path.dirname(__file__))
# The methods through which Keras objects do their work, also as AutoGraph renames them.
_OWNING_METHODS = frozenset(
    prefix + name
    for name in ("__call__", "update_state", "result", "apply_gradients", "apply")
    for prefix in ("", "tf__")
)
# In order of precedence: in Keras 2 a metric is also a layer.
_OWNER_CLASSES = {
    "metric": {"Metric"},
    "loss": {"Loss"},
    "optimizer": {"Optimizer", "OptimizerV2", "BaseOptimizer", "_BaseOptimizer"},
    "model": {"Model"},
    "layer": {"Layer"},
}
_projects: tuple[str, ...] = ()
_on_use: Callable[[str, str], object]


class Origin(NamedTuple):
    # The user's line, as path:line.
    where: str | None = None
    # The Keras object at work, such as "layer dense_2 (Dense)".
    owner: str | None = None
    # The owner without the number that Keras adds to a name, and the line's function as path:name.
    # Both stay the same when lines move.
    anchor: str | None = None
    function: str | None = None
    # Initialisers, asserts, input pipelines and the like are not reported as fallbacks.
    is_bookkeeping: bool = False

    def fields(self) -> dict[str, str | None]:
        return {"where": self.where, "owner": self.owner, "anchor": self.anchor, "function": self.function}


class _File(Enum):
    USERS = auto()
    LIBRARY = auto()
    MACHINERY = auto()
    BOOKKEEPING = auto()
    GENERATED = auto()


def configure(projects: Sequence[str], on_use: Callable[[str, str], object]) -> None:
    """`projects` are the installed files and folders that hold the user's own code.

    `on_use` hears the role and the class of each Keras object that is found at work.
    """
    global _projects, _on_use
    _projects, _on_use = tuple(projects), on_use


@functools.cache
def _kind_of_file(filename: str) -> _File:
    if re.search(r"/(__autograph_generated_file|tmp)\w{8}\.py$", filename):
        return _File.GENERATED
    if filename.startswith(_OURS) or filename.endswith("/metalfix.py"):
        return _File.MACHINERY
    if filename.startswith(_projects):
        return _File.USERS
    _, installed, inner = filename.rpartition("site-packages/")
    if installed and not _MACHINERY.match(inner):
        return _File.LIBRARY
    if installed:
        return _File.BOOKKEEPING if _BOOKKEEPING.search(inner) else _File.MACHINERY
    tools = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
    return _File.MACHINERY if filename.startswith(tools) else _File.USERS


def running_frames() -> Iterator[tuple[FrameType, int]]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def running_origin() -> Origin:
    return origin_among(running_frames())


def is_called_by_metalfix() -> bool:
    """It tries some kernels on its own inputs, to learn whether they are faulty."""
    files = (frame.f_code.co_filename for frame, _ in running_frames())
    caller = next((one for one in files if not (one.startswith(_OURS) or "/tensorflow/python/" in one)), "")
    return caller.endswith("/metalfix.py")


def origin_among(frames: Frames) -> Origin:
    """`frames` starts with the innermost. Without a line of the user's, a library's line stands in."""
    line = library_line = owner = None
    is_bookkeeping = False
    for frame, number in frames:
        code = frame.f_code
        if owner is None and code.co_name in _OWNING_METHODS:
            owner = _owner(frame.f_locals.get("self"), inside_users_code=line is not None)
            is_bookkeeping |= _is_called_from_the_cpu(frame)
        if line is None:
            place, kind = (code.co_filename, number, code.co_name), _kind_of_file(code.co_filename)
            if kind is _File.GENERATED and (source := _source_map().get(place[:2])):
                place, kind = source, _kind_of_file(source[0])
            if kind is _File.USERS:
                line = place
            elif kind is _File.LIBRARY:
                library_line = library_line or place
            elif kind is _File.BOOKKEEPING:
                is_bookkeeping = True
        if line and owner:
            break
    line = line or library_line
    where, function = (f"{line[0]}:{line[1]}", f"{line[0]}:{line[2]}") if line else (None, None)
    name, anchor = owner or (None, None)
    return Origin(where, name, anchor, function, is_bookkeeping)


def _is_called_from_the_cpu(frame: FrameType) -> bool:
    """Whether TensorFlow calls back into Python here on the CPU, as tf.data does for a generator."""
    is_callback = frame.f_code.co_filename.endswith("tensorflow/python/ops/script_ops.py")
    return is_callback and "GPU" not in str(frame.f_locals.get("device"))


def _source_map() -> Any:
    """From the lines that AutoGraph generated to their source."""
    stacks = sys.modules["tensorflow.python.util.tf_stack"]._source_mapper_stacks
    return stacks[threading.get_ident()][-1].get_effective_source_map()


@functools.lru_cache(maxsize=1024)
def _role(kind: type) -> str | None:
    bases = {base.__name__ for base in kind.__mro__ if _MACHINERY.match(base.__module__.split(".")[0] + "/")}
    return next((role for role, names in _OWNER_CLASSES.items() if names & bases), None)


def _owner(instance: Any, inside_users_code: bool) -> tuple[str, str] | None:
    kind: type = type(instance)
    role = _role(kind)
    # A line says more than the name of the whole model.
    if role is None or (role == "model" and inside_users_code):
        return None
    _on_use(role, kind.__name__)
    name = kind.__name__ if role == "optimizer" else str(getattr(instance, "name", None) or kind.__name__)
    described = f"{role} {name} ({kind.__name__})" if role == "layer" else f"{role} {name}"
    # Keras numbers names in the order in which objects are made.
    return described, f"{role} {re.sub(r'_[0-9]+$', '', name)}"


def public_function(frames: Frames) -> str | None:
    """The function of Keras or TensorFlow that the user's line called, such as keras.ops.slice_update."""
    found = None
    for frame, _ in frames:
        if _kind_of_file(frame.f_code.co_filename) in (_File.USERS, _File.GENERATED):
            break
        function = frame.f_globals.get(frame.f_code.co_name)
        if path := getattr(function, "_api_export_path", None):
            found = path if isinstance(path, str) else path[0]
        elif names := getattr(function, "_tf_api_names", None):
            found = f"tf.{names[0]}"
    return found

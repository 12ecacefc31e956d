"""Describes an op to the predicates of the known faults, and remembers the launches that they ask for."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from opmatrix.faults.known import FAULTS, by_kernel
from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending
from opmatrix.fix.source.journal import _release, _switched_on
from opmatrix.fix.source.kernels import _attributes, _definition, _Module, tf

_variables: Any = _Module("tensorflow.python.ops.resource_variable_ops")

# Reading a larger tensor would cost more than the mend that it might spare.
_MOST_VALUES = 256
_MOST_REMEMBERED = 500

# By a fault's id, the launches that were left to its kernels. None once that is no longer known.
_remembered: dict[str, dict[str, Launch] | None] = {fault.id: {} for fault in FAULTS if fault.remembers}
_remembering = threading.RLock()


def _kind_of(fault: Fault) -> str:
    if fault.mend is Mending.PASS_OFF:
        return "fusion"
    return "wrong-value" if fault.severity == "silent" else "refused-input"


def _is_to_be_mended(fault: Fault) -> bool:
    return fault.mend is not Mending.NONE and fault.may_affect(_release) and _kind_of(fault) in _switched_on


_PASS_FAULTS = [fault for fault in FAULTS if fault.mend is Mending.PASS_OFF and _is_to_be_mended(fault)]


@functools.lru_cache(maxsize=None)
def _faults_of(op: str) -> list[Fault]:
    return [fault for fault in by_kernel(op) if _is_to_be_mended(fault) and fault not in _PASS_FAULTS]


class _Values(dict):  # type: ignore[type-arg]
    """Reads an input only when a predicate asks for it. Its keys are the positions that were asked for."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._tensors = tensors

    def get(self, place: Any, default: Any = None) -> Any:
        if place not in self:
            self[place] = _known_value(self._tensors[place]) if place < len(self._tensors) else None
        return self[place]


def _known_value(tensor: Any) -> list[Any] | None:
    size = tensor.shape.num_elements()
    if tensor.dtype == tf.resource or size is None or size > _MOST_VALUES:
        return None
    if hasattr(tensor, "numpy"):
        value = tensor.numpy()
    elif tensor.graph.building_function:
        value = tf.get_static_value(tensor)
    else:
        # In a Session's graph, get_static_value would forbid the program to feed the tensor.
        value = tf.make_ndarray(tensor.op.get_attr("value")) if tensor.op.type == "Const" else None
    return None if value is None else list(value.reshape(-1).tolist())


def _known_shape(tensor: Any) -> tuple[int | None, ...] | None:
    """For a variable's handle, the shape of the variable."""
    shape = tensor.shape
    if tensor.dtype == tf.resource:
        contents = getattr(_variables.get_eager_safe_handle_data(tensor), "shape_and_type", None)
        shape = tf.TensorShape(contents[0].shape if contents else None)
    return None if shape.rank is None else tuple(shape.as_list())


def _plain_attributes(node: Any) -> dict[str, Any]:
    readers: dict[str, Callable[[Any], Any]] = {
        "int": lambda value: value.i,
        "float": lambda value: value.f,
        "bool": lambda value: value.b,
        "string": lambda value: value.s.decode(errors="replace"),
        "type": lambda value: tf.as_dtype(value.type).name if value.type else None,
        "list(int)": lambda value: list(value.list.i),
        "list(float)": lambda value: list(value.list.f),
    }
    values = _attributes(node)
    known = [attribute for attribute in _definition(node.op).attr if attribute.type in readers]
    return {attribute.name: readers[attribute.type](values[attribute.name]) for attribute in known}


def _launch(node: Any, tensors: Sequence[Any]) -> Launch:
    """`tensors` are the op's inputs, eager or traced. There are none if its graph is gone."""
    return Launch(node.op, _plain_attributes(node), tuple(map(_known_shape, tensors)), _Values(tensors))


def _fault_to_mend(launch: Launch, minds_open_errors: bool = False) -> tuple[Fault, bool | None] | None:
    """The fault that the launch may meet, and whether it surely does. None leaves it to Apple's kernel.

    A fault that ends in an error is no danger while its trigger is open, so the op can stay on the GPU.
    """
    faults = _faults_of(launch.op)
    with _remembering:
        verdicts = [
            (fault, _with_its_past(launch, fault).meets(fault.mend_when or fault.when)) for fault in faults
        ]
        for fault, holds in sorted(verdicts, key=lambda verdict: not verdict[1]):
            if holds or (holds is None and (minds_open_errors or fault.severity == "silent")):
                return fault, holds
        for fault in faults:
            _remember(launch, fault)
    return None


def _is_safe_unless_empty(launch: Launch) -> bool:
    filled = dataclasses.replace(launch, is_filled=True)
    silent = [fault for fault in _faults_of(launch.op) if fault.severity == "silent"]
    return all(filled.meets(fault.mend_when or fault.when) is False for fault in silent)


def _with_its_past(launch: Launch, fault: Fault) -> Launch:
    past = _remembered.get(fault.id)
    # A node runs many times, perhaps with other shapes, so it is part of its own past.
    return launch if past is None else dataclasses.replace(launch, earlier=[launch, *past.values()])


def _remember(launch: Launch, fault: Fault) -> None:
    past = _remembered.get(fault.id)
    if past is not None:
        kept = dataclasses.replace(launch, values=dict(launch.values))
        past[repr(kept)] = kept
        if len(past) > _MOST_REMEMBERED:
            _remembered[fault.id] = None


def _forget_the_past() -> None:
    """Kernels have run that metalfix did not see, so their caches may hold anything."""
    with _remembering:
        _remembered.update(dict.fromkeys(_remembered))

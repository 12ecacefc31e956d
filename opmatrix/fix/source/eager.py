"""What an eager op or a call of a function needs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any, cast

from opmatrix.fix.source.functions import _Call, _mended_replacement, _plan, _planning
from opmatrix.fix.source.kernels import _definition, _eager, _is_cpu, _Module, tf
from opmatrix.fix.source.launches import _Values
from opmatrix.fix.source.library import _EAGER_LIBRARY
from opmatrix.fix.source.remedies import _Examination, _Remedy, _Site
from opmatrix.fix.source.tracing import _trials

_op_library: Any = _Module("tensorflow.python.framework.op_def_library")

_MOST_EAGER_CALLS = 10000
_RESOURCE = 20  # TensorFlow's number for that dtype.
_PLAIN_TYPES = {bool, int, float, bytes, type(None)}
_NOT_EXAMINED = object()

# For each kind of call: the inputs whose values its predicates read, and its remedy for those values.
_inputs_read: dict[tuple[Any, ...], tuple[int, ...]] = {}
_eager_remedies: dict[tuple[Any, ...], Any] = {}
# The outlines of the calls that are known to need nothing, and so can take TensorFlow's fast path.
_harmless: set[Any] = set()


class _Waiting(threading.local):
    """By op, the outline of the call that this thread has just sent to the slow path."""

    def __init__(self) -> None:
        self.outlines: dict[str, Any] = {}


_waiting = _Waiting()


def _outline(values: Sequence[Any]) -> tuple[Any, ...]:
    """All that a remedy depends on in the arguments of the fast path, apart from the values of tensors."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        # Half of the arguments are the names of attributes.
        if kind is str:
            parts.append(value)
        elif kind.__name__ == "EagerTensor":
            dtype = value._datatype_enum()
            parts.append(value._id if dtype == _RESOURCE else (dtype, value._shape_tuple()))
        elif kind in _PLAIN_TYPES or kind.__name__ == "DType":
            parts += (kind, value)
        elif kind is list or kind is tuple:
            parts.append(_outline(value))
        else:
            # An array or a variable. Anything else raises, and takes the slow path.
            parts.append((value.dtype, tuple(value.shape)))
    return tuple(parts)


def _is_known_to_be_harmless(arguments: tuple[Any, ...]) -> bool:
    op = arguments[1]
    try:
        outline = (op, arguments[0].device_name, _outline(arguments[3:]))
        if outline in _harmless:
            return True
    except (AttributeError, TypeError, ValueError):
        outline = None
    _waiting.outlines[op] = outline
    return False


def _eager_remedy(op: str, device: str, inputs: Any, attributes: Any) -> _Remedy | None:
    outline = _waiting.outlines.pop(op, None)
    site = _Site(_is_cpu(device), any(_on_gpu(inputs)), is_eager=True)
    call, values = (op, repr(attributes), site, _outline(inputs)), _Values(inputs)
    if len(_eager_remedies) + len(_harmless) >= _MOST_EAGER_CALLS:
        for cache in (_eager_remedies, _inputs_read, _harmless):
            cache.clear()
    read = _inputs_read.get(call, ())
    key = (call, repr([(place, values.get(place)) for place in read]))
    remedy = _eager_remedies.get(key, _NOT_EXAMINED)
    if remedy is _NOT_EXAMINED:
        remedy, asked = _examine_eager_op(op, site, inputs, attributes)
        _inputs_read[call] = read = tuple(sorted({*read, *asked}))
        _eager_remedies[call, repr([(place, values.get(place)) for place in read])] = remedy
    if outline and not (remedy or read):
        _harmless.add(outline)
    return cast("_Remedy | None", remedy)


def _examine_eager_op(op: str, site: _Site, inputs: Any, attributes: Any) -> tuple[_Remedy | None, list[int]]:
    """The remedy, and the positions of the inputs whose values decided it."""
    with _planning:
        examination = _Examination(_eager_node(op, attributes), site, inputs)
        remedy = examination.remedy()
        if remedy and remedy.function:
            remedy = remedy._replace(function=_mended_replacement(_EAGER_LIBRARY, remedy.function))
        return remedy, list(examination.launch.values)


def _eager_node(op: str, attributes: Any) -> Any:
    node = tf.compat.v1.NodeDef(op=op)
    given = dict(zip(attributes[::2], attributes[1::2])) if attributes else {}
    for attribute in _definition(op).attr:
        name = attribute.name
        if attribute.type == "shape":
            # The slow path has its own way to write one.
            node.attr[name].shape.CopyFrom(tf.TensorShape(given.get(name)).as_proto())
        elif given.get(name) is not None:
            node.attr[name].CopyFrom(_op_library.value_to_attr_value(given[name], attribute.type, name))
    return node


def _function_to_run(name: str, device: str, inputs: Sequence[Any]) -> str:
    if name not in _EAGER_LIBRARY.plans and (name in _trials or not _eager.context().has_function(name)):
        return name
    # If nothing is needed with every resource on the GPU, there is no need to ask where they are.
    call = _Call(_is_cpu(device))
    plan = _plan(_EAGER_LIBRARY, name, call)
    is_empty = any(0 in inputs[place]._shape_tuple() for place in plan.open_arguments)
    if plan.resources or is_empty:
        places = _on_gpu([inputs[place] for place in plan.resources]) or None
        plan = _plan(_EAGER_LIBRARY, name, call._replace(gpu_resources=places, has_empty_argument=is_empty))
    return plan.applied()


def _on_gpu(inputs: Sequence[Any]) -> tuple[bool, ...]:
    """Whether each resource among the inputs is on the GPU."""
    return tuple(["GPU" in tensor.device for tensor in inputs if tensor._datatype_enum() == _RESOURCE])


@functools.lru_cache(maxsize=None)
def _function_attributes(op: str) -> frozenset[str]:
    attributes = getattr(_definition(op), "attr", ())
    return frozenset(attribute.name for attribute in attributes if "func" in attribute.type)


def _with_mended_functions(op: str, device: str, inputs: Any, attributes: Any) -> tuple[Any, ...]:
    """For an op that is given functions, such as those of tf.data."""
    call = _Call(_is_cpu(device) or "Dataset" in op, _on_gpu(inputs))

    def mended_function(function: Any) -> Any:
        if isinstance(function, (list, tuple)):
            return [mended_function(each) for each in function]
        name = tf.compat.as_str(getattr(function, "name", function) or "")
        if name and _eager.context().has_function(name):
            copy = _plan(_EAGER_LIBRARY, name, call).applied()
            return function if copy == name else copy
        return function

    changed = list(attributes)
    for place in range(0, len(changed), 2):
        if changed[place] in _function_attributes(op):
            changed[place + 1] = mended_function(changed[place + 1])
    return tuple(changed)

"""An op with its attributes as Python values, whether it was called eagerly or is a node of a graph."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from opmatrix.worker.observe.registry import gpu_kernel, is_host_kernel, main_dtype, op_definition, types_of
from opmatrix.worker.observe.traces import attributes_by_name

CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_MOST_EAGER_OPERATIONS = 4096
_eager_operations: dict[tuple[str, str], Operation] = {}


class Operation:
    """Every attribute is present, but for those that name functions."""

    def __init__(self, op: str, attributes: Mapping[str, Any]) -> None:
        self.op, self.attributes = op, attributes
        self.types = types_of(op, attributes.get)

    @classmethod
    def of_node(cls, node: Any) -> Operation:
        """From a NodeDef. Saved models leave out the attributes that have their default."""
        values = {
            attr.name: _decoded(attr.type, node.attr.get(attr.name, attr.default_value))
            for attr in op_definition(node.op).attr
            if "func" not in attr.type
        }
        return cls(node.op, values)

    @classmethod
    def of_call(cls, op: str, flat_attributes: Sequence[Any] | None) -> Operation:
        key = (op, repr(flat_attributes))
        if (known := _eager_operations.get(key)) is None:
            given = attributes_by_name(flat_attributes)
            values = {
                attr.name: _decoded(attr.type, attr.default_value)
                if given.get(attr.name) is None
                else _normalised(attr.type, given[attr.name])
                for attr in op_definition(op).attr
                if "func" not in attr.type
            }
            if len(_eager_operations) > _MOST_EAGER_OPERATIONS:
                _eager_operations.clear()
            known = _eager_operations[key] = cls(op, values)
        return known

    def with_attributes(self, **changed: Any) -> Operation:
        return Operation(self.op, {**self.attributes, **changed})

    @property
    def definition(self) -> Any:
        return op_definition(self.op)

    @property
    def dtype(self) -> str | None:
        return main_dtype(self.types)

    @functools.cached_property
    def computes_on_gpu(self) -> bool:
        return gpu_kernel(self.op, self.types) is not None and not is_host_kernel(self.op, self.types)

    @functools.cached_property
    def plain_attributes(self) -> dict[str, Any]:
        """As the predicates of faults read them."""
        return {name: _plain(value) for name, value in self.attributes.items()}

    @functools.cached_property
    def inputs(self) -> list[tuple[str, Any]]:
        """The argument and the dtype of each input tensor."""
        return list(self._tensors(self.definition.input_arg))

    @functools.cached_property
    def outputs(self) -> list[tuple[str, Any]]:
        return list(self._tensors(self.definition.output_arg))

    def run(self, inputs: Sequence[Any], device: str) -> list[Any]:
        """No gradient is recorded, and no op callback hears of it."""
        flat = tuple(part for attribute in self.attributes.items() for part in attribute)
        handle = context.context()._handle
        outputs = pywrap_tfe.TFE_Py_Execute(handle, device, self.op, list(inputs), flat, len(self.outputs))
        return list(outputs or ())

    def _tensors(self, arguments: Any) -> Iterator[tuple[str, Any]]:
        for argument in arguments:
            if argument.type_list_attr:
                dtypes = self.attributes[argument.type_list_attr]
            else:
                dtype = self.attributes[argument.type_attr] if argument.type_attr else argument.type
                dtypes = [dtype] * (self.attributes[argument.number_attr] if argument.number_attr else 1)
            yield from ((argument.name, tf.as_dtype(dtype)) for dtype in dtypes)


def variable_dtype(handle: Any) -> Any:
    """None for another resource, such as an iterator or a table."""
    contents = getattr(getattr(handle, "_handle_data", None), "shape_and_type", [])
    return tf.as_dtype(contents[0].dtype) if len(contents) == 1 else None


def read_variable(handle: Any) -> Any:
    """Its value on the CPU, or None if it has none yet."""
    try:
        (value,) = Operation("ReadVariableOp", {"dtype": variable_dtype(handle)}).run([handle], handle.device)
    except Exception:
        return None
    return copied_to_cpu(value)


def copied_to_cpu(tensor: Any) -> Any:
    return tensor if tensor.backing_device == tensor.device == CPU else tensor._copy_to_device(CPU)


def array_of(tensor: Any) -> Any:
    """Without a copy, for a tensor on the CPU."""
    return np.asarray(tensor._numpy())


def _decoded(kind: str, value: Any) -> Any:
    """From an AttrValue. An attribute that has neither a value nor a default gives None."""
    if kind.startswith("list("):
        item = kind[5:-1]
        return [_item(item, one) for one in getattr(value.list, _FIELDS.get(item, item))]
    return _item(kind, getattr(value, _FIELDS.get(kind, kind))) if value.WhichOneof("value") else None


def _item(kind: str, value: Any) -> Any:
    if kind == "shape":
        return None if value.unknown_rank else [None if dim.size < 0 else dim.size for dim in value.dim]
    return tf.as_dtype(value) if kind == "type" else value


def _normalised(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return [_normalised(kind[5:-1], one) for one in value]
    return tf.as_dtype(value) if kind == "type" else tf.compat.as_bytes(value) if kind == "string" else value


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.name if isinstance(value, tf.DType) else value

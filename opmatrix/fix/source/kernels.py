"""TensorFlow's modules, and what its live registries say about an op."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import Any


class _Module:
    """Imports a module at its first use, so that a program can still set TensorFlow's variables."""

    def __init__(self, name: str) -> None:
        self._module_name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._module_name), attribute)


tf: Any = _Module("tensorflow")
_eager: Any = _Module("tensorflow.python.eager.context")
_kernel_registry: Any = _Module("tensorflow.python.framework.kernels")
_op_registry: Any = _Module("tensorflow.python.framework.op_def_registry")

_CPU = "/device:CPU:0"
# Marks a node that is to run as it stands, such as the original op inside its own replacement.
_SETTLED = "_metalfix_settled"


def _is_cpu(device: str) -> bool:
    return "CPU" in device.upper()


def _definition(op: str) -> Any:
    """The op's OpDef, or None for the name of a function."""
    return _op_registry.get(op)


@functools.lru_cache(maxsize=None)
def _kernels(op: str, device: str) -> list[dict[str, set[int]]]:
    """For each of the op's kernels on the CPU or the GPU, the dtypes that it allows for each attribute."""
    return [
        {rule.name: set(rule.allowed_values.list.type) for rule in kernel.constraint}
        for kernel in _kernel_registry.get_registered_kernels_for_op(op).kernel
        if kernel.device_type in (device, "DEFAULT") and not kernel.label
    ]


def _has_kernel(op: str, device: str, **dtypes: int) -> bool:
    return any(
        all(dtype in allowed.get(name, {dtype}) for name, dtype in dtypes.items())
        for allowed in _kernels(op, device)
    )


def _has_float32_kernel(op: str) -> bool:
    float32 = tf.float32.as_datatype_enum
    return _has_kernel(op, "GPU", T=float32, dtype=float32)


def _runs_on(node: Any, device: str) -> bool:
    dtypes = {name: value.type for name, value in _attributes(node).items() if value.type}
    return _has_kernel(node.op, device, **dtypes)


def _attributes(node: Any) -> dict[str, Any]:
    """The attributes that the node's op defines. Saved models leave out those that have their default."""
    return {
        attribute.name: node.attr.get(attribute.name, attribute.default_value)
        for attribute in _definition(node.op).attr
    }


def _argument_dtypes(argument: Any, node: Any) -> list[int]:
    """The dtype of each tensor in one of the node's inputs or outputs, which may be a list."""
    attributes = _attributes(node)
    if argument.type_list_attr:
        return list(attributes[argument.type_list_attr].list.type)
    count: int = attributes[argument.number_attr].i if argument.number_attr else 1
    return [argument.type or attributes[argument.type_attr].type] * count


def _flat_dtypes(arguments: Any, node: Any) -> list[int]:
    return [dtype for argument in arguments for dtype in _argument_dtypes(argument, node)]


def _main_dtype(node: Any) -> int:
    """The dtype that the node computes in, or 0."""
    return next((node.attr[name].type for name in ("T", "dtype") if name in node.attr), 0)


def _dtype_name(node: Any) -> str:
    return str(tf.as_dtype(_main_dtype(node)).name) if _main_dtype(node) else ""


def _is_metal(gpus: Any) -> bool:
    details = map(tf.config.experimental.get_device_details, gpus)
    return any(gpu.get("device_name") == "METAL" for gpu in details)


def _function_references(node: Any) -> Iterator[Any]:
    for attribute in _definition(node.op).attr if _definition(node.op) else ():
        if attribute.type.endswith(("func", "func)")) and attribute.name in node.attr:
            value = node.attr[attribute.name]
            yield from (function for function in (value.func, *value.list.func) if function.name)


def _callees(node: Any) -> list[str]:
    """The names of the functions that a node calls."""
    return [function.name for function in _function_references(node)] if _definition(node.op) else [node.op]

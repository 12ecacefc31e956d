"""What this TensorFlow says about an op: its arguments, its dtypes and whether it has a gradient."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry, ops

DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "complex64", "bool")
FLOATS = DTYPES[:4]
HANDLES = ("resource", "variant")


@dataclass(frozen=True)
class Signature:
    definition: Any
    # The keywords of tf.raw_ops, which renames some arguments of the OpDef.
    keywords: tuple[str, ...]
    # The OpDef's inputs, in order, by keyword.
    inputs: dict[str, Any]
    # Each type attr, with the dtypes that it allows; none means any.
    type_attrs: dict[str, tuple[str, ...]]

    @property
    def main_attr(self) -> str | None:
        """The type attr that a case's dtype stands for, unless an entry names another."""
        usual = ("dtype", "T", "element_dtype", "value_dtype", "Tvalues", "Treal")
        return next((name for name in (*usual, *self.type_attrs) if name in self.type_attrs), None)

    @property
    def uses_references(self) -> bool:
        return any(arg.is_ref for arg in (*self.definition.input_arg, *self.definition.output_arg))

    def dtypes(self, attr: str | None) -> tuple[str, ...]:
        """The catalogue's dtypes that `attr` allows; failing those, one of the op's own."""
        if attr is None:
            arguments = (*self.definition.input_arg, *self.definition.output_arg)
            own = [tf.as_dtype(arg.type).name for arg in arguments if arg.type]
            return (next((name for name in own if name not in HANDLES), "float32"),)
        allowed = self.type_attrs[attr] or DTYPES
        return tuple(name for name in DTYPES if name in allowed) or allowed[:1]

    def usual_dtype(self, arg: Any) -> str | None:
        """The dtype of an input that does not follow the case's; None if anything goes."""
        if arg.type:
            return str(tf.as_dtype(arg.type).name)
        if not arg.type_attr:
            return None
        default = next(attr for attr in self.definition.attr if attr.name == arg.type_attr).default_value
        if default.type:
            return str(tf.as_dtype(default.type).name)
        allowed = self.type_attrs[arg.type_attr]
        return next((name for name in ("float32", "int32", *allowed) if name in allowed), None)


@functools.cache
def signature(op: str) -> Signature | None:
    """None if this TensorFlow has no such op."""
    function, definition = getattr(tf.raw_ops, op, None), op_def_registry.get(op)
    if function is None or definition is None:
        return None
    wrapped = inspect.unwrap(function).__code__
    keywords = wrapped.co_varnames[: wrapped.co_argcount]
    inputs = {
        arg.name if arg.name in keywords else keywords[position]: arg
        for position, arg in enumerate(definition.input_arg)
    }
    type_attrs = {
        attr.name: tuple(tf.as_dtype(allowed).name for allowed in attr.allowed_values.list.type)
        for attr in definition.attr
        if attr.type in ("type", "list(type)")
    }
    return Signature(definition, keywords, inputs, type_attrs)


def raw_ops() -> list[str]:
    return [name for name in dir(tf.raw_ops) if op_def_registry.get(name) is not None]


def retirement(op: str) -> str | None:
    """TensorFlow's own explanation, if it refuses to run `op` any more."""
    deprecation = op_def_registry.get(op).deprecation
    return str(deprecation.explanation) if 0 < deprecation.version <= tf.version.GRAPH_DEF_VERSION else None


def has_gradient(op: str) -> bool:
    try:
        return ops._gradient_registry.lookup(op) is not None
    except LookupError:
        return False


def has_onednn_twin(op: str) -> bool:
    return any(op_def_registry.get(f"{prefix}{op}") is not None for prefix in ("_Mkl", "_MklNative"))

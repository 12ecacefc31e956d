"""The messages that the stand-in and the emulator exchange. standin/source/emulation/ is the other end."""

from __future__ import annotations

import functools
import json
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opmatrix.emulator.errors import Gap
from opmatrix.emulator.tensorflow_api import NUMPY_TYPES, DataType, Output, Shape, Variable, data_type
from opmatrix.worker.observe.op_rules import main_type_attribute

Fields = Sequence[bytes]

# The first number of a tensor in a request: which variable it is, times 4, plus these flags.
_SOLE_OWNER, _COPIES_ON_READ = 1, 2

_ATTRIBUTE_READERS: Mapping[str, Callable[[Any], Any]] = {
    "bool": bool,
    "int": int,
    "float": lambda bits: struct.unpack("<f", struct.pack("<I", bits))[0],
    "string": lambda text: text.encode("latin-1"),
    "type": DataType,
    "shape": lambda dims: Shape(None if dims is None else tuple(dims)),
}


class Connection:
    """A message is a list of byte strings: their number, the size of each, then their bytes."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")

    def receive(self) -> list[bytes]:
        """Raises EOFError once TensorFlow's process has ended."""
        (count,) = struct.unpack("<Q", self._read(8))
        return [self._read(size) for size in struct.unpack(f"<{count}Q", self._read(8 * count))]

    def send(self, fields: Fields) -> None:
        sizes = struct.pack(f"<{len(fields) + 1}Q", len(fields), *map(len, fields))
        self._socket.sendall(b"".join([sizes, *fields]))

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise EOFError
        return data


class Node(NamedTuple):
    """An op with its attributes, and the argument that each of its tensors belongs to."""

    op: str
    # Each attribute's name, its type as the op defines it, and its value as JSON had it.
    typed_attributes: Sequence[tuple[str, str, Any]]
    input_names: Sequence[str]
    outputs: Sequence[Output]

    def attributes(self) -> dict[str, Any]:
        return {name: _attribute(kind, value) for name, kind, value in self.typed_attributes}

    def attribute_texts(self) -> dict[str, str]:
        return {name: _attribute_text(kind, value) for name, kind, value in self.typed_attributes}

    def dtype(self) -> str | None:
        types = {name: value for name, kind, value in self.typed_attributes if kind == "type"}
        name = main_type_attribute(types)
        return _type_name(types[name]) if name else None


@functools.lru_cache(maxsize=4096)
def read_node(text: bytes) -> Node:
    op, attributes, inputs, outputs = json.loads(text)
    return Node(op, attributes, inputs, [Output(name, dtype) for name, dtype in outputs])


def read_tensors(fields: Fields) -> list[Any]:
    """Each is an array, a Variable, or None. Inputs that name one variable give one Variable."""
    variables: dict[int, Variable] = {}
    tensors = []
    for header, data in zip(fields[::2], fields[1::2]):
        first, *layout = struct.unpack(f"<{len(header) // 8}q", header)
        if layout and layout[0] not in NUMPY_TYPES:
            raise Gap(f"tensors of {_type_name(layout[0])}")
        value = np.frombuffer(data, NUMPY_TYPES[layout[0]]).reshape(layout[1:]) if layout else None
        if number := first >> 2:
            variable = Variable(value, number < 0, not first & _SOLE_OWNER, bool(first & _COPIES_ON_READ))
            value = variables.setdefault(number, variable)
        tensors.append(value)
    return tensors


def read_forwardable(fields: Fields) -> set[int]:
    """The positions of the inputs whose buffers TensorFlow would let an output take over."""
    firsts = (struct.unpack_from("<q", header)[0] for header in fields[::2])
    return {position for position, first in enumerate(firsts) if first == _SOLE_OWNER}


def tensor_fields(value: Any, first: int) -> list[bytes]:
    """For a reply. `Returned` in encoding.h says what the first number means."""
    layout = () if value is None else (data_type(value.dtype), *value.shape)
    header = struct.pack(f"<{len(layout) + 1}q", first, *layout)
    return [header, b"" if value is None else value.tobytes()]


def _attribute(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return [_attribute(kind[5:-1], item) for item in value]
    if kind not in _ATTRIBUTE_READERS:
        raise Gap(f"attributes of type {kind}")
    return _ATTRIBUTE_READERS[kind](value)


def _attribute_text(kind: str, value: Any) -> str:
    if kind.startswith("list("):
        return f"[{', '.join(_attribute_text(kind[5:-1], item) for item in value)}]"
    if kind == "type":
        return _type_name(value)
    return str(np.float32(_attribute(kind, value)) if kind == "float" else value)


def _type_name(number: int) -> str:
    return NUMPY_TYPES[number].name if number in NUMPY_TYPES else f"TF_DataType {number}"

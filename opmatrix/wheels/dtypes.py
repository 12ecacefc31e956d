"""TensorFlow's DataType numbers, spelled as in Python."""

from __future__ import annotations

DTYPE_NAMES = dict(
    enumerate(
        (
            "float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64", "int64", "bool",
            "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16", "complex128", "float16",
            "resource", "variant", "uint32", "uint64", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz",
            "float8_e4m3b11fnuz", "float8_e5m2fnuz", "int4", "uint4", "int2", "uint2",
        ),
        start=1,
    )
)  # fmt: skip
DTYPE_NUMBERS = {name: number for number, name in DTYPE_NAMES.items()}

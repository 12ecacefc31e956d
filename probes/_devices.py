"""Putting part of a probe on the CPU, as workarounds do."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf


def cpu_if(wanted: bool) -> Any:
    # Not `tf.device(None)`, which would also leave an enclosing device scope.
    return tf.device("/CPU:0") if wanted else contextlib.nullcontext()

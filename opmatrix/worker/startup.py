"""Start TensorFlow, and say what this process really loaded."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import importlib.metadata
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from opmatrix.worker.observe.emulator import greet_emulator

_ALLOCATIONS_PER_COLLECTION = 20_000


def start_tensorflow() -> dict[str, Any]:
    """Import TensorFlow with placement logging on; return the facts that evidence is derived from."""
    # Placement is logged at INFO, and the level is read once.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
    # Importing and tracing trigger many collections, and each full one would walk TensorFlow's own objects.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    import tensorflow as tf

    gc.freeze()
    tf.debugging.set_log_device_placement(True)
    gpus = tf.config.list_physical_devices("GPU")
    return {
        "event": "ready",
        # Not the platform module, which a simulation makes answer as on a Mac.
        "system": sys.platform,
        "machine": os.uname().machine,
        "packages": _packages(),
        "gpus": [tf.config.experimental.get_device_details(gpu).get("device_name", "") for gpu in gpus],
        "plugins": _loaded_plugins(),
        "emulator": greet_emulator(),
        "variables": {name: value for name, value in os.environ.items() if name.startswith("OPMATRIX_")},
    }


def _packages() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if name := metadata["Name"]:
            versions.setdefault(re.sub(r"[-_.]+", "-", name).lower(), metadata["Version"])
    return dict(sorted(versions.items()))


def _loaded_plugins() -> list[dict[str, str]]:
    libraries = {path.resolve() for entry in sys.path for path in Path(entry).glob("tensorflow-plugins/*")}
    return [
        {"path": str(path), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        for path in sorted(libraries)
        if path.is_file() and _is_loaded(path)
    ]


def _is_loaded(library: Path) -> bool:
    try:
        ctypes.CDLL(str(library), mode=os.RTLD_NOLOAD | os.RTLD_LOCAL)
    except OSError:
        return False
    return True

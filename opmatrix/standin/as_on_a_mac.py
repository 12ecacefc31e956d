"""Makes `platform` answer as on Apple silicon. Imported at start-up by every Python under the stand-in.

Keras, and users' programs, choose optimizers and XLA by these answers. Code that must find Linux
libraries still hears the truth: the standard library, installers, and packages with native code.
"""

from __future__ import annotations

import functools
import os
import platform
import sys
from collections.abc import Callable

_ANSWERS = {"system": "Darwin", "processor": "arm", "machine": "arm64"}
_INSTALLERS = {"pip", "packaging", "setuptools", "pkg_resources", "wheel", "distutils"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@functools.cache
def _needs_the_truth(package: str) -> bool:
    module = sys.modules.get(package)
    if package in _INSTALLERS or (getattr(module, "__file__", None) or "").startswith(_STANDARD_LIBRARY):
        return True
    folders = getattr(module, "__path__", ())
    files = (name for folder in folders for _, _, names in os.walk(folder) for name in names)
    return any(name.endswith(".so") or ".so." in name for name in files)


def _answering(answer: str, truth: Callable[[], str]) -> Callable[[], str]:
    @functools.wraps(truth)
    def ask() -> str:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return truth() if _needs_the_truth(caller.partition(".")[0]) else answer

    return ask


# Python reads a virtual environment's .pth files twice.
@functools.cache
def install() -> None:
    for question, answer in _ANSWERS.items():
        setattr(platform, question, _answering(answer, getattr(platform, question)))

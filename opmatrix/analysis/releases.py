"""The order of releases, stacks and macOS versions."""

from __future__ import annotations

import re
from functools import cache

from opmatrix.stacks.catalog import all_stacks


@cache
def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version))


@cache
def release_order(name: str) -> tuple[tuple[int, ...], bool, tuple[tuple[int, ...], ...], str]:
    """Sorts releases and stack ids oldest first. One release's stacks go by TensorFlow and then Keras."""
    release, _, suffix = name.partition("-")
    known = next(((stack.tensorflow, stack.keras) for stack in all_stacks() if stack.id == name), ())
    return version_numbers(release), not known, tuple(map(version_numbers, known)), suffix

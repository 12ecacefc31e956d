"""Where each page lives. These paths are permanent, and safe as file names and as URLs without quoting."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from opmatrix.model import FAMILIES

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}")
# One stack's name has no capitals and no run of dots, so that "a...b" names exactly one pair.
_PLAIN_STACK = re.compile(r"[0-9]+(?:[.-][a-z0-9]+){0,7}")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)


def probe_paths(eldest_first: Iterable[str]) -> dict[str, str]:
    """Each probe's page. macOS ignores case, so of ids that differ only in it the eldest keeps its name."""
    paths = {}
    taken = set()
    for probe in eldest_first:
        family, _, name = probe.partition("/")
        if family not in FAMILIES:
            paths[probe] = f"other/{_fingerprinted(probe)}.html"
        elif probe.lower() in taken or not _PLAIN_NAME.fullmatch(name) or _WINDOWS_DEVICE.fullmatch(name):
            paths[probe] = f"{family}/{_fingerprinted(probe, shown=name)}.html"
        else:
            paths[probe] = f"{probe}.html"
            taken.add(probe.lower())
    return paths


def stack_slug(stack: str) -> str:
    return stack if len(stack) <= 40 and _PLAIN_STACK.fullmatch(stack) else _fingerprinted(stack)


def release_path(stack: str) -> str:
    return f"releases/{stack_slug(stack)}.html"


def comparison_path(older: str, newer: str) -> str:
    return f"compare/{stack_slug(older)}...{stack_slug(newer)}.html"


def _fingerprinted(identity: str, shown: str | None = None) -> str:
    """No plain name holds a tilde, so these never clash with one."""
    readable = "-".join(re.findall(r"[A-Za-z0-9_]+", identity if shown is None else shown))[:40]
    digest = hashlib.sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()[:16]
    return f"{readable or 'x'}~{digest}"

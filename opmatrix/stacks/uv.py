"""Runs uv, with the user's index settings and the system's certificates."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from opmatrix.errors import EnvironmentBroken
from opmatrix.paths import cache_dir

_FROM_PIP = {
    "PIP_INDEX_URL": "UV_DEFAULT_INDEX",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_CERT": "SSL_CERT_FILE",
}
_LONGEST_SECONDS = 3600


class BuildFailed(EnvironmentBroken):
    """A tool failed. The message is one line; `log` is all that the tool printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def downloads_dir() -> Path:
    """uv's cache. It lies beside the environments, which link to its files instead of copying them."""
    return cache_dir() / "uv"


def run_uv(arguments: Sequence[str | Path], *, doing: str, variables: Mapping[str, str] | None = None) -> str:
    """uv's standard output. `doing` completes the error message "cannot ..."."""
    from uv import find_uv_bin

    try:
        finished = subprocess.run(
            [find_uv_bin(), "--color", "never", *map(str, arguments)],
            env={**_variables(), **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"cannot {doing}: uv did not finish in an hour") from None
    if finished.returncode:
        raise BuildFailed(f"cannot {doing}: {_cause(finished.stderr)}", finished.stderr)
    return finished.stdout


def _variables() -> dict[str, str]:
    variables = dict(os.environ)
    for pip_name, uv_name in _FROM_PIP.items():
        if variables.get(pip_name) and "UV_INDEX_URL" not in variables:
            variables.setdefault(uv_name, variables[pip_name])
    # Older and newer uv spell this differently.
    variables.setdefault("UV_NATIVE_TLS", "1")
    variables.setdefault("UV_SYSTEM_CERTS", "1")
    variables.setdefault("UV_CACHE_DIR", str(downloads_dir()))
    variables.setdefault("UV_HTTP_TIMEOUT", "120")
    return variables


def _cause(log: str) -> str:
    """uv's error and its chain of causes, on one line."""
    lines = [line.strip(" \u00d7\u2502\u251c\u2570\u2500\u25b6") for line in log.splitlines()]
    progress = ("warning:", "Using ", "Resolved ", "Download", "Prepared ")
    cause = " ".join(line for line in lines if line and not line.startswith(progress))
    return cause.removeprefix("error: ")[:600] or "uv was stopped"

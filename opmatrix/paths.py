"""Where shipped data, the cache and the default outputs live."""

from __future__ import annotations

import os
from pathlib import Path

from opmatrix.errors import EnvironmentBroken

PACKAGE = Path(__file__).resolve().parent
DEFAULT_DATABASE = Path("reports/matrix.sqlite")
DEFAULT_SITE = Path("reports/site")
# A folder of the cache.
UNPACKED_RESULTS = "unpacked-results"


def cache_dir() -> Path:
    """The folder for environments and downloads; OPMATRIX_CACHE moves it."""
    if override := os.environ.get("OPMATRIX_CACHE"):
        return Path(override).expanduser().resolve()
    from platformdirs import user_cache_path

    try:
        return user_cache_path("opmatrix")
    except RuntimeError as error:
        raise EnvironmentBroken("there is no home folder for the cache; set OPMATRIX_CACHE") from error


def shipped_probes() -> Path:
    return _shipped("probes", in_checkout="probes")


def shipped_results() -> Path:
    return _shipped("results", in_checkout="reports/results")


def _shipped(name: str, in_checkout: str) -> Path:
    installed = PACKAGE / "shipped" / name
    return installed if installed.is_dir() else PACKAGE.parent / in_checkout

"""Starts the machine's own Chromium, for the site's benchmark, screenshot and tests."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from opmatrix.errors import EnvironmentBroken

_USUAL = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    """The program that OPMATRIX_CHROMIUM names, or else one in a usual place, or else Playwright's."""
    with sync_playwright() as playwright:
        chosen = os.environ.get("OPMATRIX_CHROMIUM")
        candidates = [chosen] if chosen else [*_USUAL, playwright.chromium.executable_path]
        program = next(filter(None, map(shutil.which, candidates)), None)
        if program is None:
            raise EnvironmentBroken("no Chromium found; install it, or set OPMATRIX_CHROMIUM to its path")
        browser = playwright.chromium.launch(executable_path=program, args=[*_OFFLINE, "--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()

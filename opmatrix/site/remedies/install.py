"""What a reader installs: TensorFlow with the plugin, and opmatrix itself."""

from __future__ import annotations

import os
import re

from opmatrix.answers.install import MACS, InstallChoice, install_choice, known_pythons
from opmatrix.errors import InputError


def install_choices() -> list[InstallChoice]:
    return [install_choice(python, arch) for python in known_pythons() for arch in MACS]


def repository_address(given: str | None) -> str | None:
    """The web address of the project's repository. A GitHub workflow knows its own."""
    if given is None:
        name = os.environ.get("GITHUB_REPOSITORY")
        return f"{os.environ['GITHUB_SERVER_URL']}/{name}" if name else None
    address = given.strip().rstrip("/").removesuffix(".git")
    if not re.fullmatch(r"https?://[\w.-]+(?::\d+)?(?:/[\w.~-]+){2,}", address, re.ASCII):
        # The address is not repeated, since it may hold a password.
        raise InputError("give the repository's web address, such as https://github.com/OWNER/opmatrix")
    return address

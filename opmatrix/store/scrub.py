"""Take out of a text what identifies a person or a machine."""

from __future__ import annotations

import getpass
import os
import re
import socket
from contextlib import suppress
from functools import lru_cache

from opmatrix.paths import PACKAGE

# Accounts and machines with these names identify nobody, and TensorFlow's errors use the same words.
_COMMON_WORDS = frozenset({
    "adam", "admin", "apple", "build", "cache", "cpu", "data", "default", "dev", "device", "env", "gpu",
    "host", "keras", "lamb", "lion", "local", "localhost", "mac", "macos", "main", "max", "metal", "model",
    "node", "opmatrix", "python", "root", "runner", "tensor", "tensorflow", "test", "user", "worker",
})  # fmt: skip

_PATH_START = r"(?:(?<![\w.~>/-])|(?<=file://)|(?<=-[IL]))"
_PATH_END = r"(?![\w-]|\.\w)"
_NAME = r"""[^\s/\\"'<>:,;()\[\]]+"""
_ENVIRONMENT = re.compile(r"""(?<![\w.~>/-])~?/[^\s"':<>]{0,400}?/site-packages/""")
_HOME = re.compile(
    rf"{_PATH_START}(?:(?:/System/Volumes/Data|/Volumes/{_NAME}|/var|/mnt/\w)?/(?:Users|home)/"
    rf"(?:{_NAME}(?: [A-Z]\w{{0,30}}){{1,2}}(?=/)|{_NAME})|/root{_PATH_END})"
    rf"|\b[A-Za-z]:\\+Users\\+{_NAME}"
)
_MAC_TEMP = re.compile(r"(?:/private)?/var/folders/[\w+-]+/[\w+-]+")
_PYTEST_TEMP = re.compile(r"pytest-of-[\w.-]+")
# macOS names a machine after its owner: Annas-MacBook-Pro.local.
_MAC_NAME = re.compile(
    r"(?<![\w.-])(?:[\w.-]{1,64}@)?"
    r"(?:[\w-]{1,64}-(?:MacBook|MBP|iMac|Mac)\b[\w-]{0,64}(?:\.local)?|\w{1,64}-[\w-]{1,64}\.local\b)"
)


def scrub(text: str) -> str:
    """`text` without home folders, user names or host names. Scrubbing twice changes nothing more."""
    if not text:
        return text
    text = scrub_paths(text)
    if "/site-packages/" in text:
        text = _ENVIRONMENT.sub("<env>/site-packages/", text)
    if ".local" in text or "Mac" in text or "-MBP" in text:
        text = _MAC_NAME.sub("<host>", text)
    for name, pattern, placeholder in _own_names():
        if name in text.lower():
            text = pattern.sub(placeholder, text)
    return text


def scrub_paths(text: str) -> str:
    """The part of `scrub` that is safe for source code, where a user's name may also be a variable's."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # Lone surrogates cannot be printed.
    for folder, pattern, placeholder in _own_folders():
        if folder in text:
            text = pattern.sub(placeholder, text)
    if "Users" in text or "/home/" in text or "/root" in text:
        text = _HOME.sub("~", text)
    if "/var/folders/" in text:
        text = _MAC_TEMP.sub("<tmp>", text)
    if "pytest-of-" in text:
        text = _PYTEST_TEMP.sub("pytest-of-<user>", text)
    return text


@lru_cache(maxsize=1)
def _own_folders() -> list[tuple[str, re.Pattern[str], str]]:
    folders = {
        os.environ.get("OPMATRIX_CACHE", ""): "<cache>",
        str(PACKAGE.parent): "<opmatrix>",
        os.path.expanduser("~"): "~",
    }
    return [
        (folder, re.compile(_PATH_START + re.escape(folder) + _PATH_END), folders[folder])
        for folder in sorted(folders, key=len, reverse=True)
        if folder.startswith("/") and folder != "/"
    ]


@lru_cache(maxsize=1)
def _own_names() -> list[tuple[str, re.Pattern[str], str]]:
    host = socket.gethostname()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names[getpass.getuser()] = "<user>"
    return [
        (name.lower(), re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE), placeholder)
        for name, placeholder in names.items()
        if len(name) > 2 and name.lower() not in _COMMON_WORDS
    ]

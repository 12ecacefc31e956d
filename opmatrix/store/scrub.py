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
_NAME = r"""(?:[^\s/\\"'<>:,;()\[\]]|<user>|<host>)+"""
# A folder's name may hold spaces. Outside quotes, only the slash after it shows where it ends.
_FOLDER = rf"(?:{_NAME}/+|(?![\w.-]*\.[A-Za-z]\w* )[\w.&+-]{{1,40}}(?: [\w&+()-]{{1,40}}){{1,4}}/+)"
# A lab keeps its own probes in its fork of opmatrix.
_ROOT = r"(?:~/|<tmp>/|<opmatrix>/(?!opmatrix/|probes/)|/(?!/))"
# Python quotes a relative path in a traceback, and in the error about a file.
_RELATIVE = r"""(?:(?<=File ")|(?<=directory: '))[\w.][^\n"':<>/]{0,300}/"""
_QUOTED = r"(?:(?!(?P=quote))[^\n:<>]|<user>|<host>){1,1000}(?=(?P=quote))"
_PATH = re.compile(
    rf"""(?<=(?P<quote>["']))(?:{_ROOT}|{_RELATIVE}){_QUOTED}"""
    rf"""|(?:(?<![^\s"'`(\[{{=:,;|])|(?<=file://)|(?<=-[IL])){_ROOT}{_FOLDER}{{0,50}}{_NAME}/?"""
)
# What only the system's own files and TensorFlow's devices are named.
_NOT_PRIVATE = re.compile(
    r"/(?:AppleInternal|System/Library|Library/(?:Caches/com\.apple|Developer)|usr/(?:bin|include|lib)|dev/null)\b"
)
_FILE_NAME = re.compile(r"(?<=/)[^/]+\.[A-Za-z]\w{0,10}\.?$")
_HOME = re.compile(
    rf"{_PATH_START}(?:(?:/System/Volumes/Data|/Volumes/{_NAME}|/var|/mnt/\w)?/(?:Users|home)/"
    rf"(?:{_NAME}(?: [A-Z]\w{{0,30}}){{1,2}}(?=/)|{_NAME})|/root{_PATH_END})"
    rf"|\b[A-Za-z]:\\+Users\\+{_NAME}"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAC_TEMP = re.compile(r"(?:/private)?/var/folders/[\w+-]+/[\w+-]+")
# macOS names a machine after its owner: Annas-MacBook-Pro.local.
_MAC_NAME = re.compile(
    r"(?<![\w.-])(?:[\w.-]{1,64}@)?"
    r"(?:[\w-]{1,64}-(?:MacBook|MBP|iMac|Mac)\b[\w-]{0,64}(?:\.local)?|\w{1,64}-[\w-]{1,64}\.local\b)"
)


def scrub(text: str) -> str:
    """`text` without folder names, user names or host names. Scrubbing twice changes nothing more."""
    if not text:
        return text
    text = scrub_paths(_COLOUR.sub("", text))
    if ".local" in text or "Mac" in text or "-MBP" in text:
        text = _MAC_NAME.sub("<host>", text)
    for name, pattern, placeholder in _own_names():
        if name in text.lower():
            text = pattern.sub(placeholder, text)
    return text


def scrub_own_script(script: str) -> str:
    """A user's source without their names. A variable that held one is renamed, so that it still runs."""
    script = scrub_paths(script)
    for _, pattern, placeholder in _own_names():
        script = pattern.sub(placeholder.strip("<>").upper(), script)
    return script


def scrub_paths(text: str) -> str:
    """The part of `scrub` that is safe for the catalogue's code, where a user's name may be a function's."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # Lone surrogates cannot be printed.
    for folder, pattern, placeholder in _own_folders():
        if folder in text:
            text = pattern.sub(placeholder, text)
    if "Users" in text or "/home/" in text or "/root" in text:
        text = _HOME.sub("~", text)
    if "/var/folders/" in text:
        text = _MAC_TEMP.sub("<tmp>", text)
    return _PATH.sub(_without_folders, text) if "/" in text else text


def _without_folders(found: re.Match[str]) -> str:
    path = found[0]
    if "/site-packages/" in path:
        return "<env>" + path[path.rindex("/site-packages/") :]
    # One name after a slash is a device, such as /GPU:0, or a divisor.
    if _NOT_PRIVATE.match(path) or path.rfind("/") == 0:
        return path
    if name := _FILE_NAME.search(path):
        return path if path == f"~/{name[0]}" else f"<folder>/{name[0]}"
    return "<path>"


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
        (name.lower(), re.compile(rf"(?<![a-z]){re.escape(name)}(?![a-z])", re.IGNORECASE), placeholder)
        for name, placeholder in names.items()
        if len(name) > 2 and name.lower() not in _COMMON_WORDS
    ]

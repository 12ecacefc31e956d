"""Writes metalfix.py and its wheel, and tells whether a project's copy is the current one."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from pathlib import Path

from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.files import replacing, taking_turns
from opmatrix.fix.joining import SEAL, metalfix_source, text_hash, version
from opmatrix.text import decode

_NAME = "metalfix.py"
# opmatrix 0.1.0 wrote one text, which has no seal.
_UNSEALED = "9b1789a45b299270157c5b0d708e86bc42bbcd1f52087ebd882bc6e2745ec1a5"
# Many times the size of metalfix, in any encoding.
_MOST_BYTES = 4 << 20


def write_metalfix(folder: Path) -> Path:
    """Write metalfix.py into `folder`. It replaces only an earlier metalfix that nobody has edited."""
    path = _inside(folder, _NAME)
    with taking_turns(path.parent):
        if path.is_file() and not _is_as_written(_text(path)):
            raise InputError(_foreign(path))
        with replacing(path) as file:
            file.write(metalfix_source().encode())
    return path


def why_not_current(folder: Path) -> str | None:
    """None if the folder's metalfix.py is the one that this opmatrix writes."""
    path = _inside(folder, _NAME)
    if not path.is_file():
        return f"{path} does not exist; `opmatrix fix` writes it"
    text = _text(path)
    if text == metalfix_source():
        return None
    is_ours = _is_as_written(text)
    return f"{path} is not the current metalfix; `opmatrix fix` replaces it" if is_ours else _foreign(path)


def write_wheel(folder: Path) -> Path:
    """A wheel that holds only metalfix.py, and has no dependencies."""
    path = _inside(folder, f"metalfix-{version()}-py3-none-any.whl")
    with taking_turns(path.parent):
        if path.is_file() and not _is_wheel_as_written(path):
            raise InputError(_foreign(path))
        with replacing(path) as file:
            file.write(_wheel(metalfix_source()))
    return path


def _inside(folder: Path, name: str) -> Path:
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file; give the folder for {name}")
    return Path(folder) / name


def _foreign(path: Path) -> str:
    return f"{path} was not written by opmatrix, or was edited since; rename it, or choose another folder"


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        raise EnvironmentBroken(f"cannot read {path}: {error.strerror}") from error


def _text(path: Path) -> str:
    """Git and editors change a file's encoding and line ends without editing it."""
    return decode(_start_of(path)).replace("\r\n", "\n")


def _is_as_written(text: str) -> bool:
    body, _, seal = text.rpartition(SEAL)
    return seal.strip() == text_hash(body) or text_hash(text) == _UNSEALED


def _is_wheel_as_written(path: Path) -> bool:
    content = _start_of(path)
    try:
        source = zipfile.ZipFile(io.BytesIO(content)).read(_NAME).decode()
    except (zipfile.BadZipFile, KeyError, ValueError):
        return False
    return _is_as_written(source) and content == _wheel(source)


def _wheel(source: str) -> bytes:
    """The same source always gives the same bytes."""
    about = f"metalfix-{version()}.dist-info"
    files = {
        _NAME: source,
        f"{about}/METADATA": (
            f"Metadata-Version: 2.1\nName: metalfix\nVersion: {version()}\nLicense: MIT\n"
            "Summary: Makes TensorFlow programs give the CPU's values on Apple's tensorflow-metal plugin\n"
            "Requires-Python: >=3.8\n"
        ),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [f"{name},sha256={_wheel_hash(text)},{len(text.encode())}\n" for name, text in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, text)
    return content.getvalue()


def _wheel_hash(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")

"""The lines of a bundle: their form, and reading them from anywhere within the limits of size."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.store.encoding import Json, canonical
from opmatrix.text import decode_stream

FORMAT, VERSION = "opmatrix-bundle", 3
MB = 1 << 20
MAX_FILE = 100 * MB
MAX_UNPACKED = 512 * MB
MAX_LINE = 8 * MB


def line_of(kind: str, value: object, fields: Json) -> str:
    """The key that names the kind comes first, so that a reader can tell it without parsing the line."""
    rest = f",{canonical(fields)[1:]}" if fields else "}"
    return f'{{"{kind}":{canonical(value)}{rest}\n'


def check_header(path: Path, record: Json) -> None:
    """Like every line, the first may hold fields that this version does not know."""
    if record["format"] != FORMAT or type(record["version"]) is not int or record["version"] < 1:
        raise ValueError("its first line is not that of a bundle")
    if record["version"] > VERSION:
        raise InputError(
            f"{path} has bundle format {record['version']}, newer than this opmatrix reads ({VERSION});"
            " upgrade opmatrix"
        )


def read_lines(path: Path) -> Iterator[str]:
    """Leaves out empty lines."""
    size, unfinished = 0, ""
    for piece in _pieces(path):
        *lines, unfinished = (unfinished + piece).replace("\r", "\n").split("\n")
        # Tiny lines cost time and memory too.
        size += sum(max(len(line), 100) for line in lines)
        if size > MAX_UNPACKED or max(map(len, [*lines, unfinished])) > MAX_LINE:
            limits = f"{MAX_UNPACKED // MB} MB, with lines of at most {MAX_LINE // MB} MB"
            raise InputError(f"{path} is too large: a bundle unpacks to at most {limits}")
        yield from (line for line in lines if line.strip())


def _pieces(path: Path) -> Iterator[str]:
    try:
        if path.stat().st_size > MAX_FILE:
            raise InputError(f"{path} is too large: a bundle is at most {MAX_FILE // MB} MB")
        with path.open("rb") as file:
            start = file.peek(2)[:2]
            if not start:
                raise InputError(f"{path} is empty, not an opmatrix bundle")
            if start == b"PK":
                raise InputError(f"{path} is a zip archive; unzip it and import the bundle inside")
            # Safari unpacks what it downloads.
            plain = gzip.GzipFile(fileobj=file) if start == b"\x1f\x8b" else file
            yield from decode_stream(iter(partial(plain.read, MB), b""))
            yield "\n"
    except EOFError as error:
        raise InputError(f"{path} is cut short; copy or download it again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error})") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error

"""Read pasted output or a saved log as text, a piece at a time."""

from __future__ import annotations

import io
import json
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from opmatrix.errors import InputError
from opmatrix.text import decode, decode_stream

MEGABYTE = 1_000_000
MOST_BYTES = 500 * MEGABYTE
# A larger notebook is searched as plain text, sources included, which keeps memory bounded.
MOST_NOTEBOOK_BYTES = 20 * MEGABYTE
_PIECE_BYTES = MEGABYTE // 2
_NOT_TEXT = {
    b"\x89PNG": "an image; paste the error as text",
    b"\xff\xd8\xff": "an image; paste the error as text",
    b"%PDF-": "a PDF; paste the error as text",
    b"\x1f\x8b": "compressed; unpack it first",
    b"PK\x03\x04": "a zip archive or an office document; save the error as plain text",
}


def read_pieces(stream: BinaryIO, name: str) -> Iterator[str]:
    """Pieces that end at line ends where they can. Of a notebook, only the cells' outputs are read."""
    if _is_on_disk(stream):
        _check_size(os.fstat(stream.fileno()).st_size - stream.tell(), name)
        yield from _pieces(stream, name)
        return
    # Copying is far quicker than searching, so endless input is refused in about a second.
    with tempfile.SpooledTemporaryFile(_PIECE_BYTES * 4) as copy:
        while block := stream.read(_PIECE_BYTES):
            _check_size(copy.tell() + len(block), name)
            copy.write(block)
        copy.seek(0)
        yield from _pieces(copy, name)


def _is_on_disk(stream: BinaryIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except io.UnsupportedOperation:
        return False


def _pieces(stream: IO[bytes], name: str) -> Iterator[str]:
    head = stream.read(_PIECE_BYTES)
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"{name} is {what}")
    opening = decode(head[:4096]).lstrip()
    if opening.startswith("{") and ('"cells"' in opening or '"nbformat"' in opening):
        head += stream.read(MOST_NOTEBOOK_BYTES)
        if len(head) <= MOST_NOTEBOOK_BYTES and (outputs := _outputs(decode(head))) is not None:
            yield from outputs
            return
    unfinished = ""
    for decoded in decode_stream(_blocks(head, stream, name)):
        # UTF-16 without a byte order mark, and UTF-32, come out as ASCII with NULs between the letters.
        text = unfinished + decoded.replace("\0", "")
        end = text.rfind("\n") + 1 or len(text)
        yield text[:end]
        unfinished = text[end:]
    yield unfinished


def _blocks(block: bytes, stream: IO[bytes], name: str) -> Iterator[bytes]:
    size = 0
    while block:
        size += len(block)
        _check_size(size, name)
        yield block
        block = stream.read(_PIECE_BYTES)


def _check_size(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{name} is over the limit of {MOST_BYTES // MEGABYTE} MB; "
            "pass its end: tail -c 10000000 FILE | opmatrix explain -"
        )


def _outputs(notebook: str) -> list[str] | None:
    """None if it is not a whole notebook."""
    try:
        return [_text(output) for cell in json.loads(notebook)["cells"] for output in cell.get("outputs", ())]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _text(output: dict[str, Any]) -> str:
    stream, shown = output.get("text", ""), output.get("data", {}).get("text/plain", "")
    return "\n".join(
        ["".join(stream), "".join(shown), *output.get("traceback", ()), output.get("evalue", "")]
    )

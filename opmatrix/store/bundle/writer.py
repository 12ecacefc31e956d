"""Write a bundle: gzipped JSON Lines, the same bytes for the same results (docs/data-formats.md)."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from statistics import mode

from opmatrix.files import replacing
from opmatrix.store.bundle.lines import FORMAT, VERSION, line_of
from opmatrix.store.encoding import Json, encode_setting
from opmatrix.store.results import Results
from opmatrix.store.sharing import CLOCK_TOLERANCE
from opmatrix.store.sheet import Scripts, time_from_now
from opmatrix.store.timeline import thinned

# Compression restarts at about one probe in this many, chosen by name. A changed result then alters
# only its own stretch of the file, which git can store as a small difference.
_RESTART_EVERY = 64
# Snippets share whole functions and classes, which two blank lines set apart.
_PARAGRAPH_END = "\n\n\n"


def write_bundle(path: Path, results: Results) -> None:
    """Write the whole history of `results`."""
    with replacing(path) as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        count = 0
        for kind, value, fields in _records(results):
            if kind == "probe" and zlib.crc32(str(value).encode()) % _RESTART_EVERY == 0:
                packed.flush(zlib.Z_FULL_FLUSH)
            packed.write(line_of(kind, value, fields).encode())
            count += 1
        packed.write(line_of("end", count, {}).encode())


def believable(time: str) -> str:
    """`time`, or the present if no import would accept it."""
    return time if time <= time_from_now(CLOCK_TOLERANCE) else time_from_now()


def _records(results: Results) -> Iterator[tuple[str, object, Json]]:
    yield "format", FORMAT, {"version": VERSION}
    texts: dict[str, int] = {}
    for setting, seen in results.dated_settings():
        sheets = [sheet for history in results.histories(setting) for sheet in thinned(history)]
        # The usual last sighting is written once, so that the lines of unchanged probes stay the same.
        latest = mode(sheet.seen[-1] for sheet in sheets) if sheets else believable(seen)
        yield "setting", encode_setting(setting), {"seen": believable(seen), "latest": latest}
        for sheet in sheets:
            snippets = {}
            for variant, script in Scripts(sheet.scripts).items():
                *whole, rest = script.split(_PARAGRAPH_END)
                paragraphs = [*(paragraph + _PARAGRAPH_END for paragraph in whole), rest]
                for paragraph in paragraphs:
                    if paragraph not in texts:
                        texts[paragraph] = len(texts)
                        yield "text", paragraph, {}
                snippets[variant] = [texts[paragraph] for paragraph in paragraphs]
            fields = {
                "hash": sheet.hash,
                "seen": [None if time == latest else time for time in sheet.seen],
                "outcomes": json.loads(sheet.outcomes),
                "snippets": snippets,
                **({"sweep": sheet.part} if sheet.part else {}),
            }
            yield "probe", sheet.probe, {**fields, **sheet.facts}

"""Turn bundles, and the folders that keep them, into sheets."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.store.bundle.lines import check_header
from opmatrix.store.encoding import Json, canonical, decode_setting, stored_setting
from opmatrix.store.sheet import DatedSetting, Section, Sheet, histories, pack_scripts
from opmatrix.store.timeline import latest

SUFFIX = ".jsonl.gz"
# Says when the results of a folder's bundles were last seen, so that a quiet night rewrites no bundle.
VERIFIED = "verified.json"

_ABOUT = ("agreeing_calls", "apis", "call", "excuse", "is_own", "ordinary_apis", "tests", "workarounds")
_OUTCOMES, _SEEN = ',"outcomes":[', ',"seen":['
_DECODER = json.JSONDecoder()
_TIME = re.compile(r"(?:2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)?", re.ASCII)


def bundles_in(folder: Path) -> list[Path]:
    # macOS leaves "._name" files beside the real ones on foreign disks and in archives.
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith("."))


def read_own_folder(folder: Path) -> Iterator[Section]:
    """The bundles of a folder that `opmatrix export --by-stack` keeps."""
    from concurrent.futures import ThreadPoolExecutor

    verified, paths = read_verified(folder), bundles_in(folder)

    def unpacked_if_verified(path: Path) -> bytes:
        """Any other bundle is read line by line, within the limits of size."""
        return unpacked(path) if verified_for(path, verified) else b""

    # zlib unpacks the next bundle on another core meanwhile.
    with ThreadPoolExecutor(1) as pool:
        coming = (pool.submit(unpacked_if_verified, path) for path in paths)
        following = next(coming, None)
        for path in paths:
            present, following = following, next(coming, None)
            yield from read_bundle(path, verified, present.result if present else None)


def unpacked(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes())


def read_bundle(path: Path, verified: Json, own: Callable[[], bytes] | None = None) -> Iterator[Section]:
    """Every line is checked, unless `own` unpacks a bundle of ours whose very bytes `verified` names."""
    try:
        sightings = verified_for(path, verified)
        if own and sightings:
            lines: Iterable[str] = own().decode().split("\n")
        else:
            from opmatrix.store.bundle.checks import checked_lines

            lines = checked_lines(path)
        for number, section in enumerate(_sections(path, lines)):
            yield _seen_later(section, sightings[number]) if number < len(sightings) else section
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a bundle that this opmatrix can read ({error})") from error


def _sections(path: Path, lines: Iterable[str]) -> Iterator[Section]:
    """`lines` are in the form that opmatrix writes."""
    texts: list[str] = []
    section: Section | None = None
    usual = ""
    for line in lines:
        if line.startswith('{"probe":') and section:
            section[1].append(_sheet(line, usual, texts))
        elif line.startswith('{"text":'):
            texts.append(json.loads(line)["text"])
        elif line.startswith('{"format":'):
            check_header(path, json.loads(line))
        elif line.startswith('{"setting":'):
            if section:
                yield section
            record = json.loads(line)
            setting, usual = stored_setting(decode_setting(record["setting"])), record["latest"]
            section = DatedSetting(setting, record["seen"]), []
    if section:
        yield section


def _sheet(line: str, usual: str, texts: list[str]) -> Sheet:
    """Little of the line is parsed: its outcomes are stored as they stand, and most of the rest repeats."""
    start = line.index(_OUTCOMES)
    stop = line.index(_SEEN, start)
    head, outcomes = line[:start], line[start + len(_OUTCOMES) - 1 : stop]
    seen, _, rest = line[stop + len(_SEEN) :].partition('],"snippets":')
    snippets, end = _DECODER.raw_decode(rest)
    pieces = tuple([(variant, *map(texts.__getitem__, numbers)) for variant, numbers in snippets.items()])
    probe, part, probe_hash, about = _other_fields(head + rest[end:])
    return Sheet(probe, part, probe_hash, _times(seen, usual), outcomes, about, _scripts(pieces))


@lru_cache(maxsize=4096)
def _other_fields(text: str) -> tuple[str, str, str, str]:
    record = json.loads(text)
    about = canonical({name: record[name] for name in _ABOUT if name in record})
    return record["probe"], record.get("sweep", ""), record["hash"], about


@lru_cache(maxsize=256)
def _times(text: str, usual: str) -> tuple[str, ...]:
    return tuple(time or usual for time in json.loads(f"[{text}]"))


@lru_cache(maxsize=4096)
def _scripts(pieces: tuple[tuple[str, ...], ...]) -> bytes:
    return pack_scripts({variant: "".join(texts) for variant, *texts in pieces})


def _seen_later(section: Section, verified: Json) -> Section:
    dated, sheets = section
    times, found = {**verified["earlier"], **verified.get("later", {})}, []
    for history in histories(sheets):
        current = latest(history)
        time: str = times.get(history_name(current)) or verified["seen"]
        if time > current.seen[-1]:
            history[history.index(current)] = current._replace(seen=(*current.seen, time))
        found += history
    return dated._replace(seen=max(dated.seen, verified.get("versions", ""))), found


def history_name(sheet: Sheet) -> str:
    """What `VERIFIED` calls the sheet's history."""
    return f"{sheet.probe} {sheet.part}" if sheet.part else sheet.probe


def sha256_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def verified_for(path: Path, verified: Json) -> list[Json]:
    """The later sightings of each of the bundle's settings, unless they were noted for other bytes."""
    entry = verified.get(path.name)
    return (
        list(entry["settings"]) if entry and path.is_file() and entry.get("sha256") == sha256_of(path) else []
    )


def read_verified(folder: Path, *, if_sound: bool = False) -> Json:
    """With `if_sound`, a file of that name that is not ours is no error."""
    path = folder / VERIFIED
    try:
        verified = dict(json.loads(path.read_bytes()))
        for entry in verified.values():
            for setting in entry["settings"]:
                times = {*setting["earlier"].values(), *setting.get("later", {}).values()}
                if not all(map(_TIME.fullmatch, (*times, setting["seen"], setting.get("versions", "")))):
                    raise ValueError("a time is not in UTC, as 2026-01-31T04:05:06Z")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        if if_sound:
            return {}
        raise InputError(f"{path} is damaged ({error}); restore it or delete it") from error
    return verified

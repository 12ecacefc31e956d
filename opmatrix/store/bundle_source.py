"""Read a bundle that opmatrix wrote, parsing only the lines that are asked for."""

from __future__ import annotations

import gzip
import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.store.bundle_writer import FORMAT, VERSION
from opmatrix.store.sheet import DatedSetting, Json, LazySnippets, Place, Sheet, decode_setting
from opmatrix.store.timeline import latest

SUFFIX = ".jsonl.gz"
# Says when the results of a folder's bundles were last seen, so that a quiet night rewrites no bundle.
VERIFIED = "verified.json"

_PROBE = b'{"probe":"'
_ABOUT = ("apis", "excuse", "workarounds")


class BundleSource:
    """Bundles from other people go through `bundle_checks` first: this trusts what it is given."""

    def __init__(self, lines: Iterable[bytes], verified: Iterable[Json] = ()) -> None:
        self.settings: list[DatedSetting] = []
        self._texts: list[bytes] = []
        self._lines: dict[Place, dict[str, list[bytes]]] = {}
        self._latest: dict[Place, str] = {}
        by_probe: dict[str, list[bytes]] = {}
        for line in lines:
            if line.startswith(_PROBE):
                name = line[len(_PROBE) : line.index(b'"', len(_PROBE))].decode()
                probe = json.loads(line)["probe"] if "\\" in name else name
                by_probe.setdefault(probe, []).append(line)
            elif line.startswith(b'{"text"'):
                self._texts.append(line)
            elif line.startswith(b'{"setting"'):
                record = json.loads(line)
                setting = decode_setting(record["setting"])
                self.settings.append(DatedSetting(setting, record["seen"]))
                self._latest[Place.of(setting)] = record["latest"]
                by_probe = self._lines.setdefault(Place.of(setting), {})
        self._verified = dict(zip(self._lines, verified))

    def probe_ids(self, place: Place, mentioning: str | None = None) -> Collection[str]:
        by_probe = self._lines[place]
        if mentioning is None:
            return by_probe.keys()
        quoted = json.dumps(mentioning).encode()
        return [probe for probe, lines in by_probe.items() for line in lines if quoted in line]

    def sheets(self, place: Place, probes: Collection[str] | None) -> Iterator[Sheet]:
        by_probe = self._lines[place]
        verified = self._verified.get(place)
        for probe in by_probe if probes is None else by_probe.keys() & probes:
            sheets = [self._sheet(place, json.loads(line)) for line in by_probe[probe]]
            if verified:
                current, time = latest(sheets), verified["earlier"].get(probe, verified["seen"])
                if time > current.seen[-1]:
                    current.seen = (*current.seen, time)
            yield from sheets

    def newest_time(self) -> str:
        times = [dated.seen for dated in self.settings]
        times += [sheet.seen[-1] for place in self._lines for sheet in self.sheets(place, None)]
        return max(times, default="")

    def _sheet(self, place: Place, record: Json) -> Sheet:
        about = {name: record[name] for name in _ABOUT if name in record}
        snippets = LazySnippets(partial(_assemble, record["snippets"], self._texts))
        seen = tuple(time or self._latest[place] for time in record["seen"])
        return Sheet(place, record["probe"], record["hash"], record["outcomes"], about, snippets, seen)


def _assemble(paragraphs: dict[str, list[int]], texts: list[bytes]) -> dict[str, str]:
    return {
        variant: "".join(_text(texts[number]) for number in numbers)
        for variant, numbers in paragraphs.items()
    }


@lru_cache(maxsize=4096)
def _text(line: bytes) -> str:
    return str(json.loads(line)["text"])


def folder_sources(folder: Path) -> list[BundleSource]:
    """The bundles of a folder that `opmatrix export --by-stack` keeps."""
    verified = read_verified(folder)
    return [open_bundle(path, verified) for path in bundles_in(folder)]


def bundles_in(folder: Path) -> list[Path]:
    # macOS leaves "._name" files beside the real ones on foreign disks and in archives.
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith("."))


def open_bundle(path: Path, verified: Json) -> BundleSource:
    packed = path.read_bytes()
    try:
        lines = gzip.decompress(packed).split(b"\n")
        if json.loads(lines[0]) != {"format": FORMAT, "version": VERSION}:
            raise ValueError(f"its first line is not that of format {VERSION}")
        return BundleSource(lines, verified_for(path, packed, verified))
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a bundle that this opmatrix can read ({error})") from error


def verified_for(path: Path, packed: bytes, verified: Json) -> list[Json]:
    """The later sightings of each of the bundle's settings, unless they were noted for other bytes."""
    entry = verified.get(path.name, {})
    return list(entry["settings"]) if entry.get("sha256") == hashlib.sha256(packed).hexdigest() else []


def read_verified(folder: Path) -> Json:
    path = folder / VERIFIED
    try:
        verified = dict(json.loads(path.read_bytes()))
        for entry in verified.values():
            for setting in entry["settings"]:
                if not all(isinstance(time, str) for time in (setting["seen"], *setting["earlier"].values())):
                    raise ValueError("a time is not text")
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); restore it or delete it") from error
    return verified

"""The unit of storage: all that one probe showed in one setting, with the times at which it did."""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property, lru_cache
from typing import NamedTuple

from opmatrix.model import EVIDENCE, Case, Host, Outcome, ProbeInfo, Setting
from opmatrix.store.encoding import (
    Json,
    canonical,
    decode_workaround,
    encode_about,
    encode_outcomes,
    encode_setting,
)
from opmatrix.store.scrub import scrub_own_script, scrub_paths

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
# The part that holds how many of a sweep's calls agreed.
SWEEP_COUNTS = "sweep"


def time_from_now(offset: timedelta = timedelta()) -> str:
    return (datetime.now(timezone.utc) + offset).strftime(TIME_FORMAT)


def time_after(time: str, offset: timedelta) -> str:
    return (datetime.strptime(time, TIME_FORMAT) + offset).strftime(TIME_FORMAT)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Place(NamedTuple):
    """What identifies a setting. Its versions may be re-pinned without starting a new history."""

    stack: str
    evidence: str
    host: Host

    @classmethod
    def of(cls, setting: Setting) -> Place:
        return cls(setting.stack, setting.evidence, setting.host)


class DatedSetting(NamedTuple):
    """A setting, and when its versions were last seen."""

    setting: Setting
    seen: str

    def rank(self) -> tuple[bool, str, str]:
        """Of two for one place, the higher is kept. A stack that failed to build knows no packages."""
        return bool(self.setting.packages), self.seen, canonical(encode_setting(self.setting))


def setting_order(setting: Setting) -> tuple[object, ...]:
    """Sorts settings by release, oldest first, and within a stack by evidence, strongest first."""
    versions = (setting.metal, setting.tensorflow, setting.keras)
    numbers = [[int(number) for number in re.findall(r"\d+", version)] for version in versions]
    return (*numbers, setting.stack, EVIDENCE.index(setting.evidence), setting.host)


class Sheet(NamedTuple):
    """One state of a probe. With no hash, it says that the probe (or a stack's error) is gone.

    Most sheets are moved about unread, so their larger fields stay canonical JSON until they are needed.
    """

    probe: str
    # Empty for the probe's own cases. What a sweep adds is in other parts, each with a history of its own.
    part: str
    hash: str
    seen: tuple[str, ...]
    outcomes: str
    about: str
    # Each variant's script, compressed.
    scripts: bytes

    @property
    def state(self) -> str:
        """A digest that is equal for two sheets of a probe that differ only in details."""
        return _state(self.hash, self.outcomes)

    @property
    def facts(self) -> Json:
        """`about`, parsed. It is shared, so it must not be changed."""
        return _parsed(self.about)

    def cases(self) -> Sequence[tuple[Case, Outcome]]:
        return _cases(self.probe, self.outcomes)

    def info(self) -> ProbeInfo:
        facts = self.facts
        return ProbeInfo(
            self.probe,
            self.hash,
            apis=tuple(facts.get("apis", ())),
            excuse=facts.get("excuse"),
            workarounds=tuple(map(decode_workaround, facts.get("workarounds", ()))),
            snippets=Scripts(self.scripts),
            ordinary_apis=tuple(facts.get("ordinary_apis", ())),
            tests=facts.get("tests", {}),
            is_own=facts.get("is_own", False),
            agreeing_calls=facts.get("agreeing_calls", {}),
        )


# A setting with some of its sheets: what bundles and databases hand to each other.
Section = tuple[DatedSetting, list[Sheet]]


class Scripts(Mapping[str, str]):
    """The scripts of some sheets. They are rarely read, so they are unpacked on first use."""

    def __init__(self, *packed: bytes) -> None:
        self._packed = packed

    @cached_property
    def _scripts(self) -> dict[str, str]:
        return dict(pair for one in self._packed for pair in json.loads(zlib.decompress(one)).items())

    def __getitem__(self, variant: str) -> str:
        return self._scripts[variant]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scripts)

    def __len__(self) -> int:
        return len(self._scripts)


def pack_scripts(scripts: Mapping[str, str]) -> bytes:
    return zlib.compress(canonical(scripts).encode())


def make_sheet(info: ProbeInfo, outcomes: Iterable[tuple[Case, Outcome]], evidence: str, seen: str) -> Sheet:
    """Scrubbed, and in an order that does not depend on the caller's."""
    scrubbed = scrub_own_script if info.is_own else scrub_paths
    scripts = pack_scripts({variant: scrubbed(script) for variant, script in info.snippets.items()})
    stored = canonical(encode_outcomes(outcomes, evidence))
    # The end of a probe is the same sheet in every format.
    about = canonical(encode_about(info) if info.hash else {})
    return Sheet(info.id, "", info.hash, (seen,), stored, about, scripts)


def histories(sheets: Iterable[Sheet]) -> list[list[Sheet]]:
    """The sheets of each probe and part, in that order. Those that share a state are joined."""
    groups: dict[tuple[str, str], list[Sheet]] = {}
    for sheet in sheets:
        groups.setdefault(sheet[:2], []).append(sheet)
    return [combine(groups[key]) for key in sorted(groups)]


def combine(sheets: list[Sheet]) -> list[Sheet]:
    """Join the sheets of one history that share a state, in order of first sighting.

    No time is dropped, which is what makes merging idempotent and independent of order.
    """
    if len(sheets) <= 1:
        return sheets
    if len({sheet.hash for sheet in sheets}) == len({sheet.seen[0] for sheet in sheets}) == len(sheets):
        # Their states differ and break no tie, so their outcomes need not be read.
        return sorted(sheets, key=lambda sheet: sheet.seen[0])
    joined: dict[str, Sheet] = {}
    for sheet in sheets:
        other = joined.setdefault(sheet.state, sheet)
        if other is not sheet:
            seen = tuple(sorted({*sheet.seen, *other.seen}))
            joined[sheet.state] = max(sheet, other, key=_rank)._replace(seen=seen)
    return sorted(joined.values(), key=lambda sheet: (sheet.seen[0], sheet.state))


def essence_of(outcome: Json) -> list[object]:
    """The fields in which a change is a transition. Of the others, the latest values are kept."""
    fields = [outcome.get(name) or None for name in ("status", "reason", "culprit", "culprit_dtype", "flaky")]
    return [*fields, sorted(outcome.get("cpu_ops", ()))]


def _rank(sheet: Sheet) -> tuple[object, ...]:
    """Of two in one state, the higher gives the details. A copy without its scripts never does."""
    return sheet.seen[-1], len(sheet.scripts), sheet.outcomes, sheet.about, sheet.scripts


@lru_cache(maxsize=2048)
def _state(probe_hash: str, outcomes: str) -> str:
    essences = []
    for outcome in json.loads(outcomes):
        fields = canonical(essence_of(outcome)) + outcome.get("metalfix", {}).get("status", "")
        essences += [(case, fields) for case in outcome["cases"]]
    return digest(canonical([probe_hash, sorted(essences)]))


# Most probes have the same outcomes on many stacks, and so they are decoded and kept once.
@lru_cache(maxsize=2048)
def _cases(probe: str, outcomes: str) -> list[tuple[Case, Outcome]]:
    decoded = ((stored["cases"], Outcome.from_json(stored)) for stored in json.loads(outcomes))
    found = [(_shared_case(probe, *case), outcome) for cases, outcome in decoded for case in cases]
    return sorted(found, key=lambda pair: pair[0])


@lru_cache(maxsize=4096)
def _parsed(about: str) -> Json:
    return dict(json.loads(about))


_shared_case = lru_cache(maxsize=1 << 15)(Case)

"""The unit of storage: all that one probe showed in one setting, with the times at which it did."""

from __future__ import annotations

import hashlib
import json
import re
from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from opmatrix.model import (
    EVIDENCE,
    Case,
    Evidence,
    Host,
    KernelTrace,
    Outcome,
    ProbeInfo,
    Setting,
    Workaround,
)
from opmatrix.store.scrub import scrub, scrub_paths

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
MAX_MESSAGE = 50_000
_NAMES_A_DTYPE = re.compile(r"(?:^|-)(?:b?float|u?int|complex)\d+(?:-|$)")

Json = dict[str, Any]
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_DECODER = json.JSONDecoder()


# Every stack has the same cases, so they are kept once.
_shared_case = lru_cache(maxsize=1 << 15)(Case)


def row_key(text: str) -> str:
    """Databases hold these keys, so the same text must give the same key in every version."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def essence_of(outcome: Json) -> list[object]:
    """The fields in which a change is a transition. Of the others, the latest values are kept."""
    fields = [outcome.get(name) or None for name in ("status", "reason", "culprit", "culprit_dtype", "flaky")]
    return [*fields, sorted(outcome.get("cpu_ops", ()))]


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


@dataclass
class Sheet:
    """One state of a probe. With no hash, it says that the probe (or a stack's error) is gone."""

    place: Place
    probe: str
    hash: str
    # Each distinct outcome once, with its "cases" as [variant, dtype, mode]; empty fields are left out.
    outcomes: Sequence[Json]
    # The probe's "apis", "excuse" and "workarounds".
    about: Json
    snippets: Mapping[str, str]
    seen: tuple[str, ...]

    @cached_property
    def state(self) -> str:
        """A digest that is equal for two sheets of a probe that differ only in details."""
        essences = []
        for outcome in self.outcomes:
            fields = canonical(essence_of(outcome))
            if "metalfix" in outcome:
                fields += outcome["metalfix"]["status"]
            essences += [(case, fields) for case in outcome["cases"]]
        return row_key(canonical([self.hash, sorted(essences)]))

    def rank(self) -> tuple[str, str]:
        """Of two in one state, the higher gives the details."""
        return self.seen[-1], canonical([list(self.outcomes), self.about, dict(self.snippets)])

    def cases(self) -> Sequence[tuple[Case, Outcome]]:
        outcomes = self.outcomes
        return outcomes.cases if isinstance(outcomes, LazyOutcomes) else _cases(self.probe, outcomes)

    def info(self) -> ProbeInfo:
        workarounds = tuple(map(decode_workaround, self.about.get("workarounds", ())))
        apis = tuple(self.about.get("apis", ()))
        ordinary = tuple(self.about.get("ordinary_apis", ()))
        excuse = self.about.get("excuse")
        tests, is_own = self.about.get("tests", {}), self.about.get("is_own", False)
        return ProbeInfo(
            self.probe, self.hash, apis, excuse, workarounds, self.snippets, ordinary, tests, is_own
        )


class LazyOutcomes(UserList[Json]):
    """A sheet's outcomes, parsed on first use. `text` starts with their JSON."""

    def __init__(self, probe: str, text: str) -> None:
        self._probe, self._text = probe, text

    @cached_property
    def data(self) -> list[Json]:  # type: ignore[override]
        return self._parsed()

    @cached_property
    def cases(self) -> list[tuple[Case, Outcome]]:
        return _cases(self._probe, self._parsed())

    def __iter__(self) -> Iterator[Json]:
        return iter(self.data)

    def _parsed(self) -> list[Json]:
        return list(_DECODER.raw_decode(self._text)[0])


# Most probes have the same outcomes on many stacks, and so they are decoded and kept once.
shared_outcomes = lru_cache(maxsize=2048)(LazyOutcomes)


def _cases(probe: str, outcomes: Iterable[Json]) -> list[tuple[Case, Outcome]]:
    decoded = ((stored["cases"], Outcome.from_json(stored)) for stored in outcomes)
    return [(_shared_case(probe, *case), outcome) for cases, outcome in decoded for case in cases]


class LazySnippets(Mapping[str, str]):
    """Snippets are most of the stored text and are rarely read, so they are unpacked on first use."""

    def __init__(self, load: Callable[[], dict[str, str]]) -> None:
        self._load = load

    @cached_property
    def _scripts(self) -> dict[str, str]:
        return self._load()

    def __getitem__(self, variant: str) -> str:
        return self._scripts[variant]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scripts)

    def __len__(self) -> int:
        return len(self._scripts)


def make_sheet(
    place: Place, info: ProbeInfo, outcomes: Iterable[tuple[Case, Outcome]], seen: Iterable[str]
) -> Sheet:
    """Scrubbed, and in an order that does not depend on the caller's."""
    snippets = {variant: scrub_paths(script) for variant, script in sorted(info.snippets.items())}
    stored = encode_outcomes(outcomes, place.evidence)
    return Sheet(place, info.id, info.hash, stored, encode_about(info), snippets, tuple(seen))


def encode_outcomes(outcomes: Iterable[tuple[Case, Outcome]], evidence: str) -> list[Json]:
    groups: dict[str, Json] = {}
    group_of: dict[int, Json] = {}
    for case, outcome in sorted(outcomes, key=lambda pair: pair[0]):
        if id(outcome) not in group_of:
            fields = _encode_outcome(outcome, evidence)
            group_of[id(outcome)] = groups.setdefault(canonical(fields), {**fields, "cases": []})
        group_of[id(outcome)]["cases"].append(list(case[1:]))
    return list(groups.values())


def encode_about(info: ProbeInfo) -> Json:
    workarounds = list(map(_encode_workaround, info.workarounds))
    excuse = info.excuse and scrub_paths(info.excuse)
    names = {"apis": list(info.apis), "ordinary_apis": list(info.ordinary_apis)}
    origin = {"tests": dict(info.tests), "is_own": info.is_own}
    return _filled({**names, **origin, "excuse": excuse, "workarounds": workarounds})


def decode_workaround(entry: Json) -> Workaround:
    """Results of opmatrix 0.1 lack `changes_dtype`. They say it by a name such as "workaround-float32"."""
    changes_dtype = entry.get("changes_dtype", bool(_NAMES_A_DTYPE.search(entry["variant"])))
    return Workaround(entry["variant"], entry["advice"], tuple(entry["mends"]), changes_dtype)


def _encode_workaround(workaround: Workaround) -> Json:
    entry: Json = {
        "variant": workaround.variant,
        "advice": scrub_paths(workaround.advice),
        "mends": list(workaround.mends),
    }
    if decode_workaround(entry).changes_dtype != workaround.changes_dtype:
        entry["changes_dtype"] = workaround.changes_dtype
    return entry


def _encode_outcome(outcome: Outcome, evidence: str) -> Json:
    message = scrub(outcome.message)
    if len(message) > MAX_MESSAGE:
        kept = MAX_MESSAGE // 2 - 10
        message = f"{message[:kept]}\n[...]\n{message[-kept:]}"
    metrics = {
        name: value
        for name, value in outcome.metrics.items()
        # A simulation's timings say nothing about a Mac, and JSON has no NaN or infinity.
        if (evidence == Evidence.MEASURED or not name.endswith("_ms")) and abs(value) < float("inf")
    }
    lists = {name: list(value) for name, value in vars(outcome).items() if type(value) is tuple}
    lists["proof"] = [_encode_trace(trace) for trace in outcome.proof]
    fixed = outcome.metalfix and _filled(
        {
            **vars(outcome.metalfix),
            "mends": list(outcome.metalfix.mends),
            "message": scrub(outcome.metalfix.message),
        }
    )
    return _filled({**vars(outcome), **lists, "message": message, "metrics": metrics, "metalfix": fixed})


def _encode_trace(trace: KernelTrace) -> Json:
    return {
        "kernel": trace.kernel,
        "node": scrub_paths(trace.node),
        "attributes": {name: scrub_paths(text) for name, text in trace.attributes.items()},
        "inputs": list(map(scrub_paths, trace.inputs)),
        "operations": list(map(scrub_paths, trace.operations)),
    }


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def combine(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Join the sheets of one place and probe that share a state, in order of first sighting.

    No time is dropped, which is what makes merging idempotent and independent of order.
    """
    if len(sheets) == 1:
        return list(sheets)
    if len({sheet.hash for sheet in sheets}) == len({sheet.seen[0] for sheet in sheets}) == len(sheets):
        # Their states differ and break no tie, so their outcomes need not be read.
        return sorted(sheets, key=lambda sheet: sheet.seen[0])
    joined: dict[str, Sheet] = {}
    for sheet in sheets:
        other = joined.setdefault(sheet.state, sheet)
        if other is not sheet:
            tied = sheet.seen[-1] == other.seen[-1]
            latest = max(sheet, other, key=Sheet.rank if tied else lambda one: (one.seen[-1], ""))
            joined[sheet.state] = replace(latest, seen=tuple(sorted({*sheet.seen, *other.seen})))
    return sorted(joined.values(), key=lambda sheet: (sheet.seen[0], sheet.state))


def encode_setting(setting: Setting) -> Json:
    return {**vars(setting), "host": vars(setting.host), "packages": dict(setting.packages)}


def decode_setting(fields: Json) -> Setting:
    """Fields that this version does not know are ignored."""
    host = Host(*(fields["host"][name] for name in ("chip", "gpu", "macos", "arch")))
    stack, metal, tensorflow, keras = (fields[name] for name in ("stack", "metal", "tensorflow", "keras"))
    return Setting(stack, metal, tensorflow, keras, Evidence(fields["evidence"]), host, fields["packages"])


def scrubbed_setting(setting: Setting) -> Setting:
    host = Host(**{name: scrub_paths(value) for name, value in vars(setting.host).items()})
    packages = {name: scrub_paths(version) for name, version in setting.packages.items()}
    return replace(setting, host=host, packages=packages)


def setting_order(setting: Setting) -> tuple[object, ...]:
    """Sorts settings by release, oldest first, and within a stack by evidence, strongest first."""
    versions = (setting.metal, setting.tensorflow, setting.keras)
    numbers = [[int(number) for number in re.findall(r"\d+", version)] for version in versions]
    return (*numbers, setting.stack, EVIDENCE.index(setting.evidence), setting.host)

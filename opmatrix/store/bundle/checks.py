"""Read a bundle from anywhere: check every line, scrub it, and put it in the form that opmatrix writes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any

from opmatrix.errors import InputError
from opmatrix.model import (
    MODES,
    REASONS,
    STACK_CASE,
    STORED_EVIDENCE,
    Case,
    Evidence,
    Outcome,
    ProbeInfo,
    Reason,
    Status,
    Workaround,
)
from opmatrix.store.bundle.lines import MB, check_header, line_of, read_lines
from opmatrix.store.encoding import (
    Json,
    decode_setting,
    decode_workaround,
    encode_about,
    encode_outcomes,
    encode_setting,
)
from opmatrix.store.scrub import scrub_paths
from opmatrix.store.sheet import TIME_FORMAT

MAX_SNIPPETS = 4 * MB
MAX_NAME = 300

_TIME = re.compile(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(Z|[+-]\d\d:?\d\d)", re.ASCII)
_DEFAULTS = {**vars(Outcome(Status.PASS)), "status": ""}


def checked_lines(path: Path) -> Iterator[str]:
    """The lines of a sound bundle. Anything else is an InputError."""
    checker = _Checker()
    for number, line in enumerate(read_lines(path), 1):
        try:
            record = json.loads(line)
            if number == 1:
                check_header(path, record)
            else:
                yield checker.check(record, number)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            if number == 1:
                raise InputError(f"{path} is not an opmatrix bundle") from error
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            raise InputError(f"{path} is not a valid bundle: line {number}: {cause}") from error
    if not checker.ended:
        raise InputError(f"{path} is cut short: its last line is missing")


class _Checker:
    """Checks the lines after the first, in order. Fields that it does not know are dropped."""

    def __init__(self) -> None:
        self.ended = False
        self._evidence = self._latest = ""
        self._text_sizes: list[int] = []
        self._places: set[object] = set()

    def check(self, record: Json, number: int) -> str:
        _require(not self.ended, "it comes after the last line")
        if "probe" in _typed(record, dict):
            return self._probe(record)
        if "text" in record:
            self._text_sizes.append(len(_typed(record["text"], str)) + 1)
            return line_of("text", scrub_paths(record["text"]), {})
        if "setting" in record:
            return self._setting(record)
        _require("end" in record, "it is of no known kind")
        _require(record["end"] == number - 1, "lines before it were added or lost")
        self.ended = True
        return line_of("end", number - 1, {})

    def _setting(self, record: Json) -> str:
        given = record["setting"]
        fields: Json = {
            key: _name(given[key]) for key in ("stack", "metal", "tensorflow", "keras", "evidence")
        }
        _require(fields["evidence"] in STORED_EVIDENCE, "the evidence is not measured, emulated or simulated")
        fields["host"] = {key: _name(given["host"][key]) for key in ("chip", "gpu", "macos", "arch")}
        fields["packages"] = {_name(key): _name(version) for key, version in given["packages"].items()}
        setting = decode_setting(fields)
        _require(
            setting.host.is_stand_in != (setting.evidence == Evidence.MEASURED),
            f"{setting.evidence} results cannot come from the host {setting.host}",
        )
        _require(bool(setting.stack), "the stack has no name")
        place = (setting.stack, setting.evidence, setting.host)
        _require(place not in self._places, "the setting is given twice")
        self._places.add(place)
        self._evidence, self._latest = setting.evidence, _time(record["latest"])
        return line_of(
            "setting", encode_setting(setting), {"seen": _time(record["seen"]), "latest": self._latest}
        )

    def _probe(self, record: Json) -> str:
        _require(bool(self._evidence), "no setting comes before it")
        probe = _name(record["probe"])
        seen = sorted(
            {self._latest if time is None else _time(time) for time in _typed(record["seen"], list)}
        )
        _require(bool(probe and seen), "it has no name or no time")
        fields = {
            "hash": _name(record["hash"]),
            "seen": seen,
            "outcomes": _outcomes(probe, json.dumps(record["outcomes"]), self._evidence),
            "snippets": self._snippets(record["snippets"]),
        }
        return line_of("probe", probe, {**fields, **_about(record)})

    def _snippets(self, snippets: Json) -> Json:
        size = 0
        for variant, numbers in snippets.items():
            _name(variant)
            for number in _typed(numbers, list):
                _require(0 <= _typed(number, int) < len(self._text_sizes), "a snippet's text is missing")
                size += self._text_sizes[number]
        _require(size <= MAX_SNIPPETS, f"its snippets are over {MAX_SNIPPETS // MB} MB")
        return snippets


# Most probes have the same outcomes on many stacks.
@lru_cache(maxsize=2048)
def _outcomes(probe: str, text: str, evidence: str) -> list[Json]:
    outcomes = [pair for stored in _typed(json.loads(text), list) for pair in _cases(probe, stored)]
    _require(len(dict(outcomes)) == len(outcomes), "a case has two outcomes")
    for _, outcome in outcomes:
        _check_origin(outcome, evidence)
    return encode_outcomes(outcomes, evidence)


def _about(record: Json) -> Json:
    counts = {_name(dtype): _typed(count, int) for dtype, count in record.get("agreeing_calls", {}).items()}
    _require(all(0 <= count < 1 << 40 for count in counts.values()), "a count of calls is out of range")
    info = ProbeInfo(
        record["probe"],
        record["hash"],
        apis=_names(record.get("apis", [])),
        excuse=_typed(record.get("excuse") or "", str),
        workarounds=tuple(map(_workaround, _typed(record.get("workarounds", []), list))),
        ordinary_apis=_names(record.get("ordinary_apis", [])),
        tests={_name(variant): _name(test) for variant, test in record.get("tests", {}).items()},
        is_own=_typed(record.get("is_own", False), bool),
        agreeing_calls=counts,
    )
    of_a_sweep = {"sweep": _name(record.get("sweep", "")), "call": _typed(record.get("call", ""), str)}
    return {name: value for name, value in {**encode_about(info), **of_a_sweep}.items() if name in record}


def _cases(probe: str, stored: Json) -> Iterator[tuple[Case, Outcome]]:
    _check_status(stored)
    outcome = Outcome.from_json({name: _field(name, stored[name]) for name in _DEFAULTS if name in stored})
    for parts in _typed(stored["cases"], list):
        _require(len(_typed(parts, list)) == 3, "a case is not [variant, dtype, mode]")
        case = Case(probe, *_names(parts))
        _require(case.mode in MODES or case == STACK_CASE, "a case has an unknown mode")
        yield case, outcome


def _workaround(stored: Json) -> Workaround:
    _name(stored["variant"])
    _typed(stored["advice"], str)
    _names(stored["mends"])
    _typed(stored.get("changes_dtype", False), bool)
    return decode_workaround(stored)


def _check_origin(outcome: Outcome, evidence: str) -> None:
    if outcome.proof or outcome.emulated_kernels or outcome.reason == Reason.EMULATOR:
        _require(evidence == Evidence.EMULATED, f"an outcome of the emulator is labelled {evidence}")
    if outcome.reason == Reason.STAND_IN:
        _require(evidence != Evidence.MEASURED, "an outcome of the stand-in is labelled measured")


def _field(name: str, value: Any) -> object:
    """A field of an outcome is of the kind that its default is."""
    if name == "proof":
        return [_kernel_trace(trace) for trace in _typed(value, list)]
    if name == "metalfix":
        return value and _metalfix_result(value)
    default = _DEFAULTS[name]
    if default is None:
        return _name(value or "") or None
    if isinstance(default, tuple):
        return _names(value)
    if isinstance(default, dict):
        _require(all(type(number) in (int, float) for number in value.values()), "a metric is not a number")
        return {_name(metric): number for metric, number in value.items()}
    return _typed(value, type(default))


def _check_status(stored: Json) -> None:
    status, reason = stored["status"], stored.get("reason")
    _require(status in REASONS, f"unknown status {status!r}")
    _require(reason in (None, *REASONS[status]), f"unknown reason {reason!r}")


def _kernel_trace(stored: Json) -> Json:
    return {
        "kernel": _name(stored["kernel"]),
        "node": _typed(stored.get("node", ""), str),
        "attributes": {_name(key): _typed(text, str) for key, text in stored.get("attributes", {}).items()},
        **{
            key: [_typed(line, str) for line in _typed(stored.get(key, []), list)]
            for key in ("inputs", "operations")
        },
    }


def _metalfix_result(stored: Json) -> Json:
    _check_status(stored)
    return {
        **stored,
        "mends": _names(stored.get("mends", [])),
        "message": _typed(stored.get("message", ""), str),
    }


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _name(value: object) -> str:
    if type(value) is not str or len(value) > MAX_NAME or not value.isprintable():
        raise ValueError(f"{value!r:.60} is not printable text of at most {MAX_NAME} characters")
    return value


def _names(values: object) -> tuple[str, ...]:
    return tuple(map(_name, _typed(values, list)))


@lru_cache(maxsize=1024)
def _time(text: str) -> str:
    _require(bool(_TIME.fullmatch(_typed(text, str))), f"{text!r:.60} is not a time with its zone")
    time = datetime.strptime(text.replace(" ", "T"), "%Y-%m-%dT%H:%M:%S%z")
    return time.astimezone(timezone.utc).strftime(TIME_FORMAT)

"""A text file of the fallbacks, faults and unchecked ops that a project has accepted."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from opmatrix.check.fallbacks import WHOLE_PROGRAM
from opmatrix.check.report import BaselineChanges, CheckReport, Failure, Fallback, OwnedUse, Unchecked
from opmatrix.errors import InputError
from opmatrix.files import replacing
from opmatrix.model import Evidence, Reason
from opmatrix.text import decode

LARGEST_BASELINE = 4 * 2**20

_HEADER = "# Findings that `opmatrix check --baseline` accepts. Each line is: kind, op, dtype, place.\n"
_FALLBACK, _FAULT, _UNCHECKED = "fallback", "fault", "unchecked"
_KINDS = {Fallback: _FALLBACK, Failure: _FAULT, Unchecked: _UNCHECKED}
_NONE = "-"

AnyUse = TypeVar("AnyUse", Failure, Fallback, Unchecked)


class Entry(NamedTuple):
    kind: str
    op: str
    dtype: str
    place: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def key(self) -> str:
        # macOS and Linux may spell the accents of one file's name differently.
        return unicodedata.normalize("NFC", str(self)).casefold()


class _Lines(NamedTuple):
    """The lines that accept one finding."""

    exact: Entry
    # It names only the owner, as the first baselines did, and so accepts that owner anywhere.
    wide: Entry

    def is_among(self, keys: Collection[str]) -> bool:
        return self.exact.key in keys or self.wide.key in keys


def _lines_for(findings: Sequence[OwnedUse]) -> Iterator[_Lines | None]:
    """None for a failure that stops the program, which cannot be accepted.

    Line numbers are left out, so like findings in one function are numbered in the order of their lines.
    """
    places: defaultdict[Entry, set[tuple[int, str]]] = defaultdict(set)
    for finding in findings:
        places[_entry(finding, _place(finding))].add(_position(finding))
    for finding in findings:
        entry = _entry(finding, _place(finding))
        number = sorted(places[entry]).index(_position(finding)) + 1
        exact = entry._replace(place=entry.place + f" #{number}" * (number > 1))
        stops = isinstance(finding, Failure) and finding.evidence != Evidence.EMULATED
        yield (
            None
            if stops and finding.reason != Reason.WRONG_RESULT
            else _Lines(exact, _entry(finding, finding.anchor))
        )


def _place(finding: OwnedUse) -> str:
    function = finding.function or WHOLE_PROGRAM
    return f"in {function}" if finding.anchor == function else f"{finding.anchor} in {function}"


def _position(finding: OwnedUse) -> tuple[int, str]:
    """Each layer with wrong values is a place of its own. The fallbacks of one line are one."""
    line = (finding.where or "").rpartition(":")[2]
    return int(line or 0), (finding.where or "") if isinstance(finding, Fallback) else finding.owner


def _entry(finding: OwnedUse, place: str) -> Entry:
    op = "-".join((finding.op or _NONE).split())
    # Cells move as lines do.
    place = " ".join(re.sub(r":cell \d+:", ":", place).split())
    return Entry(_KINDS[type(finding)], op, finding.dtype or _NONE, place)


def _lines_of(report: CheckReport) -> list[_Lines]:
    return list(filter(None, _lines_for((*report.failures, *report.fallbacks, *report.unchecked))))


def read_baseline(path: Path) -> list[Entry]:
    if not path.is_file():
        raise InputError(f"the baseline {path} does not exist; create it with --write-baseline")
    if path.stat().st_size > LARGEST_BASELINE:
        raise InputError(f"{path} is larger than 4 MB, so it is not a baseline")
    entries = []
    for number, line in enumerate(decode(path.read_bytes()).splitlines(), 1):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        if len(words) < 4 or words[0].lower() not in _KINDS.values():
            raise InputError(
                f"{path}, line {number}: expected `fallback`, `fault` or `unchecked`, "
                "an op, a dtype and a place, "
                f"but found {line.strip()[:60]!r}"
            )
        entries.append(Entry(words[0].lower(), words[1], words[2], " ".join(words[3:])))
    return entries


def require_writable(path: Path) -> None:
    """Asked before the program runs. Only a baseline is ever overwritten."""
    if path.is_dir():
        raise InputError(f"cannot write the baseline {path}: it is a folder")
    if path.exists():
        try:
            read_baseline(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a baseline, so it is not overwritten") from error


def write_baseline(path: Path, reports: Iterable[CheckReport]) -> int:
    """Returns the number of entries."""
    entries = sorted({lines.exact for report in reports for lines in _lines_of(report)})
    with replacing(path) as file:
        file.write((_HEADER + "".join(f"{entry}\n" for entry in entries)).encode(errors="replace"))
    return len(entries)


def mark_accepted(findings: Sequence[AnyUse], accepted: Collection[Entry] | None) -> tuple[AnyUse, ...]:
    """None accepts all that a baseline could list."""
    keys = {entry.key for entry in accepted or ()}
    return tuple(
        replace(finding, accepted=bool(lines and (accepted is None or lines.is_among(keys))))
        for finding, lines in zip(findings, _lines_for(findings))
    )


def with_changes(reports: Sequence[CheckReport], accepted: Collection[Entry]) -> list[CheckReport]:
    """An entry has gone only if every stack was observed to the end, in a way that could have found it."""
    known = {entry.key for entry in accepted}
    found = {entry.key for report in reports for lines in _lines_of(report) for entry in lines}
    saw_placement = all(report.complete for report in reports)
    saw_values = saw_placement and all(report.compared for report in reports)
    missing = (one for one in accepted if one.key not in found)
    gone = sorted({str(one) for one in missing if (saw_placement if one.kind == _FALLBACK else saw_values)})
    return [_with_changes(report, known, tuple(gone)) for report in reports]


def _with_changes(report: CheckReport, known: Collection[str], gone: tuple[str, ...]) -> CheckReport:
    found = _lines_of(report)
    new = sorted({str(lines.exact) for lines in found if not lines.is_among(known)})
    is_wide = any(lines.wide.key in known and lines.exact.key not in known for lines in found)
    warning = (
        "Some lines of the baseline accept their finding anywhere. --write-baseline ties each to its place."
    )
    return replace(
        report, baseline=BaselineChanges(tuple(new), gone), warnings=report.warnings + (warning,) * is_wide
    )

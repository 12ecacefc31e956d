"""A text file of the fallbacks, and the faults of Apple's code, that a project has accepted."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from opmatrix.check.report import BaselineChanges, CheckReport, Failure, Fallback, OwnedUse
from opmatrix.errors import InputError
from opmatrix.files import replacing
from opmatrix.model import Evidence
from opmatrix.text import decode

LARGEST_BASELINE = 4 * 2**20

_HEADER = "# Findings that `opmatrix check --baseline` accepts. Each line is: kind, op, dtype, owner.\n"
_FALLBACK, _FAULT = "fallback", "fault"
_NONE = "-"

AnyUse = TypeVar("AnyUse", Failure, Fallback)


class Entry(NamedTuple):
    kind: str
    op: str
    dtype: str
    owner: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def key(self) -> str:
        # macOS and Linux may spell the accents of one file's name differently.
        return unicodedata.normalize("NFC", str(self)).casefold()


def entry_for(finding: OwnedUse) -> Entry | None:
    """None for a failure of placement, which stops the program and so cannot be accepted."""
    if isinstance(finding, Failure) and finding.evidence != Evidence.EMULATED:
        return None
    kind = _FAULT if isinstance(finding, Failure) else _FALLBACK
    # Cells move as lines do.
    owner = " ".join(re.sub(r":cell \d+:", ":", finding.anchor).split())
    return Entry(kind, finding.op or _NONE, finding.dtype or _NONE, owner)


def _entries(report: CheckReport) -> set[Entry]:
    return set(filter(None, map(entry_for, (*report.failures, *report.fallbacks))))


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
        if len(words) < 4 or words[0].lower() not in (_FALLBACK, _FAULT):
            raise InputError(
                f"{path}, line {number}: expected `fallback` or `fault`, an op, a dtype and an owner, "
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
    entries = sorted({entry for report in reports for entry in _entries(report)})
    with replacing(path) as file:
        file.write((_HEADER + "".join(f"{entry}\n" for entry in entries)).encode(errors="replace"))
    return len(entries)


def mark_accepted(findings: Iterable[AnyUse], accepted: Collection[Entry] | None) -> tuple[AnyUse, ...]:
    """None accepts all that a baseline could list."""
    keys = {entry.key for entry in accepted or ()}
    return tuple(
        replace(
            finding, accepted=bool((entry := entry_for(finding)) and (accepted is None or entry.key in keys))
        )
        for finding in findings
    )


def with_changes(reports: Sequence[CheckReport], accepted: Collection[Entry]) -> list[CheckReport]:
    """An entry has gone only if every stack was observed to the end, in a way that could have found it."""
    known = {entry.key for entry in accepted}
    found = {entry.key for report in reports for entry in _entries(report)}
    could_find = {
        _FALLBACK: all(report.complete for report in reports),
        _FAULT: all(report.complete and report.emulation for report in reports),
    }
    gone = tuple(sorted({str(one) for one in accepted if one.key not in found and could_find[one.kind]}))
    return [
        replace(
            report,
            baseline=BaselineChanges(
                tuple(sorted(str(entry) for entry in _entries(report) if entry.key not in known)), gone
            ),
        )
        for report in reports
    ]

"""The JSON and CSV files under data/. docs/site.md and the data page list their fields."""

from __future__ import annotations

import csv
import functools
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from opmatrix.analysis.grades import Cell
from opmatrix.analysis.known_issues import issues_for_probe
from opmatrix.answers.pairs import pairs
from opmatrix.model import Result
from opmatrix.site.matrix.facts import Shown
from opmatrix.site.output import File

MATRIX_FIELDS = {
    "probe": "The probe's id, such as ops/MatMul.",
    "stack": "The stack's id: the release of tensorflow-metal, with a suffix if it has several stacks.",
    "evidence": "measured, emulated, simulated or declared.",
    "status": "The worst status among all the probe's cases: fail, fallback, pass, error or skip.",
    "reason": "The reason for that status; none for a pass.",
    "culprit": "The op that lacks a kernel, or whose kernel is at fault.",
    "mixed": "Whether other cases have a better verdict.",
    "known_issues": "The ids of the public reports that are open on this release.",
    "ordinary_status": "What the matrix shows: the ordinary call's status, or fail for a proven bug.",
    "faults": "The ids of the proven bugs that make it fail on this release.",
}
RESULT_FIELDS = {
    "probe": "The probe's id.",
    "variant": "default, gradient, amsgrad, and so on.",
    "dtype": "As spelled in Python: float32.",
    "mode": "eager, graph, dataset or xla.",
    "stack": "The stack's id.",
    "metal": "The version of tensorflow-metal.",
    "tensorflow": "The version of TensorFlow.",
    "host": "The chip, GPU and macOS; for a simulation, the macOS assumed.",
    "evidence": "measured, emulated or simulated.",
    "status": "pass, fallback, fail, skip or error.",
    "reason": "The reason for that status; none for a pass.",
    "culprit": "The op that lacks a kernel, or whose kernel is at fault.",
    "cpu_ops": "The ops that worked on the case's data on the CPU.",
    "known_issues": "The ids of the public reports that are open on this release.",
    "flaky": "Whether a repeat gave another verdict.",
    "message": "The first 200 characters of the error, or of a limit of this verdict.",
    "last_seen": "When the verdict was last confirmed, in UTC.",
    "workaround": "Whether the variant shows a way round a failure. Such a case counts towards no status.",
    "metalfix": "The status of a failing case when it was run again with metalfix, if it was.",
}
_MESSAGE_LENGTH = 200
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class _Part(dict[tuple[object, ...], tuple[str, str]]):
    """Some neighbouring fields of a row, as JSON and as CSV. Many rows share each, so it is encoded once."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields

    def __missing__(self, values: tuple[object, ...]) -> tuple[str, str]:
        members, texts = zip(*map(_encoded, self._fields, values))
        return self.setdefault(values, (",".join(members), ",".join(texts)))


@functools.lru_cache(maxsize=4096)
def _encoded(field: str, value: object) -> tuple[str, str]:
    """One field as a member of a JSON object, and as a cell of a CSV row."""
    line = io.StringIO()
    # Alone in its row, an empty cell would be quoted.
    csv.writer(line).writerow([_spreadsheet_text(value), ""])
    return _to_json({field: value})[1:-1], line.getvalue().removesuffix(",\r\n")


class _Table:
    """One JSON array and one CSV file with the same rows. Rows are split at `first` and `last`."""

    def __init__(self, fields: Iterable[str], first: int, last: int, compressed: bool) -> None:
        names = tuple(fields)
        self._parts = _Part(names[:first]), _Part(names[first:last]), _Part(names[last:])
        self._buffers = io.BytesIO(), io.BytesIO()
        self._json, self._csv = (
            gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) if compressed else buffer
            for buffer in self._buffers
        )
        self._suffix = ".gz" if compressed else ""
        self._separator = "\n"
        self._json.write(b"[")
        self._csv.write(f"{','.join(names)}\r\n".encode())

    def extend(self, rows: Iterable[tuple[tuple[object, ...], ...]]) -> None:
        left, middle, right = self._parts
        if encoded := [(left[one], middle[two], right[three]) for one, two, three in rows]:
            objects = ",\n".join([f"{{{a[0]},{b[0]},{c[0]}}}" for a, b, c in encoded])
            self._json.write(f"{self._separator}{objects}".encode())
            self._csv.write(
                "".join([f"{a[1]},{b[1]},{c[1]}\r\n" for a, b, c in encoded]).encode(errors="replace")
            )
            self._separator = ",\n"

    def files(self, stem: str) -> Iterator[File]:
        self._json.write(b"\n]\n")
        for kind, stream, buffer in zip(("json", "csv"), (self._json, self._csv), self._buffers):
            if stream is not buffer:
                stream.close()
            yield f"data/{stem}.{kind}{self._suffix}", buffer.getvalue()


class Downloads:
    def __init__(self) -> None:
        self._matrix = _Table(MATRIX_FIELDS, 1, 3, compressed=False)
        self._results = _Table(RESULT_FIELDS, 4, 9, compressed=True)

    def add(
        self, probe: str, run: Sequence[Result], cells: Mapping[str, Cell], shown: Mapping[str, Shown]
    ) -> None:
        @functools.cache
        def reports(metal: str) -> tuple[str, ...]:
            return tuple(issue.id for issue in issues_for_probe(probe, metal))

        self._matrix.extend(
            (
                (probe,),
                (stack, cell.evidence),
                _cell_part(cell, reports(cell.worst.setting.metal), shown[stack]),
            )
            for stack, cell in cells.items()
        )
        settings = {id(result.setting): result.setting for result in run}
        where = {
            key: (s.stack, s.metal, s.tensorflow, str(s.host), s.evidence) for key, s in settings.items()
        }
        self._results.extend(
            (result.case, where[id(result.setting)], _outcome_part(result, reports(result.setting.metal)))
            for result in run
        )

    def files(self) -> Iterator[File]:
        yield from self._matrix.files("matrix")
        yield from self._results.files("results")
        yield "data/pairs.json", json.dumps([pair.as_json() for pair in pairs()]).encode()


def _cell_part(cell: Cell, reports: tuple[str, ...], shown: Shown) -> tuple[object, ...]:
    outcome = cell.worst.outcome
    return cell.status, outcome.reason, outcome.culprit, cell.mixed, reports, shown.status, shown.faults


def _outcome_part(result: Result, reports: tuple[str, ...]) -> tuple[object, ...]:
    outcome = result.outcome
    return (
        outcome.status, outcome.reason, outcome.culprit, outcome.cpu_ops, reports, outcome.flaky,
        outcome.message[:_MESSAGE_LENGTH], result.last_seen, result.is_workaround,
        outcome.metalfix and outcome.metalfix.status,
    )  # fmt: skip


def _spreadsheet_text(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    text = " ".join(value) if isinstance(value, tuple) else str(value or "")
    text = text.replace("\0", "\ufffd")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text

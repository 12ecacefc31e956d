"""The JSON and CSV files under data/. docs/site.md and the data page list their fields."""

from __future__ import annotations

import csv
import functools
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from opmatrix.analysis.cells import Cell
from opmatrix.analysis.known_issues import issues_for_probe
from opmatrix.analysis.rule import SEVERITY, Ruling
from opmatrix.analysis.summary import Summary
from opmatrix.answers.pairs import pairs
from opmatrix.model import VERDICTS, Reason, Result
from opmatrix.site.output import File
from opmatrix.site.survey.reading import Record

MATRIX_FIELDS = {
    "probe": "The probe's id, such as ops/MatMul.",
    "stack": "The stack's id: the release of tensorflow-metal, with a suffix if it has several stacks.",
    "evidence": "measured, emulated, simulated or declared.",
    "status": "The worst status among all the probe's cases: fail, fallback, pass, error or skip.",
    "reason": "The reason for that status; none for a pass.",
    "culprit": "The op that lacks a kernel, or whose kernel is at fault.",
    "mixed": "Whether other cases have a better verdict.",
    "known_issues": "The ids of the public reports that are open on this release.",
    "ordinary_status": "The status of ordinary use.",
    "faults": "The ids of the faults behind its failing cases on this stack.",
    "verdict": "The verdict of ordinary use, such as right, not checked, CPU, wrong values or stops.",
    "cell": "The cell's words in full, with its exceptions.",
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
    "verdict": "The verdict of the case on this stack. Other evidence than this row's may have decided it.",
    "decides": "Whether this row gives that verdict. Exactly one row of each case and stack does.",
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

    def add(self, record: Record) -> None:
        probe, summary = record.info.id, record.summary

        @functools.cache
        def reports(metal: str) -> tuple[str, ...]:
            return tuple(issue.id for issue in issues_for_probe(probe, metal))

        self._matrix.extend(
            (
                (probe,),
                (stack, cell.evidence),
                _cell_part(cell, reports(cell.lead.result.setting.metal), summary),
            )
            for stack, cell in summary.cells.items()
        )
        where = {
            id(s): ((s.stack, s.metal, s.tensorflow, str(s.host), s.evidence), reports(s.metal))
            for s in record.versions
        }
        rulings = {(ruling.result.setting.stack, ruling.result.case): ruling for ruling in summary.rulings}
        self._results.extend(
            (result.case, setting, _outcome_part(result, open_reports, rulings[setting[0], result.case]))
            for result in record.run
            for setting, open_reports in [where[id(result.setting)]]
        )

    def files(self) -> Iterator[File]:
        yield from self._matrix.files("matrix")
        yield from self._results.files("results")
        yield "data/pairs.json", json.dumps([pair.as_json() for pair in pairs()]).encode()


def _cell_part(cell: Cell, reports: tuple[str, ...], summary: Summary) -> tuple[object, ...]:
    judged = [ruling for ruling in cell.rulings if ruling.result.outcome.status in VERDICTS] or cell.rulings
    worst = min(judged, key=lambda ruling: SEVERITY[ruling.verdict])
    outcome = worst.result.outcome
    statuses = {
        one.result.outcome.status for one in judged if one.result.outcome.reason != Reason.INPUT_PIPELINE
    }
    faults = tuple({fault.id: None for failure in cell.failures for fault in summary.faults_of(failure)})
    return (
        worst.status, outcome.reason, outcome.culprit, len(statuses) > 1, reports, cell.lead.status, faults,
        cell.verdict, cell.label,
    )  # fmt: skip


def _outcome_part(result: Result, reports: tuple[str, ...], ruling: Ruling) -> tuple[object, ...]:
    outcome = result.outcome
    return (
        outcome.status, outcome.reason, outcome.culprit, outcome.cpu_ops, reports, outcome.flaky,
        outcome.message[:_MESSAGE_LENGTH], result.last_seen, result.is_workaround,
        outcome.metalfix and outcome.metalfix.status, ruling.verdict, ruling.result is result,
    )  # fmt: skip


def _spreadsheet_text(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    text = " ".join(value) if isinstance(value, tuple) else str(value or "")
    text = text.replace("\0", "\ufffd")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text

"""`explain` for the site's paste box: a script that matches, and every finding worked out in advance."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from opmatrix.analysis.advice.similar_failures import MOST_PROBES, FailureFinder, SimilarFailure, name_words
from opmatrix.analysis.declared import ops_with_kernels, tensorflow_ops
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.history.kernel_history import kernel_notes
from opmatrix.analysis.usage import probe_order
from opmatrix.answers.explain.diagnosis import (
    finding_for,
    kernel_failures,
    node_name,
    with_kernel_facts,
    with_remedies,
)
from opmatrix.answers.explain.findings import Finding
from opmatrix.answers.explain.loading import (
    SHORTEST_FRAGMENT,
    missing_names,
    pair_notes,
    with_macos_needed,
)
from opmatrix.answers.explain.matching import MOST_HITS_PER_RULE, Hit
from opmatrix.answers.explain.patterns import load_patterns, raising_faults
from opmatrix.wheels.tables import CLASS_SINCE

SCRIPT = Path(__file__).with_name("explain.js")
# Every dtype that a rule can read. The empty one stands for an error that shows none.
DTYPES = (
    "", "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "complex64", "complex128", "bool", "string",
)  # fmt: skip
_REMEDY_FIELDS = ("probe", "workaround", "workarounds", "upgrade_to")
_KERNEL_FIELDS = ("fixed_in", "fixed_by", *_REMEDY_FIELDS)


class _Pool:
    """Most findings share their sentences, so each distinct value is stored once and named by its place."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self._places: dict[object, int] = {}

    def add(self, value: Any) -> int:
        content: object = value
        if isinstance(value, dict):
            value = {key: self.add(inner) for key, inner in value.items()}
            content = dict, *value.items()
        elif isinstance(value, (list, tuple)):
            value = [self.add(inner) for inner in value]
            content = list, *value
        elif not isinstance(value, str):
            # True equals 1.
            content = type(value), value
        place = self._places.setdefault(content, len(self.values))
        if place == len(self.values):
            self.values.append(value)
        return place


def browser_data(finder: FailureFinder) -> dict[str, object]:
    """The first argument of `explainText`, from a finder that has learnt of every probe.

    Text in braces is filled in from the pasted output.
    """
    pool, ops = _Pool(), sorted({*(finder.blaming or ()), *ops_with_kernels(), *tensorflow_ops()})
    tables = {
        "findings": _findings_by_rule(finder),
        "kernelSentences": {op: kernel_notes(op, None)[0] for op in [*ops, "{culprit}"]},
        "kernels": {op: _by_dtype(op, finder) for op in [*ops, "{culprit}"]},
        "faulty": {fault.id: _by_node_name(fault, finder) for fault in raising_faults()},
        "pairNotes": {name: pair_notes(name, None) for name in missing_names()},
        "classes": {name: _macos_needed(name) for name in CLASS_SINCE},
    }
    limits = {"hits": MOST_HITS_PER_RULE, "probes": MOST_PROBES, "fragment": SHORTEST_FRAGMENT}
    return {"patterns": load_patterns(), "limits": limits, "tables": pool.add(tables), "pool": pool.values}


def _findings_by_rule(finder: FailureFinder) -> dict[str, object]:
    """Each rule's finding for a hit with no details."""
    patterns = load_patterns()
    hits = {rule["id"]: Hit(rule["id"], rule["kind"], "{culprit}") for rule in patterns["rules"]}
    hits["cut"] = Hit("colocation", "no-kernel")
    hits["foreign"] = Hit(patterns["foreign"]["id"], patterns["foreign"]["kind"])
    hits["unknown_symbol"] = Hit("missing-symbol", "version-mismatch", detail="{detail}")
    return {name: finding_for(hit, finder).as_json() for name, hit in hits.items()}


def _by_node_name(fault: Fault, finder: FailureFinder) -> list[object]:
    """The remedies of each probe that fails from the fault, with the name by which a node leads to it."""
    choices: list[object] = []
    for probe in sorted(finder.failing, key=probe_order):
        if similar := finder.from_fault(fault, probe):
            fields = with_remedies(Finding("", "", "", ""), similar).as_json()
            choices.append(
                {"name": node_name(probe), "fields": {name: fields[name] for name in _REMEDY_FIELDS}}
            )
    return choices


def _macos_needed(name: str) -> dict[str, object]:
    fields = with_macos_needed(Finding("", "", "", ""), name).as_json()
    return {"notes": fields["notes"], "upgrade_to": fields["upgrade_to"]}


def _by_dtype(op: str, finder: FailureFinder) -> dict[str, object]:
    """For each dtype, what is said with each probe that lacks the same kernel, or with none."""
    table: dict[str, object] = {}
    for dtype in DTYPES:
        similar: Collection[SimilarFailure | None] = list(kernel_failures(op, dtype or None, "", finder))
        table[dtype] = [_choice(op, dtype or None, one) for one in similar or [None]]
    return table


def _choice(op: str, dtype: str | None, similar: SimilarFailure | None) -> dict[str, object]:
    found = with_kernel_facts(Finding("", "", "", "", op, dtype), op, similar)
    fields = found.as_json()
    return {
        # The first note is the op's own sentence. Without it, most ops share their whole table.
        "notes": found.notes[1:],
        "fields": {name: fields[name] for name in _KERNEL_FIELDS},
        "words": name_words(similar.probe) if similar else [],
        "upgrades": bool(similar and similar.upgrade),
    }

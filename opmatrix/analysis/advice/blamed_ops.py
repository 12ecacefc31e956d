"""Ops that errors name although another op is at fault, such as ReadVariableOp."""

from __future__ import annotations

from collections.abc import Iterable

from opmatrix.model import Result, Status
from opmatrix.store.sqlite.index import ops_named_in


def culprits_behind(results: Iterable[Result]) -> dict[str, dict[str, list[str]]]:
    """For each op that a failure named innocently: the real culprits, most seen first, with their probes."""
    failures = {
        (result.outcome.message, result.outcome.culprit, result.case.probe)
        for result in results
        if result.outcome.status == Status.FAIL and result.outcome.culprit
    }
    behind: dict[str, dict[str, set[str]]] = {}
    for message, culprit, probe in failures:
        for named in ops_named_in(message) - {culprit}:
            behind.setdefault(named, {}).setdefault(culprit, set()).add(probe)
    return {
        named: {op: sorted(found[op]) for op in sorted(found, key=lambda op: (-len(found[op]), op))}
        for named, found in sorted(behind.items())
    }

"""What a database works out from its sheets, so that a question need not read them all."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from opmatrix.model import EVIDENCE, Case, Outcome, Setting
from opmatrix.store.encoding import canonical, encode_outcomes
from opmatrix.store.sheet import Sheet
from opmatrix.store.timeline import latest, past_matters, transitions

# The roles in which outcomes mention a name. For an op that an error's text names, it is the error's reason.
MENTIONED, CULPRIT = "mentioned", "culprit"

# The node in an error's first line, and the op whose execution raised it.
_NODE = re.compile(r"for operation (?:\S{0,600}/)?([A-Z]\w{1,80}?)(?:_\d{1,6})?:")
_OP = re.compile(r"\[Op:([A-Z]\w{1,80})\]")


def ops_named_in(message: str) -> set[str]:
    """The ops that TensorFlow's error names as the ones that failed."""
    return {*_NODE.findall(message), *_OP.findall(message)}


def mentions_in(outcomes: str) -> set[tuple[str, str]]:
    """Each name in a sheet's outcomes, with its role."""
    names: set[str] = set()
    found: set[tuple[str, str]] = set()
    for outcome in json.loads(outcomes):
        names.update(outcome.get("cpu_ops", ()), outcome.get("gpu_ops", ()))
        names.update(outcome[key] for key in ("status", "reason", "culprit") if key in outcome)
        if "culprit" in outcome:
            found.add((outcome["culprit"], CULPRIT))
        if "reason" in outcome and "message" in outcome:
            found.update((op, outcome["reason"]) for op in ops_named_in(outcome["message"]))
    return found.union((name, MENTIONED) for name in names)


def name_rank(setting: Setting) -> str:
    """Text that sorts as settings do. A probe takes its API names from the highest setting that has it."""
    versions = f"{setting.metal} {setting.tensorflow} {setting.keras}"
    padded = re.sub(r"\d+", lambda number: number[0].zfill(4), versions)
    return f"{padded} {setting.stack} {EVIDENCE.index(setting.evidence)} {setting.host}"


def current_outcomes(sheets: Sequence[Sheet], setting: Setting) -> str:
    """A history's current outcomes, as the view `current_results` reads them."""
    if not past_matters(sheets):
        return latest(sheets).outcomes
    groups: dict[tuple[str, str | None], list[tuple[Case, Outcome]]] = {}
    for result in transitions(sheets, setting)[1]:
        error = result.later_error
        key = (result.last_seen, error.reason or error.status) if error else ("", None)
        groups.setdefault(key, []).append((result.case, result.outcome))
    return canonical([
        {**outcome, "last_seen": last_seen, "later_error": reason} if reason else outcome
        for (last_seen, reason), pairs in groups.items()
        for outcome in encode_outcomes(pairs, setting.evidence)
    ])  # fmt: skip

"""The rules that `explain` and the site's paste box share. signs.json has each back end's weighted signs.

Before matching, the text loses its white space, colours, backslashes and all that is not ASCII, and its
quotes become '. Expressions must mean the same in Python and JavaScript. <NAME> stands for one of `terms`.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.model import Reason

DATA = Path(__file__).parent / "data"
# Lists of expressions with one group each. The first that matches wins.
EXTRACTS = ("culprit", "dtype", "named", "detail", "suspect", "place")
Rule = Mapping[str, Any]

# A rule also has literal `triggers`, and may `require` an expression, or fire `unless` one matches.
_DEFAULTS: Rule = {
    "before": 0,  # How many characters before a trigger belong to its excerpt.
    "superseded_by": [],  # The rules that drop this one.
    "group": None,  # Rules of one group give one finding.
    "op": None,  # A fixed culprit.
    "place_words": "{}",
    "notes": [],  # Sentences that may hold {detail} or {suspect}.
    "probes": [],  # Where to find remedies,
    "variants": None,  # and which of them.
    "issue": None,  # A public report.
    "symptom": None,  # The id of a symptom, whose causes are then listed.
    "needs_metal": False,  # It counts only beside a sign of Metal.
    "last_resort": False,  # It counts only if nothing else matched.
    "harmless": False,  # It counts only if no line is fatal.
    "shared": False,  # Other frameworks on a Mac print it too.
    "reinstall": False,  # Offer the newest stack that loads.
    "names_a_pair": False,  # Look `detail` up among the wheels' symbols,
    "names_a_class": False,  # or among their classes.
}


@cache
def load_patterns() -> dict[str, Any]:
    """The rules ready to use, as plain JSON: every field present, terms expanded and spaces removed.

    They are matched against text without white space, so that wrapping makes no difference.
    """
    patterns: dict[str, Any] = json.loads((DATA / "patterns.json").read_bytes())
    patterns.update(json.loads((DATA / "signs.json").read_bytes()))
    terms = patterns.pop("terms")

    @cache
    def expand(pattern: str) -> str:
        return re.sub(r"<([A-Z]+)>", lambda term: expand(terms[term[1]]), pattern).replace(" ", "")

    patterns["signs"] = {
        name: {_squeezed(mark): weight for mark, weight in marks.items()}
        for name, marks in patterns["signs"].items()
    }
    patterns["fatal"] = list(map(_squeezed, patterns["fatal"]))
    written = patterns["rules"]
    unwritten = [fault for fault in raising_faults() if not any(quotes(rule, fault) for rule in written)]
    patterns["rules"] = [
        {
            **_DEFAULTS,
            **rule,
            "triggers": list(map(_squeezed, rule["triggers"])),
            **{test: expand(rule[test]) if test in rule else None for test in ("require", "unless")},
            **{field: [expand(pattern) for pattern in rule.get(field, [])] for field in EXTRACTS},
        }
        for rule in [*map(_rule_for, unwritten), *written]
    ]
    return patterns


@cache
def rules_by_id() -> dict[str, Rule]:
    return {rule["id"]: rule for rule in load_patterns()["rules"]}


def raising_faults() -> list[Fault]:
    """Those that have an error of their own. The emulator's words for an invalid graph fit several faults."""
    worded = [fault for fault in all_faults() if fault.message and fault.reason != Reason.UNSOUND]
    uses = Counter(fault.message for fault in worded)
    return [fault for fault in worded if uses[fault.message] == 1]


def quotes(rule: Rule, fault: Fault) -> bool:
    """Whether the rule is triggered by the error that this fault raises."""
    message = _squeezed(fault.message or "")
    triggers = map(_squeezed, rule["triggers"])
    return rule["kind"] == _kind_of(fault) and message in triggers


def _rule_for(fault: Fault) -> Rule:
    # Other kernels can raise the same error, so it must name one of these. A crash names no kernel.
    crash = _kind_of(fault) == Reason.CRASH
    caveat = "" if crash else " If it fails on the CPU too, the input is at fault."
    return {
        "id": f"fault:{fault.id}",
        "kind": _kind_of(fault),
        "triggers": [fault.message],
        "before": 1500,
        **({"group": "crash", "unless": "<LOGGED>"} if crash else {"require": "|".join(fault.kernels)}),
        "op": fault.kernel if fault.kernel.isidentifier() else None,
        "detail": ["<NODE>"],
        "issue": fault.known_issue,
        "title": fault.title,
        "why": fault.cause + caveat,
        "advice": fault.remedy,
    }


def _kind_of(fault: Fault) -> Reason:
    return Reason.REJECTED if "rejected" in (fault.reason, *fault.other_reasons) else Reason.CRASH


def _squeezed(phrase: str) -> str:
    return re.sub(r"[ \\*|]", "", phrase).replace('"', "'").replace("`", "'")

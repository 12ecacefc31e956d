"""What the paste box needs besides `explain`'s own answers: the pages that they link to."""

from __future__ import annotations

from collections.abc import Mapping

from opmatrix.analysis.advice.remedies import METALFIX_ADVICE
from opmatrix.answers.symptoms import SYMPTOMS

# The terminal tells how to write the file. On the site it is a download.
HOW_TO_USE = "Put metalfix.py beside your program and add `import metalfix`."


def site_data(paths: Mapping[str, str]) -> dict[str, object]:
    plain = [probe for probe, path in paths.items() if path == f"{probe}.html"]
    return {
        "plain": plain,
        "unusual": {probe: paths[probe] for probe in sorted(paths.keys() - plain)},
        "metalfix": (METALFIX_ADVICE, HOW_TO_USE),
        "symptoms": {
            one.id: {"also": one.also, "confirm": one.confirm, "mend": one.mend} for one in SYMPTOMS
        },
    }

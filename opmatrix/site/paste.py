"""What the paste box needs in the browser: `explain`'s own patterns, and where each culprit leads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opmatrix.answers.declared import ANY, first_release, kernel_dtypes
from opmatrix.answers.patterns import load_patterns
from opmatrix.site.case_table import dtype_order
from opmatrix.site.probe_page import ProbePage
from opmatrix.stacks.catalog import newest_stack


def paste_data(pages: Iterable[ProbePage], paths: Mapping[str, str]) -> dict[str, object]:
    """An op's entry is [name, page, answer, [[dtype, first release with its kernel]]]; "" is any dtype."""
    patterns, newest = load_patterns(), newest_stack()
    ops = []
    for page in pages:
        if page.op:
            answer = "".join(f"{first.sentence} ({first.basis})." for first in page.answers[:1])
            dtypes = sorted(
                kernel_dtypes(page.op, newest), key=lambda dtype: (dtype != ANY, dtype_order(dtype))
            )
            since = [(dtype, first_release(page.op, dtype)) for dtype in dtypes]
            ops.append((page.op, paths[page.id], answer, since))
    related = {
        probe: paths[probe] for rule in patterns["rules"] for probe in rule["probes"] if probe in paths
    }
    return {"patterns": patterns, "ops": ops, "related": related, "newest": newest.metal}

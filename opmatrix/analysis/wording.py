"""How statuses, lists and ranges of releases read, wherever they are shown."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from opmatrix.analysis.grades import Cell
from opmatrix.analysis.releases import release_order
from opmatrix.model import Case, Evidence, Outcome, Reason, Result, Status
from opmatrix.stacks.catalog import all_stacks

# What a pass with this evidence leaves open.
LIMITS: Mapping[str, str] = {
    Evidence.EMULATED: "Metal itself not run",
    Evidence.SIMULATED: "values not checked",
    Evidence.DECLARED: "not run",
}
VIRTUAL = "measured on a virtual GPU"
_PASSES: Mapping[str, str] = {
    Evidence.MEASURED: "runs on GPU",
    Evidence.EMULATED: "Apple's code gives the CPU's values",
    Evidence.SIMULATED: "placed on GPU",
    Evidence.DECLARED: "has a GPU kernel",
}
_REASONS: Mapping[tuple[Status, Reason | None], str] = {
    (Status.FALLBACK, Reason.NO_KERNEL): "falls back to the CPU: no GPU kernel",
    (Status.FALLBACK, Reason.HOST_KERNEL): "falls back to the CPU: its GPU kernel works in host memory",
    (Status.FALLBACK, Reason.INPUT_PIPELINE): "runs on the CPU in tf.data, as on every platform",
    (Status.FALLBACK, Reason.COLOCATION): "has a GPU kernel, but stays with a variable or input on the CPU",
    (Status.FAIL, Reason.NO_KERNEL): "fails: no GPU kernel",
    (Status.FAIL, Reason.COLOCATION): "fails: an op with no GPU kernel is tied to a variable on the GPU",
    (Status.FAIL, Reason.XLA): "fails: Metal has no XLA compiler",
    (Status.FAIL, Reason.REJECTED): "fails: the GPU kernel refuses this input",
    (Status.FAIL, Reason.WRONG_RESULT): "fails: values differ from the CPU's",
    (Status.FAIL, Reason.CRASH): "fails: the process crashes",
    (Status.FAIL, Reason.TIMEOUT): "fails: it hangs",
    (Status.FAIL, Reason.MEMORY): "fails: memory keeps growing",
    (Status.FAIL, Reason.EXCEPTION): "fails with an error that the CPU does not give",
    (Status.SKIP, Reason.ABSENT): "not in this TensorFlow",
    (Status.SKIP, Reason.UNSUPPORTED_ON_CPU): "does not apply: the CPU refuses it too",
    (Status.ERROR, Reason.PROBE): "no verdict: the probe is at fault",
    (Status.ERROR, Reason.STAND_IN): "no verdict: the simulation cannot tell",
    (Status.ERROR, Reason.EMULATOR): "no verdict: the emulator could not finish it",
    (Status.ERROR, Reason.ENVIRONMENT): "no verdict: the environment broke",
}


def basis(evidence: str) -> str:
    """The evidence with what it leaves open, such as "simulated; values not checked"."""
    return f"{evidence}; {LIMITS[evidence]}" if evidence in LIMITS else str(evidence)


def describe(outcome: Outcome, evidence: str, *, virtual: bool = False) -> str:
    """A verdict with its evidence, such as "placed on GPU (simulated; values not checked)"."""
    if outcome.status == Status.PASS and virtual:
        return f"{_PASSES[Evidence.SIMULATED]} ({VIRTUAL}; {LIMITS[Evidence.SIMULATED]})"
    if outcome.status == Status.PASS:
        return f"{_PASSES[evidence]} ({basis(evidence)})"
    if evidence == Evidence.DECLARED:
        lack = "only a host-memory kernel" if outcome.reason == Reason.HOST_KERNEL else "no GPU kernel"
        return f"has {lack} ({basis(evidence)})"
    if outcome.status == Status.ERROR and virtual:
        return f"no verdict: only placement counts ({VIRTUAL})"
    words = _REASONS.get((outcome.status, outcome.reason), outcome.status)
    return f"{words} ({VIRTUAL if virtual else evidence})"


def describe_result(result: Result) -> str:
    return describe(result.outcome, result.setting.evidence, virtual=result.setting.host.is_virtual)


def describe_cell(cell: Cell) -> str:
    text = describe_result(cell.worst)
    if cell.mixed:
        text += f", in {cell.counts[cell.grade]} of {len(cell.results)} cases"
    if cell.disagreements:
        text += "; other evidence disagrees"
    return text


def name_cases(cases: Iterable[Case]) -> str:
    """Such as "default, sparse in float64; amsgrad in float32, float64"."""
    dtypes: dict[str, set[str]] = {}
    for case in cases:
        dtypes.setdefault(case.variant, set()).add(case.dtype)
    variants: dict[str, list[str]] = {}
    for variant in sorted(dtypes, key=lambda variant: (variant != "default", variant)):
        names = sorted(dtypes[variant], key=lambda dtype: (dtype != "float32", dtype))
        variants.setdefault(", ".join(name or "any dtype" for name in names), []).append(variant)
    return "; ".join(f"{', '.join(alike)} in {names}" for names, alike in variants.items())


def listing(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    *rest, last = list(words) or [""]
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def shortened(words: Sequence[str], most: int) -> str:
    """Join the first few, as in "a, b and 7 more"."""
    return listing(words if len(words) <= most + 1 else [*words[:most], f"{len(words) - most} more"])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def ranges(chosen: Collection[str], known: Sequence[str]) -> list[str]:
    """Such as ["2.5 to 2.11", "2.18"]. A range never spans a version that is not chosen."""
    parts = []
    for inside, group in groupby(known, key=chosen.__contains__):
        run = list(group)
        if inside:
            parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return parts


def release_ranges(stacks: Collection[str], known: Iterable[str] | None = None) -> str:
    """Such as "0.1.0 to 0.5.0, 1.2.0". A range never spans one of `known` that is not in `stacks`.

    `known` is every stack by default, so that 1.1.0 with Keras 3 counts. For a fact about the plugin
    alone, pass its releases.
    """
    ids = [stack.id for stack in all_stacks()] if known is None else known
    return ", ".join(ranges(stacks, sorted({*ids, *stacks}, key=release_order)))

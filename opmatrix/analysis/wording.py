"""How verdicts, lists and ranges of releases read, wherever they are shown."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from opmatrix.analysis.cells import Cell, case_order
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import FAILING, Verdict, verdict_of
from opmatrix.model import Case, Evidence, Reason, Result, Setting, Status
from opmatrix.stacks.catalog import all_stacks

# What a pass with this evidence leaves open.
LIMITS: Mapping[str, str] = {
    Evidence.EMULATED: "Metal itself not run",
    Evidence.SIMULATED: "values not checked",
    Evidence.DECLARED: "not run",
}
_REASONS: Mapping[tuple[Status, Reason | None], str] = {
    (Status.FALLBACK, Reason.NO_KERNEL): "no GPU kernel",
    (Status.FALLBACK, Reason.HOST_KERNEL): "its GPU kernel works in host memory",
    (Status.FALLBACK, Reason.INPUT_PIPELINE): "input pipelines use the CPU on every platform",
    (
        Status.FALLBACK,
        Reason.COLOCATION,
    ): "it has a GPU kernel, but stays with a variable or input on the CPU",
    (Status.FAIL, Reason.NO_KERNEL): "an op that must run on the GPU has no kernel there",
    (Status.FAIL, Reason.COLOCATION): "an op with no GPU kernel is tied to a variable on the GPU",
    (Status.FAIL, Reason.XLA): "Metal has no XLA compiler",
    (Status.FAIL, Reason.REJECTED): "the GPU kernel refuses this input",
    (Status.FAIL, Reason.WRONG_RESULT): "they differ from the CPU's, without an error",
    (
        Status.FAIL,
        Reason.UNSOUND,
    ): "Apple's code does something unsound, and only a Mac can tell what follows",
    (Status.FAIL, Reason.CRASH): "the process crashes",
    (Status.FAIL, Reason.TIMEOUT): "it hangs",
    (Status.FAIL, Reason.MEMORY): "memory keeps growing",
    (Status.FAIL, Reason.EXCEPTION): "it raises an error that the CPU does not give",
    (Status.SKIP, Reason.ABSENT): "it is not in this TensorFlow or Keras",
    (Status.SKIP, Reason.UNSUPPORTED_ON_CPU): "the CPU refuses it too",
    (Status.ERROR, Reason.PROBE): "the probe is at fault",
    (Status.ERROR, Reason.STAND_IN): "the simulation cannot tell",
    (Status.ERROR, Reason.EMULATOR): "the emulator could not finish it",
    (Status.ERROR, Reason.ENVIRONMENT): "the environment broke",
}
_MEANINGS = {
    Verdict.WRONG_VALUES: "it runs without an error, and gives other values than the CPU",
    Verdict.AT_RISK: "{}",
    Verdict.STOPS: "it stops, because {}",
    Verdict.PARTLY_CPU: "the CPU does part of the work, and the GPU's values were not compared",
    Verdict.CPU: "it is right, but the CPU does some or all of the work",
    Verdict.NOT_CHECKED: "it runs on the GPU, and its values were not compared",
    Verdict.NO_VERDICT: "it has no verdict, because {}",
    Verdict.RIGHT: "it runs on the GPU, and gives the CPU's values",
    Verdict.PIPELINE: "it runs in tf.data, which uses the CPU on every platform",
    Verdict.NOT_APPLICABLE: "it does not apply, because {}",
}


def basis(evidence: str) -> str:
    """The evidence with what it leaves open, such as "simulated; values not checked"."""
    return f"{evidence}; {LIMITS[evidence]}" if evidence in LIMITS else str(evidence)


def source(setting: Setting) -> str:
    """The evidence, and for a measurement the Mac."""
    return f"measured on {setting.host}" if setting.evidence == Evidence.MEASURED else setting.evidence


def reason_for(result: Result) -> str:
    """Why the result has its verdict."""
    verdict, outcome = verdict_of(result), result.outcome
    if verdict == Verdict.RIGHT:
        return "on the GPU, with the CPU's values"
    if verdict == Verdict.NOT_CHECKED:
        return "placed on the GPU"
    if verdict == Verdict.NO_VERDICT and outcome.status == Status.FAIL:
        return "a virtual GPU counts for placement only"
    return _REASONS.get((outcome.status, outcome.reason), outcome.status)


def describe(result: Result) -> str:
    """Such as "not checked: placed on the GPU (simulated)"."""
    verdict, setting = verdict_of(result), result.setting
    if setting.evidence == Evidence.DECLARED:
        return f"{reason_for(result) if result.outcome.reason else 'has a GPU kernel'} (declared)"
    is_limited = verdict == Verdict.RIGHT and setting.evidence == Evidence.EMULATED
    return f"{verdict}: {reason_for(result)} ({basis(setting.evidence) if is_limited else source(setting)})"


def describe_exceptions(cell: Cell) -> str:
    """Such as "wrong values with masked; stops with float64 and groups"."""
    triggers = cell.triggers
    return "; ".join(
        f"{verdict} with {listing(name for name in triggers if triggers[name] == verdict)}"
        for verdict in dict.fromkeys(triggers.values())
    )


def describe_cell(cell: Cell) -> str:
    """The cell's words, with the evidence."""
    disputed = "; other evidence disagrees" * cell.is_disputed
    return f"{cell.label} ({source(cell.lead.result.setting)}){disputed}"


def explain_cell(cell: Cell) -> str:
    """What the cell's words mean, in a sentence or two."""
    reason, lead = reason_for(cell.lead.result), cell.lead.result.outcome
    if cell.evidence == Evidence.DECLARED:
        return "This was read from the wheels, and not run."
    culprit = f" The culprit is {lead.culprit}." if lead.culprit and cell.verdict in FAILING else ""
    exceptions = f" Exceptions: {found}." if (found := describe_exceptions(cell)) else ""
    return f"In ordinary use {_MEANINGS[cell.verdict].format(reason)}.{culprit}{exceptions}"


def where_reported(report: KnownIssue) -> str:
    parts = {
        "Seen on {}.": report.seen_on,
        "It concerns macOS {}.": report.macos,
        "Fixed in {}.": report.fixed_in,
    }
    return " ".join(sentence.format(value) for sentence, value in parts.items() if value)


def name_cases(cases: Iterable[Case]) -> str:
    """Such as "default, sparse in float64; amsgrad in float32, float64"."""
    dtypes: dict[str, dict[str, None]] = {}
    for case in sorted(cases, key=case_order):
        dtypes.setdefault(case.variant, {})[case.dtype] = None
    variants: dict[str, list[str]] = {}
    for variant, names in dtypes.items():
        variants.setdefault(", ".join(name or "any dtype" for name in names), []).append(variant)
    return "; ".join(f"{', '.join(alike)} in {names}" for names, alike in variants.items())


def listing(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    *rest, last = list(words) or [""]
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def shortened(words: Sequence[str], most: int) -> str:
    """Join the first few, as in "a, b and 7 more"."""
    return listing(words if len(words) <= most + 1 else [*words[:most], f"{len(words) - most} more"])


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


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
    return _release_ranges(frozenset(stacks), None if known is None else tuple(known))


@lru_cache(maxsize=4096)
def _release_ranges(stacks: frozenset[str], known: tuple[str, ...] | None) -> str:
    ids = [stack.id for stack in all_stacks()] if known is None else known
    return ", ".join(ranges(stacks, sorted({*ids, *stacks}, key=release_order)))

"""A probe's story over the releases, in one sentence: "Stops up to 0.5.0; is right from 0.5.1"."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from opmatrix.analysis.cells import Cell
from opmatrix.analysis.changes import kind_of
from opmatrix.analysis.history.credit import credit_between, keras_generation, skips_a_release
from opmatrix.analysis.rule import Verdict
from opmatrix.analysis.wording import capitalised, counted, listing, release_ranges
from opmatrix.model import EVIDENCE, Evidence, Reason

_VERBS = {
    Verdict.WRONG_VALUES: "gives wrong values",
    Verdict.AT_RISK: "is at risk",
    Verdict.STOPS: "stops",
    Verdict.PARTLY_CPU: "runs partly on the CPU, not checked,",
    Verdict.CPU: "runs on the CPU",
    Verdict.NOT_CHECKED: "is on the GPU, not checked,",
    Verdict.RIGHT: "is right",
    Verdict.PIPELINE: "runs on the CPU in tf.data, as on every platform,",
}
_DECLARED_VERBS = dict.fromkeys(_VERBS, "has no GPU kernel") | {Verdict.NOT_CHECKED: "has a GPU kernel"}


@dataclass(frozen=True)
class Story:
    # About ordinary use.
    sentence: str
    # The evidence, to show beside the sentence.
    basis: str
    # Which part of the stack made each change, where more than the plugin changed.
    credits: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.sentence} ({self.basis})."


def story(cells: Mapping[str, Cell]) -> Story | None:
    """From one probe's cells. None if no stack has a verdict."""
    told = {stack: cell for stack, cell in cells.items() if cell.verdict in _VERBS}
    told = {stack: cell for stack, cell in told.items() if cell.evidence != Evidence.DECLARED} or told
    if not told:
        return None
    generations: dict[str, dict[str, Cell]] = {}
    for stack, cell in told.items():
        generations.setdefault(keras_generation(cell.lead.result.setting), {})[stack] = cell
    # Where Keras 2 and 3 take turns among the stacks, each is simpler told by itself.
    if len(generations) > 1 and sum(len(_spans(one)) for one in generations.values()) < len(_spans(told)):
        parts = {f"with Keras {number}, ": some for number, some in generations.items()}
    else:
        parts = {"": told}
    sentences = [capitalised(opening + _clauses(some)) for opening, some in parts.items()]
    since_then = list(cells)[list(cells).index(next(reversed(told))) :]
    if gone := [stack for stack in since_then if cells[stack].lead.result.outcome.reason == Reason.ABSENT]:
        sentences.append(f"It no longer exists on {release_ranges(gone)}")
    evidence = sorted({cell.evidence for cell in told.values()}, key=EVIDENCE.index)
    releases = counted(len({cell.lead.result.setting.metal for cell in told.values()}), "release")
    return Story(
        ". ".join(sentences),
        f"{listing(evidence)}, {releases}",
        tuple(credit for some in parts.values() for credit in _credits(some, told)),
    )


def _spans(cells: Mapping[str, Cell]) -> list[tuple[str, list[str]]]:
    """Runs of stacks of which the same is said."""

    def verb(stack: str) -> str:
        cell = cells[stack]
        return (_DECLARED_VERBS if cell.evidence == Evidence.DECLARED else _VERBS)[cell.verdict]

    return [(words, list(run)) for words, run in groupby(cells, key=verb)]


def _clauses(cells: Mapping[str, Cell]) -> str:
    spans = _spans(cells)
    clauses = []
    for index, (verb, run) in enumerate(spans):
        if len(spans) == 1 and len(run) > 1:
            when = "in any release" if verb.startswith("has no") else "in every release tested"
        elif index in (0, len(spans) - 1) and len(run) > 1:
            when = f"from {run[0]}" if index else f"up to {run[-1]}"
        else:
            when = f"on {run[0]}" if len(run) == 1 else f"from {run[0]} to {run[-1]}"
        clauses.append(f"{verb} {when}")
    return "; ".join(clauses)


def _credits(cells: Mapping[str, Cell], every: Mapping[str, Cell]) -> Iterator[str]:
    leads = {stack: cell.lead for stack, cell in every.items()}
    stacks = list(cells)
    for before, after in zip(stacks, stacks[1:]):
        old, new = leads[before].result, leads[after].result
        more_moved = (old.setting.tensorflow, old.setting.keras) != (
            new.setting.tensorflow,
            new.setting.keras,
        )
        if more_moved and kind_of(old, new) in ("fixed", "regressed", "louder"):
            when = "By" if skips_a_release(old.setting.metal, new.setting.metal) else "On"
            verb = _spans({after: cells[after]})[0][0].removesuffix(",")
            yield f"{when} {after} it {verb}. {credit_between(leads, before, after).sentence}"

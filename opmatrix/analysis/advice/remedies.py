"""Ways round a failure, offered only where a run showed that they work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import ON_THE_CPU, Ruling, could_show
from opmatrix.analysis.wording import name_cases, release_ranges
from opmatrix.model import EVIDENCE, Case, Evidence, Status, Workaround

METALFIX = "metalfix"
METALFIX_ADVICE = (
    "Run `opmatrix fix` to write metalfix.py beside your program, and add `import metalfix` to it."
)
NOT_ON_A_MAC = "metalfix has not yet run on a Mac."


@dataclass(frozen=True)
class Offer:
    """A piece of advice, with the stacks on which it ran and something that it mends did not."""

    advice: str
    variant: str
    mends: tuple[str, ...]
    stacks: tuple[str, ...]
    # The weakest evidence among those stacks.
    evidence: Evidence
    # The dtypes of the cases that it mended.
    dtypes: tuple[str, ...] = ()
    # Which cases it mended and which it left failing, one sentence for stacks that are alike, newest first.
    extents: tuple[str, ...] = ()

    @property
    def is_metalfix(self) -> bool:
        return self.variant == METALFIX

    @property
    def basis(self) -> str:
        caveat = f" {NOT_ON_A_MAC}" * (self.is_metalfix and self.evidence != Evidence.MEASURED)
        return f"The evidence is {self.evidence}.{caveat}"

    @property
    def sentence(self) -> str:
        return " ".join((self.advice, *self.extents, self.basis))

    @property
    def brief(self) -> str:
        return f"{self.advice} It mends cases on {release_ranges(self.stacks)} ({self.evidence})."

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "sentence": self.sentence}


def offers(
    troubles: Iterable[Ruling], rulings: Iterable[Ruling], workarounds: Sequence[Workaround]
) -> list[Offer]:
    """What mended these very failures or fallbacks. `rulings` are their probe's. metalfix comes first."""
    troubles = [one for one in troubles if one.fails or (workarounds and one.verdict in ON_THE_CPU)]
    if not (troubles := [one for one in troubles if not one.result.is_workaround]):
        return []
    attempts: dict[tuple[str, str], list[Ruling]] = {}
    for ruling in rulings if workarounds else ():
        if ruling.result.is_workaround:
            attempts.setdefault((ruling.stack, ruling.case.variant), []).append(ruling)
    # Several variants may give the same advice.
    helped: dict[str, tuple[str, list[tuple[Ruling, Evidence]]]] = {}
    for workaround in workarounds:
        if found := list(_helped_by(workaround, troubles, attempts)):
            helped.setdefault(workaround.advice, (workaround.variant, []))[1].extend(found)
    return [*_metalfix_offer(troubles), *(_offer(advice, *found) for advice, found in helped.items())]


def _offer(
    advice: str, variant: str, mended: Sequence[tuple[Ruling, Evidence]], left: Sequence[Ruling] = ()
) -> Offer:
    return Offer(
        advice,
        variant,
        mends=tuple(sorted({ruling.case.variant for ruling, _ in mended})),
        stacks=tuple(sorted({ruling.stack for ruling, _ in mended}, key=release_order)),
        evidence=max((evidence for _, evidence in mended), key=EVIDENCE.index),
        dtypes=tuple(sorted({ruling.case.dtype for ruling, _ in mended})),
        extents=_extents([ruling for ruling, _ in mended], left),
    )


def _extents(mended: Iterable[Ruling], left: Iterable[Ruling]) -> tuple[str, ...]:
    cases: dict[str, tuple[set[Case], set[Case]]] = {}
    for side, rulings in enumerate((mended, left)):
        for ruling in rulings:
            cases.setdefault(ruling.stack, (set(), set()))[side].add(ruling.case)
    alike: dict[tuple[str, ...], list[str]] = {}
    for stack in sorted(cases, key=release_order, reverse=True):
        alike.setdefault(tuple(map(name_cases, cases[stack])), []).append(stack)
    return tuple(
        f"On {release_ranges(stacks)} it "
        + (f"mends {good}{f', but not {bad}' * bool(bad)}." if good else f"does not mend {bad}.")
        for (good, bad), stacks in alike.items()
    )


def _metalfix_offer(troubles: Sequence[Ruling]) -> Iterator[Offer]:
    reruns = [(ruling, rerun.setting.evidence) for ruling in troubles if (rerun := ruling.rerun)]
    left = [ruling for ruling, _ in reruns if not ruling.is_mended]
    # A variant that still fails in one mode is not mended.
    unmended = {(ruling.stack, ruling.case[:3]) for ruling in left}
    if mended := [pair for pair in reruns if (pair[0].stack, pair[0].case[:3]) not in unmended]:
        yield _offer(METALFIX_ADVICE, METALFIX, mended, left)


def _helped_by(
    workaround: Workaround, troubles: Sequence[Ruling], attempts: dict[tuple[str, str], list[Ruling]]
) -> Iterator[tuple[Ruling, Evidence]]:
    """A run in float32 mends nothing in float64, unless the change of dtype is the workaround."""
    for trouble in troubles:
        if trouble.case.variant not in workaround.mends:
            continue
        tried = attempts.get((trouble.stack, workaround.variant), [])
        fitting = [one for one in tried if one.case.dtype == trouble.case.dtype]
        if workaround.changes_dtype:
            fitting = [] if fitting else tried
        ran = [one for one in fitting if one.works and could_show(one.result, trouble.result)]
        helps = trouble.fails or all(one.status == Status.PASS for one in ran)
        if ran and helps and not any(one.fails for one in fitting):
            yield trouble, max((one.evidence for one in ran), key=EVIDENCE.index)

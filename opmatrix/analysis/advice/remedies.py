"""Ways round a failure, offered only where a run showed that they work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import ON_THE_CPU, Ruling, could_show
from opmatrix.analysis.wording import listing, name_cases, release_ranges
from opmatrix.model import EVIDENCE, Case, Evidence, Status, Workaround

METALFIX = "metalfix"
METALFIX_ADVICE = (
    "Run `opmatrix fix` to write metalfix.py beside your program, and add `import metalfix` to it."
)
NOT_ON_A_MAC = "metalfix has not yet run on a Mac."
# A failure or fallback, with the evidence of the run in which a remedy was tried on it.
_Tried = tuple[Ruling, Evidence]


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
    def caveat(self) -> str:
        return NOT_ON_A_MAC * (self.is_metalfix and self.evidence != Evidence.MEASURED)

    @property
    def sentence(self) -> str:
        return " ".join((self.advice, *self.extents, self.caveat)).strip()

    @property
    def brief(self) -> str:
        return f"{self.advice} It mends cases on {release_ranges(self.stacks)} (at least {self.evidence})."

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
    helped: dict[str, tuple[str, list[_Tried]]] = {}
    for workaround in workarounds:
        if found := list(_helped_by(workaround, troubles, attempts)):
            helped.setdefault(workaround.advice, (workaround.variant, []))[1].extend(found)
    return [*_metalfix_offer(troubles), *(_offer(advice, *found) for advice, found in helped.items())]


def _offer(advice: str, variant: str, mended: Sequence[_Tried], left: Sequence[_Tried] = ()) -> Offer:
    return Offer(
        advice,
        variant,
        mends=tuple(sorted({ruling.case.variant for ruling, _ in mended})),
        stacks=tuple(sorted({ruling.stack for ruling, _ in mended}, key=release_order)),
        evidence=max((evidence for _, evidence in mended), key=EVIDENCE.index),
        dtypes=tuple(sorted({ruling.case.dtype for ruling, _ in mended})),
        extents=_extents(mended, left),
    )


def _extents(mended: Iterable[_Tried], left: Iterable[_Tried]) -> tuple[str, ...]:
    found: dict[str, tuple[set[Case], set[Case], set[Evidence]]] = {}
    for was_mended, tried in ((True, mended), (False, left)):
        for ruling, evidence in tried:
            good, bad, kinds = found.setdefault(ruling.stack, (set(), set(), set()))
            (good if was_mended else bad).add(ruling.case)
            kinds.add(evidence)
    alike: dict[str, list[str]] = {}
    for stack in sorted(found, key=release_order, reverse=True):
        good, bad, kinds = found[stack]
        effect = f"mends {name_cases(good)}" + f", but not {name_cases(bad)}" * bool(bad)
        effect = effect if good else f"does not mend {name_cases(bad)}"
        alike.setdefault(f"{effect} ({listing(sorted(kinds))})", []).append(stack)
    return tuple(f"On {release_ranges(stacks)} it {effect}." for effect, stacks in alike.items())


def _metalfix_offer(troubles: Sequence[Ruling]) -> Iterator[Offer]:
    reruns = [(ruling, rerun.setting.evidence) for ruling in troubles if (rerun := ruling.rerun)]
    left = [pair for pair in reruns if not pair[0].is_mended]
    # A variant that still fails in one mode is not mended.
    unmended = {(ruling.stack, ruling.case[:3]) for ruling, _ in left}
    if mended := [pair for pair in reruns if (pair[0].stack, pair[0].case[:3]) not in unmended]:
        yield _offer(METALFIX_ADVICE, METALFIX, mended, left)


def _helped_by(
    workaround: Workaround, troubles: Sequence[Ruling], attempts: dict[tuple[str, str], list[Ruling]]
) -> Iterator[_Tried]:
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

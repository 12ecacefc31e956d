"""Ways round a failure, offered only where a run showed that they work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opmatrix.analysis.grades import (
    PIPELINE,
    by_stack,
    cell,
    fails_after_placement,
    grade,
    standing,
    strongest,
    trusted,
)
from opmatrix.analysis.history.credit import credit_between
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.wording import listing, name_cases, release_ranges
from opmatrix.model import EVIDENCE, Case, Evidence, Result, Status, Workaround

METALFIX = "metalfix"
METALFIX_ADVICE = (
    "Run `opmatrix fix` to write metalfix.py beside your program, and add `import metalfix` to it."
)
NOT_ON_A_MAC = "metalfix has not yet run on a Mac."


@dataclass(frozen=True)
class Offer:
    """A workaround, with the stacks on which it ran and something that it mends did not."""

    advice: str
    variant: str
    mends: tuple[str, ...]
    stacks: tuple[str, ...]
    # The weakest evidence among those stacks.
    evidence: Evidence
    # The dtypes of the cases that it mended.
    dtypes: tuple[str, ...] = ()

    @property
    def is_metalfix(self) -> bool:
        return self.variant == METALFIX

    @property
    def sentence(self) -> str:
        dtypes = f", for {listing(self.dtypes)}" if any(self.dtypes) else ""
        advice, caveat, _ = self.advice.partition(f" {NOT_ON_A_MAC}")
        return f"{advice} Ran on {release_ranges(self.stacks)}{dtypes} ({self.evidence}).{caveat}"

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "sentence": self.sentence}


@dataclass(frozen=True)
class Upgrade:
    """A later stack on which the cases that failed all ran."""

    stack: str
    evidence: Evidence
    # A pass, or a fallback if the CPU does part of the work there.
    status: Status
    # Which part of the stack made the difference, in sentences.
    credit: str = ""


def offers(results: Iterable[Result], workarounds: Iterable[Workaround]) -> list[Offer]:
    """From one probe's current results and its ProbeInfo.workarounds. metalfix comes first."""
    stacks = by_stack(results)
    found = [_metalfix_offer(stacks), *(_offer(workaround, stacks) for workaround in workarounds)]
    return [offer for offer in found if offer]


def merged(found: Iterable[Offer]) -> list[Offer]:
    """One offer for each piece of advice, where several variants gave the same."""
    by_advice: dict[str, Offer] = {}
    for offer in found:
        first = by_advice.setdefault(offer.advice, offer)
        by_advice[offer.advice] = replace(
            first,
            mends=tuple(dict.fromkeys(first.mends + offer.mends)),
            stacks=tuple(sorted({*first.stacks, *offer.stacks}, key=release_order)),
            evidence=max(first.evidence, offer.evidence, key=EVIDENCE.index),
            dtypes=tuple(sorted({*first.dtypes, *offer.dtypes})),
        )
    return list(by_advice.values())


def _metalfix_offer(stacks: Mapping[str, list[Result]]) -> Offer | None:
    """Each failing case is judged by the strongest of its results that was run again with metalfix."""
    reruns: dict[tuple[str, Case], Result] = {}
    for stack, group in stacks.items():
        if tried := [result for result in group if result.outcome.metalfix]:
            failing = {result.case for result in _failures(group)}
            for result in sorted(filter(_was_rerun, tried), key=standing, reverse=True):
                if result.case in failing:
                    reruns[stack, result.case] = result
    mended = list(filter(is_mended, reruns.values()))
    if not mended:
        return None
    advice = [METALFIX_ADVICE]
    helped = dict.fromkeys(result.setting.stack for result in mended)
    if left := [
        case for (stack, case), result in reruns.items() if stack in helped and not is_mended(result)
    ]:
        advice.append(f"It does not mend {name_cases(left)}.")
    if all(result.setting.evidence != Evidence.MEASURED for result in reruns.values()):
        advice.append(NOT_ON_A_MAC)
    return Offer(
        " ".join(advice),
        METALFIX,
        mends=tuple(sorted({result.case.variant for result in mended})),
        stacks=tuple(helped),
        evidence=max((result.setting.evidence for result in mended), key=EVIDENCE.index),
        dtypes=tuple(sorted({result.case.dtype for result in mended})),
    )


def is_mended(result: Result) -> bool:
    """Whether the case was run again with metalfix, and then worked."""
    return result.outcome.metalfix is not None and result.outcome.metalfix.ran


def _was_rerun(result: Result) -> bool:
    rerun = trusted(result).outcome.metalfix
    return rerun is not None and rerun.status not in (Status.ERROR, Status.SKIP)


def _offer(workaround: Workaround, stacks: Mapping[str, list[Result]]) -> Offer | None:
    evidence: dict[str, Evidence] = {}
    dtypes = set()
    for stack, group in stacks.items():
        tried = [result for result in group if result.case.variant == workaround.variant]
        if not tried or not (comparable := _comparable(workaround, tried, group)):
            continue
        before = cell(comparable)
        for result in before.results:
            attempts = [
                one for one in tried if workaround.changes_dtype or one.case.dtype == result.case.dtype
            ]
            attempt = cell(_able_to_show(attempts, [result]) or attempts)
            shows_it = _able_to_show([attempt.worst], [result])
            if shows_it and _helps(attempt.grade, grade(result.outcome), before.grade):
                evidence[stack] = max(
                    evidence.get(stack, attempt.evidence), attempt.evidence, key=EVIDENCE.index
                )
                dtypes.add(result.case.dtype)
    if not evidence:
        return None
    weakest = max(evidence.values(), key=EVIDENCE.index)
    return Offer(
        workaround.advice,
        workaround.variant,
        workaround.mends,
        tuple(evidence),
        weakest,
        tuple(sorted(dtypes)),
    )


def _comparable(workaround: Workaround, tried: list[Result], results: list[Result]) -> list[Result]:
    """A run in float32 mends nothing in float64, unless the change of dtype is the workaround."""
    dtypes = {result.case.dtype for result in tried}
    return [
        result
        for result in results
        if result.case.variant in workaround.mends
        and (result.case.dtype in dtypes) != workaround.changes_dtype
    ]


def _helps(attempt: str, before: str, worst: str) -> bool:
    """Where some case fails, only the failing ones count as mended."""
    if worst == Status.FAIL:
        return before == Status.FAIL and attempt in (Status.PASS, Status.FALLBACK, PIPELINE)
    return before == Status.FALLBACK and attempt == Status.PASS


def _able_to_show(results: Iterable[Result], failures: Sequence[Result]) -> list[Result]:
    """A crash or a wrong value is shown to be gone only by evidence as strong as that which found it."""
    found_by = [
        EVIDENCE.index(failure.setting.evidence)
        for failure in failures
        if fails_after_placement(failure.outcome)
    ]
    weakest = min(found_by, default=EVIDENCE.index(Evidence.SIMULATED))
    return [
        result
        for result in results
        if EVIDENCE.index(result.setting.evidence) <= weakest
        and not (found_by and result.setting.host.is_virtual)
    ]


def _failures(group: Sequence[Result]) -> list[Result]:
    if Status.FAIL not in {result.outcome.status for result in group}:
        return []
    return [r for r in strongest(group)[0] if r.outcome.status == Status.FAIL and not r.is_workaround]


def upgrades(results: Iterable[Result]) -> dict[str, Upgrade]:
    """From one probe's current results: for each stack with failures, the newest stack without them."""
    declared = Evidence.DECLARED
    stacks = by_stack([r for r in results if r.setting.evidence != declared and not r.is_workaround])
    found = {}
    for stack, group in stacks.items():
        if (failures := _failures(group)) and (target := upgrade_for(failures, stacks)):
            found[stack] = target
    return found


def upgrade_for(failures: Sequence[Result], stacks: Mapping[str, list[Result]]) -> Upgrade | None:
    """The newest of `stacks` (from `by_stack`), later than these failures, on which all their cases ran."""
    wanted = {failure.case for failure in failures}
    last_failure = max(failures, key=lambda failure: release_order(failure.setting.stack))
    for stack in reversed(list(stacks)):
        if release_order(stack) <= release_order(last_failure.setting.stack):
            break
        rerun = _able_to_show((result for result in stacks[stack] if result.case in wanted), failures)
        if {result.case for result in rerun if result.outcome.ran} == wanted and (there := cell(rerun)).ran:
            status = Status.FALLBACK if there.grade == Status.FALLBACK else Status.PASS
            return Upgrade(stack, there.evidence, status, _credit(last_failure, stack, stacks))
    return None


def _credit(failure: Result, target: str, stacks: Mapping[str, list[Result]]) -> str:
    timeline = {failure.setting.stack: failure}
    for stack, group in stacks.items():
        same = _able_to_show((result for result in group if result.case == failure.case), [failure])
        if same and (there := cell(same)).status not in (Status.ERROR, Status.SKIP):
            timeline.setdefault(stack, there.worst)
    return credit_between(timeline, failure.setting.stack, target)

"""What to do about a probe's failures, in the sentences that the terminal, the JSON and the API all give."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from opmatrix.analysis.advice.remedies import Offer, Upgrade, upgrade_for
from opmatrix.analysis.grades import by_stack
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.wording import listing, release_ranges
from opmatrix.model import Result, Status
from opmatrix.stacks.catalog import all_stacks, install_line


class Advice(NamedTuple):
    sentence: str
    # What to type, for an upgrade.
    command: str = ""

    def __str__(self) -> str:
        return f"{self.sentence} {self.command}".strip()


def advice_for(shown: Collection[Result], summary: Summary, upgrades: Mapping[str, Upgrade]) -> list[Advice]:
    """For some of a probe's results: the workarounds that mended them, metalfix first, and then upgrades."""
    troubled = [result for result in shown if result.outcome.status in (Status.FAIL, Status.FALLBACK)]
    found = [Advice(offer.sentence) for offer in summary.offers if any(_mends(offer, r) for r in troubled)]
    failing = {result.setting.stack for result in troubled if result.outcome.status == Status.FAIL}
    return found + list(_upgrade_advice({stack: to for stack, to in upgrades.items() if stack in failing}))


def advice_for_case(result: Result, summary: Summary, results: Iterable[Result]) -> list[Advice]:
    """`results` are those of its probe."""
    upgrade = None
    if result.outcome.status == Status.FAIL and not result.is_workaround:
        upgrade = upgrade_for([result], by_stack(other for other in results if other.case == result.case))
    return advice_for([result], summary, {result.setting.stack: upgrade} if upgrade else {})


def _mends(offer: Offer, result: Result) -> bool:
    case = result.case
    applies = (
        result.setting.stack in offer.stacks and case.variant in offer.mends and case.dtype in offer.dtypes
    )
    rerun = result.outcome.metalfix
    return applies and (
        not offer.is_metalfix or (result.outcome.status == Status.FAIL and (not rerun or rerun.ran))
    )


def _upgrade_advice(upgrades: Mapping[str, Upgrade]) -> Iterable[Advice]:
    for stack in reversed(all_stacks()):
        if sources := {source: to for source, to in upgrades.items() if to.stack == stack.id}:
            evidence = listing(sorted({to.evidence for to in sources.values()}))
            partly = "" if all(to.status == Status.PASS for to in sources.values()) else ", partly on the CPU"
            credit = list(sources.values())[-1].credit
            sentence = (
                f"From {release_ranges(sources)}, upgrade to {stack.id}: it ran there{partly} ({evidence})."
            )
            yield Advice(f"{sentence} {credit}".strip(), install_line(stack))

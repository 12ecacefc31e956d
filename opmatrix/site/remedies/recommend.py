"""What the page for `recommend` looks up: each probe's standing on each stack, and what installs where."""

from __future__ import annotations

from collections.abc import Collection
from itertools import product

from opmatrix.analysis.summary import Summary
from opmatrix.answers.install import MACS, choice_of, install_choice, known_pythons, stacks_for
from opmatrix.answers.pairs import OTHER_WAYS
from opmatrix.answers.recommend.ranking import PROBABILITY, suits
from opmatrix.answers.recommend.standing import nameable_variants, standings
from opmatrix.site.matrix.badges import STYLES
from opmatrix.site.matrix.views import Numbering
from opmatrix.site.survey.reading import Record
from opmatrix.stacks.catalog import all_stacks


class Standings:
    """A probe names a line for its ordinary use and for each variant, and a line a standing on each stack."""

    def __init__(self) -> None:
        self._stacks = [stack.id for stack in all_stacks()]
        self._standings = Numbering[tuple[object, ...]]()
        self._lines = Numbering[tuple[int, ...]]()
        self._probes: dict[str, dict[str, int]] = {}

    def add(self, record: Record) -> None:
        # `recommend` does not count what was only declared.
        summary = Summary(record.run) if record.declared else record.summary
        lines = {variant: self._line(summary, [variant]) for variant in sorted(nameable_variants(summary))}
        self._probes[record.info.id] = {"": self._line(summary, ()), **lines}

    def _line(self, summary: Summary, variants: Collection[str]) -> int:
        found = standings("", summary, self._stacks, variants).values()
        facts = ((one.cost, one.label, STYLES[one.verdict], one.still_wrong) for one in found)
        return self._lines(tuple(map(self._standings, facts)))

    def as_json(self) -> dict[str, object]:
        return {
            "stacks": [(stack.id, stack.tensorflow, stack.metal, stack.keras) for stack in all_stacks()],
            "standings": list(self._standings.values),
            "lines": list(self._lines.values),
            "probes": self._probes,
            "probability": PROBABILITY,
            "installs": {
                f"{python}|{arch}|{int(probability)}": _installs(python or None, arch, probability)
                for python, arch, probability in product(("", *known_pythons()), MACS, (False, True))
            },
        }


def _installs(python: str | None, arch: str, needs_probability: bool) -> object:
    """Each stack that installs, newest first, with its command and a note; or the reason why none does."""
    choices = [
        choice_of(stack, python, arch, also=stack.probes if needs_probability else ())
        for stack in reversed(stacks_for(python, arch))
        if suits(stack, needs_probability)
    ]
    listed = [(choice.stack, choice.command, choice.note) for choice in choices]
    return listed or f"{install_choice(python, arch).reason} {OTHER_WAYS}"

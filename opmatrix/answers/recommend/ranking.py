"""Ranks the stacks that install on one Mac by how well a program's layers, optimizers and ops fare."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass

from opmatrix.analysis.summary import Summary, read_summaries
from opmatrix.answers.install import (
    InstallChoice,
    choice_of,
    install_choice,
    mac_arch,
    python_minor,
    stacks_for,
)
from opmatrix.answers.pairs import OTHER_WAYS
from opmatrix.answers.recommend.standing import Standing, nameable_variants, standings
from opmatrix.answers.recommend.uses import read_uses
from opmatrix.stacks.catalog import Stack
from opmatrix.store.results import Results

# The probes that import TensorFlow Probability begin with this.
PROBABILITY = "workloads/variational-fit"


@dataclass(frozen=True)
class Candidate:
    """One stack, with how each thing that the program uses fares on it."""

    stack: str
    metal: str
    tensorflow: str
    keras: str
    command: str
    note: str
    cost: int
    standings: tuple[Standing, ...]


@dataclass(frozen=True)
class Recommendation:
    """Either `candidates`, the best first, or the `reason` why no stack installs."""

    candidates: tuple[Candidate, ...]
    reason: str | None
    unknown: tuple[str, ...]

    def as_json(self) -> dict[str, object]:
        return asdict(self)


def recommend(
    names: Iterable[str], results: Results, python: str | None = None, arch: str | None = None
) -> Recommendation:
    """Without a Python, any will do. Of stacks that are equally good, the newest comes first."""
    python, arch = python and python_minor(python), mac_arch(arch)
    uses = read_uses(names, results)
    needs_probability = any(probe.startswith(PROBABILITY) for probe in uses.probes)
    stacks = [stack for stack in stacks_for(python, arch) if suits(stack, needs_probability)]
    if not stacks:
        return Recommendation((), f"{install_choice(python, arch).reason} {OTHER_WAYS}", tuple(uses.unknown))
    ids = [stack.id for stack in stacks]
    summaries = read_summaries(results, uses.probes)
    rows: list[dict[str, Standing]] = []
    for probe, words in uses.probes.items():
        summary = summaries.get(probe) or Summary([])
        named = [[variant] for variant in sorted(words & nameable_variants(summary))]
        rows += (standings(probe, summary, ids, some) for some in named or [[]])
    candidates = []
    for stack in stacks[::-1]:
        choice = choice_of(stack, python, arch, also=stack.probes if needs_probability else ())
        candidates.append(_candidate(stack, choice, [row[stack.id] for row in rows]))
    return Recommendation(tuple(sorted(candidates, key=lambda one: one.cost)), None, tuple(uses.unknown))


def suits(stack: Stack, needs_probability: bool) -> bool:
    """TensorFlow Probability's layers and optimizers are those of Keras 2, whichever Keras is installed."""
    return not needs_probability or stack.keras.startswith("2.")


def _candidate(stack: Stack, choice: InstallChoice, found: Collection[Standing]) -> Candidate:
    return Candidate(
        stack.id, stack.metal, stack.tensorflow, stack.keras, choice.command or "", choice.note,
        sum(one.cost for one in found), tuple(found),
    )  # fmt: skip

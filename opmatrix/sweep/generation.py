"""Chooses the calls of one subject, and shrinks a failure. Hypothesis draws and shrinks."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from opmatrix.sweep.programs import Builder, Program

# Each drawn call is followed by this many, which each change one more thing.
_CHANGES = 2
_BOUNDARIES_AT_EACH_END = 6
_SHRINKING_CALLS = 40


class Step(NamedTuple):
    """A call, and the call that must have run before it, from which it differs in one thing."""

    program: Program
    after: Program | None = None


def walk(builder: Builder, subject: str) -> list[Step]:
    """The ordinary call, then the same with each choice at each of its boundaries."""
    ordinary = builder.build(subject, {})
    steps = [Step(ordinary)]
    for name, options in ordinary.options.items():
        others = list(dict.fromkeys(options))[1:]
        boundaries = dict.fromkeys([*others[:_BOUNDARIES_AT_EACH_END], *others[-_BOUNDARIES_AT_EACH_END:]])
        steps += [Step(builder.build(subject, {name: value}), ordinary) for value in boundaries]
    return steps


def drawn(builder: Builder, subject: str, count: int, source: random.Random) -> Iterator[Step]:
    """About `count` calls."""
    for program in _examples(builder, subject, count // (1 + _CHANGES) + 3, source):
        yield Step(program)
        for _ in range(_CHANGES):
            open_choices = [name for name, options in program.options.items() if len(set(options)) > 1]
            name = source.choice(open_choices)
            value = source.choice([each for each in program.options[name] if each != program.made[name]])
            earlier, program = program, builder.build(subject, {**program.made, name: value})
            yield Step(program, earlier)


def shrunk(
    builder: Builder, programs: Sequence[Program], fails: Callable[[Sequence[Program]], bool]
) -> Sequence[Program]:
    """The most ordinary programs that still fail. A choice that they share changes in all of them."""
    simpler: dict[tuple[str, Any], list[Any]] = {}
    for program in programs:
        for name, value in program.unusual.items():
            options = list(dict.fromkeys(program.options[name]))
            simpler[name, value] = [*options[: min(options.index(value), 4)], value]
    best, verdicts = programs, {tuple(program.key for program in programs): True}

    def still_fails(values: dict[tuple[str, Any], Any]) -> bool:
        nonlocal best
        candidate = [
            builder.build(each.subject, {choice[0]: values[choice] for choice in each.unusual.items()})
            for each in programs
        ]
        key = tuple(program.key for program in candidate)
        if key not in verdicts:
            verdicts[key] = len(verdicts) <= _SHRINKING_CALLS and fails(candidate)
        best = candidate if verdicts[key] else best
        return verdicts[key]

    # Hypothesis shrinks only what it has found itself, so nearly every draw gives the failing value.
    space = {key: st.sampled_from([*values, *[values[-1]] * 60]) for key, values in simpler.items()}
    with contextlib.suppress(NoSuchExample):
        hypothesis.find(
            st.fixed_dictionaries(space), still_fails, settings=_settings(60), random=random.Random(0)
        )
    return best


def _examples(builder: Builder, subject: str, count: int, source: random.Random) -> list[Program]:
    """They are only collected here, since Hypothesis would stop at a failure, or call it flaky."""
    examples: list[Program] = []

    @st.composite
    def programs(draw: st.DrawFn) -> Program:
        return builder.build(subject, {}, lambda options: draw(_index(options)))

    @hypothesis.seed(source.getrandbits(64))
    @_settings(count)
    @hypothesis.given(programs())
    def collect(program: Program) -> None:
        examples.append(program)

    collect()
    return examples


@functools.cache
def _index(options: int) -> st.SearchStrategy[int]:
    return st.integers(0, options - 1)


def _settings(examples: int) -> hypothesis.settings:
    return hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )

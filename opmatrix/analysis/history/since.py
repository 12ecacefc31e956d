"""A probe's story over the releases, in one sentence: "Fails up to 0.5.0; runs from 0.5.1"."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, groupby

from opmatrix.analysis.grades import (
    PIPELINE,
    VERDICTS,
    by_stack,
    grade,
    ordinary_case,
    trusted,
    worst_grade,
)
from opmatrix.analysis.history.credit import credit, skips_a_release
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.wording import LIMITS, VIRTUAL, counted, listing
from opmatrix.model import EVIDENCE, Evidence, Result, Status

# Each stack's worst result, oldest stack first.
Timeline = Mapping[str, Result]
# By variant and dtype.
Timelines = Mapping[tuple[str, str], Timeline]

_VERBS: dict[str, str] = {
    Status.FAIL: "fails",
    Status.FALLBACK: "falls back to the CPU",
    Status.PASS: "runs on the GPU",
    PIPELINE: "runs on the CPU in tf.data, as on every platform,",
}
_VERBS_BY_EVIDENCE = {
    Evidence.MEASURED: _VERBS,
    Evidence.EMULATED: _VERBS | {Status.PASS: "Apple's code gives the CPU's values"},
    Evidence.SIMULATED: _VERBS | {Status.PASS: "placed on the GPU"},
    Evidence.DECLARED: dict.fromkeys(VERDICTS, "has no GPU kernel") | {Status.PASS: "has a GPU kernel"},
}


@dataclass(frozen=True)
class Answer:
    """What one kind of evidence on one macOS version says. Releases are never compared across those."""

    evidence: Evidence
    macos: str
    stacks: tuple[str, ...]
    # About ordinary use: the default variant at `dtype`. It ends with the other cases that fail.
    sentence: str
    dtype: str
    # The stack from which ordinary use has had its newest verdict, if it ever had another.
    since: str | None
    # The dtypes and variants with another story, such as "float64: fails in every release tested".
    exceptions: tuple[str, ...]
    # Which part of the stack made each change, where more than the plugin changed.
    credits: tuple[str, ...] = ()
    is_virtual: bool = False

    @property
    def basis(self) -> str:
        """The evidence, to show beside the sentence."""
        releases = counted(len({stack.partition("-")[0] for stack in self.stacks}), "release")
        if self.is_virtual:
            return f"{VIRTUAL} with macOS {self.macos}, {releases}; {LIMITS[Evidence.SIMULATED]}"
        if self.evidence == Evidence.MEASURED:
            return f"measured on macOS {self.macos}, {releases}"
        return f"{self.evidence}, {releases}; {LIMITS[self.evidence]}"

    def __str__(self) -> str:
        return f"{self.sentence} ({self.basis})."


def answers(results: Iterable[Result]) -> list[Answer]:
    """From one probe's current results: the strongest evidence and the newest macOS come first."""
    series: dict[tuple[Evidence, bool, str], dict[tuple[str, str], dict[str, Result]]] = {}
    setting = None
    for result in chain.from_iterable(by_stack(results).values()):
        if result.setting is not setting:
            setting = result.setting
            virtual = setting.host.is_virtual
            timelines = series.setdefault((setting.evidence, virtual, setting.host.macos), {})
        name = grade((trusted(result) if virtual else result).outcome)
        if name in VERDICTS and not result.is_workaround:
            timeline = timelines.setdefault(result.case[1:3], {})
            other = grade(timeline.setdefault(setting.stack, result).outcome)
            if other != name and worst_grade((name, other)) == name:
                timeline[setting.stack] = result

    def strength(key: tuple[Evidence, bool, str]) -> tuple[object, ...]:
        # A virtual GPU says less than the emulator does.
        return -EVIDENCE.index(key[0]) - 1.5 * key[1], release_order(key[2])

    return [_answer(*key, series[key]) for key in sorted(series, key=strength, reverse=True) if series[key]]


def _answer(evidence: Evidence, virtual: bool, macos: str, timelines: Timelines) -> Answer:
    grades = {
        case: {stack: grade(result.outcome) for stack, result in timeline.items()}
        for case, timeline in timelines.items()
    }
    variant, dtype = ordinary_case(grades)
    usual = grades[variant, dtype]
    stacks = tuple(sorted({stack for timeline in grades.values() for stack in timeline}, key=release_order))
    worded_as = Evidence.SIMULATED if virtual else evidence
    story = _story(usual, worded_as, len(stacks))
    if any(other != dtype and timeline != usual for (of, other), timeline in grades.items() if of == variant):
        story = f"in {dtype}, {story}"
    if evidence != Evidence.DECLARED:
        story += _other_failures(grades, variant, dtype, stacks[-1])
    spans = _spans(usual)
    return Answer(
        evidence,
        macos,
        stacks,
        sentence=story[0].upper() + story[1:],
        dtype=dtype,
        since=spans[-1][1][0] if len(spans) > 1 else None,
        exceptions=_exceptions(grades, variant, dtype, worded_as, len(stacks)),
        credits=_credits(timelines, grades, variant),
        is_virtual=virtual,
    )


def _other_failures(
    grades: Mapping[tuple[str, str], Mapping[str, str]], variant: str, dtype: str, newest: str
) -> str:
    """Names the dtypes and variants that fail on the newest stack, where ordinary use does not."""
    usual = grades[variant, dtype]
    failures = [
        (stack, case)
        for case, timeline in grades.items()
        for stack, name in timeline.items()
        if name == Status.FAIL and usual.get(stack) != Status.FAIL
    ]
    now = [case for stack, case in failures if stack == newest]
    if not now:
        # Where ordinary use fails too, the others may not have stopped failing.
        ended = [stack for stack, case in failures if grades[case].get(newest) != Status.FAIL]
        last = max(ended, key=release_order, default=None)
        return f"; some other cases failed up to {last}" if last else ""
    return f"; fails {_in_or_with(now, variant)}"


def _in_or_with(cases: Collection[tuple[str, str]], usual_variant: str) -> str:
    """Such as "in float64, and with groups". A variant is named only if its dtype does not explain it."""
    dtypes = sorted(dtype for variant, dtype in cases if variant == usual_variant)
    variants = sorted({variant for variant, dtype in cases if dtype not in dtypes})
    names = listing(dtype or "any dtype" for dtype in dtypes)
    return ", and ".join([f"in {names}"] * bool(dtypes) + [f"with {listing(variants)}"] * bool(variants))


def _exceptions(
    grades: Mapping[tuple[str, str], Mapping[str, str]],
    variant: str,
    dtype: str,
    evidence: Evidence,
    tested: int,
) -> tuple[str, ...]:
    """Another dtype is compared with ordinary use, and another variant with the default at its dtype."""
    groups: dict[tuple[str, str], list[str]] = {}
    for (other_variant, other_dtype), timeline in grades.items():
        same_dtype = (variant, other_dtype)
        against = same_dtype if other_variant != variant and same_dtype in grades else (variant, dtype)
        if any(grades[against].get(stack) != name for stack, name in timeline.items()):
            label = "" if other_variant == variant else other_variant
            groups.setdefault((label, _story(timeline, evidence, tested)), []).append(other_dtype)
    return tuple(
        f"{f'{label} in ' if label else ''}{listing(sorted(dtypes))}: {story}"
        for (label, story), dtypes in sorted(groups.items())
    )


def _credits(
    timelines: Timelines, grades: Mapping[tuple[str, str], Mapping[str, str]], variant: str
) -> tuple[str, ...]:
    """For the last change of each case, unless the plugin is all that differs between the two stacks."""
    groups: dict[tuple[str, str, str, str], set[tuple[str, str]]] = {}
    for (other_variant, other_dtype), timeline in timelines.items():
        steps, names = list(timeline.values()), list(grades[other_variant, other_dtype].values())
        changes = [pair for pair, was, now in zip(zip(steps, steps[1:]), names, names[1:]) if was != now]
        for before, after in changes[-1:]:
            if before.setting.tensorflow != after.setting.tensorflow:
                when = "By" if skips_a_release(before.setting.metal, after.setting.metal) else "From"
                key = after.setting.stack, when, _change_in_words(before, after), credit(before, after)
                groups.setdefault(key, set()).add((other_variant, other_dtype))
    sentences = []
    for stack, when, how, why in sorted(groups, key=lambda key: release_order(key[0])):
        cases = _in_or_with(groups[stack, when, how, why], variant)
        sentences.append(f"{when} {stack} it {how} {cases}. {why}")
    return tuple(sentences)


def _change_in_words(before: Result, after: Result) -> str:
    if after.setting.evidence == Evidence.DECLARED:
        return _VERBS_BY_EVIDENCE[Evidence.DECLARED][grade(after.outcome)]
    if before.outcome.status == Status.FAIL:
        return "no longer fails"
    return "is on the GPU" if after.outcome.status == Status.PASS else _VERBS[after.outcome.status]


def _spans(timeline: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Runs of stacks with one grade."""
    return [(name, list(run)) for name, run in groupby(timeline, key=timeline.__getitem__)]


def _story(timeline: Mapping[str, str], evidence: Evidence, tested: int) -> str:
    verbs, declared = _VERBS_BY_EVIDENCE[evidence], evidence == Evidence.DECLARED
    spans = _spans(timeline)
    clauses = []
    for index, (name, run) in enumerate(spans):
        only_a_second_stack = len(run) == 1 and "-" in run[0]
        if len(spans) == 1 and len(run) > 1 and len(timeline) == tested:
            when = "in any release" if declared and name != Status.PASS else "in every release"
            when += "" if declared else " tested"
        elif len(spans) > 1 and index in (0, len(spans) - 1) and not only_a_second_stack:
            when = f"from {run[0]}" if index else f"up to {run[-1]}"
        else:
            when = f"on {run[0]}" if len(run) == 1 else f"from {run[0]} to {run[-1]}"
        if index and spans[index - 1][0] == Status.FAIL and not declared:
            clauses.append(f"runs {when}{', partly on the CPU' if name == Status.FALLBACK else ''}")
        else:
            clauses.append(f"{verbs[name]} {when}")
    return "; ".join(clauses)

"""What an update of macOS changed, on one chip and one stack."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opmatrix.analysis.changes import Changes, compare, previous_macos
from opmatrix.analysis.history.moves import Move, by_heading, move_between
from opmatrix.analysis.releases import version_numbers
from opmatrix.analysis.rule import chip_of
from opmatrix.analysis.wording import listing
from opmatrix.answers.diff import changes_json, count_lines
from opmatrix.errors import InputError
from opmatrix.model import Evidence, Result, Setting
from opmatrix.store.results import Results


@dataclass(frozen=True)
class MacosDiff:
    before: Setting
    after: Setting
    cases: Changes
    # By heading, the worst first.
    moves: Mapping[str, list[Move]]

    @property
    def title(self) -> str:
        old, new = self.before.host, self.after.host
        return f"macOS {old.macos} to {new.macos} on {new.chip}, with {self.after.stack}"

    @property
    def headline(self) -> list[str]:
        if not self.cases.compared:
            return ["No case was run on both."]
        same = "The chip and the stack are the same on both sides, so the update of macOS made these changes."
        return count_lines(self.moves) + [same] * any(self.moves.values())

    def as_json(self) -> dict[str, object]:
        hosts = {"before": vars(self.before.host), "after": vars(self.after.host)}
        return {"stack": self.after.stack, **hosts, "headline": self.headline, **changes_json(self.cases, {})}


def macos_diffs(before: str, after: str, store: Results, stacks: Collection[str] = ()) -> list[MacosDiff]:
    """One for each stack and chip that was measured with both. "15" stands for its newest measured form."""
    measured = [one for one in _measured(store) if not stacks or one.stack in stacks]
    old, new = (_on_macos(typed, measured) for typed in (before, after))
    if found := [macos_diff(old[key], new[key], store) for key in reversed(new) if key in old]:
        return found
    versions = sorted({setting.host.macos for setting in measured}, key=version_numbers)
    known = (
        f"the results have macOS {listing(versions)}" if versions else "nothing here was measured on a Mac"
    )
    raise InputError(f"no chip was measured on one stack with both macOS {before} and {after}; {known}")


def every_update(store: Results) -> list[MacosDiff]:
    """Each measured setting against the same chip's previous macOS, the newest first."""
    settings = _measured(store)
    steps = [(old, new) for new in reversed(settings) if (old := previous_macos(new, settings))]
    steps.sort(key=lambda step: version_numbers(step[1].host.macos), reverse=True)
    return [macos_diff(old, new, store) for old, new in steps]


def macos_diff(before: Setting, after: Setting, store: Results) -> MacosDiff:
    cases = compare(_results_of(before, store), _results_of(after, store), across="macos")
    moves = ((move, [pair.after.case]) for pair in cases.pairs if (move := move_between(*pair)))
    return MacosDiff(before, after, cases, by_heading(moves))


def _measured(store: Results) -> list[Setting]:
    return [setting for setting in store.settings() if setting.evidence == Evidence.MEASURED]


def _on_macos(typed: str, settings: Sequence[Setting]) -> dict[object, Setting]:
    if not (wanted := version_numbers(typed)):
        raise InputError(f"{typed!r} is not a version of macOS; give one such as 15.1")
    # 15.0 is also written 15.
    fitting = [one for one in settings if (*version_numbers(one.host.macos), 0, 0)[: len(wanted)] == wanted]
    fitting.sort(key=lambda one: version_numbers(one.host.macos))
    return {(setting.stack, chip_of(setting.host)): setting for setting in fitting}


def _results_of(setting: Setting, store: Results) -> Iterable[Result]:
    return (one for record in store.records(setting) for one in record.current if not one.is_workaround)

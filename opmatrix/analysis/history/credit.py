"""Which part of a stack changed a verdict: the plugin, TensorFlow or Keras."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from opmatrix.analysis.changes import MERIT
from opmatrix.analysis.declared import ANY, plugin_dtypes, plugin_kernels, tensorflow_dtypes
from opmatrix.analysis.faults import faults_behind
from opmatrix.analysis.releases import release_order, version_numbers
from opmatrix.analysis.rule import Ruling, Timeline, could_show, fails_after_placement
from opmatrix.analysis.wording import listing
from opmatrix.model import Evidence, Reason, Result, Setting
from opmatrix.stacks.catalog import Stack, all_stacks

_PARTS = {"TensorFlow": "tensorflow", "Keras": "keras"}


class Credit(NamedTuple):
    # Such as "the plugin" or "TensorFlow or Keras". Empty if the results cannot tell.
    part: str
    sentence: str


def credit_between(timeline: Timeline, before: str, after: str) -> Credit:
    """From one case's ruling on each stack. The other stacks narrow down where and why it changed."""
    older, newer = (timeline[stack] for stack in sorted((before, after), key=release_order))
    telling = [one for one in timeline.values() if one.verdict in MERIT]
    for failure in filter(fails_after_placement, (older.result, newer.result)):
        telling = [one for one in telling if could_show(one.result, failure)]
    # A stack with another Keras than both is no step on the way from one to the other.
    generations = {keras_generation(end.result.setting) for end in (older, newer)}
    first, final = release_order(older.stack), release_order(newer.stack)
    between = [
        one
        for one in telling
        if first < release_order(one.stack) < final and keras_generation(one.result.setting) in generations
    ]
    steps = [older, *sorted(between, key=lambda one: release_order(one.stack)), newer]
    # The step that counts is the last one that leaves the older verdict for good.
    last = max(at for at, one in enumerate(steps[:-1]) if MERIT[one.verdict] == MERIT[older.verdict])
    return _credit(steps[last], steps[last + 1], telling)


def keras_generation(setting: Setting) -> str:
    return setting.keras.partition(".")[0]


def _credit(before: Ruling, after: Ruling, others: Iterable[Ruling]) -> Credit:
    old, new = before.result.setting, after.result.setting
    release = _plugin_step(old.metal, new.metal)
    plugin = Credit("the plugin", f"{release} made this change.")
    versions = {name: (getattr(old, field), getattr(new, field)) for name, field in _PARTS.items()}
    moved = {name: f"{name} ({was} to {now})" for name, (was, now) in versions.items() if was != now}
    if not moved:
        return plugin
    plugin_did, tensorflow_did = _kernels_changed(before.result, after.result)
    if "TensorFlow" in moved and (tensorflow_did or before.case.probe.startswith("ops/")):
        moved.pop("Keras", None)
    elif len(moved) > 1 and old.metal == new.metal and (cleared := _cleared(before, after, others)):
        del moved[cleared]
    if old.metal == new.metal or Reason.XLA in (before.result.outcome.reason, after.result.outcome.reason):
        plugin_did = False
    if plugin_did and tensorflow_did:
        both = " and ".join([release, *moved.values()])
        return Credit("the plugin and TensorFlow", f"{both} each changed kernels that this needs.")
    if plugin_did:
        return plugin
    if plugin_did is False:
        return Credit(" or ".join(moved), f"{' or '.join(moved.values())} made this change, not the plugin.")
    parts = listing([f"the plugin ({old.metal} to {new.metal})", *moved.values()], "or")
    return Credit("", f"The results cannot tell whether {parts} made this change.")


def _cleared(before: Ruling, after: Ruling, others: Iterable[Ruling]) -> str | None:
    """The part that a third stack of the same release clears.

    That stack has one side's verdict and Keras, say, though its TensorFlow is the other side's or beyond it.
    """

    def version(ruling: Ruling, part: str) -> tuple[int, ...]:
        return version_numbers(getattr(ruling.result.setting, _PARTS[part]))

    for third in others:
        for near, far in ((before, after), (after, before)):
            is_alike = MERIT[third.verdict] == MERIT[near.verdict]
            if is_alike and third.result.setting.metal == near.result.setting.metal:
                for part, kept in (tuple(_PARTS), tuple(_PARTS)[::-1]):
                    low, high = sorted((version(near, part), version(third, part)))
                    if version(third, kept) == version(near, kept) and low <= version(far, part) <= high:
                        return part
    return None


@cache
def skips_a_release(old: str, new: str) -> bool:
    """Whether another release lies between the two, in which a change could have come instead."""
    return any(release_order(old) < release_order(one.metal) < release_order(new) for one in all_stacks())


def _plugin_step(old: str, new: str) -> str:
    return f"tensorflow-metal ({old} to {new})" if skips_a_release(old, new) else f"tensorflow-metal {new}"


def _kernels_changed(before: Result, after: Result) -> tuple[bool | None, bool | None]:
    """Whether the plugin's and TensorFlow's kernels for the ops at issue differ. None if that is open."""
    if fails_after_placement(before) or fails_after_placement(after):
        # A fault's own program shows which releases have it, whatever their TensorFlow.
        sides = ((before, after), (after, before))
        came_or_went = (
            other.setting.metal in fault.unaffected for one, other in sides for fault in faults_behind(one)
        )
        return any(came_or_went) or None, None
    culprits = {
        (one.culprit, one.culprit_dtype or before.case.dtype)
        for one in (before.outcome, after.outcome)
        if one.culprit and not one.ran
    }
    moved_ops = set(before.outcome.cpu_ops) ^ set(after.outcome.cpu_ops)
    ops = culprits or {(op, before.case.dtype) for op in moved_ops}
    # A simulation knows a plugin by its kernels alone. Apple's graph pass can move work too.
    by_tables = {before.setting.evidence, after.setting.evidence} <= {Evidence.SIMULATED, Evidence.DECLARED}
    return _tables_changed(before.setting.stack, after.setting.stack, frozenset(ops), by_tables)


@cache
def _tables_changed(
    before: str, after: str, ops: frozenset[tuple[str, str]], by_tables: bool
) -> tuple[bool | None, bool | None]:
    known = {stack.id: stack for stack in all_stacks()}
    old, new = known.get(before), known.get(after)
    if not old or not new or not ops:
        return None, None
    tensorflow_did = any(
        tensorflow_dtypes(op, old).get(name) != tensorflow_dtypes(op, new).get(name)
        for op, dtype in ops
        for name in (dtype, ANY)
        if not (_plugin_has(op, dtype, old) or _plugin_has(op, dtype, new))
    )
    if any(_plugin_has(op, dtype, old) != _plugin_has(op, dtype, new) for op, dtype in ops):
        return True, tensorflow_did
    same = all(plugin_kernels(op, old) == plugin_kernels(op, new) for op, _ in ops)
    return (False if tensorflow_did or (by_tables and same) else None), tensorflow_did


def _plugin_has(op: str, dtype: str, stack: Stack) -> bool:
    dtypes = plugin_dtypes(op, stack)
    return ANY in dtypes or dtype in dtypes

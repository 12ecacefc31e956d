"""Which part of a stack changed a verdict: the plugin, TensorFlow or Keras."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from opmatrix.analysis.declared import ANY, plugin_dtypes, plugin_kernels, tensorflow_dtypes
from opmatrix.analysis.grades import fails_after_placement, grade
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.wording import listing
from opmatrix.model import Evidence, Reason, Result
from opmatrix.stacks.catalog import Stack, all_stacks


def credit_between(timeline: Mapping[str, Result], before: str, after: str) -> str:
    """From one case's result on each stack. The stacks in between narrow down where it changed."""
    older, newer = sorted((before, after), key=release_order)
    stacks = sorted(timeline, key=release_order)
    steps = [timeline[stack] for stack in stacks[stacks.index(older) : stacks.index(newer) + 1]]
    # The step that counts is the last one that leaves the older verdict for good.
    was = grade(steps[0].outcome)
    last = max(index for index, result in enumerate(steps[:-1]) if grade(result.outcome) == was)
    return credit(steps[last], steps[last + 1])


def credit(before: Result, after: Result) -> str:
    """A sentence on why one case has different verdicts on two stacks, the older first."""
    old, new = before.setting, after.setting
    release = _plugin_step(old.metal, new.metal)
    plugin = f"{release} made this change."
    others = [("TensorFlow", old.tensorflow, new.tensorflow), ("Keras", old.keras, new.keras)]
    moved = [f"{name} ({was} to {now})" for name, was, now in others if was != now]
    if not moved:
        return plugin
    plugin_did, tensorflow_did = _kernels_changed(before, after)
    if old.tensorflow != new.tensorflow and (tensorflow_did or before.case.probe.startswith("ops/")):
        moved = moved[:1]
    if old.metal == new.metal or Reason.XLA in (before.outcome.reason, after.outcome.reason):
        plugin_did = False
    if plugin_did and tensorflow_did:
        return f"{release} and {moved[0]} each changed kernels that this needs."
    if plugin_did:
        return plugin
    if plugin_did is False:
        return f"{' or '.join(moved)} made this change, not the plugin."
    parts = listing([f"the plugin ({old.metal} to {new.metal})", *moved], "or")
    return f"The results cannot tell whether {parts} made this change."


@cache
def skips_a_release(old: str, new: str) -> bool:
    """Whether another release lies between the two, in which a change could have come instead."""
    return any(release_order(old) < release_order(one.metal) < release_order(new) for one in all_stacks())


def _plugin_step(old: str, new: str) -> str:
    return f"tensorflow-metal ({old} to {new})" if skips_a_release(old, new) else f"tensorflow-metal {new}"


def _kernels_changed(before: Result, after: Result) -> tuple[bool | None, bool | None]:
    """Whether the plugin's and TensorFlow's kernels for the ops at issue differ. None if that is open."""
    if fails_after_placement(before.outcome) or fails_after_placement(after.outcome):
        return None, None
    culprits = {
        (one.culprit, one.culprit_dtype or before.case.dtype)
        for one in (before.outcome, after.outcome)
        if one.culprit and not one.ran
    }
    moved_ops = set(before.outcome.cpu_ops) ^ set(after.outcome.cpu_ops)
    ops = culprits or {(op, before.case.dtype) for op in moved_ops}
    # A simulation knows a plugin by its kernels alone. Apple's graph pass can move work too.
    by_tables = before.setting.evidence in (Evidence.SIMULATED, Evidence.DECLARED)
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

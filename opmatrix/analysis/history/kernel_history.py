"""What the kernel tables say about an op: whose kernel it has, for which dtypes, and since when."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from opmatrix.analysis.declared import ANY, covers, has_kernel, plugin_dtypes, tensorflow_dtypes
from opmatrix.analysis.wording import listing, release_ranges
from opmatrix.stacks.catalog import Stack, all_stacks, newest_stack
from opmatrix.wheels.tables import releases


class KernelFix(NamedTuple):
    """The first stack from which every stack has a kernel, and the one before it."""

    stack: Stack
    previous: Stack
    by_plugin: bool

    @property
    def part(self) -> str:
        """What brought the kernel."""
        return (
            f"tensorflow-metal {self.stack.metal}"
            if self.by_plugin
            else f"TensorFlow {self.stack.tensorflow}"
        )


@cache
def kernel_fix(op: str, dtype: str | None, stack: Stack | None = None) -> KernelFix | None:
    """None if the newest stack lacks the kernel too, or if the user's stack cannot be one that lacks it.

    An unknown dtype is taken to be float32, or the op's own if it has kernels for integers only.
    """
    if dtype is None:
        newest = plugin_dtypes(op, newest_stack())
        dtype = "float32" if "float32" in newest or not newest else newest[0]
    stacks = all_stacks()
    if not covers(plugin_dtypes(op, newest_stack()), dtype):
        # A later release of the plugin can go with an earlier TensorFlow.
        stacks.sort(key=lambda one: one.tensorflow_minor)
    lacking = next((one for one in reversed(stacks) if not has_kernel(op, dtype, one)), None)
    if lacking is None or lacking == stacks[-1] or (stack and has_kernel(op, dtype, stack)):
        return None
    first = stacks[stacks.index(lacking) + 1]
    return KernelFix(first, lacking, by_plugin=covers(plugin_dtypes(op, first), dtype))


def kernel_sentence(op: str) -> str:
    """Whose GPU kernels the op has: each release's, and TensorFlow's own, today or in the past."""
    newest = newest_stack()
    text = _kernels_on(op, newest)
    if tensorflow_dtypes(op, newest):
        return text
    if had := {stack.tensorflow for stack in all_stacks() if tensorflow_dtypes(op, stack)}:
        versions = release_ranges(had, {stack.tensorflow for stack in all_stacks()})
        text += f" TensorFlow {versions} itself supplied a GPU kernel; {newest.tensorflow} does not."
    return text


def _kernels_on(op: str, stack: Stack) -> str:
    text = _plugin_sentence(op)
    if own := tensorflow_dtypes(op, stack):
        return f"{text} TensorFlow {stack.tensorflow} itself supplies a GPU kernel for {_in_words(own)}."
    return text


def kernel_notes(op: str, dtype: str | None, stack: Stack | None = None) -> list[str]:
    """Which releases have the op for which dtypes, and what that makes the likely cause."""
    somewhere = _releases_by_dtypes(op) or tensorflow_dtypes(op, newest_stack())
    cause = _likely_cause(op, dtype, stack) if somewhere else None
    return [_kernels_on(op, stack or newest_stack()), *filter(None, [cause])]


@cache
def _plugin_sentence(op: str) -> str:
    spans = [
        f"{names} in {release_ranges(found, releases())}" for names, found in _releases_by_dtypes(op).items()
    ]
    if not spans:
        return f"No release of the plugin has a kernel for {op} (declared)."
    return f"The plugin has {op} for {'; '.join(spans)} (declared)."


@cache
def _releases_by_dtypes(op: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for stack in all_stacks():
        if dtypes := plugin_dtypes(op, stack):
            found.setdefault(_in_words(dtypes), []).append(stack.metal)
    return found


def _in_words(dtypes: Collection[str]) -> str:
    if ANY in dtypes:
        return "any dtype"
    return listing(sorted(dtypes)) + " only" * (len(dtypes) == 1)


def _likely_cause(op: str, dtype: str | None, stack: Stack | None) -> str | None:
    users = stack or newest_stack()
    if fix := kernel_fix(op, dtype, stack):
        if fix.by_plugin:
            older = f"that {stack.metal} is" if stack else "a release"
            older += f" older than {fix.stack.metal}"
        else:
            older = (
                f"the version of TensorFlow, not the plugin: {fix.previous.tensorflow} lacks this kernel, "
                f"and {fix.stack.tensorflow} has it"
            )
        if dtype or ANY in plugin_dtypes(op, newest_stack()):
            return f"So the cause is {older}."
        return f"The output shows no dtype: the likely cause is {older}, or else a dtype that is not listed."
    if dtype is None:
        if not has_kernel(op, "float32", users) and not plugin_dtypes(op, users):
            return None
        return "The output shows no dtype: the likely cause is one that is not listed, such as float64."
    if has_kernel(op, dtype, users):
        return f"That includes {dtype}: the likely cause is the type of another input, or an older macOS."
    return f"So the cause is the dtype, {dtype}, for which no release has this kernel."

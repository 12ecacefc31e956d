"""What a symbol, library or class that the loader missed says about the versions that are installed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from opmatrix.analysis.wording import listing, ranges, release_ranges
from opmatrix.answers.explain.findings import Finding, Target
from opmatrix.answers.pairs import OTHER_WAYS, Pair, pairs, pairs_missing, readable_symbol
from opmatrix.model import Evidence
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.wheels.tables import (
    ARCHES,
    CLASS_SINCE,
    bound_classes,
    oldest_macos,
    plugin_wheels,
    releases,
    version_key,
)

# A shorter piece of a mangled name fits too many symbols to point anywhere.
SHORTEST_FRAGMENT = 24


@cache
def missing_names() -> dict[str, str]:
    """Each symbol and library that some installable pair lacks, by its name without underscores or folder."""
    installable = [pair for arch in ARCHES for pair in pairs(arch=arch) if pair.pythons]
    names = {name for pair in installable for name in (*pair.missing_libraries, *pair.missing_symbols)}
    return {_bare(name): name for name in sorted(names)}


def known_name(quoted: str, known: Collection[str]) -> str | None:
    """The one of `known` that the output means. A name can be cut short, or run into the next line."""
    bare = _bare(quoted)
    whole = max((name for name in known if bare.startswith(name)), key=len, default=None)
    if whole != bare and len(bare) >= SHORTEST_FRAGMENT:
        return next((name for name in known if name.startswith(bare)), whole)
    return whole


def pair_notes(bare: str, stack: Stack | None) -> tuple[str, ...]:
    """For one of `missing_names`."""
    missing = missing_names()[bare]
    name = missing if "." in missing else readable_symbol(missing)
    # A pair that lacks a library shows its missing symbols only once a link stands in for that library.
    on_arm = pairs_missing(missing) or _lacking(missing, "arm64")
    arch, where = ("arm64", "") if on_arm else ("x86_64", " on an Intel Mac")
    candidates = on_arm or _lacking(missing, arch)
    candidates = [pair for pair in candidates if stack and pair.metal == stack.metal] or candidates
    versions = _describe_pairs(candidates) + where
    notes = [f"What is missing is {name}. By the binaries (declared), that is {versions}."]
    minors = {pair.tensorflow for pair in candidates}
    if loading := [pair for pair in pairs(arch=arch) if pair.loads and pair.tensorflow in minors]:
        newest = [pair for pair in loading if pair.metal == loading[-1].metal]
        notes.append(f"Of those TensorFlow versions, this loads: {_describe_pairs(newest)}.")
    else:
        notes.append("No release of the plugin loads with that TensorFlow.")
    if missing not in candidates[0].missing_symbols and all(pair.missing_symbols for pair in candidates):
        notes.append("Symbols are missing too, so a link in the library's place does not help.")
    if not loading:
        notes.append(OTHER_WAYS)
    return tuple(notes)


def with_macos_needed(finding: Finding, name: str, arch: str = "arm64") -> Finding:
    """For one of the classes in CLASS_SINCE: the macOS that has it, and the last stack for an older one."""
    wheels = [wheel for metal in releases() for wheel in plugin_wheels(metal) if wheel.arch == "arm64"]
    needing = release_ranges({wheel.metal for wheel in wheels if name in bound_classes(wheel)}, releases())
    needed = CLASS_SINCE[name]
    older = {wheel.metal for wheel in wheels if version_key(oldest_macos(wheel)) < version_key(needed)}
    stack = next(stack for stack in reversed(all_stacks()) if stack.id in older)
    notes = (
        f"What is missing is the class {name}, which came with macOS {needed}.",
        f"These releases need it (declared): {needing}.",
        f"The newest release that loads without macOS {needed} is {stack.metal}.",
    )
    target = Target(stack, Evidence.DECLARED) if arch == "arm64" else None
    return replace(finding, notes=notes, upgrade_to=target)


def _lacking(name: str, arch: str) -> list[Pair]:
    return [p for p in pairs(arch=arch) if p.pythons and name in (*p.missing_libraries, *p.missing_symbols)]


def _bare(name: str) -> str:
    return name.rpartition("/")[2].lstrip("_")


def _describe_pairs(found: list[Pair]) -> str:
    minors: dict[str, list[str]] = {}
    for pair in found:
        minors.setdefault(pair.metal, []).append(pair.tensorflow)
    plugins: dict[str, list[str]] = {}
    known = [pair.tensorflow for pair in pairs(found[0].metal)]
    for metal, versions in minors.items():
        plugins.setdefault(listing(ranges(versions, known), "or"), []).append(metal)
    return "; or ".join(
        f"tensorflow-metal {release_ranges(metals, releases())} with TensorFlow {versions}"
        for versions, metals in reversed(plugins.items())
    )

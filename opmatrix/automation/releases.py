"""Notice releases that opmatrix does not cover yet."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.version import Version

from opmatrix.answers.pairs import pairs
from opmatrix.stacks.catalog import all_stacks, newest_stack
from opmatrix.wheels.index import newest_release, published_releases
from opmatrix.wheels.links import minor_of, tensorflow_releases


def uncovered_releases() -> list[str]:
    tensorflows = published_releases("tensorflow")
    return [
        *uncovered(published_releases("tensorflow-metal"), tensorflows),
        *newer_than_tested(tensorflows, newest_release("keras")),
    ]


def newer_than_tested(tensorflows: Sequence[str], keras: str) -> list[str]:
    """A line for each package of which pip now installs a newer version than the newest stack has."""
    stack = newest_stack()
    loading = {pair.tensorflow for pair in pairs(stack.metal) if pair.loads}
    tensorflow = max((version for version in tensorflows if minor_of(version) in loading), key=Version)
    return [
        f"{name} {published} is newer than {tested}: add a stack for it to opmatrix/stacks/stacks.toml"
        for name, published, tested in (
            ("tensorflow", tensorflow, stack.tensorflow),
            ("keras", keras, stack.keras),
        )
        if Version(published) > Version(tested)
    ]


def uncovered(plugins: Sequence[str], tensorflows: Sequence[str]) -> list[str]:
    """A line for each plugin release with no stack, and each TensorFlow minor with an unread release."""
    pinned = {Version(stack.metal) for stack in all_stacks()}
    lines = [
        f"tensorflow-metal {version} has no stack: pin it in opmatrix/stacks/stacks.toml"
        for version in plugins
        if Version(version) not in pinned
    ]
    read = {Version(release.version).release[:2]: release for release in tensorflow_releases()}
    newest = {version.release[:2]: version for version in sorted(map(Version, tensorflows))}
    for minor, version in newest.items():
        # Where Apple's distribution holds the binaries, Google's later patches are not what a Mac installs.
        if minor > max(read) or (
            minor in read and read[minor].project == "tensorflow" and version > Version(read[minor].version)
        ):
            lines.append(f"tensorflow {version} is not in the table of pairs: run `make tables`")
    return lines

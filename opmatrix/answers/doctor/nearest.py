"""Which tested stack is most like an environment whose versions load."""

from __future__ import annotations

from typing import NamedTuple

from opmatrix.answers.doctor.survey import PLUGIN, TF_KERAS, Survey
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.wheels.tables import releases, version_key


class Nearest(NamedTuple):
    stack: Stack
    # Such as "Keras 3.12.0, not 3.10.0". It is empty if these very versions were tested together.
    differences: list[str]

    def __str__(self) -> str:
        if not self.differences:
            return f"These versions were tested together, as stack {self.stack.id}."
        return (
            f"These versions were never tested together. The nearest tested stack is {self.stack.id},"
            f" which has {', and '.join(self.differences)}."
        )


def nearest_stack(survey: Survey) -> Nearest | None:
    """None without TensorFlow and the plugin."""
    tensorflow, plugin = survey.tensorflow, survey.packages.get(PLUGIN)
    if tensorflow is None or plugin is None:
        return None
    # TensorFlow 2.5 has Keras inside.
    package = survey.packages.get(TF_KERAS if survey.uses_tf_keras else "keras")
    keras = package.version if package else tensorflow
    metal = plugin.version if plugin.version in releases() else releases()[-1]

    def distance(stack: Stack) -> tuple[int, ...]:
        # Faults follow the plugin first, and then Keras more than TensorFlow.
        return (*_apart(stack.keras, keras)[:2], *_apart(stack.tensorflow, tensorflow))

    stack = min((stack for stack in all_stacks()[::-1] if stack.metal == metal), key=distance)
    versions = {
        PLUGIN: (stack.metal, plugin.version),
        "TensorFlow": (stack.tensorflow, tensorflow),
        "Keras": (stack.keras, keras),
    }
    return Nearest(stack, [f"{name} {its}, not {own}" for name, (its, own) in versions.items() if its != own])


def _apart(one: str, other: str) -> list[int]:
    return [abs(first - second) for first, second in zip(version_key(one), version_key(other))]

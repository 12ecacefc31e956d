"""The shell commands that mend an environment."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from opmatrix.answers.doctor.survey import PLUGIN, TENSORFLOWS, TF_KERAS, Survey
from opmatrix.answers.install import loads_on, newest_stack_for, stacks_for
from opmatrix.stacks.catalog import all_stacks, pip_arguments
from opmatrix.wheels.links import minor_of
from opmatrix.wheels.tables import plugin_wheels, releases

_NEW_ENVIRONMENT = ".venv-metal"


def install(survey: Survey, *arguments: str, removing: Sequence[str] = ()) -> str:
    if survey.externally_managed or survey.rosetta:
        return fresh_environment(survey)
    steps = [] if "pip" in survey.packages or survey.is_forecast else [["ensurepip"]]
    if removing:
        steps.append(["pip", "uninstall", "-y", *removing])
    # The newest versions of some dependencies have no wheel for Intel, and pip would try to compile them.
    wheels_only = ["--only-binary=:all:"] if survey.arch == "x86_64" else []
    steps.append(["pip", "install", *dict.fromkeys([*wheels_only, *arguments])])
    return " && ".join(shlex.join([survey.python, "-m", *step]) for step in steps)


def has_wheel(metal: str, survey: Survey) -> bool:
    return any((wheel.python, wheel.arch) == (survey.minor, survey.arch) for wheel in plugin_wheels(metal))


def fresh_environment(survey: Survey) -> str:
    """The newest recipe for this kind of Mac, beside the environment that cannot be mended."""
    stack = stacks_for(None, survey.arch)[-1]
    # `arch` fails on an Intel-only Python, instead of building another environment under Rosetta.
    native = "arch -arm64 " if survey.rosetta else ""
    python = f"{native}{_NEW_ENVIRONMENT}/bin/python"
    return (
        f"{native}python{stack.python} -m venv {_NEW_ENVIRONMENT}"
        f" && {python} -m pip install {shlex.join(pip_arguments(stack, stack.python, survey.arch))}"
    )


def reinstall(survey: Survey) -> str:
    """The newest recipe that this Python can take, in place of whatever TensorFlow it has."""
    stack = newest_stack_for(survey.minor, survey.arch)
    if stack is None:
        return fresh_environment(survey)
    # TensorFlow's distributions own the same files, so all must go before one is installed.
    present = [name for name in survey.packages if name in (*TENSORFLOWS, PLUGIN, TF_KERAS)]
    return install(survey, *pip_arguments(stack, survey.minor, survey.arch), removing=present)


def plugin_for(tensorflow: str, survey: Survey) -> str | None:
    """The plugin to keep this TensorFlow with: a stack's if there is one, or else the newest that loads."""
    loading = [metal for metal in releases() if loads_on(metal, tensorflow, survey.minor, survey.arch)]
    pinned = [stack.metal for stack in all_stacks() if minor_of(stack.tensorflow) == minor_of(tensorflow)]
    candidates = [metal for metal in loading if metal in pinned] or loading
    return candidates[-1] if candidates else None

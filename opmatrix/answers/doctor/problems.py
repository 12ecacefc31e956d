"""Finds what keeps an environment from using the GPU, and the command that mends each problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from opmatrix.answers.doctor import fixes
from opmatrix.answers.doctor.survey import PLUGIN, PROBABILITY, TF_KERAS, Package, Survey
from opmatrix.answers.pairs import OTHER_WAYS, find_pair
from opmatrix.stacks.catalog import all_stacks
from opmatrix.wheels.links import minor_of, tensorflow_releases
from opmatrix.wheels.tables import oldest_macos, plugin_wheels, releases, version_key

# Limits that TensorFlow's own requirements often leave out: the limit, and the first TensorFlow without it.
_UNSTATED_LIMITS = {"numpy": ("<2", "2.18"), "protobuf": ("<3.21", "2.12")}
# From this version, one of tensorflow and tensorflow-macos is an empty package that installs the other.
_FIRST_SHIM = "2.13"
_FIRST_WITH_KERAS_3 = (2, 16)
_NOT_A_MAC = f"This is not a Mac, so {PLUGIN} can only be simulated here."
_SIMULATE = "opmatrix check YOUR_SCRIPT.py"


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    # A shell command.
    fix: str


def diagnose(survey: Survey) -> list[Problem]:
    """Causes first. A failed import or an unseen GPU is listed only when nothing else accounts for it."""
    return problems_of_versions(survey) or list(_symptoms(survey))


def problems_of_versions(survey: Survey) -> list[Problem]:
    """What follows from the versions alone, without importing anything."""
    of_the_gpu = [*_platform(survey), *_distributions(survey), *_pair(survey), *_dependencies(survey)]
    return [*of_the_gpu, *problems_of_probability(survey)]


def problems_of_probability(survey: Survey) -> Iterator[Problem]:
    """TensorFlow Probability states neither the TensorFlow nor the tf-keras that it needs."""
    tensorflow, probability = survey.tensorflow, survey.packages.get(PROBABILITY)
    if tensorflow is None or probability is None:
        return
    minor, installed = version_key(tensorflow)[:2], version_key(probability.version)[:2]
    # Each release refuses a TensorFlow older than the one that it came out with, which the stacks record.
    came_with = dict(sorted(((one.probability, one.tensorflow_minor) for one in all_stacks()), reverse=True))
    needed = max((came_with[one] for one in came_with if version_key(one)[:2] <= installed), default=(0, 0))
    fitting = max((one for one in came_with if came_with[one] <= minor), key=version_key, default=None)
    has_keras_3 = minor >= _FIRST_WITH_KERAS_3
    keras_2 = [f"{TF_KERAS}=={minor_of(tensorflow)}.*"] if has_keras_3 else []
    subject = f"TensorFlow Probability {probability.version}"
    if fitting and (minor < needed or (has_keras_3 and needed < _FIRST_WITH_KERAS_3)):
        message = (
            f"{subject} was made for TensorFlow {needed[0]}.{needed[1]}, and cannot be imported with"
            f" {tensorflow}."
        )
        yield Problem("probability", message, fixes.install(survey, f"{PROBABILITY}=={fitting}", *keras_2))
    elif keras_2 and minor_of(survey.packages.get(TF_KERAS, Package("0")).version) != minor_of(tensorflow):
        message = f"{subject} cannot be imported without {TF_KERAS} {minor_of(tensorflow)}."
        yield Problem("probability", message, fixes.install(survey, *keras_2))


def _platform(survey: Survey) -> Iterator[Problem]:
    if survey.rosetta:
        message = "This is an x86_64 Python under Rosetta; Apple silicon's GPU needs an arm64 one."
        yield Problem("rosetta", message, fixes.fresh_environment(survey))
    wheels = [wheel for metal in releases() for wheel in plugin_wheels(metal) if wheel.arch == survey.arch]
    pythons = sorted({wheel.python for wheel in wheels}, key=version_key)
    plugin = survey.packages.get(PLUGIN)
    on_record = plugin is None or plugin.version in releases()
    if survey.minor not in pythons and on_record:
        message = (
            f"No release of {PLUGIN} has a wheel for Python {survey.minor} on {survey.arch}; "
            f"there are wheels for {pythons[0]} to {pythons[-1]}."
        )
        yield Problem("python", message, fixes.fresh_environment(survey))
    metal = plugin.version if plugin else releases()[-1]
    oldest = min((oldest_macos(one) for one in wheels if one.metal == metal), key=version_key, default="0")
    if survey.macos and not survey.gpus and version_key(survey.macos) < version_key(oldest):
        message = f"{PLUGIN} {metal} needs macOS {oldest} or later, and this is {survey.macos}."
        yield Problem("macos", message, "softwareupdate --list-full-installers")


def _distributions(survey: Survey) -> Iterator[Problem]:
    installed = survey.tensorflows
    versions = {package.version for package in installed.values()}
    shim_and_target = (
        installed.keys() == {"tensorflow", "tensorflow-macos"}
        and len(versions) == 1
        and version_key(min(versions)) >= version_key(_FIRST_SHIM)
    )
    if not installed:
        # A Python that can take no plugin is reported as such, with the same remedy.
        if any(fixes.has_wheel(metal, survey) for metal in releases()):
            message, fix = "TensorFlow is not installed.", fixes.reinstall(survey)
            if survey.system != "Darwin":
                message, fix = f"{message} {_NOT_A_MAC}", _SIMULATE
            yield Problem("no-tensorflow", message, fix)
    elif len(installed) > 1 and not shim_and_target:
        names = " and ".join(f"{name} {package.version}" for name, package in installed.items())
        message = f"{names} are installed together, and overwrite each other's files."
        yield Problem("two-tensorflows", message, fixes.reinstall(survey))


def _pair(survey: Survey) -> Iterator[Problem]:
    tensorflow, plugin = survey.tensorflow, survey.packages.get(PLUGIN)
    if tensorflow is None or plugin is None:
        return
    pair = find_pair(plugin.version, tensorflow, survey.arch)
    # For a TensorFlow that is newer than the record, its nearest entry needs a symptom too.
    inferred = pair is None
    newest = tensorflow_releases(survey.arch)[-1].minor
    if pair is None and version_key(tensorflow) > version_key(newest):
        pair = find_pair(plugin.version, newest, survey.arch)
    if pair is None or pair.loads or (inferred and survey.gpus):
        return
    verb = "probably cannot" if inferred else "cannot"
    message = f"{PLUGIN} {plugin.version} {verb} load with TensorFlow {tensorflow}: {pair.reason}."
    yield _other_plugin("pair", message, tensorflow, survey)


def _other_plugin(kind: str, message: str, tensorflow: str, survey: Survey) -> Problem:
    if metal := fixes.plugin_for(tensorflow, survey):
        return Problem(kind, message, fixes.install(survey, f"{PLUGIN}=={metal}"))
    choice = " No release loads with that TensorFlow here, so the GPU needs another."
    if PLUGIN in survey.packages:
        choice += f" To stay on the CPU instead, uninstall {PLUGIN}."
    return Problem(kind, f"{message}{choice} {OTHER_WAYS}", fixes.reinstall(survey))


def _dependencies(survey: Survey) -> Iterator[Problem]:
    tensorflow = survey.tensorflow
    if tensorflow is None:
        return
    for name in _UNSTATED_LIMITS:
        package, allowed = survey.packages.get(name), _allowed(name, tensorflow, survey)
        if package is not None and not _satisfies(package.version, allowed):
            message = f"TensorFlow {tensorflow} needs {name}{allowed}, and {package.version} is installed."
            yield Problem(name, message, fixes.install(survey, f"{name}{allowed}"))


def _allowed(name: str, tensorflow: str, survey: Survey) -> SpecifierSet:
    stated = [line for package in survey.tensorflows.values() for line in package.requires]
    allowed = _specifiers(name, stated, survey)
    limit, lifted_in = _UNSTATED_LIMITS[name]
    if version_key(tensorflow) < version_key(lifted_in):
        allowed &= limit
    # The oldest TensorFlows demand a NumPy that has no wheel for Apple silicon; their stacks override it.
    same_minor = [stack for stack in all_stacks() if minor_of(stack.tensorflow) == minor_of(tensorflow)]
    override = _specifiers(name, [line for stack in same_minor for line in stack.overrides], survey)
    installed = survey.packages.get(name, Package("")).version
    return override if override and not _satisfies(installed, allowed) else allowed


def _specifiers(name: str, requirements: list[str], survey: Survey) -> SpecifierSet:
    markers = {
        "python_version": survey.minor, "python_full_version": survey.version, "extra": "",
        "platform_system": survey.system, "platform_machine": survey.machine,
        "sys_platform": survey.system.lower(),
    }  # fmt: skip
    allowed = SpecifierSet()
    for line in requirements:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if requirement.name.lower() == name and (
            not requirement.marker or requirement.marker.evaluate(markers)
        ):
            allowed &= requirement.specifier
    return allowed


def _satisfies(version: str, allowed: SpecifierSet) -> bool:
    try:
        return allowed.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


def _symptoms(survey: Survey) -> Iterator[Problem]:
    tensorflow = survey.tensorflow
    if survey.gpus or tensorflow is None:
        return
    if survey.import_error and "already registered" in survey.import_error:
        message = (
            "The plugin is loaded twice, since two paths lead to its folder; a virtual environment has one."
        )
        yield Problem("loaded-twice", message, fixes.fresh_environment(survey))
    elif survey.import_error:
        yield Problem("import", f"`import tensorflow` fails: {survey.import_error}", fixes.reinstall(survey))
    elif survey.system != "Darwin":
        return
    elif PLUGIN not in survey.packages:
        yield _other_plugin(
            "no-gpu", f"TensorFlow sees no GPU: {PLUGIN} is not installed.", tensorflow, survey
        )
    else:
        message = (
            "TensorFlow sees no GPU, although the versions fit. The plugin's files may be missing, "
            "or this may be a virtual machine without Metal."
        )
        requirement = f"{PLUGIN}=={survey.packages[PLUGIN].version}"
        yield Problem("no-gpu", message, fixes.install(survey, "--force-reinstall", "--no-deps", requirement))

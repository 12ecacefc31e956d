"""The scripts that the site shows stand alone, compare with the CPU, and fail when their case does."""

import functools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from opmatrix.harness.planning.manifest import Manifests
from opmatrix.model import Case, Evidence, Reason, Status
from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import all_stacks, newest_stack, stack_by_id
from opmatrix.store.reader import open_shipped_results

NEWEST = newest_stack().id
AGREES = "The results agree with the CPU's."
# One process runs many, since starting TensorFlow is the cost. Each finds Apple's code as it was loaded.
DRIVER = """
import json, sys
import tensorflow as tf
from opmatrix.worker.observe.emulator import restart_emulator
for script in json.load(sys.stdin):
    print("=== script", flush=True)
    try:
        exec(script, {"__name__": "__main__"})
    except Exception as error:
        print(f"{type(error).__name__}: {error}", flush=True)
    tf.random.set_seed(None)
    restart_emulator()
"""
# A script cannot tell these from a pass, or not within its one call.
BEYOND_A_SCRIPT = (Reason.UNSOUND, Reason.MEMORY, Reason.TIMEOUT)
TENSORFLOWS_ERRORS = [
    f"{kind}Error" for kind in ("InvalidArgument", "NotFound", "Internal", "Unimplemented", "Unknown")
]


@functools.cache
def catalogue(stack_id):
    """What each probe is today, and its cases."""
    manifests, stack = Manifests([shipped_probes()]), stack_by_id(stack_id)
    manifest = manifests.cached(stack) or manifests.build(stack)
    return {info.id: (info, item.cases) for info, item in zip(manifest.infos, manifest.items)}


def endings(stack_id, cases):
    """What each case's script prints on Apple's values. One that takes the process down prints nothing."""
    scripts = [catalogue(stack_id)[case.probe][0].snippet(case) for case in cases]
    command = [Path(sys.executable).with_name("opmatrix"), "stacks", "python", stack_id, "--emulate"]
    printed = []
    while len(printed) < len(scripts):
        done = subprocess.run(
            [*command, "--", "-c", DRIVER],
            input=json.dumps(scripts[len(printed) :]),
            cwd=PACKAGE.parent,
            capture_output=True,
            text=True,
        )
        assert "=== script" in done.stdout, done.stderr[-2000:]
        printed += done.stdout.split("=== script")[1:]
    return dict(zip(cases, printed))


def stored_verdicts(stack_id):
    """One emulated result for each variant and each way in which it ends."""
    with open_shipped_results() as results:
        found = sorted(results.only([stack_id], Evidence.EMULATED).current(), key=lambda each: each.case)
    tests = {(id, name) for id, (info, _) in catalogue(stack_id).items() for name in info.tests}
    chosen = {
        (*result.case[:2], result.outcome.status, result.outcome.reason): result
        for result in found
        if (result.outcome.ran or result.outcome.status == Status.FAIL)
        and result.outcome.reason not in BEYOND_A_SCRIPT
        and result.case[:2] in tests
    }
    return list(chosen.values())


def ends_like(outcome, printed):
    """A script that fails by a mistake of its own reproduces nothing."""
    if outcome.ran or AGREES in printed:
        return outcome.ran and AGREES in printed
    raised = re.findall(r"^(\w+(?:Error|Exception)): ", printed, re.MULTILINE)[:1]
    if outcome.reason == Reason.WRONG_RESULT:
        return raised == ["AssertionError"]
    return all(name in TENSORFLOWS_ERRORS or name in outcome.message for name in raised)


def contradictions(stack_id, results):
    printed = endings(stack_id, [result.case for result in results])
    return {
        result.case: printed[result.case][-300:]
        for result in results
        if not ends_like(result.outcome, printed[result.case])
    }


@pytest.mark.parametrize("stack", [NEWEST, pytest.param("0.5.0", marks=pytest.mark.exhaustive)])
def test_every_variant_has_a_short_script_with_no_undefined_name(simulation, stack, tmp_path):
    scripts = {
        (id, name): info.snippets.get(name)
        for id, (info, _) in catalogue(stack).items()
        for name in info.tests
    }
    assert len(scripts) > 2500
    assert [key for key, script in scripts.items() if not script or "opmatrix." in script] == []
    lengths = sorted(len(script.splitlines()) for script in scripts.values())
    assert lengths[len(lengths) // 2] <= 75 and lengths[-1] <= 200
    for number, script in enumerate(scripts.values()):
        (tmp_path / f"{number}.py").write_text(script)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F82", tmp_path]
    done = subprocess.run([*command, "--output-format=concise"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[:3000] + done.stderr


def test_a_script_shows_what_is_wrong(simulation):
    expected = {
        Case("layers/GRU", "default", "float32", "eager"): "AssertionError: The GPU gave",
        Case("layers/Dense", "default", "float32", "graph"): "AssertionError: The GPU gave",
        Case("layers/Dense", "default", "float32", "eager"): AGREES,
        Case("workloads/fault-lstm-ignores-input-bias", "default", "float32", "eager"): "The GPU gave",
        Case("workloads/fault-gru-swaps-biases", "default", "float32", "eager"): AGREES,
        Case("augmentation/random_brightness", "default", "float32", "graph"): "successive calls",
        Case("ops/ResourceApplyAdamWithAmsgrad", "default", "float64", "graph"): "Cannot assign a device",
        Case("layers/GlobalAveragePooling2D", "mixed-precision", "float16", "graph"): "compiler for platform",
    }
    printed = endings(NEWEST, list(expected))
    assert {case: text for case, text in printed.items() if expected[case] not in text} == {}


@pytest.mark.exhaustive
def test_a_script_for_tf_keras_chooses_that_keras(simulation):
    case = Case("optimizers/Adam", "legacy-amsgrad", "float64", "graph")
    script = catalogue("1.2.0-tf-keras")[case.probe][0].snippet(case)
    assert script.index('os.environ["TF_USE_LEGACY_KERAS"] = "1"') < script.index("import tensorflow")
    assert "ResourceApplyAdamWithAmsgrad" in endings("1.2.0-tf-keras", [case])[case]


def test_a_sample_of_scripts_ends_as_the_stored_cases_did(simulation):
    results = [
        each for each in stored_verdicts(NEWEST) if not each.case.probe.startswith(("models", "workl"))
    ]
    failed, ran = ([each for each in results if each.outcome.ran == wanted] for wanted in (False, True))
    sample = random.Random(0).sample
    assert contradictions(NEWEST, [*sample(failed, 10), *sample(ran, 10)]) == {}


@pytest.mark.exhaustive
def test_every_script_ends_as_its_stored_case_did(simulation):
    results = stored_verdicts(NEWEST)
    assert len(results) > 1000
    assert contradictions(NEWEST, results) == {}


@pytest.mark.parametrize("stack", [stack.id for stack in all_stacks()])
def test_every_shipped_case_that_ran_has_a_script(stack):
    with open_shipped_results() as reader:
        # The scripts of a sweep are stored with the setting in which it ran.
        settings = [setting for setting in reader.settings() if setting.stack == stack]
        ran = [
            (result.case, result.case.variant in record.info.snippets)
            for setting in settings
            for record in reader.records(setting)
            for result in record.undated
            if result.outcome.status != "skip"
        ]
        assert len(ran) > 1000
        assert [case for case, has_script in ran if not has_script] == []

"""The scripts that the site shows are clean, and give the verdicts that it shows."""

import ast
import functools
import json
import random
import subprocess
import symtable
import sys

import pytest

from opmatrix.harness.planning.manifest import Manifests
from opmatrix.model import Case
from opmatrix.paths import shipped_probes
from opmatrix.stacks.catalog import all_stacks, stack_by_id
from opmatrix.store.reader import open_results
from opmatrix.worker.observe.logtext import executed_ops, placed_nodes

# One process runs them all, each in a namespace of its own, since starting TensorFlow is the cost.
DRIVER = """
import json, os, sys, traceback
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
for script in json.load(sys.stdin):
    print("=== script", file=sys.stderr, flush=True)
    try:
        exec(script, {"__name__": "__main__"})
    except Exception as error:
        print("=== raised", error, file=sys.stderr, flush=True)
"""


@functools.cache
def catalogue(stack_id):
    """What each probe is today, and its cases."""
    manifests, stack = Manifests([shipped_probes()]), stack_by_id(stack_id)
    manifest = manifests.cached(stack) or manifests.build(stack)
    return {info.id: (info, item.cases) for info, item in zip(manifest.infos, manifest.items)}


def scripts(stack_id):
    """The script of one case for each variant and mode."""
    cases = {
        (id, variant, mode): (info, Case(id, variant, dtype, mode))
        for id, (info, cases) in catalogue(stack_id).items()
        for variant, dtype, mode in cases
    }
    return {case: info.snippet(case) for info, case in cases.values()}


def idle_names(script):
    """Top-level names that are never read, which Ruff does not look for."""
    tree = ast.parse(script)
    read = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    symbols = symtable.symtable(script, "snippet", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned()} - read - {"_"}


STACKS = ["1.2.0", pytest.param("0.5.0", marks=pytest.mark.exhaustive)]


@pytest.mark.parametrize("stack", STACKS)
def test_no_snippet_has_an_undefined_or_unused_name(simulation, stack, tmp_path):
    found = scripts(stack)
    assert len(found) > 4000
    for case, script in found.items():
        (tmp_path / f"{'-'.join(case).replace('/', '-')}.py").write_text(script)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F", tmp_path]
    done = subprocess.run([*command, "--output-format=concise"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[:3000] + done.stderr
    assert {case: idle for case, script in found.items() if (idle := idle_names(script))} == {}


@pytest.mark.parametrize("stack", STACKS)
def test_snippets_are_short_and_hold_one_case(simulation, stack):
    found = scripts(stack)
    lengths = sorted(len(script.splitlines()) for script in found.values())
    assert lengths[len(lengths) // 2] <= 30 and lengths[-1] <= 120
    assert [case for case, script in found.items() if "MODE" in script or "opmatrix." in script] == []
    in_graph = found[Case("ops/Sin", "gradient", "float64", "graph")]
    assert 'DTYPE = "float64"' in in_graph and in_graph.count("print(") == 1 and "tf.function" in in_graph


@pytest.mark.parametrize("stack", [stack.id for stack in all_stacks()])
def test_every_shipped_case_that_ran_has_a_script(stack):
    with open_results(None) as reader:
        infos = reader.probes([stack])
        ran = {
            result.case[:2] for result in reader.current(stacks=[stack]) if result.outcome.status != "skip"
        }
        assert len(ran) > 1000
        assert [(probe, variant) for probe, variant in ran if variant not in infos[probe].snippets] == []


def sample(stack):
    """Two cases of each family and outcome, of probes that have not changed since they were run."""
    infos = {id: info for id, (info, _) in catalogue(stack).items()}
    with open_results(None) as reader:
        groups = {}
        for result in reader.current(stacks=[stack]):
            if result.probe_hash != getattr(infos.get(result.case.probe), "hash", None):
                continue
            if result.setting.evidence == "simulated" and result.outcome.status in (
                "pass",
                "fallback",
                "fail",
            ):
                key = (result.case.probe.partition("/")[0], result.outcome.status)
                groups.setdefault(key, []).append(result)
        choose = random.Random(0).sample
        chosen = [
            result
            for _, group in sorted(groups.items())
            for result in choose(sorted(group, key=lambda result: result.case), min(2, len(group)))
        ]
        return [(result, infos[result.case.probe].snippet(result.case)) for result in chosen]


@pytest.mark.parametrize("stack", ["0.5.0", pytest.param("1.2.0", marks=pytest.mark.exhaustive)])
def test_snippets_give_the_stored_verdicts(simulation, stack_python, stack, tmp_path):
    chosen = sample(stack)
    assert len(chosen) > 20
    done = stack_python(stack, "-c", DRIVER, input=json.dumps([script for _, script in chosen]), cwd=tmp_path)
    outputs = done.stderr.split("=== script")[1:]
    assert len(outputs) == len(chosen), done.stderr[-2000:]
    for (result, script), output in zip(chosen, outputs):
        outcome = result.outcome
        log, raised, error = output.partition("=== raised")
        assert "opmatrix" not in script
        assert bool(raised) == (outcome.status == "fail"), (result.case, error)
        if raised:
            assert (outcome.culprit or "platform") in error, result.case
            continue
        placed = {*executed_ops(log), *((op, device) for _, op, device in placed_nodes(log))}
        assert {(op, "GPU") for op in outcome.gpu_ops} <= placed, result.case
        if outcome.reason == "no-kernel":
            assert (outcome.culprit, "CPU") in placed, result.case


@pytest.mark.exhaustive
def test_a_rewritten_snippet_raises_only_if_its_case_fails(simulation, stack_python, tmp_path):
    """The last case that ran of each layer and workload, and of each variant of a few other probes."""
    infos = {id: info for id, (info, _) in catalogue("1.2.0").items()}
    each_variant = ("optimizers/Adam", "augmentation/RandomFlip", "augmentation/random_hue", "ops/CudnnRNNV3")
    chosen = {}
    with open_results(None) as reader:
        for result in sorted(reader.current(stacks=["1.2.0"]), key=lambda result: result.case):
            probe, outcome = result.case.probe, result.outcome
            is_current = result.probe_hash == getattr(infos.get(probe), "hash", None)
            if (
                is_current
                and result.setting.evidence == "simulated"
                and (outcome.ran or outcome.status == "fail")
            ):
                if probe in each_variant:
                    chosen[probe, result.case.variant] = result
                elif probe.startswith(("layers/", "workloads/")):
                    chosen[probe] = result
    found = [infos[result.case.probe].snippet(result.case) for result in chosen.values()]
    done = stack_python("1.2.0", "-c", DRIVER, input=json.dumps(found), cwd=tmp_path)
    errors = [output.partition("=== raised")[2] for output in done.stderr.split("=== script")[1:]]
    assert len(errors) == len(chosen) > 100
    pairs = zip(chosen.values(), errors)
    assert {r.case: error[:200] for r, error in pairs if bool(error) != (r.outcome.status == "fail")} == {}

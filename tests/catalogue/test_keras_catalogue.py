"""The Keras probes account for all that each stack's Keras exports."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import all_stacks, default_stack, select_stacks
from opmatrix.stacks.host import why_cannot_run
from opmatrix.stacks.runtime import prepare

pytestmark = pytest.mark.skipif(why_cannot_run() is not None, reason="no stack runs on this machine")

NEWEST = default_stack("1.2.0")
DEFAULTS = {stack.tensorflow: stack for stack in select_stacks([], [])}
# What Keras exports depends on TensorFlow alone, so one stack stands for those that share it.
STACKS = [
    pytest.param(stack, id=version, marks=() if version in DEFAULTS else pytest.mark.exhaustive)
    for version, stack in {**{stack.tensorflow: stack for stack in all_stacks()}, **DEFAULTS}.items()
]


def launch(stack, *arguments):
    runtime = prepare(stack)
    command = [runtime.python, PACKAGE / "worker" / "launch.py", *arguments]
    done = subprocess.run(command, env=runtime.variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.fixture(scope="module")
def catalogue_of(tmp_path_factory):
    catalogues = {}

    def read(stack):
        if stack.id not in catalogues:
            folder = tmp_path_factory.mktemp("keras") / "probes"
            shutil.copytree(shipped_probes(), folder, ignore=shutil.ignore_patterns("ops", "__pycache__"))
            shutil.copy(Path(__file__).with_name("keras_inventory.py"), folder)
            launch(stack, "manifest", "--probes", folder, "--out", folder / "manifest.json")
            manifest = json.loads((folder / "manifest.json").read_text())
            assert manifest["broken"] == []
            catalogues[stack.id] = SimpleNamespace(
                probes={probe["id"]: probe for probe in manifest["probes"]},
                **json.loads((folder / "inventory.json").read_text()),
            )
        return catalogues[stack.id]

    return read


def apis_in(catalogue, *families, run_only=False):
    return {
        api
        for id, probe in catalogue.probes.items()
        if id.split("/")[0] in families and (probe["cases"] or not run_only)
        for api in probe["apis"]
    }


def variants(probe):
    return {variant for variant, _, _ in probe["cases"]}


@pytest.mark.parametrize("stack", STACKS)
def test_every_layer_is_probed_or_excused(catalogue_of, stack):
    catalogue = catalogue_of(stack)
    assert len(catalogue.layers) > 100
    assert set(catalogue.layers) - apis_in(catalogue, "layers", "augmentation") == set()


@pytest.mark.parametrize("stack", STACKS)
def test_every_optimizer_is_probed_or_excused_in_each_form(catalogue_of, stack):
    catalogue = catalogue_of(stack)
    assert "tf.keras.optimizers.Adam" in catalogue.optimizers
    assert set(catalogue.optimizers) - apis_in(catalogue, "optimizers") == set()


@pytest.mark.parametrize("stack", STACKS)
def test_every_random_image_function_is_probed(catalogue_of, stack):
    catalogue = catalogue_of(stack)
    assert len(catalogue.functions) >= 16
    assert set(catalogue.functions) - apis_in(catalogue, "augmentation", run_only=True) == set()


@pytest.mark.parametrize("stack", STACKS)
def test_a_probe_has_one_hash_on_every_stack(catalogue_of, stack):
    """Otherwise `diff` would take a change of release for a change of probe."""
    hashes = [{id: probe["hash"] for id, probe in catalogue_of(s).probes.items()} for s in (stack, NEWEST)]
    assert hashes[0] == hashes[1]


def test_the_image_layers_run_eagerly_in_a_graph_and_in_a_pipeline(catalogue_of):
    catalogue = catalogue_of(NEWEST)
    names = {name.rpartition(".")[2] for name in catalogue.image_layers} | {"Rescaling"}
    assert len(names) >= 31
    for name in names:
        cases = catalogue.probes[f"augmentation/{name}"]["cases"]
        assert {mode for variant, _, mode in cases if variant == "default"} == {"eager", "graph", "dataset"}


def test_there_are_a_hundred_layers_and_a_dozen_trainings(catalogue_of):
    probes = catalogue_of(NEWEST).probes
    layers = [probe for id, probe in probes.items() if id.startswith("layers/") and probe["cases"]]
    trainings = [
        probe
        for id, probe in probes.items()
        if id.startswith("workloads/") and "optimizer" in probe["snippets"]["default"]
    ]
    assert len(layers) >= 100
    assert len(trainings) >= 12
    for name in ("LSTM", "GRU"):
        assert {"default", "gradient", "masked", "masked-gradient"} <= variants(probes[f"layers/{name}"])


def test_workarounds_mend_variants_that_exist(catalogue_of):
    probes = catalogue_of(NEWEST).probes.values()
    offered = [(probe, workaround) for probe in probes for workaround in probe["workarounds"]]
    assert offered
    for probe, workaround in offered:
        assert workaround["variant"].startswith("workaround-")
        assert set(workaround["mends"]) <= variants(probe), probe["id"]


def test_every_variant_has_a_snippet_that_stands_alone(catalogue_of):
    for probe in catalogue_of(NEWEST).probes.values():
        assert set(probe["snippets"]) == variants(probe), probe["id"]
        for snippet in probe["snippets"].values():
            compile(snippet, probe["id"], "exec")
            assert "import opmatrix" not in snippet and "from opmatrix" not in snippet, probe["id"]

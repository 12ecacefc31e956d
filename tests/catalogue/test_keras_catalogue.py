"""The Keras probes account for all that each stack's Keras exports."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from opmatrix.model import FAMILIES
from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import all_stacks, newest_stack, select_stacks
from opmatrix.stacks.host import why_cannot_run
from opmatrix.stacks.runtime import prepare

pytestmark = pytest.mark.skipif(why_cannot_run() is not None, reason="no stack runs on this machine")

NEWEST = newest_stack()
DEFAULTS = {(stack.tensorflow, stack.keras): stack for stack in select_stacks([], [])}
# One stack stands for those that share its TensorFlow and Keras.
STACKS = [
    pytest.param(stack, id=stack.id, marks=() if versions in DEFAULTS else pytest.mark.exhaustive)
    for versions, stack in {
        **{(each.tensorflow, each.keras): each for each in all_stacks()},
        **DEFAULTS,
    }.items()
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
            launch(stack, "manifest", "--probes", folder, "--out", folder.parent / "manifest.json")
            manifest = json.loads((folder.parent / "manifest.json").read_text())
            assert manifest["broken"] == []
            catalogues[stack.id] = SimpleNamespace(
                probes={probe["id"]: probe for probe in manifest["probes"]},
                **json.loads((folder.parent / "inventory.json").read_text()),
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
def test_every_function_loss_metric_policy_and_application_is_probed_or_excused(catalogue_of, stack):
    catalogue = catalogue_of(stack)
    assert len(catalogue.called) > (1500 if stack == NEWEST else 180)
    assert sorted(set(catalogue.called) - apis_in(catalogue, *FAMILIES)) == []


def test_a_misspelt_name_does_not_pass_for_an_absent_one(catalogue_of):
    exported = {name.removeprefix("tf.") for each in DEFAULTS.values() for name in catalogue_of(each).called}
    declared = {
        probe["apis"][0].removeprefix("tf.")
        for id, probe in catalogue_of(NEWEST).probes.items()
        if id.startswith(("functions/", "losses/", "metrics/", "models/"))
    }
    assert len(declared) > 500
    assert declared - exported == set()


@pytest.mark.parametrize(
    ("name", "probe"),
    [
        ("keras.ops.where", "functions/keras.ops.where"),
        ("keras.ops.nn.conv", "functions/keras.ops.conv"),
        ("keras.activations.silu", "functions/keras.activations.silu"),
        ("tf.keras.losses.SparseCategoricalCrossentropy", "losses/SparseCategoricalCrossentropy"),
        ("keras.metrics.mean_squared_error", "losses/mean_squared_error"),
        ("keras.metrics.MeanIoU", "metrics/MeanIoU"),
        ("keras.applications.resnet50.ResNet50", "models/ResNet50"),
        ("mixed_float16", "workloads/policy-mixed_float16"),
        ("keras.layers.Conv2D", "layers/Conv2D"),
    ],
)
def test_a_keras_name_is_ordinary_for_one_probe(catalogue_of, name, probe):
    probes = catalogue_of(NEWEST).probes
    assert [id for id in probes if name in probes[id]["ordinary_apis"]] == [probe]
    assert probes[probe]["cases"]


def test_only_the_applications_wait_for_a_request(catalogue_of):
    probes = {id: probe for id, probe in catalogue_of(NEWEST).probes.items() if probe["cases"]}
    waiting = {id for id, probe in probes.items() if probe["on_request"]}
    assert waiting == {id for id in probes if id.startswith("models/")} != set()


def test_editing_a_probe_changes_only_its_own_tests(catalogue_of, manifest_of, tmp_path):
    stack, folder = select_stacks()[0], tmp_path / "probes"
    shutil.copytree(shipped_probes(), folder, ignore=shutil.ignore_patterns("ops", "__pycache__"))
    for file, old, new in [
        ("layers/core.py", "units=9, activation", "units=8, activation"),
        ("calls/keras_ops.py", '"x, -0.5, 0.5"', '"x, -0.5, 0.7"'),
        ("workloads/idioms.py", "[normal(20)]", "[normal(21)]"),
    ]:
        (folder / file).write_text((folder / file).read_text().replace(old, new))
    before, after = catalogue_of(stack).probes, manifest_of(folder, stack.id)["probes"]
    changed = {probe["id"] for probe in after if probe["tests"] != before[probe["id"]]["tests"]}
    assert changed == {"layers/Dense", "functions/keras.ops.clip", "workloads/sort"}


@pytest.mark.parametrize("stack", STACKS)
def test_a_test_has_one_hash_on_every_stack(catalogue_of, stack):
    """Otherwise `diff` would take a change of release for a change of probe."""
    hashes = [{id: probe["tests"] for id, probe in catalogue_of(s).probes.items()} for s in (stack, NEWEST)]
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
        if id.startswith("workloads/") and "optimizer" in probe["snippets"].get("default", "")
    ]
    assert len(layers) >= 100
    assert len(trainings) >= 12
    assert "groups" in variants(probes["layers/Conv2D"])
    for name in ("LSTM", "GRU"):
        assert {"default", "gradient", "masked", "masked-gradient"} <= variants(probes[f"layers/{name}"])


def test_workarounds_mend_variants_that_exist(catalogue_of):
    probes = catalogue_of(NEWEST).probes.values()
    offered = [(probe, workaround) for probe in probes for workaround in probe["workarounds"]]
    assert offered
    for probe, workaround in offered:
        assert workaround["variant"].startswith("workaround-")
        assert set(workaround["mends"]) <= variants(probe), probe["id"]

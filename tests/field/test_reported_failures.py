"""The failures that people report, reproduced by the shipped probes on the real stand-in."""

import functools

import pytest

from opmatrix.harness.run import RunOptions, run

DEFAULT_STACKS = ["0.5.0", "0.5.1", "1.1.0", "1.2.0"]
EVERYWHERE = "workloads/convnet or workloads/slice-assign"
AUGMENTING = "RandomFlip or RandomRotation or augmented-segmentation"
ADAM = "(optimizers/Adam and not Adamax and not AdamW)"
PROBES = {
    "0.1.2": "layers/LSTM and not Cell",
    "0.5.0": f"{EVERYWHERE} or {AUGMENTING} or {ADAM} or variational",
    "0.5.1": f"{EVERYWHERE} or {AUGMENTING} or {ADAM}",
    "0.7.0": "workloads/convnet",
    "1.1.0": EVERYWHERE,
    "1.2.0": f"{EVERYWHERE} or ops/Sigmoid or ops/Sin",
}


@pytest.fixture(scope="module")
def outcome(simulation, tmp_path_factory):
    @functools.cache
    def on(stack):
        db = tmp_path_factory.mktemp("field") / "db.sqlite"
        summary = run(RunOptions(stacks=[stack], keyword=PROBES[stack], db=db, workers=1)).stacks[stack]
        assert (summary.error, summary.setting.evidence) == ("", "simulated")
        return summary.outcomes

    return lambda stack, probe, variant="default", dtype="float32", mode="graph": on(stack)[
        probe, variant, dtype, mode
    ]


def failure(outcome):
    assert outcome.status == "fail", outcome
    return outcome.culprit, outcome.culprit_dtype


@pytest.mark.parametrize("layer", ["RandomFlip", "RandomRotation"])
@pytest.mark.parametrize("mode", ["eager", "graph", "dataset"])
def test_random_augmentation_fails_on_0_5_0_and_runs_on_0_5_1(outcome, layer, mode):
    assert failure(outcome("0.5.0", f"augmentation/{layer}", mode=mode)) == ("RngReadAndSkip", None)
    assert outcome("0.5.1", f"augmentation/{layer}", mode=mode).ran


def test_an_augmented_pipeline_fails_as_its_iterator_is_made(outcome):
    failed = outcome("0.5.0", "workloads/augmented-segmentation")
    assert failed.culprit == "RngReadAndSkip" and "[Op:MakeIterator]" in failed.message
    assert outcome("0.5.0", "workloads/augmented-segmentation", "workaround-cpu-layer").ran
    assert outcome("0.5.1", "workloads/augmented-segmentation").ran


@pytest.mark.parametrize("stack", ["0.5.0", "0.5.1"])
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_adam_runs_only_in_its_default_form(outcome, stack, mode):
    adam = functools.partial(outcome, stack, "optimizers/Adam", mode=mode)
    assert failure(adam("amsgrad")) == ("ResourceApplyAdamWithAmsgrad", "float32")
    assert failure(adam(dtype="float64")) == ("ResourceApplyAdam", "float64")
    assert adam().status == "pass"


def test_fit_with_amsgrad_blames_an_innocent_op(outcome):
    failed = outcome("0.5.1", "workloads/convnet", "amsgrad")
    assert failed.culprit == "ResourceApplyAdamWithAmsgrad"
    assert "Conv2D/ReadVariableOp: Could not satisfy" in failed.message


@pytest.mark.parametrize("stack", DEFAULT_STACKS)
def test_a_plain_conv_net_trains(outcome, stack):
    trained = outcome(stack, "workloads/convnet")
    assert trained.ran and {"Conv2D", "Conv2DBackpropFilter"} <= set(trained.gpu_ops)


@pytest.mark.parametrize("stack", DEFAULT_STACKS)
@pytest.mark.parametrize("probe", ["workloads/slice-assign", "workloads/slice-assign-2d"])
def test_sliced_assignment_fails_unless_the_variable_is_created_on_the_cpu(outcome, stack, probe):
    for mode in ("eager", "graph"):
        assert failure(outcome(stack, probe, mode=mode)) == ("ResourceStridedSliceAssign", "float32")
        assert outcome(stack, probe, "workaround-cpu-variable", mode=mode).ran
    assert "device='DEFAULT'; T in [DT_INT32]" in outcome(stack, probe, mode="eager").message


def test_variational_inference_fails_in_float64_and_under_xla(outcome):
    fit = outcome("0.5.0", "workloads/variational-fit", dtype="float64")
    assert failure(fit) == ("ResourceApplyAdam", "float64")
    assert outcome("0.5.0", "workloads/variational-fit", "workaround-float32").ran
    assert outcome("0.5.0", "workloads/variational-fit-xla", mode="xla").reason == "xla"


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_placement_depends_on_op_and_dtype(outcome, mode):
    assert outcome("1.2.0", "ops/Sigmoid", mode=mode).status == "pass"
    for op, dtype in (("Sigmoid", "float16"), ("Sin", "float32")):
        fallen = outcome("1.2.0", f"ops/{op}", dtype=dtype, mode=mode)
        assert (fallen.status, fallen.reason, fallen.cpu_ops) == ("fallback", "no-kernel", (op,))


def test_the_new_optimizers_of_keras_2_11_need_xla(outcome):
    failed = outcome("0.7.0", "workloads/convnet")
    assert (failed.status, failed.reason) == ("fail", "xla")
    assert outcome("0.7.0", "workloads/convnet", "workaround-legacy").ran


def test_a_masked_lstm_has_no_kernel_before_0_2_0(outcome):
    failed = outcome("0.1.2", "layers/LSTM", "masked")
    assert failed.culprit == "CudnnRNNV3" and "No OpKernel was registered" in failed.message

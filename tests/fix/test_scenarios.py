"""Programs that fail on the stand-in or under emulation give the CPU's values with metalfix."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest

from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import all_stacks, newest_stack

SCENARIOS = Path(__file__).parent / "programs/scenarios.py"
exhaustive = pytest.mark.exhaustive

# These fail on every release. Each has a kind of mend that it needs.
PLACEMENT = {
    "slice_assignment": "variable-op",
    "control_flow": "variable-op",
    "gradients_of_gather_nd": "variable-op",
    "threads_lose_no_update": "variable-home",
    "parallel_pipeline_repeats_no_random_number": "variable-home",
    "an_error_leaves_the_variable_usable": "variable-op",
    "complex_variable": "variable-",
    "float64_optimizer": "variable-home",
    "sparse_adagrad": "variable-op",
    "xla_with_loops_and_gradients": "xla",
    "xla_only_op": "xla",
    "grouped_convolutions": "xla",
    "keras_grouped_convolution": "xla",
    "ctc_loss": "colocation",
    "exp_minus_one": "rewrite",
    "other_rewrites": "rewrite",
    "parallel_stack": "in-place",
    "loaded_model": "variable-op",
    "pipeline_and_loop_update_one_variable": "variable-op",
    "grouped_updates": "variable-op",
    "stateless_numbers_under_xla": "xla",
    "channels_first_volumes_under_xla": "xla",
}
# Only Apple's own code gets these wrong.
APPLES = {
    "dense_relu": "fusion",
    "batch_norm_of_volumes": "refused-input",
    "constant_named_after_a_replaced_op": "refused-input",
    "stateless_integers": "refused-input",
    "batch_norms_with_two_epsilons": "wrong-value",
    "gru_with_biases": "wrong-value",
    "lstm_with_initial_state": "wrong-value",
    "seeded_random_numbers": "wrong-value",
    "relu_behind_ops_that_do_nothing": "fusion",
    "adagrad_with_a_power": "fusion",
    "recurrent_layer_under_the_cpus_scope": "wrong-value",
    "empty_batch_for_a_traced_function": "refused-input",
    "mask_that_selects_nothing": "wrong-value",
    "empty_slice_is_right_or_stops": "wrong-value",
    "shapes_that_are_known_only_at_run_time": "wrong-value",
    "scatters_with_both_index_dtypes": "wrong-value",
    "momentum_optimizers": "wrong-value",
    "session": "wrong-value",
}
# And these, which are faults of TensorFlow 2.17 and Keras 3.6.
LEFT_FAILING = {"1.1.0-keras3": ["control_flow", "ctc_loss", "gru_with_biases"]}


@pytest.fixture(scope="module")
def results(with_metalfix):
    @functools.cache
    def of(stack, *names, emulate=False):
        return json.loads(with_metalfix(stack, SCENARIOS, *names, emulate=emulate).stdout.splitlines()[-1])

    return of


def agrees_with_cpu(result, way):
    assert "error" not in result["cpu"], result["cpu"]["error"]
    expected, actual = result["cpu"]["values"], result[way].get("values", [])
    if [len(values) for values in actual] != [len(values) for values in expected]:
        return False
    return all(np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in zip(actual, expected))


def assert_mended(result, kind):
    assert not agrees_with_cpu(result, "plain")
    assert agrees_with_cpu(result, "mended"), result["mended"]
    assert any(found.startswith(kind) for found in result["kinds"])


@pytest.mark.parametrize("stack", ["0.5.0", "1.2.0"])
@pytest.mark.parametrize("name", PLACEMENT)
def test_a_program_that_fails_gives_the_cpus_values(results, stack, name):
    assert_mended(results(stack, *PLACEMENT, "needs_nothing")[name], PLACEMENT[name])


@pytest.mark.parametrize("stack", ["0.5.0", "1.2.0"])
def test_a_program_that_runs_is_left_alone(results, stack):
    result = results(stack, *PLACEMENT, "needs_nothing")["needs_nothing"]
    assert result["kinds"] == (["fusion", "wrong-value"] if stack == "1.2.0" else ["wrong-value"])
    # The size of a batch is unknown in `fit`, so its sums are guarded against an empty one.
    assert result["ops"] == ["Sum"]
    assert result["mended"] == result["plain"]
    assert agrees_with_cpu(result, "mended")


@pytest.mark.parametrize("name", APPLES)
def test_a_fault_of_apples_code_is_mended(results, name):
    assert_mended(results("1.2.0", *APPLES, emulate=True)[name], APPLES[name])


@pytest.mark.parametrize("name", ["gru_with_biases", "lstm_with_initial_state", "seeded_random_numbers"])
def test_those_mends_do_not_spoil_a_kernel_that_is_right(results, name):
    result = results("0.5.0", "gru_with_biases", "lstm_with_initial_state", "seeded_random_numbers")[name]
    assert agrees_with_cpu(result, "plain")
    assert agrees_with_cpu(result, "mended"), result["mended"]


@exhaustive
@pytest.mark.parametrize("stack", [stack.id for stack in all_stacks()])
def test_every_stack_gives_the_cpus_values(results, stack):
    found = results(stack)
    # Old versions of TensorFlow cannot run a few of them on the CPU either.
    comparable = {name: result for name, result in found.items() if "error" not in result["cpu"]}
    assert len(comparable) >= len(found) - 3
    failing = [name for name, result in comparable.items() if not agrees_with_cpu(result, "mended")]
    assert failing == LEFT_FAILING.get(stack, [])


@exhaustive
def test_what_is_left_failing_has_the_causes_that_the_manual_names(results):
    found = results("1.1.0-keras3")
    for name in ("control_flow", "ctc_loss"):
        assert "stream cannot wait for itself" in found[name]["mended"]["error"]
    # With or without metalfix, the state of a batch of two comes back as two values.
    output, state = found["gru_with_biases"]["cpu"]["values"][:2]
    for way in ("plain", "mended"):
        actual, first, second = found["gru_with_biases"][way]["values"][:3]
        assert np.allclose([actual, first + second], [output, state], atol=1e-4)


@exhaustive
def test_no_model_of_the_catalogue_loses_work_on_the_gpu(with_metalfix, metalfix_folder):
    path = os.pathsep.join(map(str, (metalfix_folder, PACKAGE.parent)))
    done = with_metalfix(
        newest_stack().id, SCENARIOS.with_name("models.py"), shipped_probes(), PYTHONPATH=path
    )
    mended = json.loads(done.stdout.splitlines()[-1])
    assert len(mended) == 38
    # These do not run at all without metalfix. Their grouped convolutions become depthwise ones on the GPU.
    compiled = {f"models/ConvNeXt{size}": [["xla", "Conv2D"]] for size in ("Tiny", "Small", "Base")}
    assert {model: ops for model, ops in mended.items() if ops} == compiled


@exhaustive
def test_the_optimizers_of_keras_2_11_run_without_xla(results):
    assert_mended(results("0.7.0", "default_keras_optimizer")["default_keras_optimizer"], "xla")


@exhaustive
@pytest.mark.parametrize("stack", ["0.5.0", "1.2.0"])
@pytest.mark.parametrize(
    ("name", "kind"), [("time_series", "variable-home"), ("time_series_with_xla", "xla")]
)
def test_a_structural_time_series_fits_to_the_cpus_loss(results, stack, name, kind):
    assert_mended(results(stack, name)[name], kind)

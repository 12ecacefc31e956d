"""Apple's real kernels in the emulated process, without TensorFlow."""

import gc

import numpy as np
import pytest

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, KernelError
from opmatrix.emulator.metal.graph import MPSGraph
from opmatrix.emulator.plugin import Plugin
from opmatrix.emulator.runtime.objc import CLASSES
from opmatrix.emulator.tensorflow_api import Input, Output, Variable, data_type
from opmatrix.errors import InputError
from opmatrix.wheels import tables

FLOAT, HALF, INT32 = map(data_type, (np.float32, np.float16, np.int32))
A = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
B = np.linspace(2, -3, 12, dtype=np.float32).reshape(3, 4)
RELU = "-reLUWithTensor:name:"


def launch(plugin, op, attributes, outputs=(FLOAT,), fill=0, **inputs):
    kernel = plugin.create_kernel(op, {"T": FLOAT, **attributes})
    given = [Input(name, value) for name, value in inputs.items()]
    result = kernel.compute(given, [Output("output", dtype) for dtype in outputs], fill)
    kernel.close()
    return result


def relu(plugin):
    return launch(plugin, "Relu", {}, features=A).outputs[0]


def matmul(plugin):
    return launch(plugin, "MatMul", {"transpose_a": False, "transpose_b": False}, a=A, b=B).outputs[0]


@pytest.mark.parametrize("metal", ["1.2.0", "1.1.0", "0.8.0", "0.7.1", "0.5.1", "0.3.0"])
def test_a_release_registers_its_table_and_computes(load, metal):
    plugin = load(metal)
    assert {each.op for each in plugin.registrations} == {each.op for each in tables.plugin_kernels(metal)}
    assert plugin.sha256 in tables.plugin_binary_hashes(metal)
    np.testing.assert_array_equal(relu(plugin), np.maximum(A, 0))
    np.testing.assert_allclose(matmul(plugin), A @ B, rtol=1e-5)


@pytest.mark.parametrize("metal", ["1.2.0", "0.7.1", "0.5.1"])
def test_a_kernel_that_logs_reads_arguments_from_host_memory(load, metal):
    masks = dict.fromkeys(
        (f"{name}_mask" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")), 0
    )
    spans = {"begin": np.int32([1, 0]), "end": np.int32([3, 4]), "strides": np.int32([1, 2])}
    result = launch(load(metal), "StridedSlice", {"Index": INT32, **masks}, input=B, **spans)
    np.testing.assert_array_equal(result.outputs[0], B[1:3, ::2])


def test_a_variable_is_updated_in_place(load):
    variable = Variable(A.copy())
    inputs = {"var": variable, "alpha": np.float32(0.5), "delta": np.ones_like(A)}
    result = launch(load(), "ResourceApplyGradientDescent", {"use_locking": False}, outputs=(), **inputs)
    np.testing.assert_allclose(variable.value, A - 0.5)
    assert variable.changed
    assert result.changed_inputs == {}


@pytest.mark.parametrize("state", [{"is_shared": True}, {"copies_on_read": True}])
def test_the_plugin_copies_a_variable_that_others_may_read(load, state):
    def step(variable):
        inputs = {"var": variable, "alpha": np.float32(0.5), "delta": np.ones_like(A)}
        result = launch(load(), "ResourceApplyGradientDescent", {"use_locking": False}, outputs=(), **inputs)
        np.testing.assert_allclose(variable.value, A - 0.5)
        return [line for line in result.operations if "identity" in line]

    assert step(Variable(A.copy(), **state))
    assert not step(Variable(A.copy()))


def test_a_refusal_has_the_words_that_macs_print(load):
    attributes = {
        "U": FLOAT, "epsilon": 1e-3, "exponential_avg_factor": 1.0,
        "data_format": "NDHWC", "is_training": True,
    }  # fmt: skip
    others = dict.fromkeys(("scale", "offset", "mean", "variance"), np.ones(4, np.float32))
    x = np.ones((1, 2, 2, 2, 4), np.float32)
    with pytest.raises(KernelError, match=r"^input must be 4-dimensional\[1,2,2,2,4\]$"):
        launch(load(), "FusedBatchNormV3", attributes, outputs=[FLOAT] * 6, x=x, **others)


def test_a_failed_assertion_is_apples_crash(load):
    inputs = {
        "input": A.astype(np.float16),
        "paddings": np.int32([[1, 1]] * 2),
        "constant_values": np.float16(2),
    }
    with pytest.raises(GuestCrash, match=r"Assertion failed: .* file pad_ops\.cc") as crash:
        launch(load("1.1.0"), "PadV2", {"T": HALF, "Tpaddings": INT32}, outputs=[HALF], **inputs)
    assert crash.value.kind == CrashKind.ABORT


def test_a_kernel_overwrites_what_its_output_held(load):
    result = launch(load(), "Relu", {}, fill=0xA5, features=A)
    np.testing.assert_array_equal(result.outputs[0], np.maximum(A, 0))


def test_memory_does_not_grow_with_launches(load):
    plugin = load()

    def in_use_after(launches):
        for _ in range(launches):
            relu(plugin), matmul(plugin)
        gc.collect()
        return plugin.machine.bytes_in_use, len(gc.get_objects())

    (guest_before, host_before), (guest_after, host_after) = in_use_after(3), in_use_after(100)
    assert guest_after == guest_before
    assert host_after - host_before < 100


def test_an_unknown_selector_is_named(load, monkeypatch):
    monkeypatch.delitem(MPSGraph.objc_methods, RELU)
    with pytest.raises(Gap) as gap:
        relu(load())
    assert gap.value.name == "-[MPSGraph reLUWithTensor:name:]"


def test_an_unknown_class_is_named(load, monkeypatch):
    plugin = load()
    monkeypatch.delitem(CLASSES, "MPSGraphTensorData")
    with pytest.raises(Gap, match="the class MPSGraphTensorData"):
        relu(plugin)


def test_a_fault_in_the_model_is_not_blamed_on_apple(load, monkeypatch):
    broken = MPSGraph.objc_methods[RELU]._replace(function=lambda *_: 1 / 0)
    monkeypatch.setitem(MPSGraph.objc_methods, RELU, broken)
    with pytest.raises(Gap, match=r"reLUWithTensor:name:.*ZeroDivisionError"):
        relu(load())


def test_a_gap_at_any_call_is_named_and_leaves_the_plugin_usable(load):
    plugin, expected = load(), np.maximum(A, 0)
    handlers, named = plugin.machine._handlers, set()
    for number, name in enumerate(plugin.machine.stub_names):
        handler = handlers.pop(number, None)
        if handler is None:
            continue
        try:
            np.testing.assert_array_equal(relu(plugin), expected)
        except Gap as gap:
            named.add(gap.name)
            assert gap.name == name
        handlers[number] = handler
    np.testing.assert_array_equal(relu(plugin), expected)
    assert {"_objc_msgSend", "_dispatch_sync", "_TF_GetInput"} <= named


def test_a_damaged_image_does_not_stop_the_plugin(load, own_cache):
    load()
    images = list(own_cache.glob("emulator/*.image"))
    assert images
    for path in images:
        path.write_bytes(path.read_bytes()[:1000])
    np.testing.assert_array_equal(relu(load()), np.maximum(A, 0))


def test_a_file_that_cannot_be_emulated_is_refused(simulation, library_of, tmp_path):
    cut = tmp_path / "cut.dylib"
    cut.write_bytes(library_of("1.2.0").read_bytes()[:100_000])
    causes = {
        tmp_path / "absent.dylib": "cannot read",
        cut: "cut short|damaged",
        library_of("0.7.0", "x86_64"): "only arm64",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Plugin(path)

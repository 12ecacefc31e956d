"""The model of MPSGraph against TensorFlow's CPU kernels, and what it does where Apple's docs are silent."""

import dataclasses

import numpy as np
import pytest

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, Unsound
from opmatrix.emulator.metal import open_behaviour
from opmatrix.emulator.metal.operations import OPERATIONS
from opmatrix.emulator.metal.operations.indexing import ScatterMode
from opmatrix.emulator.metal.operations.shapes import PaddingMode
from opmatrix.emulator.metal.recording import MAX_TRACE_LINES, Recording, run
from tests.metal import inputs as a
from tests.metal.examples import EXAMPLES, FLOAT32, INT32, POOL


def operation_named(start):
    return next(operation for selector, operation in OPERATIONS.items() if selector.startswith(start))


def recorded(operation, arguments):
    """Records one operation with a placeholder for each array. Gives its feeds and its results."""
    recording, feeds = Recording(), {}

    def placed(value):
        if isinstance(value, list):
            return [placed(item) for item in value]
        if not isinstance(value, (np.ndarray, np.generic)):
            return value
        tensor = recording.placeholder(value.shape, value.dtype)
        feeds[tensor] = np.asarray(value)
        return tensor

    return feeds, recording.add(operation, placed(list(arguments)))


def trace_of(start, *arguments):
    trace = []
    run(*recorded(operation_named(start), arguments), trace)
    return trace


def assert_agrees(operation, arguments, expected):
    results = run(*recorded(operation, arguments), [])
    assert 0 < len(expected) <= len(results)
    for result, wanted in zip(results, expected):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


def test_every_operation_has_an_example():
    assert {example.selector for example in EXAMPLES} == set(OPERATIONS)


@pytest.mark.parametrize("number", range(len(EXAMPLES)), ids=[OPERATIONS[e.selector].name for e in EXAMPLES])
def test_an_operation_gives_the_values_of_tensorflow(number, references):
    selector, arguments, _ = EXAMPLES[number]
    assert_agrees(OPERATIONS[selector], arguments, references[number])


def test_an_operation_that_is_broken_on_purpose_fails_its_example(references):
    for (selector, arguments, _), expected in zip(EXAMPLES, references):
        sound = OPERATIONS[selector]

        def one_wrong_element(*given, sound=sound):
            results = sound.compute(*given)
            first = np.array(results[0] if sound.returns_list else results)
            first.flat[-1] = 0 if first.flat[-1] else 1
            return [first, *results[1:]] if sound.returns_list else first

        with pytest.raises(AssertionError):
            assert_agrees(dataclasses.replace(sound, compute=one_wrong_element), arguments, expected)


def test_a_shape_that_is_inferred_before_a_run_is_the_shape_of_the_result():
    for selector, arguments, _ in EXAMPLES:
        feeds, targets = recorded(OPERATIONS[selector], arguments)
        shapes = [result.shape for result in run(feeds, targets, [])]
        if any(array is a.sizes for array in feeds.values()):
            with pytest.raises(Gap, match="depends on values that are fed later"):
                targets[0].inferred_shape()
        else:
            assert [target.inferred_shape() for target in targets] == shapes, selector


def test_ordinary_inputs_meet_no_open_behaviour():
    for selector, arguments, _ in EXAMPLES:
        if not selector.startswith(("random", "transposeTensor:permute")):
            assert not open_behaviour(trace_of(selector, *arguments)), selector


@pytest.mark.parametrize(
    ("words", "start", "arguments"),
    [
        ("NaN", "maximumWith", (a.special, a.row)),
        ("NaN", "reLUWith", (a.special,)),
        ("NaN", "reductionMinimumWithTensor:axes", (a.special, [0])),
        ("equal values", "reductionArgMaximum", (a.picks, 0)),
        ("equal values", "topK", (a.picks, 2)),
        ("equal values", "maxPooling2DGradient", (a.of_pooled, np.zeros_like(a.image), POOL)),
        ("out of range", "gatherWith", (a.row, a.whole, 0, 0)),
        ("out of range", "scatterWithData", (a.row, a.row, a.whole, 0, ScatterMode.ADD)),
        ("out of range", "oneHot", (a.whole, 4, 1, FLOAT32, 1.0, 0.0)),
        ("several values", "scatterWithData", (a.x[0], a.rows, a.picks, 0, ScatterMode.SET)),
        ("starts from", "scatterWithUpdates", (a.rows, a.picks, [5, 4], 0, ScatterMode.MAXIMUM)),
        ("float32 and bool combine", "multiplication", (a.x, a.flags)),
        ("rank 0", "concatTensor:", (a.one, a.whole, 0)),
        ("fewer than k", "topK", (a.row, 5)),
        ("by zero", "divisionWith", (a.other_whole, a.whole)),
        ("negative quotient", "divisionWith", (-a.whole, a.other_whole)),
        ("cannot hold", "cast", (a.special, INT32)),
        ("mean of integers", "meanOf", (a.other_whole, [0])),
        ("empty tensor", "negative", (a.x[:0],)),
        ("random numbers", "randomUniformTensorWithShape:seed", ([3], 1)),
    ],
)
def test_behaviour_that_apple_leaves_open_is_marked(words, start, arguments):
    assert any(words in phrase for phrase in open_behaviour(trace_of(start, *arguments)))


@pytest.mark.parametrize(
    ("words", "start", "arguments"),
    [
        (r"addition\(float32\[2, 3, 4\], float32\[4, 5\]\)", "addition", (a.x, a.matrix)),
        ("nothing to pick", "topK", (a.row, 0)),
        ("lacks one of the axes", "meanOf", (a.row, [1])),
        ("do not fill", "constantWithData", (bytes(4), [3], FLOAT32)),
    ],
)
def test_arguments_that_apple_rules_out_are_unsound(words, start, arguments):
    with pytest.raises(Unsound, match=words):
        trace_of(start, *arguments)


@pytest.mark.parametrize(
    ("words", "start", "arguments"),
    [
        ("passes the end", "sliceTensor:dimension", (a.x, 0, 1, 2)),
        ("no elements", "sliceTensor:dimension", (a.x, 0, 1, 0)),
        ("no elements", "sliceTensor:starts", (a.row, [2], [1], [1], 0, 0, 0)),
        ("stride is 0", "sliceTensor:starts", (a.row, [0], [1], [0], 0, 0, 0)),
        ("no elements", "broadcastTensor", (a.x, [0, 2, 3, 4])),
        ("another volume", "reshapeTensor", (a.x, [7])),
        ("wrong length", "transposeTensor:permute", (a.x, [1, 0])),
        ("mirror passes", "padTensor", (a.x, PaddingMode.REFLECT, [2, 0, 0], [0, 0, 0], 0.0)),
        ("mirror passes", "padTensor", (a.x, PaddingMode.SYMMETRIC, [0, 0, 0], [3, 0, 0], 0.0)),
    ],
)
def test_what_was_measured_to_abort_is_a_crash(words, start, arguments):
    with pytest.raises(GuestCrash, match=words) as crash:
        trace_of(start, *arguments)
    assert crash.value.kind == CrashKind.ABORT


def test_the_trace_reads_as_a_program():
    assert trace_of("reductionSumWithTensor:axes", a.x, [1]) == [
        "t0 = placeholder -> float32[2, 3, 4]",
        "t1 = reductionSum(t0, axes=[1]) -> float32[2, 1, 4]",
        "output t1",
    ]


def test_a_long_graph_has_a_short_trace_that_keeps_its_marks():
    recording, trace = Recording(), []
    last = first = recording.placeholder([4], FLOAT32)
    for start in ["negative"] * 2000 + ["reLUWith"]:
        (last,) = recording.add(operation_named(start), [last])
    run({first: a.special}, [last], trace)
    assert len(trace) < MAX_TRACE_LINES + 5
    assert open_behaviour(trace) == ("what reLU does with NaN",)

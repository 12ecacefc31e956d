"""Convolutions, pooling, normalisation, losses and recurrent cells."""

from typing import Any

from opmatrix.worker.api import Close
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import (
    RESULT,
    Recipe,
    call,
    distinct,
    normal,
    numpy,
    positive,
    prepared,
    uniform,
    values,
)

# Sums of many products, which half precision rounds at each step on the CPU.
SUMS = Close(slack=4)
STEP_2D: dict[str, Any] = {"strides": [1, 2, 2, 1], "padding": "SAME", "judge": SUMS}
STEP_3D: dict[str, Any] = {"strides": [1, 1, 2, 2, 1], "padding": "SAME", "judge": SUMS}

op("Conv2D Conv", normal(2, 5, 7, 2), normal(3, 2, 2, 3), **STEP_2D)
op(
    "Conv2D",
    normal(1, 7, 6, 2),
    normal(3, 2, 2, 3),
    strides=[1] * 4,
    padding="VALID",
    dilations=[1, 2, 2, 1],
    variant="dilated",
)
op("Conv2D", normal(2, 5, 7, 4), normal(3, 2, 2, 6), variant="groups", **STEP_2D)
op("Conv2DBackpropInput", [2, 5, 7, 2], normal(3, 2, 2, 3), normal(2, 3, 4, 3), **STEP_2D)
op("Conv2DBackpropFilter", normal(2, 5, 7, 2), [3, 2, 2, 3], normal(2, 3, 4, 3), **STEP_2D)
op("DepthwiseConv2dNative", normal(2, 5, 7, 2), normal(3, 2, 2, 2), **STEP_2D)
op("DepthwiseConv2dNativeBackpropInput", [2, 5, 7, 2], normal(3, 2, 2, 2), normal(2, 3, 4, 4), **STEP_2D)
op("DepthwiseConv2dNativeBackpropFilter", normal(2, 5, 7, 2), [3, 2, 2, 2], normal(2, 3, 4, 4), **STEP_2D)
op("Conv3D", normal(1, 3, 5, 4, 2), normal(2, 3, 2, 2, 3), **STEP_3D)
op("Conv3DBackpropInputV2", [1, 3, 5, 4, 2], normal(2, 3, 2, 2, 3), normal(1, 3, 3, 2, 3), **STEP_3D)
op("Conv3DBackpropFilterV2", normal(1, 3, 5, 4, 2), [2, 3, 2, 2, 3], normal(1, 3, 3, 2, 3), **STEP_3D)
MARGINS = [[0, 0], [1, 1], [1, 0], [0, 0]]
op("FusedPadConv2D", normal(1, 5, 7, 2), MARGINS, normal(3, 2, 2, 3), mode="REFLECT", **STEP_2D)
op(
    "FusedResizeAndPadConv2D",
    normal(1, 5, 7, 2),
    [4, 5],
    MARGINS,
    normal(3, 2, 2, 3),
    mode="REFLECT",
    **STEP_2D,
)
# Quarters plus distinct 32nds: no two sums in a window tie.
PROBE = numpy("np.arange(8).reshape(2, 2, 2) / 32")
op("Dilation2D", distinct(1, 3, 4, 2), PROBE, rates=[1] * 4, **STEP_2D)
op(
    "Dilation2DBackpropFilter Dilation2DBackpropInput",
    distinct(1, 3, 4, 2),
    PROBE,
    normal(1, 2, 2, 2),
    rates=[1] * 4,
    **STEP_2D,
)
op("BiasAdd BiasAddV1", normal(2, 3, 5), normal(5))
op("BiasAddGrad", normal(2, 3, 5), judge=SUMS)

WINDOW_2D, WINDOW_3D = [1, 3, 2, 1], [1, 2, 3, 2, 1]
POOL_2D, POOL_3D = {"ksize": WINDOW_2D, **STEP_2D}, {"ksize": WINDOW_3D, **STEP_3D}
PLANE, VOLUME = distinct(1, 5, 7, 2), distinct(1, 3, 5, 4, 2)
POOLED_2D = prepared(call("MaxPool", PLANE, ksize=WINDOW_2D, strides=STEP_2D["strides"], padding="SAME"))
POOLED_3D = prepared(call("MaxPool3D", VOLUME, ksize=WINDOW_3D, strides=STEP_3D["strides"], padding="SAME"))
op("AvgPool MaxPool MaxPoolWithArgmax", PLANE, **POOL_2D)
op("AvgPool3D MaxPool3D", VOLUME, **POOL_3D)
op("MaxPoolV2", PLANE, **POOL_2D)
op("AvgPoolGrad", [1, 5, 7, 2], normal(1, 3, 4, 2), **POOL_2D)
op("AvgPool3DGrad", [1, 3, 5, 4, 2], normal(1, 3, 3, 2, 2), **POOL_3D)
op("MaxPoolGrad MaxPoolGradV2", PLANE, POOLED_2D, normal(1, 3, 4, 2), **POOL_2D)
op("MaxPoolGradGrad MaxPoolGradGradV2", PLANE, POOLED_2D, normal(1, 5, 7, 2), **POOL_2D)
op("MaxPool3DGrad", VOLUME.of("dtype"), POOLED_3D, normal(1, 3, 3, 2, 2), **POOL_3D)
op("MaxPool3DGradGrad", VOLUME, POOLED_3D, normal(1, 3, 5, 4, 2), **POOL_3D)
ARGMAX = prepared(
    call("MaxPoolWithArgmax", PLANE, ksize=WINDOW_2D, strides=STEP_2D["strides"], padding="SAME")[1]
)
op("MaxPoolGradWithArgmax", PLANE, normal(1, 3, 4, 2), ARGMAX, **POOL_2D)
# With a whole ratio the regions are not random.
op("FractionalAvgPool FractionalMaxPool", distinct(1, 4, 6, 2), pooling_ratio=[1.0, 2.0, 2.0, 1.0])
op("FractionalAvgPoolGrad", [1, 5, 7, 2], normal(1, 2, 3, 2), [0, 2, 5], [0, 2, 5, 7])
op(
    "FractionalMaxPoolGrad",
    numpy("np.arange(16).reshape(1, 4, 4, 1)"),
    values([[[[5], [7]], [[13], [15]]]]),
    normal(1, 2, 2, 1),
    [0, 2, 4],
    [0, 2, 4],
)

BATCH = normal(2, 3, 5, 3)
STATISTICS = (positive(3), normal(3), normal(3).fixed(), positive(3).fixed())
# The later outputs are scratch space, whose contents are the kernel's own business.
NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
op(NORMS, BATCH, *STATISTICS, then=RESULT[:3], gradient=False, judge=SUMS)
op(NORMS, BATCH, *STATISTICS, then=RESULT[0], upstream=normal(2, 3, 5, 3), variant="gradient", judge=SUMS)
op(NORMS, BATCH, *STATISTICS, is_training=False, then=RESULT[0], variant="inference")
op("FusedBatchNormV3", normal(2, 3, 2, 4, 3), *STATISTICS, data_format="NDHWC", then=RESULT[0], variant="5d")
# No other case has this shape, since the plugin would keep this one's epsilon for it.
RARE_BATCH = normal(3, 2, 7, 3)
op(
    "FusedBatchNormV3",
    RARE_BATCH,
    *STATISTICS,
    epsilon=0.5,
    before=[call("FusedBatchNormV3", RARE_BATCH, *STATISTICS)],
    then=RESULT[0],
    variant="second-epsilon",
    modes=["eager"],
)
FROZEN: dict[str, Any] = {"is_training": False, "then": RESULT[:3], "judge": SUMS}
op(
    "FusedBatchNormGrad FusedBatchNormGradV2",
    normal(2, 3, 5, 3),
    BATCH,
    positive(3),
    normal(3),
    positive(3),
    **FROZEN,
)
op(
    "FusedBatchNormGradV3",
    normal(2, 3, 5, 3),
    BATCH,
    positive(3),
    normal(3),
    positive(3),
    normal(3).fixed(),
    **FROZEN,
)
FEATURES = normal(1, 2, 3, 7)
op("LRN", FEATURES, depth_radius=2, judge=SUMS)
op(
    "LRNGrad",
    normal(1, 2, 3, 7),
    FEATURES,
    prepared(call("LRN", FEATURES, depth_radius=2)),
    depth_radius=2,
    judge=SUMS,
)

op("Softmax LogSoftmax", normal(3, 7), upstream=normal(3, 7))
op("SoftmaxCrossEntropyWithLogits", normal(3, 7), numpy("rng.dirichlet(np.ones(7), 3)"), judge=SUMS)
op("SparseSoftmaxCrossEntropyWithLogits", normal(3, 7), [6, 0, 2], judge=SUMS)
op("CTCLoss", normal(5, 2, 4), [[0, 0], [0, 1], [1, 0]], [2, 0, 1], [5, 4], then=RESULT[0], judge=SUMS)
op("CTCGreedyDecoder", distinct(5, 2, 4), [5, 4])
op("CTCBeamSearchDecoder", distinct(5, 2, 4), [5, 4], beam_width=3, top_paths=1, judge=SUMS)


# A batch of 2, with 5 features and 3 units, over 4 steps.
def states(count: int, *steps: int) -> list[Recipe]:
    return [uniform(0.1, 0.9, *steps, 2, 3) for _ in range(count)]


LSTM_WEIGHTS = (uniform(-0.5, 0.5, 8, 12), normal(3), normal(3), normal(3), normal(12))
GRU_WEIGHTS = (uniform(-0.5, 0.5, 8, 6), uniform(-0.5, 0.5, 8, 3), normal(6), normal(3))
PEEPHOLE: dict[str, Any] = {"use_peephole": True, "judge": SUMS}
op("LSTMBlockCell", normal(2, 5), *states(2), *LSTM_WEIGHTS, **PEEPHOLE)
# With peepholes, the CPU kernel's own answer depends on which input buffers it may reuse.
op("LSTMBlockCellGrad", normal(2, 5), *states(2), *LSTM_WEIGHTS, *states(8), use_peephole=False, judge=SUMS)
op("BlockLSTM BlockLSTMV2", 4, normal(4, 2, 5), *states(2), *LSTM_WEIGHTS, **PEEPHOLE)
op("BlockLSTMGrad BlockLSTMGradV2", 4, normal(4, 2, 5), *states(2), *LSTM_WEIGHTS, *states(9, 4), **PEEPHOLE)
op("GRUBlockCell", normal(2, 5), *states(1), *GRU_WEIGHTS, judge=SUMS)
op("GRUBlockCellGrad", normal(2, 5), *states(1), *GRU_WEIGHTS, *states(4), judge=SUMS)

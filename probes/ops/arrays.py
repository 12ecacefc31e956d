"""Shapes, slices, joins, gathers and scatters."""

from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import call, code, integers, normal, positive, values

op("Identity Snapshot DeepCopy StopGradient GuaranteeConst", normal(3, 7))
op("DebugGradientIdentity PreventGradient OnesLike ZerosLike", normal(3, 7), gradient=False)
op("IdentityN", [normal(3, 7), normal(2)])
op("EnsureShape PlaceholderWithDefault", normal(3, 7), shape=[3, None])
op("Rank Shape Size", normal(3, 1, 7))
op("ShapeN", [normal(3, 7), normal(2)])
op(
    "Const",
    through=code("tf.constant(np.arange(7) % 3 > 0 if dtype == 'bool' else np.arange(7), dtype)"),
    modes=["graph"],
)
op("Fill", [3, 7], positive())
op("Empty", [3, 7], init=True)
op("Range", 2, 19, 3, over="Tidx")
op("LinSpace", -1, 2, 7)
op("OneHot", integers(0, 5, 2, 3), 5, 1, 0)
op("Bitcast", normal(3, 7), type=code("tf.uint8"))
op("BroadcastArgs BroadcastGradientArgs", [2, 1, 5], [3, 1])
op("BroadcastTo", normal(3, 1), [2, 3, 5])
op("Reshape", normal(3, 2, 5), [5, -1])
op("ExpandDims", normal(3, 7), 1)
op("Squeeze", normal(3, 1, 7))
op("Transpose ConjugateTranspose", normal(2, 3, 5), [2, 0, 1])
op("InvertPermutation", [3, 0, 4, 1, 2])
op("UnravelIndex", [5, 13, 20], [3, 7])
op("DataFormatDimMap DataFormatVecPermute", [3, 0, 2, 1])
op("Tile", normal(3, 2), [2, 3])
op("Reverse", normal(2, 3, 5), [True, False, True])
op("ReverseV2", normal(2, 3, 5), [0, -1])
op("ReverseSequence", normal(3, 5, 2), [5, 2, 3], seq_dim=1)
op("Roll", normal(3, 7), [1, -2], [0, 1])

op("Concat", 1, [normal(3, 2), normal(3, 5)])
op("ConcatV2", [normal(3, 2), normal(3, 5)], 1)
op("ConcatOffset", 1, [values([3, 2]), values([3, 5])], only=["int32"])
op("Pack", [normal(3, 5), normal(3, 5)], axis=1)
op("Unpack", normal(5, 3, 2), num=3, axis=1)
op("Split", 1, normal(5, 6), num_split=3)
op("SplitV", normal(3, 7), [2, -1, 1], 1, num_split=3)
FIRST_SPLIT = call("SplitV", normal(2, 8), [2, 6], 1, num_split=2)
op(
    "SplitV",
    normal(2, 5),
    [2, 3],
    1,
    num_split=2,
    before=[FIRST_SPLIT],
    variant="second-split",
    modes=["eager"],
)
op("Slice", normal(3, 5, 7), [1, 0, 2], [2, -1, 3])
SLICE = ([0, 5], [3, 0], [2, -2])
op("StridedSlice", normal(3, 7), *SLICE)
op(
    "StridedSlice",
    normal(3, 5, 7),
    [1, 0, 0],
    [2, 0, 0],
    [1, 1, 1],
    shrink_axis_mask=1,
    new_axis_mask=2,
    ellipsis_mask=4,
    variant="masks",
)
op("StridedSliceGrad", [3, 7], *SLICE, normal(2, 3))
op("TensorStridedSliceUpdate", normal(3, 7), *SLICE, normal(2, 3))

PADDINGS = [[1, 0], [2, 1]]
op("Pad", normal(3, 5), PADDINGS)
op("PadV2", normal(3, 5), PADDINGS, 1)
op("MirrorPad", normal(3, 5), PADDINGS, mode="REFLECT")
op("MirrorPadGrad", normal(4, 8), PADDINGS, mode="REFLECT")
op("SpaceToBatch", normal(1, 3, 5, 2), PADDINGS, block_size=2)
op("SpaceToBatchND", normal(1, 3, 6, 2), [2, 3], PADDINGS)
op("BatchToSpace", normal(4, 2, 3, 2), PADDINGS, block_size=2)
op("BatchToSpaceND", normal(6, 2, 3, 2), [2, 3], PADDINGS)
op("SpaceToDepth", normal(1, 2, 6, 3), block_size=2)
op("DepthToSpace", normal(1, 1, 3, 8), block_size=2)

op("Gather", normal(5, 3), [[4, 0], [1, 4]])
op("GatherV2", normal(2, 5, 3), [[4, 0], [1, 4]], 1)
op("GatherV2", normal(2, 5, 3), [[4, 0], [1, 4]], 1, batch_dims=1, variant="batched")
op("GatherNd", normal(3, 5, 2), [[2, 4], [0, 1], [2, 0]])
PLACES = [[4], [0], [2]]
op("ScatterNd", PLACES, normal(3, 2), [5, 2])
op("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub", normal(5, 2), PLACES, normal(3, 2))
op("TensorScatterUpdate ScatterNdNonAliasingAdd", normal(5, 2), PLACES, normal(3, 2))
# These write into their first input, so they get a copy of it.
op("InplaceAdd InplaceSub InplaceUpdate", call("DeepCopy", normal(5, 2)), [4, 0], normal(2, 2))
op("DynamicPartition", normal(5, 3), [1, 0, 2, 1, 0], num_partitions=3)
op("DynamicStitch ParallelDynamicStitch", [[3, 0], [1, 4, 2]], [normal(2, 3), normal(3, 3)])

op("Diag", normal(5))
op("DiagPart", normal(5, 5))
op("MatrixDiag", normal(2, 3))
op("MatrixDiagV2 MatrixDiagV3", normal(2, 3), 1, -1, -1, 0)
op("MatrixDiagPart", normal(2, 3, 5))
op("MatrixDiagPartV2 MatrixDiagPartV3", normal(2, 3, 5), 1, 0)
op("MatrixSetDiag", normal(2, 3, 5), normal(2, 3))
op("MatrixSetDiagV2 MatrixSetDiagV3", normal(2, 3, 5), normal(2, 3), 1)
op("MatrixBandPart", normal(2, 3, 5), 1, 2)

"""Functions, branches, loops, debugging, and the input pipeline."""

from typing import Any

from opmatrix.worker.api import Shapes
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import DTYPE, RESULT, Recipe, code, normal, values


def function(body: str, earlier_specs: str = "") -> Recipe:
    specs = f"{earlier_specs}tf.TensorSpec([3], dtype)"
    return code(f"tf.function({body}, autograph=False).get_concrete_function({specs})")


X = normal(3)
KEEP = function("lambda x: tf.identity(x)")
# In another dtype, the verdict would be that of the ops in the body.
FLOAT_BODY: dict[str, Any] = {"only": ["float32"], "gradient": False}
DOUBLE = function("lambda x: x + x")
op("PartitionedCall StatefulPartitionedCall", [X], Tout=[DTYPE], f=DOUBLE, **FLOAT_BODY)
op(
    "If StatelessIf",
    values(True).of("bool"),
    [X],
    Tout=[DTYPE],
    then_branch=DOUBLE,
    else_branch=KEEP,
    over="Tin",
    **FLOAT_BODY,
)
op("Case StatelessCase", values(1), [X], Tout=[DTYPE], branches=[KEEP, DOUBLE], **FLOAT_BODY)
op(
    "While StatelessWhile",
    [values([3, 1, 2])],
    cond=function("lambda x: x[0] < 20"),
    body=DOUBLE,
    **FLOAT_BODY,
)
op("For", 0, 3, 1, [X], body=function("lambda step, x: x + x", "tf.TensorSpec([], tf.int32), "), **FLOAT_BODY)
op("MapDefun", [normal(2, 3)], [], output_types=[DTYPE], output_shapes=[[3]], f=DOUBLE, **FLOAT_BODY)
op("ToBool", X)
op("Switch", X, values(True), then=RESULT[1], modes=["graph"], gradient=False)
op("Merge", [X], modes=["graph"], gradient=False)
op("LoopCond", values(True), modes=["graph"])
op(
    "EagerPyFunc",
    through=code("tf.py_function(lambda x: x, [{}], tf.as_dtype(dtype))", X),
    modes=["graph"],
    gradient=False,
)
op(
    "PyFunc",
    through=code("tf.numpy_function(np.flip, [{}], tf.as_dtype(dtype))", X),
    modes=["graph"],
    **FLOAT_BODY,
)
op(
    "PyFuncStateless",
    through=code("tf.compat.v1.py_func(np.flip, [{}], tf.as_dtype(dtype), stateful=False)", X),
    modes=["graph"],
    **FLOAT_BODY,
)
op("DeviceIndex", device_names=["CPU", "GPU"], judge=Shapes())
op("Timestamp", judge=Shapes())
op("Fact", judge=Shapes())
op("Assert", values(True), [X])
op("Print", X, [], first_n=0, gradient=False)
op("PrintV2", values(""), end="")
op("Copy CopyHost DebugIdentityV2", X, gradient=False)
op("DebugIdentity DebugIdentityV3 DebugNanCount", X, tensor_name="x:0")
op("DebugNumericSummary", X, tensor_name="x:0")
op("DebugNumericSummaryV2", X, tensor_debug_mode=2, tensor_id=1)
op(
    "MutexV2 MutexLock ConsumeMutexLock",
    through=code("tf.CriticalSection().execute(lambda: tf.identity({}))", X),
    modes=["graph"],
    gradient=False,
)

SOURCE = "tf.data.Dataset.from_tensor_slices({0})"
# Each op with a pipeline that holds it.
PIPELINES = {
    "TensorSliceDataset MakeIterator IteratorGetNext": SOURCE,
    "TensorDataset": "tf.data.Dataset.from_tensors({0})",
    "RangeDataset ZipDataset": f"tf.data.Dataset.zip(({SOURCE}, tf.data.Dataset.range(3)))",
    "BatchDatasetV2": f"{SOURCE}.batch(2)",
    "PaddedBatchDatasetV2": f"{SOURCE}.padded_batch(2, [7])",
    "UnbatchDataset": f"{SOURCE}.unbatch()",
    "MapDataset": f"{SOURCE}.map(tf.identity)",
    "ParallelMapDatasetV2": f"{SOURCE}.map(tf.identity, 2)",
    "FilterDataset": f"{SOURCE}.filter(lambda row: True)",
    "FlatMapDataset": f"{SOURCE}.flat_map(tf.data.Dataset.from_tensors)",
    "InterleaveDataset": f"{SOURCE}.interleave(tf.data.Dataset.from_tensors, 2)",
    "ConcatenateDataset": f"{SOURCE}.concatenate({SOURCE})",
    "PrefetchDataset": f"{SOURCE}.prefetch(1)",
    "RepeatDataset": f"{SOURCE}.repeat(2)",
    "ShardDataset": f"{SOURCE}.shard(2, 1)",
    "SkipDataset": f"{SOURCE}.skip(1)",
    "TakeDataset": f"{SOURCE}.take(2)",
    "ShuffleDatasetV3": f"{SOURCE}.shuffle(1)",
}
for names, pipeline in PIPELINES.items():
    op(names, through=code(f"next(iter({pipeline}))", normal(3, 5)), only=["float32"], gradient=False)

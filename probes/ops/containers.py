"""Lists, arrays, maps, stacks, queues, staging areas and lookup tables."""

from typing import Any

from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.opdefs import DTYPES
from opmatrix.worker.ops.recipes import DTYPE, FRESH_NAME, RESULT, Recipe, call, code, normal, values


def stacked(items: Recipe) -> Recipe:
    return call("TensorListStack", items, [2])


LIST = call("TensorListFromTensor", normal(3, 2), [2])
op("TensorListFromTensor", normal(3, 2), [2], then=stacked(RESULT))
op("EmptyTensorList", [2], -1, then=stacked(call("TensorListPushBack", RESULT, normal(2))))
op("TensorListReserve", [2], 3, then=stacked(call("TensorListSetItem", RESULT, 1, normal(2))))
op("TensorListStack", LIST, [2])
op("TensorListLength", LIST)
op("TensorListElementShape", LIST, shape_type=code("tf.int32"), only=["int32"])
op("TensorListGetItem", LIST, 1, [2])
op("TensorListGather", LIST, [2, 0], [2])
op("TensorListPopBack", LIST, [2], then=RESULT[1])
op("TensorListConcat", LIST, element_shape=[2])
op("TensorListConcatV2", LIST, [2], code("tf.zeros([0], tf.int64)"))
op("TensorListSetItem", LIST, 1, normal(2), then=stacked(RESULT))
op("TensorListPushBack", LIST, normal(2), then=stacked(RESULT))
op("TensorListResize", LIST, 2, then=stacked(RESULT))
op("TensorListScatter", normal(3, 2), [2, 0, 1], [2], then=stacked(RESULT))
op("TensorListScatterV2", normal(3, 2), [2, 0, 1], [2], 3, then=stacked(RESULT))
op("TensorListScatterIntoExistingList", LIST, normal(2, 2), [2, 0], then=stacked(RESULT))
op("TensorListSplit", normal(6), [2], [2, 2, 2], then=stacked(RESULT))
op("TensorListConcatLists", LIST, LIST, then=stacked(RESULT))
op(
    "TensorListPushBackBatch",
    code("tf.reshape({}, [1])", LIST),
    normal(1, 2),
    then=stacked(code("tf.reshape({}, [])", RESULT)),
)

ARRAY = call("TensorArrayV3", 3, element_shape=[2])
HANDLE, FLOW = ARRAY[0], ARRAY[1]
WRITTEN = call("TensorArrayScatterV3", HANDLE, [2, 0, 1], normal(3, 2), FLOW)
GATHERED = call("TensorArrayGatherV3", HANDLE, [0, 1, 2], WRITTEN)
# An array lives for one step, which in eager mode is one op.
ONE_STEP: dict[str, Any] = {"modes": ["graph"], "gradient": False}
# TensorFlow's macOS build registers the bfloat16 kernel twice, and then refuses it on every device.
ARRAYS: dict[str, Any] = {"only": [dtype for dtype in DTYPES if dtype != "bfloat16"], **ONE_STEP}
op("TensorArrayV3 TensorArrayScatterV3 TensorArrayGatherV3", through=GATHERED, **ARRAYS)
op("TensorArrayReadV3", HANDLE, 1, WRITTEN, **ARRAYS)
op("TensorArrayConcatV3", HANDLE, WRITTEN, **ARRAYS)
op("TensorArraySizeV3", HANDLE, WRITTEN, **ONE_STEP)
op(
    "TensorArrayWriteV3",
    HANDLE,
    1,
    normal(2),
    FLOW,
    then=call("TensorArrayReadV3", HANDLE, 1, RESULT),
    **ARRAYS,
)
op(
    "TensorArraySplitV3",
    HANDLE,
    normal(6),
    [2, 2, 2],
    FLOW,
    then=call("TensorArrayReadV3", HANDLE, 1, RESULT),
    **ARRAYS,
)
op(
    "TensorArrayGradV3",
    HANDLE,
    WRITTEN,
    source="probe",
    then=call("TensorArraySizeV3", RESULT[0], RESULT[1]),
    **ONE_STEP,
)
op(
    "TensorArrayGradWithShape",
    HANDLE,
    WRITTEN,
    [2],
    source="probe",
    then=call("TensorArraySizeV3", RESULT[0], RESULT[1]),
    **ONE_STEP,
)
op("TensorArrayCloseV3", HANDLE, before=[WRITTEN], **ONE_STEP)

STACK = call("StackV2", 4, stack_name=FRESH_NAME)
op(
    "StackV2 StackPushV2 StackPopV2",
    through=call("StackPopV2", STACK),
    before=[call("StackPushV2", STACK, normal(3, 2))],
    **ONE_STEP,
)
op("StackCloseV2", STACK, before=[call("StackPushV2", STACK, normal(3, 2))], **ONE_STEP)

KEY = code("tf.constant(7, tf.int64)")
MAP = call("TensorMapInsert", call("EmptyTensorMap"), KEY, normal(3, 2))
op(
    "EmptyTensorMap TensorMapInsert TensorMapLookup",
    through=call("TensorMapLookup", MAP, KEY),
    gradient=False,
)
op("TensorMapSize", MAP)
op("TensorMapHasKey", MAP, KEY, only=["int64"])
op("TensorMapErase", MAP, KEY, then=call("TensorMapSize", RESULT), gradient=False)
op("TensorMapStackKeys", MAP, only=["int64"])

OPTIONAL = call("OptionalFromValue", [normal(3, 2)])
op(
    "OptionalFromValue OptionalGetValue",
    through=call("OptionalGetValue", OPTIONAL, output_shapes=[[3, 2]]),
    gradient=False,
)
op("OptionalHasValue", OPTIONAL)
op("OptionalNone", then=call("OptionalHasValue", RESULT))
op(
    "CompressElement UncompressElement",
    through=call("UncompressElement", call("CompressElement", [normal(3, 2)]), output_shapes=[[3, 2]]),
)

# On the CPU, as tf.queue makes it.
QUEUE = call("FIFOQueueV2", shapes=[[2]], shared_name=FRESH_NAME).on_cpu()
QUEUED = [call("QueueEnqueueManyV2", QUEUE, [normal(3, 2)])]
op("QueueEnqueueManyV2 QueueDequeueV2", through=call("QueueDequeueV2", QUEUE), before=QUEUED)
op("QueueDequeueManyV2 QueueDequeueUpToV2", QUEUE, 2, before=QUEUED)
op("QueueSizeV2 QueueIsClosedV2", QUEUE, before=QUEUED)
op("QueueEnqueueV2", QUEUE, [normal(2)], then=call("QueueDequeueV2", QUEUE))
op("QueueCloseV2", QUEUE, then=call("QueueIsClosedV2", QUEUE))
op(
    "FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2",
    shapes=[[2]],
    shared_name=FRESH_NAME,
    then=call("QueueSizeV2", RESULT),
)
op("PriorityQueueV2", shapes=[[2]], shared_name=FRESH_NAME, then=call("QueueSizeV2", RESULT))

KEYS = values([3, 11, 7]).of("int64")
INT64 = code("tf.int64")
NAMED: dict[str, Any] = {"key_dtype": INT64, "shared_name": FRESH_NAME}
TABLE, FIXED_TABLE = call("MutableHashTableV2", **NAMED), call("HashTableV2", **NAMED)
INSERTED = [call("LookupTableInsertV2", TABLE, KEYS, normal(3).of("dtype"))]


def found(table: Recipe) -> Recipe:
    return code(
        "tf.raw_ops.LookupTableFindV2(table_handle={}, keys={}, default_value={})",
        table,
        values([7, 5, 3]).of("int64"),
        values(1),
    )


VALUES: dict[str, Any] = {"only": ["float32", "float64", "int32", "int64"]}
op("MutableHashTableV2", through=found(TABLE), before=INSERTED, **VALUES)
op("LookupTableInsertV2 LookupTableFindV2", through=found(TABLE), before=INSERTED, over="Tout", **VALUES)
op("LookupTableImportV2", TABLE, KEYS, normal(3), then=found(TABLE), over="Tout", **VALUES)
op("LookupTableSizeV2", TABLE, before=INSERTED, only=["float32"])
op("LookupTableRemoveV2", TABLE, KEYS, before=INSERTED, then=found(TABLE), only=["int64"])
op("LookupTableExportV2", TABLE, Tkeys=INT64, before=INSERTED, then=code("tf.sort({})", RESULT[0]), **VALUES)
op(
    "HashTableV2",
    through=found(FIXED_TABLE),
    before=[call("InitializeTableV2", FIXED_TABLE, KEYS, normal(3).of("dtype"))],
    **VALUES,
)
op("InitializeTableV2", FIXED_TABLE, KEYS, normal(3), then=found(FIXED_TABLE), over="Tval", **VALUES)
EMPTY: dict[str, Any] = {"then": call("LookupTableSizeV2", RESULT), **VALUES}
RESERVED_KEYS = (values(-1).of("int64"), values(-2).of("int64"))
op("MutableHashTableOfTensorsV2", value_shape=[2], **NAMED, **EMPTY)
op("MutableDenseHashTableV2", *RESERVED_KEYS, initial_num_buckets=8, shared_name=FRESH_NAME, **EMPTY)
op("AnonymousHashTable AnonymousMutableHashTable", key_dtype=INT64, **EMPTY)
op("AnonymousMutableHashTableOfTensors", key_dtype=INT64, value_shape=[2], **EMPTY)
op("AnonymousMutableDenseHashTable", *RESERVED_KEYS, initial_num_buckets=8, **EMPTY)

# Each case takes out what it put in, so one staging area for each dtype will do.
AREA: dict[str, Any] = {"shared_name": code("'area-' + dtype")}
op("Stage Unstage", through=call("Unstage", **AREA), before=[call("Stage", [normal(3, 2)], **AREA)])
op(
    "StagePeek",
    0,
    before=[call("Stage", [normal(3, 2)], **AREA)],
    then=[RESULT, call("Unstage", **AREA)],
    **AREA,
)
op("StageSize StageClear", **AREA)
for prefix in ("Map", "OrderedMap"):
    area: dict[str, Any] = {"shared_name": code(f"'{prefix}-' + dtype")}
    staged = [call(f"{prefix}Stage", KEY, [0], [normal(3, 2)], dtypes=[DTYPE], **area)]
    op(f"{prefix}Stage {prefix}Unstage", through=call(f"{prefix}Unstage", KEY, [0], **area), before=staged)
    op(
        f"{prefix}Peek",
        KEY,
        [0],
        before=staged,
        then=[RESULT, call(f"{prefix}Unstage", KEY, [0], **area)],
        **area,
    )
    op(f"{prefix}UnstageNoKey", [0], before=staged, **area)
    op(f"{prefix}Size {prefix}IncompleteSize {prefix}Clear", **area)

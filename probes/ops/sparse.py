"""Sparse and ragged tensors, sets, and CSR matrices."""

from opmatrix.worker.api import Close, Shapes
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import (
    RESULT,
    Recipe,
    call,
    code,
    distinct,
    integers,
    matrices,
    normal,
    positive,
    prepared,
    values,
)

PLACES = [[0, 1], [0, 4], [2, 0], [2, 3]]
OTHER_PLACES = [[0, 1], [1, 2], [2, 4]]
A, B = (PLACES, distinct(4), [3, 5]), (OTHER_PLACES, positive(3), [3, 5])

op("SparseToDense", PLACES, [3, 5], normal(4), 0)
op("SparseAdd", *A, *B, code("tf.zeros([], tf.as_dtype(dtype).real_dtype)"))
op("SparseAddGrad", normal(6), PLACES, OTHER_PLACES, [[0, 1], [0, 4], [1, 2], [2, 0], [2, 3], [2, 4]])
op("SparseSparseMaximum SparseSparseMinimum", *A, *B, gradient=False)
op("SparseDenseCwiseAdd", *A, positive(3, 5), gradient=False)
op("SparseDenseCwiseDiv SparseDenseCwiseMul SparseTensorDenseAdd", *A, positive(3, 5))
op("SparseTensorDenseMatMul", *A, normal(5, 2))
op("SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse", *A, [1])
op("SparseSoftmax", *A)
op("SparseReorder", PLACES[::-1], normal(4), [3, 5])
op("SparseReshape", PLACES, [3, 5], [5, -1])
op("SparseConcat", [PLACES, OTHER_PLACES], [normal(4), normal(3)], [[3, 5], [3, 5]], concat_dim=1)
op("SparseSplit", 1, *A, num_split=2)
op("SparseSlice", *A, [0, 1], [3, 3])
op("SparseSliceGrad", normal(2), PLACES, [0, 1], [[0, 0], [2, 2]])
op("SparseFillEmptyRows", *A, values(1))
op("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", [0, 1, 3, 4], normal(5))
op("SerializeSparse SerializeManySparse", *A)
op("DeserializeSparse", prepared(call("SerializeSparse", *A)))
op("DeserializeManySparse", prepared(call("SerializeManySparse", *A)))
op("AddSparseToTensorsMap AddManySparseToTensorsMap", *A, judge=Shapes())
STORED = call("AddManySparseToTensorsMap", *A, shared_name="stored")
op("TakeManySparseFromTensorsMap", STORED, shared_name="stored")

IDS = integers(0, 4, 4)
op("SparseBincount", PLACES, IDS, [3, 5], code("tf.constant(4)"), positive(4))
op("RaggedBincount", [0, 1, 1, 4], IDS, code("tf.constant(4)"), positive(4))
op("DenseCountSparseOutput", IDS, positive(4), binary_output=False)
op("SparseCountSparseOutput", PLACES, IDS, [3, 5], positive(4), binary_output=False)
op("RaggedCountSparseOutput", [0, 1, 1, 4], IDS, positive(4), binary_output=False)
SET, OTHER_SET = (PLACES, IDS, [3, 5]), (OTHER_PLACES, integers(0, 4, 3), [3, 5])
op("SetSize", *SET)
op("DenseToDenseSetOperation", integers(0, 5, 3, 4), integers(0, 5, 3, 2), set_operation="a-b")
op("DenseToSparseSetOperation", integers(0, 5, 3, 4), *SET, set_operation="union")
op("SparseToSparseSetOperation", *SET, *OTHER_SET, set_operation="union")
op("EditDistance", *SET, *OTHER_SET, normalize=False)
WORDS = values([["a"], ["b"], ["c"]]).of("string")
CROSSED = ([PLACES], [IDS.of("int64")], [[3, 5]], [WORDS])
INT64 = code("tf.int64")
op(
    "SparseCross",
    *CROSSED,
    hashed_output=True,
    num_buckets=97,
    hash_key=5,
    out_type=INT64,
    internal_type=INT64,
    only=["int64"],
)
op("SparseCrossV2", *CROSSED, "_", only=["int64"])
op("SparseCrossHashed", *CROSSED, 97, False, [1, 2], only=["int64"])

SPLITS = code("tf.constant([0, 2, 2, 5], tf.int64)")
op("RaggedRange", [0, 5], [3, 11], [1, 2])
op("RaggedGather", [SPLITS], normal(5), [2, 0], OUTPUT_RAGGED_RANK=1)
op("RaggedTensorToSparse", [SPLITS], normal(5))
op("RaggedTensorToTensor", [3, 4], normal(5), 0, [SPLITS], row_partition_types=["ROW_SPLITS"])
op("RaggedFillEmptyRows", [0, 0, 2, 2], normal(4), 3, values(1))
ROWS = call("RaggedTensorToVariant", [SPLITS], normal(5), batched_input=True)
op(
    "RaggedTensorToVariant RaggedTensorFromVariant",
    through=call("RaggedTensorFromVariant", ROWS, input_ragged_rank=0, output_ragged_rank=1),
)
op("RaggedTensorToVariantGradient", ROWS, SPLITS, [5])
op(
    "RaggedCross",
    [integers(0, 9, 5).of("int64")],
    [SPLITS],
    [],
    [],
    [],
    [WORDS],
    input_order="RD",
    hashed_output=True,
    num_buckets=97,
    hash_key=5,
    out_values_type=INT64,
    out_row_splits_type=INT64,
    only=["int64"],
)


def dense(matrix: Recipe) -> Recipe:
    return call("CSRSparseMatrixToDense", matrix)


CSR = call("SparseTensorToCSRSparseMatrix", *A)
EVERY_PLACE = [[row, column] for row in range(3) for column in range(3)]
DEFINITE = call("DenseToCSRSparseMatrix", matrices(3, 3), EVERY_PLACE)
op("SparseTensorToCSRSparseMatrix", *A, then=dense(RESULT), gradient=False)
op("DenseToCSRSparseMatrix", normal(3, 5), PLACES, then=dense(RESULT), gradient=False)
op("CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor", CSR, gradient=False)
op("SparseMatrixNNZ", CSR, only=["float32"])
op("CSRSparseMatrixComponents", CSR, 0)
op("SparseMatrixMatMul", CSR, normal(5, 2), gradient=False)
op("SparseMatrixTranspose", CSR, then=dense(RESULT), gradient=False)
op("SparseMatrixSparseMatMul", DEFINITE, CSR, then=dense(RESULT), gradient=False)
op("SparseMatrixOrderingAMD", DEFINITE, only=["float32"])
op("SparseMatrixSparseCholesky", DEFINITE, [0, 1, 2], then=dense(RESULT), judge=Close(slack=10))

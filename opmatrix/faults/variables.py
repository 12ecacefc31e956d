"""Faults of the kernels that scatter, gather and update variables."""

from __future__ import annotations

from opmatrix.faults.record import Fault, Mending

_WAYS = ("Add", "Sub", "Min", "Max", "Update")
_ROW_SCATTERS = tuple(f"ResourceScatter{way}" for way in (*_WAYS, "Mul", "Div"))
_OTHER_SCATTERS = (
    *(f"{family}{way}" for family in ("ResourceScatterNd", "TensorScatter") for way in _WAYS),
    "ScatterNd",
    "ScatterNdNonAliasingAdd",
)

OF_VARIABLE_KERNELS = (
    Fault(
        id="scatter-reuses-index-dtype",
        title="A scatter uses the index dtype of an earlier one",
        trigger="Two scatters of one kind in one process have the same shapes, and one has int32 indices and "
        "the other int64, as with a plain and a ragged Embedding.",
        cause="The kernel caches its graph under a key which leaves out the dtype of the indices.",
        kernels=(*_ROW_SCATTERS, *_OTHER_SCATTERS),
        when=lambda op: any(
            op["Tindices"] != old["Tindices"] and all(op.has_shape_of(old, place) for place in range(3))
            for old in op.before()
        ),
        reason="unsound",
        certain=False,
        program="""
            table = tf.Variable([0.0, 0.0, 0.0])
            for dtype in (tf.int32, tf.int64):
                table.scatter_add(tf.IndexedSlices([1.0, 2.0], tf.constant([1, 2], dtype)))
            result = table.numpy()
        """,
        right=[0, 2, 4],
        mend=Mending.REPLACED,
        mend_when=lambda op: op["Tindices"] == "int64",
    ),
    Fault(
        id="scatter-misreads-indices",
        title="A scatter into a variable misreads indices that are not a vector",
        trigger="scatter_add, scatter_update or their like get one index, or a matrix of indices.",
        cause="The kernel takes the last axis of a matrix for coordinates, and gives one index an update of "
        "the wrong rank. Neither is a valid MPSGraph program.",
        kernels=_ROW_SCATTERS,
        when=lambda op: op.rank(1) != 1,
        reason="unsound",
        certain=False,
        program="""
            table = tf.Variable(tf.zeros([3, 2]))
            table.scatter_add(tf.IndexedSlices(tf.ones([2, 2, 2]), tf.constant([[0, 1], [1, 2]])))
            result = table.numpy()
        """,
        right=[[1, 1], [2, 2], [1, 1]],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="gather-aborts-on-batch-dims",
        title="Gathering from a variable with batch_dims aborts the process",
        trigger="ResourceGather gets a batch_dims above 0.",
        cause="The kernel calls abort() for any batch dimension.",
        kernels=("ResourceGather",),
        when=lambda op: op["batch_dims"] > 0,
        reason="crash",
        message="abort() in __ZN12metal_plugin19MPSResourceGatherOp",
        program="""
            table = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
            result = tf.raw_ops.ResourceGather(
                resource=table.handle, indices=[[1], [0]], dtype=tf.float32, batch_dims=1
            )
        """,
        right=[[2], [3]],
    ),
    Fault(
        id="unsigned-variable-aborts",
        title="Adding to a uint64 variable aborts the process",
        trigger="assign_add or assign_sub updates a variable of uint64 on the GPU.",
        cause="The kernel is registered for uint64, but the plugin aborts when it looks for that dtype's "
        "counterpart in MPSGraph.",
        kernels=("AssignAddVariableOp", "AssignSubVariableOp"),
        when=lambda op: op["dtype"] == "uint64",
        reason="crash",
        program="""
            count = tf.Variable(1, dtype=tf.uint64)
            count.assign_add(2)
            result = count.numpy()
        """,
        right=3,
    ),
    Fault(
        id="scatter-nd-aborts-on-reference",
        title="Scattering into a reference variable on the GPU aborts the process",
        trigger="A ScatterNd op updates a TensorFlow 1 reference variable that lies on the GPU, as a "
        "TemporaryVariable can. Variables that are filled by Assign stay on the CPU, and tf.Variable uses "
        "other ops.",
        cause="The kernel fetches its variable with TF_GetInput, which serves only values. TensorFlow aborts "
        "when it is asked for a reference that way.",
        kernels=("ScatterNdUpdate", "ScatterNdAdd", "ScatterNdMax", "ScatterNdMin", "ScatterNdSub"),
        reason="crash",
        message="Check failed: !input_is_ref(index)",
        program="""
            name = f"scratch{np.random.default_rng().integers(10**9)}"

            @tf.function(autograph=False)
            def scatter(updates):
                variable = tf.raw_ops.TemporaryVariable(shape=[2], dtype=tf.float32, var_name=name)
                updated = tf.raw_ops.ScatterNdUpdate(ref=variable, indices=[[0], [1]], updates=updates)
                return tf.raw_ops.DestroyTemporaryVariable(ref=updated, var_name=name)

            result = scatter(tf.ones([2]))
        """,
        right=[1, 1],
    ),
    Fault(
        id="scatter-of-nothing-aborts",
        title="Scattering one number into no elements aborts the process",
        trigger="A scatter into a variable has one number as its update, and no indices or empty rows.",
        cause="The kernel broadcasts the number to an empty shape, on which MPSGraph aborts.",
        kernels=_ROW_SCATTERS,
        when=lambda op: op.rank(2) == 0 and (op.is_empty(1) or op.is_empty(0)),
        reason="crash",
        message="the result has no elements",
        program="""
            table = tf.Variable(tf.zeros([2, 0]))
            tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=[1], updates=1.0)
            result = list(table.numpy().shape)
        """,
        right=[2, 0],
    ),
)

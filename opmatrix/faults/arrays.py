"""Faults of the kernels that rearrange tensors."""

from __future__ import annotations

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending


def _starts_of_parts(op: Launch) -> tuple[int, list[float]]:
    """The axis of a split and the sizes of all its parts but the last, which fix where each part starts."""
    axis, sizes = int(op.value(2)[0]) % op.rank(0), op.value(1)
    return axis, [size if size >= 0 else op.size(0, axis) - sum(sizes) - 1 for size in sizes[:-1]]


def _differs_only_in_the_last_size(op: Launch, old: Launch) -> bool:
    axis, starts = _starts_of_parts(op)
    return (axis, starts) == _starts_of_parts(old) and _last_size(op, axis) != _last_size(old, axis)


def _last_size(op: Launch, axis: int) -> float:
    *others, last = op.value(1)
    return last if last >= 0 else op.size(0, axis) - sum(others)


_SCATTERS = (
    *(f"ResourceScatter{way}" for way in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update")),
    *(f"ResourceScatterNd{way}" for way in ("Add", "Sub", "Min", "Max", "Update")),
)

OF_ARRAY_KERNELS = (
    Fault(
        id="scatter-reuses-index-dtype",
        title="A scatter into a variable uses the index dtype of an earlier one",
        trigger="Two scatters of one kind in one process have the same shapes, and one has int32 indices and "
        "the other int64, as with a plain and a ragged Embedding.",
        cause="The kernel caches its graph under a key which leaves out the dtype of the indices.",
        kernels=_SCATTERS,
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
        id="split-reuses-last-size",
        title="tf.split uses the last size of an earlier split",
        trigger="Two splits by a list of sizes in one process differ only in their last size.",
        cause="The kernel caches its graph under a key that has the four bytes before the list of sizes in "
        "place of the last size.",
        kernels=("SplitV",),
        when=lambda op: any(_differs_only_in_the_last_size(op, old) for old in op.before()),
        remembers=True,
        certain=False,
        program="""
            tf.split(tf.ones([3]), [2, 1])
            result = tf.split(tf.constant([1.0, 2.0, 3.0, 4.0]), [2, 2])[1]
        """,
        right=[3, 4],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="resize-skips-empty-batch",
        title="Bilinear resizing of an empty batch fails",
        trigger="tf.image.resize or UpSampling2D gets no images, as after a detector has found nothing.",
        cause="The kernel returns before it has set its output.",
        kernels=("ResizeBilinear",),
        when=lambda op: op.is_empty(0),
        reason="rejected",
        message="Missing 0-th output",
        program="result = list(tf.image.resize(tf.ones([0, 2, 2, 1]), [4, 4]).shape)",
        right=[0, 4, 4, 1],
    ),
    Fault(
        id="pad-aborts-on-other-dtypes",
        title="Padding float16 with a value aborts the process",
        trigger="tf.pad gets float16 input and a `constant_values` other than 0.",
        cause="The kernel is registered for float16, but asserts that its input is float32 or bfloat16.",
        kernels=("PadV2",),
        when=lambda op: op["T"] == "float16",
        reason="crash",
        message="in0.dtype() == TF_FLOAT",
        program="result = tf.pad(tf.ones([1], tf.float16), [[1, 1]], constant_values=2)",
        right=[2, 1, 2],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="concat-misreads-axis",
        title="The old Concat op is refused",
        trigger="A graph holds Concat, as those of early TensorFlow versions do. tf.concat uses ConcatV2, "
        "which is right.",
        cause="The kernel takes its axis from the last input, where ConcatV2 has it. Concat has it first.",
        kernels=("Concat",),
        reason="rejected",
        message="concat_dim tensor should be a scalar integer",
        program="result = tf.raw_ops.Concat(concat_dim=0, values=[tf.ones([2]), tf.zeros([2])])",
        right=[1, 1, 0, 0],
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
        id="ones-like-gives-zeros",
        title="OnesLike gives zeros",
        trigger="The OnesLike op runs on float32. tf.ones_like often becomes Fill instead, which is right.",
        cause="The op is registered with the kernel of ZerosLike.",
        kernels=("OnesLike",),
        when=lambda op: op["T"] == "float32",
        program="result = tf.raw_ops.OnesLike(x=[5.0])",
        right=[1],
    ),
    Fault(
        id="resize-always-centres-pixels",
        title="Bilinear resizing always uses half-pixel centres",
        trigger="ResizeBilinear runs without half_pixel_centers, as in tf.compat.v1.image.resize. "
        "tf.image.resize sets it, and is right.",
        cause="The kernel asks MPSGraph to centre the result, whatever the attribute says.",
        kernels=("ResizeBilinear",),
        when=lambda op: not op["half_pixel_centers"],
        program="""
            image = tf.reshape([0.0, 1.0], [1, 1, 2, 1])
            result = tf.compat.v1.image.resize_bilinear(image, [1, 4]).numpy().ravel()
        """,
        right=[0, 0.5, 1, 1],
    ),
)

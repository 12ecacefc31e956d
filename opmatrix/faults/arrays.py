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


def _runs_back_past_the_start(op: Launch) -> bool:
    """Whether a slice has a negative stride, and an end that lies before the start of its axis."""
    entries = range(op.size(1, 0))
    no_end = op["end_mask"] | op["shrink_axis_mask"] | op["new_axis_mask"] | op["ellipsis_mask"]
    for entry in (entry for entry in entries if not no_end >> entry & 1 and op.value(3)[entry] < 0):
        axes = [other for other in entries if not op["new_axis_mask"] >> other & 1]
        # Behind an ellipsis, axes count from the end.
        axis = axes.index(entry) - (len(axes) if 0 < op["ellipsis_mask"] < 1 << entry else 0)
        if op.value(2)[entry] < -(op.value(0)[axis] if op.op.endswith("Grad") else op.size(0, axis)):
            return True
    return False


def _reverses_behind_an_empty_ellipsis(op: Launch) -> bool:
    if not (ellipsis := op["ellipsis_mask"]):
        return False
    axes = [entry for entry in range(op.size(1, 0)) if not (ellipsis | op["new_axis_mask"]) >> entry & 1]
    open_ended = [entry for entry in axes if 1 << entry > ellipsis and op["end_mask"] >> entry & 1]
    return len(axes) == op.rank(0) and any(op.value(3)[entry] < 0 for entry in open_ended)


OF_ARRAY_KERNELS = (
    Fault(
        id="split-reuses-last-size",
        title="tf.split uses the last size of an earlier split",
        trigger="Two splits by a list of sizes in one process differ only in their last size. The "
        "gradient of tf.concat is such a split.",
        cause="The kernel caches its graph under a key that has the four bytes before the list of sizes in "
        "place of the last size.",
        kernels=("SplitV",),
        when=lambda op: any(_differs_only_in_the_last_size(op, old) for old in op.before()),
        remembers=True,
        reason="unsound",
        other_reasons=("crash", "wrong-result"),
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
        message="concat_dim tensor should be",
        program="result = tf.raw_ops.Concat(concat_dim=0, values=[tf.ones([2]), tf.zeros([2])])",
        right=[1, 1, 0, 0],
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
    Fault(
        id="layout-vector-refuses-5d",
        title="DataFormatVecPermute refuses some inputs for five axes",
        trigger="The op permutes pairs, or only the spatial sizes, between layouts such as NDHWC and NCDHW.",
        cause="The kernel checks the sizes of these inputs as if every layout had four axes.",
        kernels=("DataFormatVecPermute",),
        when=lambda op: len(op["src_format"]) == 5 and op.shape(0) != (5,),
        reason="rejected",
        message="must be of size 2",
        program="""
            pairs = [[size, 0] for size in (1, 2, 3, 4, 5)]
            result = tf.raw_ops.DataFormatVecPermute(x=pairs, src_format="NDHWC", dst_format="NCDHW")[:, 0]
        """,
        right=[1, 5, 2, 3, 4],
    ),
    Fault(
        id="reversed-slice-aborts",
        title="A reversed slice whose end lies before the start aborts the process",
        trigger="A slice has a negative step and an end below minus the length, as x[3:-9:-1] has for four "
        "elements. x[::-1] is right.",
        cause="The kernel passes the end on as -1, which MPSGraph takes for the last element. The slice is "
        "then empty, and MPSGraph aborts on that.",
        kernels=("StridedSlice", "StridedSliceGrad"),
        when=_runs_back_past_the_start,
        reason="crash",
        message="the result has no elements",
        other_reasons=("unsound",),
        program="result = tf.range(4.0)[3:-9:-1]",
        right=[3, 2, 1, 0],
    ),
    Fault(
        id="reversal-behind-ellipsis-aborts",
        title="x[..., ::-1] aborts the process where the dots stand for no axis",
        trigger="A slice reverses an axis behind an ellipsis that stands for no axis, as x[..., ::-1] does "
        "for a vector.",
        cause="The kernel then clears the masks of the later axes. MPSGraph takes the end of -1 for the last "
        "element, so the slice is empty, and MPSGraph aborts on that.",
        kernels=("StridedSlice",),
        when=_reverses_behind_an_empty_ellipsis,
        reason="crash",
        message="the result has no elements",
        program="result = tf.range(4.0)[..., ::-1]",
        right=[3, 2, 1, 0],
    ),
    Fault(
        id="reverse-sequence-of-nothing",
        title="Reversing empty sequences aborts the process",
        trigger="tf.reverse_sequence gets an empty tensor.",
        cause="The kernel slices and joins without looking at the size, which MPSGraph does not allow for an "
        "empty tensor.",
        kernels=("ReverseSequence",),
        when=lambda op: op.is_empty(0),
        reason="crash",
        message="the result has no elements",
        other_reasons=("unsound",),
        program="result = list(tf.reverse_sequence(tf.ones([2, 0]), tf.zeros([2], tf.int64), 1).shape)",
        right=[2, 0],
    ),
    Fault(
        id="top-k-ignores-index-type",
        title="top_k gives wrong indices of int64",
        trigger="tf.math.top_k has an index_type other than int32.",
        cause="The kernel writes int32 into the output, whatever the attribute says.",
        kernels=("TopKV2",),
        # TensorFlow has the attribute from 2.13.
        when=lambda op: op.attributes.get("index_type", "int32") != "int32",
        program="""
            options = {"index_type": tf.int64} if "index_type" in tf.math.top_k.__doc__ else {}
            result = tf.math.top_k([1.0, 3.0, 2.0], 2, **options).indices
        """,
        right=[1, 2],
    ),
)

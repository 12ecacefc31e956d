"""Faults of the kernels that compute: normalisation, activations, losses and comparisons."""

from __future__ import annotations

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending


def _cannot_broadcast(op: Launch) -> bool:
    axes = range(-min(op.rank(0), op.rank(1)), 0)
    wide = [axis for axis in axes if 1 not in (op.sizes(0)[axis], op.sizes(1)[axis])]
    return any(op.size(0, axis) != op.size(1, axis) for axis in wide)


OF_ARITHMETIC_KERNELS = (
    Fault(
        id="batch-norm-reuses-epsilon",
        title="Batch normalisation uses another layer's epsilon",
        trigger="Two fused batch normalisations in one process have inputs of the same shape and different "
        "values of epsilon. BatchNormalization of Keras 2 is fused; that of Keras 3 is not.",
        cause="The kernel builds epsilon into its graph, and caches that graph under a key which leaves "
        "epsilon out.",
        signs=("learns-badly",),
        kernels=("FusedBatchNormV3", "FusedBatchNormGradV3"),
        when=lambda op: any(
            op["epsilon"] != old["epsilon"] and op.has_shape_of(old, 0) for old in op.before()
        ),
        ordinary_data=True,
        remembers=True,
        program="""
            x, scale, offset = tf.reshape([-1.0, 1.0], [2, 1, 1, 1]), tf.ones([1]), tf.zeros([1])
            tf.compat.v1.nn.fused_batch_norm(x, scale, offset, epsilon=0.001)
            result = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, epsilon=3.0)[0].numpy().ravel()
        """,
        right=[-0.5, 0.5],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="batch-norm-refuses-5d",
        title="Batch normalisation of 5-D input is refused",
        trigger="Fused batch normalisation gets a 5-D input, as BatchNormalization of Keras 2 does after "
        "Conv3D.",
        cause="The kernel demands exactly four dimensions, although TensorFlow's op also takes five.",
        kernels=("FusedBatchNormV3", "FusedBatchNormGradV3"),
        when=lambda op: "D" in op["data_format"],
        reason="rejected",
        message="input must be 4-dimensional",
        program="""
            x, scale, offset = tf.ones([1, 2, 2, 2, 4]), tf.ones([4]), tf.zeros([4])
            result = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, data_format="NDHWC")[1]
        """,
        right=[1, 1, 1, 1],
        mend=Mending.REPLACED,
        reports=("https://github.com/juglab/n2v/issues/133",),
        known_issue="batch-norm-5d",
    ),
    Fault(
        id="in-top-k-refuses-large-k",
        title="in_top_k refuses a k above the number of classes",
        trigger="tf.math.in_top_k gets a larger k than there are classes, as for top-5 accuracy with three "
        "classes.",
        cause="The kernel demands at least k columns, which TensorFlow's op does not.",
        kernels=("InTopKV2",),
        when=lambda op: op.value(2)[0] > op.size(0, 1),
        reason="rejected",
        message="input must have at least k columns",
        program="result = tf.math.in_top_k([0], [[1.0, 2.0, 3.0]], k=5)",
        right=[1],
    ),
    Fault(
        id="leaky-relu-steep-slope",
        title="LeakyRelu is wrong for slopes above 1",
        trigger="tf.nn.leaky_relu gets an alpha above 1.",
        cause="The kernel computes the larger of x and alpha * x, which picks the wrong one on both sides "
        "of 0 for such a slope.",
        kernels=("LeakyRelu",),
        when=lambda op: op["alpha"] > 1,
        program="result = tf.nn.leaky_relu([3.0], alpha=2.0)",
        right=[3],
    ),
    Fault(
        id="truncate-div-keeps-fraction",
        title="truncatediv does not truncate",
        trigger="tf.truncatediv divides floats.",
        cause="The kernel builds a plain division.",
        kernels=("TruncateDiv",),
        when=lambda op: "float" in op["T"],
        # In older versions of TensorFlow the CPU keeps the fraction too.
        program="""
            with tf.device("/CPU:0"):
                on_the_cpu = tf.truncatediv(7.0, 2.0).numpy()
            result = tf.truncatediv(7.0, 2.0).numpy() - on_the_cpu
        """,
        right=0,
    ),
    Fault(
        id="cross-entropy-does-not-broadcast",
        title="Softmax cross-entropy does not broadcast its logits",
        trigger="The logits have fewer classes or axes than the labels, so that they should be broadcast.",
        cause="The kernel takes the softmax of the logits as they are, before anything is broadcast.",
        kernels=("SoftmaxCrossEntropyWithLogits",),
        when=lambda op: op.rank(0) < 2 or (op.rank(1) > 0 and op.size(0, -1) == 1 != op.size(1, -1)),
        other_reasons=("unsound",),
        program="""
            labels = [[0.2, 0.3, 0.5]] * 2
            result = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=[[1.0], [2.0]], labels=labels)[0]
        """,
        right=[1.0986, 1.0986],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="comparison-leaves-output-unwritten",
        title="`a != b` can be False for tensors of unlike shapes",
        trigger="`!=` or `==` compares two tensors whose shapes do not broadcast.",
        cause="The kernel allocates the one answer, and never writes it. It is whatever that memory held.",
        kernels=("NotEqual", "Equal"),
        when=lambda op: not op["incompatible_shape_error"] and _cannot_broadcast(op),
        certain=False,
        program="result = tf.ones([2]) != tf.ones([3])",
        right=1,
    ),
    Fault(
        id="bias-add-aborts-on-matrix",
        title="Adding a channels-first bias to a matrix aborts the process",
        trigger='tf.nn.bias_add gets a matrix and the data format "NCHW", outside a graph.',
        cause="The kernel asks for the size of a third axis without looking at the rank.",
        kernels=("BiasAdd", "BiasAddGrad"),
        when=lambda op: op["data_format"] == "NCHW" and op.rank(0) == 2,
        reason="crash",
        other_reasons=("unsound",),
        message="asks for dimension 2",
        program="""result = tf.nn.bias_add(tf.ones([1, 2]), tf.ones([2]), "NCHW")""",
        right=[[2, 2]],
    ),
)

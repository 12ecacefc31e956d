"""Faults of the kernels that compute: normalisation, activations, optimizers and reductions."""

from __future__ import annotations

from opmatrix.faults.record import Fault, Mending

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
        id="adam-ignores-nesterov",
        title="The Adam op ignores use_nesterov",
        trigger="ResourceApplyAdam is called with use_nesterov=True. The optimizers of Keras never do that.",
        cause="The kernel builds the plain Adam update, whatever the attribute says.",
        kernels=("ResourceApplyAdam", "ApplyAdam"),
        when=lambda op: op["use_nesterov"],
        program="""
            weight, mean, squares = (tf.Variable([0.0]) for _ in range(3))
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=squares.handle, beta1_power=0.0, beta2_power=0.0, lr=1.0,
                beta1=0.5, beta2=0.0, epsilon=0.0, grad=[2.0], use_nesterov=True,
            )
            result = weight.numpy()
        """,
        right=[-0.75],
    ),
    Fault(
        id="adagrad-ignores-update-slots",
        title="The Adagrad op ignores update_slots",
        trigger="An Adagrad op is called with update_slots=False. Keras never does that.",
        cause="The kernel always adds the squared gradient to the accumulator.",
        kernels=("ResourceApplyAdagradV2", "ResourceApplyAdagrad", "ApplyAdagradV2", "ApplyAdagrad"),
        when=lambda op: not op["update_slots"],
        program="""
            weight, squares = tf.Variable([0.0]), tf.Variable([1.0])
            tf.raw_ops.ResourceApplyAdagradV2(
                var=weight.handle, accum=squares.handle, lr=1.0, epsilon=0.0, grad=[2.0], update_slots=False
            )
            result = squares.numpy()
        """,
        right=[1],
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
        id="empty-reduction-has-one-value",
        title="A reduction of an empty tensor has only one value for its whole result",
        trigger="A sum, mean, product, maximum or minimum gets an empty tensor and keeps an axis, as in "
        "tf.reduce_sum(x, axis=0) for an empty batch.",
        cause="The kernel makes its result as a constant of the whole shape from the bytes of one number.",
        kernels=("Sum", "Mean", "Prod", "Max", "Min"),
        when=lambda op: op.is_empty(0) and max(op.shape(0)) > 1,
        reason="crash",
        program="result = tf.reduce_sum(tf.ones([0, 3]), axis=0)",
        right=[0, 0, 0],
    ),
)

"""Faults of the graph pass, and of the kernels that only it brings in."""

from __future__ import annotations

from opmatrix.faults.launch import Launch, NotKnown
from opmatrix.faults.record import GRAPH_PASS, WITHOUT_THE_PASS, Fault, Mending

_ADAGRAD = """
    weight, squares, rate = tf.Variable([0.0]), tf.Variable([0.0]), tf.Variable(1.0)

    @tf.function(autograph=False)
    def update(gradient):
        squares.assign_add(tf.square(gradient))
        weight.assign_sub(rate * gradient / tf.sqrt(squares + 3.0))
"""


def _may_follow_another_adam(op: Launch) -> bool:
    """A launch does not show which nodes the pass took for its learning rate."""
    if op.fused:
        raise NotKnown
    return False


OF_THE_GRAPH_PASS = (
    Fault(
        id="fused-matmul-drops-activation",
        title="Dense with ReLU gives negative numbers",
        trigger="A matrix product, a bias and ReLU or ReLU6 follow each other in a graph, as in "
        'Dense(activation="relu") under fit, predict or tf.function. Eager calls are right.',
        cause="The graph pass fuses the three ops into _FusedMatMul. That kernel builds the product and the "
        "addition, and never applies the activation.",
        ordinary=True,
        signs=("loss-explodes", "learns-badly"),
        kernels=("_FusedMatMul", "_FusedBatchMatMulV2"),
        written=("MatMul", "BiasAdd", "Relu", "Relu6"),
        when=lambda op: len(op["fused_ops"]) > 1,
        program="""
            dense = tf.function(lambda x, w, b: tf.nn.relu(tf.nn.bias_add(x @ w, b)), autograph=False)
            result = dense(tf.constant([[1.0, 2.0]]), tf.constant([[-1.0], [-1.0]]), tf.constant([0.5]))
        """,
        right=[[0]],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
        reports=(
            "https://github.com/tensorflow/tensorflow/issues/92686",
            "https://github.com/tensorflow/tensorflow/issues/61650",
        ),
        known_issue="dense-relu-skipped",
    ),
    Fault(
        id="adam-fusion-keeps-first-graph",
        title="A second Adam takes wrong steps",
        trigger="A process trains with Adam in a second graph, as after a second compile, with Keras 2.11 to "
        "2.15 or tf-keras. Two Adam updates written by hand in one graph meet it too.",
        cause="The pass keeps the positions of the first Adam's learning rate and step count in global "
        "variables. Every later Adam gets the nodes that have those positions in its own graph.",
        ordinary=True,
        signs=("loss-explodes", "learns-badly"),
        kernels=("ResourceApplyAdam", "ResourceApplyAdamWithAmsgrad"),
        written=("AssignAddVariableOp", "AssignSubVariableOp"),
        when=_may_follow_another_adam,
        program="""
            def adam(weight, mean, squares, gradient, rate):
                step = tf.cast(count + 1, "float32")
                alpha = rate * tf.sqrt(1 - tf.pow(0.875, step)) / (1 - tf.pow(0.75, step))
                mean.assign_add((gradient - mean) * (1 - 0.75))
                squares.assign_add((tf.square(gradient) - squares) * (1 - 0.875))
                weight.assign_sub((mean * alpha) / (tf.sqrt(squares) + 1e-7))

            first, second = ([tf.Variable([0.0]) for _ in range(3)] for _ in range(2))
            fast, slow, count = tf.Variable(1.0), tf.Variable(0.1), tf.Variable(0, dtype=tf.int64)
            both = tf.function(lambda g: (adam(*first, g, fast), adam(*second, g, slow)), autograph=False)
            both(tf.ones([1]))
            result = [first[0].numpy()[0], second[0].numpy()[0]]
        """,
        right=[-1, -0.1],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
    Fault(
        id="optimizer-fusion-aborts",
        title="The graph pass aborts the process on an optimizer's update",
        trigger="A tf.function applies an optimizer whose update the pass fuses, and something else depends "
        "on a step of that update, as reading the optimizer's state does. So can a second fit with a new "
        "Adam, as after a model's base is unfrozen. The pass fuses Adagrad, and also the Adam and SGD of "
        "Keras 2.",
        cause="The pass replaces the update by one fused op and deletes the old nodes, without checking that "
        "nothing else depends on them.",
        kernels=(GRAPH_PASS,),
        written=("AssignAddVariableOp", "AssignSubVariableOp"),
        reason="crash",
        message="exist for missing node",
        program=f"{_ADAGRAD}        return tf.identity(squares)\n\n    result = update(tf.constant([1.0]))",
        right=[1],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
    Fault(
        id="adagrad-fusion-moves-epsilon",
        title="Adagrad takes other steps when epsilon is large",
        trigger="Adagrad of Keras 2.11 or later, or one written by hand, runs in a graph with an epsilon "
        "that is not tiny beside the accumulator. At Keras's default settings the difference is below "
        "rounding.",
        cause="Keras divides by sqrt(accumulator + epsilon). The graph pass puts ResourceApplyAdagradV2 in "
        "its place, which divides by sqrt(accumulator) + epsilon.",
        signs=("learns-badly",),
        kernels=("ResourceApplyAdagradV2",),
        written=("AssignAddVariableOp", "AssignSubVariableOp"),
        # Below this share of the accumulator, the difference is lost in rounding.
        when=lambda op: op.fused and op.value(3)[0] > 2e-4 * min(op.value(1)),
        program=f"{_ADAGRAD}\n    update(tf.constant([1.0]))\n    result = weight.numpy()",
        right=[-0.5],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
    Fault(
        id="fused-matmul-reuses-dtype",
        title="A fused Dense layer uses the dtype of an earlier one",
        trigger="Two matrix products with a bias in one process have the same shapes and other dtypes, as "
        "when a model is run in float32 and then in mixed precision.",
        cause="The kernel caches its graph under a key which leaves the dtype out.",
        kernels=("_FusedMatMul", "_FusedBatchMatMulV2"),
        written=("MatMul", "BiasAdd"),
        when=lambda op: any(
            op["T"] != old["T"] and op.has_shape_of(old, 0) and op.has_shape_of(old, 1) for old in op.before()
        ),
        reason="unsound",
        message="to a placeholder of",
        certain=False,
        program="""
            dense = tf.function(lambda x, w, b: 2 * tf.nn.bias_add(x @ w, b), autograph=False)
            for dtype in (tf.float32, tf.float16):
                result = dense(tf.ones([1, 2], dtype), tf.ones([2, 1], dtype), tf.ones([1], dtype))
        """,
        right=[[6]],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
    Fault(
        id="fused-conv-ignores-groups",
        title="A grouped convolution with a bias loses its groups",
        trigger="A graph adds a bias to tf.nn.conv2d whose input has more channels than its filter.",
        cause="The graph pass fuses the two into _FusedConv2D, whose kernel never sets the number of groups.",
        kernels=("_FusedConv2D",),
        written=("Conv2D", "BiasAdd"),
        when=lambda op: op.size(0, op["data_format"].index("C")) != op.size(1, 2),
        reason="unsound",
        message="the weights do not fit",
        certain=False,
        program="""
            @tf.function(autograph=False)
            def layer(x, filters, bias):
                return 2 * tf.nn.bias_add(tf.nn.conv2d(x, filters, 1, "VALID"), bias)

            result = layer(tf.ones([1, 1, 1, 4]), tf.ones([1, 1, 2, 2]), tf.ones([2]))[0, 0, 0]
        """,
        right=[6, 6],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
    Fault(
        id="fused-matmul-of-nothing",
        title="A Dense layer without inputs loses its bias",
        trigger="A graph adds a bias to a matrix product over no terms.",
        cause="The fused kernel fills its result with zeros for an empty input, and never adds the bias.",
        kernels=("_FusedMatMul", "_FusedBatchMatMulV2"),
        written=("MatMul", "BiasAdd"),
        when=lambda op: op.is_empty(0) and op.is_empty(1),
        program="""
            specs = [tf.TensorSpec([None, None])] * 2 + [tf.TensorSpec([1])]
            dense = tf.function(lambda x, w, b: 2 * tf.nn.bias_add(x @ w, b), specs, autograph=False)
            result = dense(tf.ones([1, 0]), tf.ones([0, 1]), tf.ones([1]))
        """,
        right=[[2]],
        mend=Mending.PASS_OFF,
        remedy=WITHOUT_THE_PASS,
    ),
)

"""Faults of the graph pass, and of the kernels that only it brings in."""

from __future__ import annotations

from opmatrix.faults.record import GRAPH_PASS, WITHOUT_THE_PASS, Fault, Mending

_ADAGRAD = """
    weight, squares, rate = tf.Variable([0.0]), tf.Variable([0.0]), tf.Variable(1.0)

    @tf.function(autograph=False)
    def update(gradient):
        squares.assign_add(tf.square(gradient))
        weight.assign_sub(rate * gradient / tf.sqrt(squares + 3.0))
"""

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
        id="optimizer-fusion-aborts",
        title="The graph pass aborts the process on an optimizer's update",
        trigger="A tf.function applies an optimizer whose update the pass fuses, and something else depends "
        "on a step of that update. Reading the optimizer's state does, and so can a plain fit after a "
        "model's base is unfrozen. The pass fuses Adagrad, and also the Adam and SGD of Keras 2.",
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
)

"""Faults of the kernels that apply an optimizer's update."""

from __future__ import annotations

from opmatrix.faults.record import Fault, Mending

OF_OPTIMIZER_KERNELS = (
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
        id="nesterov-momentum-mixes-graphs",
        title="SGD with Nesterov momentum runs a graph that lacks an input",
        trigger="The SGD of Keras 2 has momentum and nesterov=True.",
        cause="The kernel builds two graphs, and the second uses the learning rate of the first, which it is "
        "never fed.",
        kernels=("ResourceApplyKerasMomentum",),
        when=lambda op: op["use_nesterov"],
        reason="unsound",
        certain=False,
        program="""
            weight, speed = tf.Variable([0.0, 0.0]), tf.Variable([1.0, 2.0])
            settings = {"lr": 1.0, "grad": [2.0, 2.0], "momentum": 0.5, "use_nesterov": True}
            tf.raw_ops.ResourceApplyKerasMomentum(var=weight.handle, accum=speed.handle, **settings)
            result = weight.numpy()
        """,
        right=[-2.75, -2.5],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="keras-momentum-uses-freed-object",
        title="SGD with momentum uses an object that was freed",
        trigger="The SGD of Keras 2 has momentum.",
        cause="The kernel leaves the object that holds its computation to an autorelease pool, and uses it "
        "after the pool is emptied.",
        kernels=("ResourceApplyKerasMomentum",),
        reason="unsound",
        message="after its last release",
        certain=False,
        program="""
            weight, speed = tf.Variable([0.0]), tf.Variable([1.0])
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=weight.handle, accum=speed.handle, lr=1.0, grad=[2.0], momentum=0.5
            )
            result = weight.numpy()
        """,
        right=[-1.5],
        mend=Mending.REPLACED,
    ),
    Fault(
        id="momentum-releases-twice",
        title="The Momentum op releases an object twice",
        trigger="tf.compat.v1.train.MomentumOptimizer takes a step. Keras uses another op.",
        cause="The kernel hands an object to the autorelease pool, and then releases it itself too.",
        kernels=("ResourceApplyMomentum", "ApplyMomentum"),
        reason="unsound",
        certain=False,
        program="""
            weight, speed = tf.Variable([0.0]), tf.Variable([1.0])
            tf.raw_ops.ResourceApplyMomentum(
                var=weight.handle, accum=speed.handle, lr=1.0, grad=[2.0], momentum=0.5
            )
            result = weight.numpy()
        """,
        right=[-2.5],
        mend=Mending.REPLACED,
    ),
)

"""Faults of the releases that Apple built with assertions."""

from __future__ import annotations

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault

_OPTIMIZERS = (
    "Adadelta",
    "Adagrad",
    "AdagradV2",
    "Adam",
    "CenteredRMSProp",
    "GradientDescent",
    "Momentum",
    "RMSProp",
)
_UPDATES = (
    *(f"{kind}Apply{name}" for kind in ("Resource", "") for name in _OPTIMIZERS),
    *(f"ResourceScatter{way}" for way in ("Add", "Sub", "Min", "Max", "Update", "Mul", "Div")),
    "ResourceApplyAdamWithAmsgrad",
    "ResourceApplyKerasMomentum",
    "AssignAddVariableOp",
    "AssignSubVariableOp",
    "_ParallelConcatUpdate",
)
# These return early from an empty batch. The number is the place of the input that may still be empty.
_CONVOLUTIONS = {"Conv2D": 0, "Conv2DBackpropInput": 2}
_OTHERS = (
    "LeakyRelu",
    "LeakyReluGrad",
    "TanhGrad",
    "L2Loss",
    "Snapshot",
    "MaxPoolGrad",
    "SoftmaxCrossEntropyWithLogits",
    "TopKV2",
)


def _gets_nothing(op: Launch) -> bool:
    place = _CONVOLUTIONS.get(op.op, 0)
    return op.is_empty(place) and (op.op not in _CONVOLUTIONS or op.size(place, 0) > 0)


OF_ASSERTIONS = (
    Fault(
        id="empty-tensor-aborts",
        title="An empty tensor aborts the process",
        trigger="LeakyRelu, the gradient of tanh or of max pooling, top k, an L2 loss, a cross-entropy "
        "or the update of a variable gets a tensor without elements.",
        cause="These kernels do not return early, and the function that hands a tensor to MPSGraph asserts "
        "that it has elements.",
        kernels=(*_OTHERS, *_UPDATES, *_CONVOLUTIONS),
        when=_gets_nothing,
        reason="crash",
        program='result = list(tf.nn.leaky_relu(np.zeros([0, 3], "float32")).shape)',
        right=[0, 3],
        mend_note="An empty tf.parallel_stack and the update of an empty variable of integers still abort.",
    ),
)

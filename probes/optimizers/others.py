"""The optimizers outside Adam's family."""

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, Close, Variant, declare, excuse, probe

from .._arrays import normal
from .._keras import new_weight, optimizer_class
from .._optimizers import legacy_mixed_precision_step, mixed_precision_step, optimizer
from .._training import LEGACY

optimizer("Adadelta")
optimizer("Adafactor", ("", "experimental"))
optimizer("Adagrad")
optimizer("Ftrl", shrinkage={"l2_shrinkage_regularization_strength": 0.1})
optimizer("Lion", ("",))
# Keras cannot update a float64 weight with it, on any device.
optimizer("Muon", ("",), ("float32",))
optimizer("RMSprop", momentum={"momentum": 0.9}, centered={"centered": True})
optimizer("SGD", momentum={"momentum": 0.9}, nesterov={"momentum": 0.9, "nesterov": True})

declare(
    "optimizers/LossScaleOptimizer",
    Variant(
        "default",
        mixed_precision_step,
        {"name": "SGD", "form": "", "config": {}},
        dtypes=["float16"],
        judge=Close(precision="float16"),
    ),
    Variant(
        "workaround-legacy",
        legacy_mixed_precision_step,
        {"name": "SGD"},
        dtypes=["float16"],
        judge=Close(precision="float16"),
        workaround=LEGACY,
    ),
    apis=[
        f"{root}.{module}.LossScaleOptimizer"
        for root in ("tf.keras", "keras")
        for module in ("optimizers", "mixed_precision")
    ],
)


@probe(
    "optimizers/MultiOptimizer", apis=[f"{root}.optimizers.MultiOptimizer" for root in ("tf.keras", "keras")]
)
def two_optimizers() -> Built:
    """Adam updates a kernel, and SGD its bias."""
    adam, sgd = optimizer_class("Adam")(0.5), optimizer_class("SGD")(0.5)
    both = optimizer_class("MultiOptimizer")(lambda weight: adam if len(weight.shape) > 1 else sgd)
    weights = [new_weight(normal((5, 3))), new_weight(normal(3))]
    both.build(weights)

    def step(*gradients: Any) -> Any:
        both.apply_gradients(zip(gradients, weights))
        return [tf.convert_to_tensor(weight) for weight in weights]

    return step, [normal((5, 3), seed=1), normal(3, seed=2)]


excuse(
    "optimizers/Optimizer",
    "a base class, which computes nothing",
    apis=[f"tf.keras.optimizers.{form}Optimizer" for form in ("", "legacy.", "experimental.")],
)

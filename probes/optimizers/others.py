"""The optimizers outside Adam's family."""

from opmatrix.worker.api import Close, Variant, declare, excuse

from .._optimizers import legacy_mixed_precision_step, mixed_precision_step, optimizer
from .._training import LEGACY

optimizer("Adadelta")
optimizer("Adafactor", ("", "experimental"))
optimizer("Adagrad")
optimizer("Ftrl", shrinkage={"l2_shrinkage_regularization_strength": 0.1})
optimizer("Lion", ("",))
optimizer("Muon", ("",))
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
excuse(
    "optimizers/Optimizer",
    "a base class, which computes nothing",
    apis=[f"tf.keras.optimizers.{form}Optimizer" for form in ("", "legacy.", "experimental.")],
)

"""Adam and its relatives."""

from opmatrix.worker.api import Variant, declare

from .._optimizers import optimizer, update

optimizer("Adam", amsgrad={"amsgrad": True})
optimizer("AdamW", ("", "experimental"), amsgrad={"amsgrad": True})
optimizer("Adamax")
optimizer("Lamb", ("",))
optimizer("Nadam")
optimizer("ScheduleFreeAdamW", ("",))

PLAIN_ADAM = {"name": "Adam", "form": "", "config": {}}
declare(
    "optimizers/Adam",
    Variant(
        "workaround-float32",
        update,
        PLAIN_ADAM,
        workaround="Keep the variables in float32: cast float64 NumPy data before building the model.",
    ),
    Variant(
        "workaround-no-amsgrad",
        update,
        PLAIN_ADAM,
        workaround="Leave out `amsgrad=True`.",
        mends=["amsgrad"],
    ),
)

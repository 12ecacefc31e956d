"""Training a Keras model, and the one-line declaration of such a workload."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opmatrix.worker.api import Build, Built, Close, Variant, declare

from ._arrays import seed_weights
from ._keras import compile_model, optimizer_class, require_xla_optimizers

# Rounding errors add up through a model's layers and back.
TRAINED = Close(slack=4)
NO_XLA = "Leave out `jit_compile=True`: the plugin has no XLA compiler."
LEGACY = "Use an optimizer from `tf.keras.optimizers.legacy`, which does not need XLA."


def adam(legacy: bool = False, **options: Any) -> Any:
    if legacy:
        require_xla_optimizers()
    # With the default epsilon, a first step turns a gradient that is only rounding noise into a full step.
    return optimizer_class("Adam", "legacy" if legacy else "")(0.05, epsilon=1e-3, **options)


def train_step(model: Any, optimizer: Any, loss: Any, x: Any, y: Any, **options: Any) -> Built:
    """One step of training, which gives the loss and the new weights."""
    seed_weights(model)
    compile_model(model, optimizer, loss, **options)
    return (lambda x, y: (model.train_on_batch(x, y), model.get_weights())), [x, y]


def fit(model: Any, optimizer: Any, loss: Any, *data: Any, **options: Any) -> Built:
    """A call of `fit`, which gives the losses and the new weights."""
    seed_weights(model)
    compile_model(model, optimizer, loss)

    def train(*data: Any) -> Any:
        history = model.fit(*data, shuffle=False, verbose=0, **options)
        return history.history["loss"], model.get_weights()

    return train, data


def run(name: str, build: Build, params: dict[str, Any] | None = None, **options: Any) -> Variant:
    """A variant whose work drives Keras's own training loop."""
    options = {"modes": ["graph"], "judge": TRAINED, **options}
    return Variant(name, build, params or {}, self_driven=True, **options)


def training(
    name: str, build: Build, *, apis: Sequence[str] = (), timed: bool = True, **options: Any
) -> None:
    """Declare a build function that takes `legacy`, as it is and with a legacy optimizer."""
    declare(
        f"workloads/{name}",
        run("default", build, timed=timed, **options),
        run("workaround-legacy", build, {"legacy": True}, workaround=LEGACY, **options),
        apis=apis,
    )

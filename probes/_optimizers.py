"""Build functions for one optimizer update, and the one-line declaration over them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Built, Close, Variant, declare

from ._arrays import normal, uniform
from ._keras import (
    apply_scaled,
    as_tf_variable,
    create_slots,
    new_weight,
    optimizer_class,
    require_xla_optimizers,
    scale_loss,
)

FLOATS = ("float32", "float64")
FORMS = ("", "legacy", "experimental")


def warmed_up(optimizer: Any, weights: list[Any]) -> list[Any]:
    """Give the optimizer a past, so that one update shows its momentum. Returns that state."""
    slots = [slot for slot in create_slots(optimizer, weights) if len(slot.shape)]
    for seed, slot in enumerate(slots):
        slot.assign(uniform(tuple(slot.shape), 0.3, 0.5, tf.as_dtype(slot.dtype).name, seed))
    return slots


def update(name: str, form: str, config: dict[str, Any], dtype: str, sparse: bool = False) -> Built:
    """One update of one weight. A sparse gradient is what an embedding gives."""
    optimizer = optimizer_class(name, form)(learning_rate=0.5, **config)
    weight = new_weight(normal((5, 3), dtype))
    slots = warmed_up(optimizer, [weight])

    def step(gradient: Any, rows: Any = None) -> Any:
        if sparse:
            gradient = tf.IndexedSlices(gradient, rows, tf.constant([5, 3]))
        optimizer.apply_gradients([(gradient, weight)])
        return [tf.convert_to_tensor(variable) for variable in (weight, *slots)]

    if sparse:
        return step, [normal((3, 3), dtype, seed=1), np.array([4, 0, 2], "int32")]
    return step, [normal((5, 3), dtype, seed=1)]


def updates_on_cpu(name: str, form: str, config: dict[str, Any], dtype: str) -> Built:
    """A dense and a sparse update, of weights that live on the CPU."""
    with tf.device("/CPU:0"):
        dense, (gradient,) = update(name, form, config, dtype)
        sparse, slices = update(name, form, config, dtype, sparse=True)
    return (lambda gradient, *slices: (dense(gradient), sparse(*slices))), [gradient, *slices]


def legacy_update(name: str, config: dict[str, Any], dtype: str) -> Built:
    require_xla_optimizers()
    return update(name, "legacy", config, dtype)


def uncompiled_update(name: str, config: dict[str, Any], dtype: str) -> Built:
    require_xla_optimizers("experimental")
    return update(name, "experimental", {**config, "jit_compile": False}, dtype)


def mixed_precision_step(name: str, form: str, config: dict[str, Any]) -> Built:
    """Float16 arithmetic on a float32 weight, under dynamic loss scaling."""
    inner = optimizer_class(name, form)(learning_rate=0.5, **config)
    optimizer = tf.keras.mixed_precision.LossScaleOptimizer(inner, initial_scale=8.0)
    weight = new_weight(normal((5, 3)))
    warmed_up(inner, [weight])

    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.cast(x * tf.cast(weight, "float16"), "float32")
            loss = scale_loss(optimizer, loss)
        apply_scaled(optimizer, tape.gradient(loss, [as_tf_variable(weight)]), [weight])
        return tf.convert_to_tensor(weight)

    return step, [normal((5, 3), "float16", seed=1)]


def legacy_mixed_precision_step(name: str) -> Built:
    require_xla_optimizers()
    return mixed_precision_step(name, "legacy", {})


def optimizer(
    name: str, forms: tuple[str, ...] = FORMS, dtypes: tuple[str, ...] = FLOATS, **options: dict[str, Any]
) -> None:
    """Declare an optimizer in each of its forms; each keyword is an option that changes its kernel."""
    configs = {"": {}, **options}.items()
    variants = [
        v
        for form in forms
        for option, config in configs
        for v in _variants(name, form, option, config, dtypes)
    ]
    variants += [v for option, config in configs for v in _without_xla(name, forms, option, config)]
    paths = [_join(".", "optimizers", form, name) for form in forms]
    apis = [f"{root}.{path}" for path in paths for root in ("tf.keras", "keras")]
    declare(f"optimizers/{name}", *variants, apis=apis)


def _variants(
    name: str, form: str, option: str, config: dict[str, Any], dtypes: tuple[str, ...]
) -> Iterator[Variant]:
    params = {"name": name, "form": form, "config": config}
    dense, sparse = _join("-", form, option) or "default", _join("-", form, option, "sparse")
    yield Variant(dense, update, params, dtypes, timed=True)
    yield Variant(sparse, update, {**params, "sparse": True})
    if not option:
        yield Variant(
            _join("-", form, "mixed-precision"),
            mixed_precision_step,
            params,
            dtypes=["float16"],
            modes=["graph"],
            judge=Close(precision="float16"),
        )
    if form != "experimental":
        yield Variant(
            _join("-", "workaround-cpu-variables", form, option),
            updates_on_cpu,
            params,
            ["float32"] if option else dtypes,
            modes=["graph"],
            workaround='Create the model and the optimizer under `with tf.device("/CPU:0"):`, '
            "so that the update runs on the CPU.",
            mends=[dense, sparse],
        )


def _without_xla(name: str, forms: tuple[str, ...], option: str, config: dict[str, Any]) -> Iterator[Variant]:
    params = {"name": name, "config": config}
    if "legacy" in forms:
        yield Variant(
            _join("-", "workaround-legacy", option),
            legacy_update,
            params,
            modes=["graph"],
            workaround=f"Use `tf.keras.optimizers.legacy.{name}`, which does not need XLA.",
            mends=[option or "default"],
        )
    if "experimental" in forms:
        yield Variant(
            _join("-", "workaround-no-jit", option),
            uncompiled_update,
            params,
            modes=["graph"],
            workaround="Pass `jit_compile=False` to the optimizer.",
            mends=[_join("-", "experimental", option)],
        )


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))

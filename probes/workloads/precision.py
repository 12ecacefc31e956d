"""Keras's precision policies: a small model's output and gradients under each."""

from __future__ import annotations

import tensorflow as tf

from opmatrix.worker.api import Absent, Built, Close, Variant, declare, excuse

from .._arrays import normal, seed_weights
from .._keras import as_tf_variable, public_paths, quantization_modes, require_keras_3

MIXED = "keras.mixed_precision"


def under_policy(policy: str) -> Built:
    tf.keras.mixed_precision.set_global_policy(policy)
    try:
        layers = tf.keras.layers
        model = tf.keras.Sequential([tf.keras.Input((4,)), layers.Dense(5, "tanh"), layers.Dense(2)])
    finally:
        tf.keras.mixed_precision.set_global_policy("float32")
    seed_weights(model)

    def step(x: tf.Tensor) -> object:
        with tf.GradientTape() as tape:
            outputs = model(x)
        return outputs, tape.gradient(outputs, [as_tf_variable(weight) for weight in model.weights])

    return step, [normal((3, 4))]


def quantized(precision: str) -> Built:
    require_keras_3()
    layer = tf.keras.layers.Dense(4)
    layer.build((3, 8))
    seed_weights(layer)
    if precision not in quantization_modes():
        raise Absent(f"this Keras cannot quantize to {precision}")
    layer.quantize(precision)
    return layer, [normal((3, 8))]


def names(module: str, words: str) -> list[str]:
    return [path for word in words.split() for path in public_paths(f"{module}.{word}")]


def policy(name: str, *apis: str) -> None:
    dtype = name.removeprefix("mixed_")
    variant = Variant("default", under_policy, {"policy": name}, [dtype], ["graph"], Close(slack=4))
    declare(f"workloads/policy-{name}", variant, ordinary_apis=[name, *apis])


policy(
    "mixed_float16",
    *names(MIXED, "Policy set_global_policy"),
    *names("keras.dtype_policies", "FloatDTypePolicy"),
)
for plain in ("mixed_bfloat16", "float16", "bfloat16", "float32", "float64"):
    policy(plain)

for precision, kind in (
    ("int8", "QuantizedDTypePolicy"),
    ("int4", "Int4DTypePolicy"),
    ("float8", "QuantizedFloat8DTypePolicy"),
):
    declare(
        f"workloads/policy-{precision}",
        # A value on the edge between two steps may be rounded to either.
        Variant("default", quantized, {"precision": precision}, modes=["graph"], judge=Close(4, "float16")),
        ordinary_apis=[f"{precision}_from_float32", *names("keras.dtype_policies", kind)],
    )

excuse(
    "workloads/policy-lookup",
    "looks up or stores a policy, and computes nothing",
    apis=names(MIXED, "global_policy")
    + names("keras.dtype_policies", "DTypePolicyMap deserialize get serialize"),
)
excuse(
    "workloads/policy-gptq",
    "needs a language model, a tokenizer and text to calibrate with",
    apis=names("keras.dtype_policies", "AWQDTypePolicy GPTQDTypePolicy"),
)

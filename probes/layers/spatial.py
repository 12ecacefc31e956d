"""Convolution, pooling and reshaping layers, most of them in one, two and three dimensions."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, Variant, declare

from .._arrays import normal, seed_weights
from .._keras import compiles_grouped_convolutions, layer_class
from .._layers import inner, layer, layer_variant, output_only

STEPS, IMAGES, VOLUMES = (2, 7, 3), (2, 5, 7, 3), (2, 4, 5, 4, 2)

for rank, shape in (("1D", STEPS), ("2D", IMAGES), ("3D", VOLUMES)):
    layer(f"Conv{rank}", shape, filters=4, kernel_size=3, padding="same", mixed=rank == "2D")
    layer(f"Conv{rank}Transpose", shape, filters=4, kernel_size=3, strides=2)
    layer(f"AveragePooling{rank}", shape, pool_size=2)
    layer(f"MaxPooling{rank}", shape, pool_size=2)
    layer(f"AdaptiveAveragePooling{rank}", shape, output_size=3)
    layer(f"AdaptiveMaxPooling{rank}", shape, output_size=3)
    layer(f"GlobalAveragePooling{rank}", shape, mixed=True)
    layer(f"GlobalMaxPooling{rank}", shape)
    layer(f"Cropping{rank}", shape, cropping=1)
    layer(f"UpSampling{rank}", shape, size=2)
    layer(f"ZeroPadding{rank}", shape, padding=1)

for rank, shape in (("1D", STEPS), ("2D", IMAGES)):
    layer(f"DepthwiseConv{rank}", shape, kernel_size=3, depth_multiplier=2)
    layer(f"SeparableConv{rank}", shape, filters=4, kernel_size=3)

layer("LocallyConnected1D", (2, 4, 3), filters=2, kernel_size=3)
layer("LocallyConnected2D", (2, 3, 4, 2), filters=2, kernel_size=3)

# More channels than 16 bits can count.
layer("Conv1D", (1, 2, 1), variant="wide", gradient=False, filters=65537, kernel_size=1)
layer("UpSampling2D", IMAGES, variant="bilinear", interpolation="bilinear")

layer("Flatten", IMAGES)
layer("Permute", IMAGES, dims=(3, 1, 2))
layer("RepeatVector", (2, 5), n=3)
layer("Reshape", STEPS, target_shape=(3, 7))


def grouped_on_cpu(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str) -> Built:
    if spec["class"] == "Conv3D" and not compiles_grouped_convolutions():
        raise NotImplementedError("The CPU has no kernel for a grouped Conv3D.")
    return output_only(spec, inputs, dtype, call)


def one_layer_a_group(name: str, shape: tuple[int, ...]) -> Built:
    inputs = tf.keras.Input(shape[1:])
    groups = [inputs[..., :2], inputs[..., 2:]]
    outputs = tf.keras.layers.Concatenate()([layer_class(name)(3, 3)(group) for group in groups])
    model = tf.keras.Model(inputs, outputs)
    seed_weights(model)
    return model, [normal(shape)]


# Keras compiles a grouped convolution with XLA, whatever `jit_compile` says.
for name, grouped in (("Conv1D", (2, 7, 4)), ("Conv2D", (2, 5, 7, 4)), ("Conv3D", (1, 3, 4, 3, 4))):
    params = {"spec": inner(name, filters=6, kernel_size=3, groups=2), "inputs": [grouped], "call": ""}
    declare(
        f"layers/{name}",
        layer_variant("groups", params, gradient=False, reference=grouped_on_cpu),
        Variant(
            "workaround-split-groups",
            one_layer_a_group,
            {"name": name, "shape": grouped},
            workaround=f"Leave out `groups`: give each group of channels its own `{name}`, and concatenate "
            "their outputs.",
            mends=["groups"],
        ),
    )

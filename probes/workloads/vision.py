"""Tiny trainings on images."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Built, Close, Random, declare

from .._arrays import integers, normal, seed_weights, uniform
from .._devices import cpu_if
from .._keras import layer_class, optimizer_class
from .._training import adam, fit, run, train_step, training


def convnet(legacy: bool = False, amsgrad: bool = False) -> Built:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((8, 8, 1)),
            layers.Conv2D(4, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    labels = np.eye(3, dtype="float32")[integers(4, below=3)]
    optimizer = adam(legacy, amsgrad=amsgrad)
    return fit(model, optimizer, "categorical_crossentropy", normal((4, 8, 8, 1)), labels)


training("convnet", convnet, apis=["tf.keras.Model.fit", "keras.Model.fit"])
declare(
    "workloads/convnet",
    run("amsgrad", convnet, {"amsgrad": True}),
    run("workaround-no-amsgrad", convnet, workaround="Leave out `amsgrad=True`.", mends=["amsgrad"]),
)


def small_unet() -> Any:
    layers = tf.keras.layers
    image = tf.keras.Input((8, 8, 3))
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    down = layers.Conv2D(4, 3, padding="same", activation="relu")(layers.MaxPooling2D()(skip))
    up = layers.Conv2DTranspose(4, 3, strides=2, padding="same")(down)
    return tf.keras.Model(image, layers.Conv2D(3, 1)(layers.Concatenate()([up, skip])))


def unet(legacy: bool = False) -> Built:
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return train_step(small_unet(), adam(legacy), loss, normal((2, 8, 8, 3)), integers((2, 8, 8), below=3))


training("unet", unet)


def augmented_segmentation(legacy: bool = False, flip_on_cpu: bool = False) -> Built:
    """Images and masks are flipped alike in the input pipeline, by two layers with one seed."""
    with cpu_if(flip_on_cpu):
        flip_image = layer_class("RandomFlip")("horizontal", seed=42)
        flip_mask = layer_class("RandomFlip")("horizontal", seed=42)
        if flip_on_cpu:  # Keras 2.7 and 2.8 create the random state in the first call.
            flip_image(normal((1, 8, 8, 3)), training=True)
            flip_mask(normal((1, 8, 8, 1)), training=True)
    # Symmetric data makes the result the same whichever images are flipped.
    images, masks = normal((4, 8, 4, 3)), integers((4, 8, 4, 1), below=3).astype("float32")
    pairs = tuple(np.concatenate([half, half[:, :, ::-1]], axis=2) for half in (images, masks))
    batches = tf.data.Dataset.from_tensor_slices(pairs).batch(2)
    batches = batches.map(lambda x, y: (flip_image(x, training=True), flip_mask(y, training=True)))
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((8, 8, 3)),
            layers.Conv2D(4, 3, strides=2, padding="same", activation="relu"),
            layers.Conv2DTranspose(3, 3, strides=2, padding="same"),
        ]
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return fit(model, adam(legacy), loss, batches)


training("augmented-segmentation", augmented_segmentation, timed=False)
declare(
    "workloads/augmented-segmentation",
    run(
        "workaround-cpu-layer",
        augmented_segmentation,
        {"flip_on_cpu": True},
        workaround='Under `with tf.device("/CPU:0"):`, create each augmentation layer and call it once with '
        "`training=True`, so that its random state lives on the CPU.",
    ),
)


def resnet_block(legacy: bool = False) -> Built:
    layers = tf.keras.layers
    image = tf.keras.Input((6, 6, 4))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", use_bias=False)(image))
    x = layers.ReLU()(layers.Add()([x, image]))
    model = tf.keras.Model(image, layers.Dense(2)(layers.GlobalAveragePooling2D()(x)))
    return train_step(model, adam(legacy), "mse", normal((3, 6, 6, 4)), normal((3, 2), seed=1))


training("resnet-block", resnet_block)


def mixed_precision(legacy: bool = False) -> Built:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((5, 5, 2)),
            layers.Conv2D(3, 3, activation="tanh", dtype="mixed_float16"),
            layers.Flatten(dtype="mixed_float16"),
            layers.Dense(2, dtype="float32"),
        ]
    )
    optimizer = tf.keras.mixed_precision.LossScaleOptimizer(adam(legacy), initial_scale=8.0)
    return train_step(model, optimizer, "mse", normal((3, 5, 5, 2)), normal((3, 2), seed=1))


training("mixed-precision", mixed_precision, dtypes=["float16"], judge=Close(slack=4, precision="float16"))


def distort(images: Any) -> Any:
    images = tf.image.random_flip_left_right(images)
    images = tf.image.random_brightness(images, 0.2)
    return tf.image.random_contrast(images, 0.8, 1.2)


def image_random_training(legacy: bool = False) -> Built:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [tf.keras.Input((6, 6, 3)), layers.Lambda(distort), layers.Conv2D(2, 6), layers.Flatten()]
    )
    return fit(model, adam(legacy), "mse", uniform((4, 6, 6, 3), 0, 1), normal((4, 2)), batch_size=2)


training("image-random-training", image_random_training, judge=Random(seeded=False), timed=False)


def fine_tune(form: str = "") -> Built:
    """Train the head alone, then thaw the base and train it all with a new optimizer."""
    layers = tf.keras.layers
    stem = [layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
    base = tf.keras.Sequential([tf.keras.Input((6, 6, 2)), *stem])
    head = [layers.GlobalAveragePooling2D(), layers.Dense(5, "tanh"), layers.Dense(2, "softmax")]
    model = tf.keras.Sequential([tf.keras.Input((6, 6, 2)), base, *head])
    seed_weights(model)
    optimizers = {thawed: optimizer_class("Adam", form)(0.05, epsilon=1e-3) for thawed in (False, True)}

    def train(images: Any, labels: Any) -> Any:
        for base.trainable, optimizer in optimizers.items():
            model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
            model.fit(images, labels, shuffle=False, verbose=0)
        return model.get_weights()

    return train, [normal((4, 6, 6, 2)), np.eye(2, dtype="float32")[[0, 1, 1, 0]]]


declare(
    "workloads/fine-tune",
    run("default", fine_tune),
    run(
        "workaround-legacy",
        fine_tune,
        {"form": "legacy"},
        workaround="Use `tf.keras.optimizers.legacy.Adam`.",
    ),
)

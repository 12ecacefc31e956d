"""Build functions for image augmentation, and the one-line declarations over them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, Close, Random, Variant, declare

from ._arrays import uniform
from ._keras import layer_apis, layer_class, require, require_stateful_generators

MODES = ("eager", "graph", "dataset")
RANDOM = Random()
# Enough images that two calls will not make the same yes-or-no choice for all.
BATCH = (16, 9, 11, 3)


class Augmenter(tf.keras.Model):  # type: ignore[misc]
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def call(self, images: Any) -> Any:
        return self.layer(images, training=True)


def augment(name: str, config: dict[str, Any], shape: tuple[int, ...]) -> Built:
    """The layer in a model of its own."""
    return Augmenter(layer_class(name)(**config)), [uniform(shape, 0, 255)]


def augment_on_cpu(name: str, config: dict[str, Any], shape: tuple[int, ...]) -> Built:
    require_stateful_generators()
    with tf.device("/CPU:0"):
        augmenter, inputs = augment(name, config, shape)
        augmenter(*inputs)  # Keras 2.7 and 2.8 create the random state in the first call.
    return augmenter, inputs


def transform(name: str, arguments: dict[str, Any], batched: bool) -> Built:
    function = require(f"image.{name}")
    image = uniform(BATCH if batched else BATCH[1:], 0, 1)
    if name.startswith("stateless_"):
        return (lambda x, seed: function(x, seed=seed, **arguments)), [image, tf.constant([3, 4])]
    return (lambda x: function(x, **arguments)), [image]


def random_layer(name: str, shape: tuple[int, ...] = BATCH, **config: Any) -> None:
    params = {"name": name, "config": {**config, "seed": 1}, "shape": shape}
    declare(
        f"augmentation/{name}",
        Variant("default", augment, params, modes=MODES, judge=RANDOM),
        Variant(
            "workaround-cpu-layer",
            augment_on_cpu,
            params,
            modes=["dataset"],
            judge=Random(seeded=False),
            workaround='Under `with tf.device("/CPU:0"):`, create the layer and call it once with '
            "`training=True`, so that its random state lives on the CPU. Then map it over the dataset.",
        ),
        apis=layer_apis(name),
    )


def fixed_layer(name: str, outliers: float = 0.0, **config: Any) -> None:
    params = {"name": name, "config": config, "shape": BATCH}
    variant = Variant("default", augment, params, modes=MODES, judge=Close(outliers=outliers))
    declare(f"augmentation/{name}", variant, apis=layer_apis(name))


def random_function(name: str, batched: bool = True, **arguments: Any) -> None:
    """A `tf.image.random_*` function and its stateless twin."""
    for twin in (name, f"stateless_{name}"):
        params = {"name": twin, "arguments": arguments, "batched": batched}
        variant = Variant("default", transform, params, modes=MODES, judge=RANDOM)
        declare(f"augmentation/{twin}", variant, apis=[f"tf.image.{twin}"])

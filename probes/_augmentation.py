"""Build functions for image augmentation, and the one-line declarations over them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, Close, Judge, Random, Variant, declare

from ._arrays import uniform
from ._keras import layer_apis, layer_class, require

MODES = ("eager", "graph", "dataset")
RANDOM = Random()


def images() -> Any:
    # Enough of them that two calls will not make the same yes-or-no choice for all.
    return uniform((16, 9, 11, 3), 0, 255)


def augment(name: str, config: dict[str, Any], mode: str) -> Built:
    """The layer by itself; in graph mode, as part of a model."""
    layer = layer_class(name)(**config)
    if mode == "graph":
        layer = tf.keras.Sequential([layer])
    return (lambda batch: layer(batch, training=True)), [images()]


def augment_on_cpu(name: str, config: dict[str, Any]) -> Built:
    with tf.device("/CPU:0"):
        layer = layer_class(name)(**config)
    return (lambda batch: layer(batch, training=True)), [images()]


def transform(name: str, arguments: dict[str, Any], batched: bool) -> Built:
    function = require(f"image.{name}")
    image = (images() if batched else images()[0]) / 255
    if name.startswith("stateless_"):
        return (lambda x, seed: function(x, seed=seed, **arguments)), [image, tf.constant([3, 4])]
    return (lambda x: function(x, **arguments)), [image]


def random_layer(name: str, **config: Any) -> None:
    params = {"name": name, "config": {**config, "seed": 1}}
    declare(
        f"augmentation/{name}",
        Variant("default", augment, params, modes=MODES, judge=RANDOM),
        Variant(
            "workaround-cpu-layer",
            augment_on_cpu,
            params,
            modes=["dataset"],
            judge=RANDOM,
            workaround='Create the layer under `with tf.device("/CPU:0"):` and map it over the dataset, '
            "so that its random state lives on the CPU.",
        ),
        apis=layer_apis(name),
    )


def fixed_layer(name: str, judge: Judge = Close(), **config: Any) -> None:  # noqa: B008
    variant = Variant("default", augment, {"name": name, "config": config}, modes=MODES, judge=judge)
    declare(f"augmentation/{name}", variant, apis=layer_apis(name))


def random_function(name: str, batched: bool = True, **arguments: Any) -> None:
    """A `tf.image.random_*` function and its stateless twin."""
    for twin in (name, f"stateless_{name}"):
        params = {"name": twin, "arguments": arguments, "batched": batched}
        variant = Variant("default", transform, params, modes=MODES, judge=RANDOM)
        declare(f"augmentation/{twin}", variant, apis=[f"tf.image.{twin}"])

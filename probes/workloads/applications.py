"""`keras.applications`: one prediction with random weights. They run only on request, and only on Keras 3."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Built, Close, Variant, declare, excuse

from .._arrays import uniform
from .._keras import public_paths, require, require_keras_3


def randomise_kernels(model: Any) -> None:
    """Scale each kernel by its number of inputs, so that the signal lasts through a deep model."""
    rng = np.random.default_rng(0)
    for layer in model._flatten_layers():
        if hasattr(layer, "kernel") or hasattr(layer, "depthwise_kernel"):
            for weight in layer.weights:
                depthwise = "depthwise" in weight.name or "Depthwise" in type(layer).__name__
                inputs = np.prod(weight.shape[: -2 if depthwise else -1]) if weight.ndim > 1 else 100
                weight.assign((rng.random(weight.shape, "float32") - 0.5) * float(12 / inputs) ** 0.5)


@functools.lru_cache(maxsize=1)
def random_model(name: str, size: int) -> Any:
    """Building a model costs more than running it, most of all in the emulator, so it is built once."""
    with tf.device("/CPU:0"):
        model = require(f"keras.applications.{name}")(
            weights=None, input_shape=(size, size, 3), classes=10, classifier_activation=None
        )
        randomise_kernels(model)
    return model


def prediction(name: str, size: int) -> Built:
    require_keras_3()
    model = random_model(name, size)
    # Each device gets its own copy of the weights.
    state = [
        [tf.Variable(weight.numpy()) for weight in weights]
        for weights in (model.trainable_variables, model.non_trainable_variables)
    ]
    return (lambda images: model.stateless_call(*state, images)[0]), [uniform((1, size, size, 3), 0, 255)]


def application(names: str, size: int = 32) -> None:
    """`size` is the smallest side of an image that the model accepts."""
    for name in names.split():
        params = {"name": name, "size": size}
        declare(
            f"models/{name}",
            Variant("default", prediction, params, modes=["graph"], judge=Close(slack=30)),
            apis=public_paths(f"keras.applications.{name}"),
            timeout=600,
            on_request=True,
        )


application("ConvNeXtTiny ConvNeXtSmall ConvNeXtBase")
application("DenseNet121 DenseNet169 DenseNet201")
application(" ".join(f"EfficientNetB{number}" for number in range(8)))
application(" ".join(f"EfficientNetV2{size}" for size in ("B0", "B1", "B2", "B3", "S", "M", "L")))
application("InceptionResNetV2 InceptionV3", size=75)
application("MobileNet MobileNetV2 MobileNetV3Large MobileNetV3Small")
application("NASNetLarge NASNetMobile")
application("ResNet50 ResNet101 ResNet152 ResNet50V2 ResNet101V2 ResNet152V2")
application("VGG16 VGG19")
application("Xception", size=71)

REGNET_SIZES = (2, 4, 6, 8, 16, 32, 40, 64, 80, 120, 160, 320)
for reason, names in {
    "has the layers of ConvNeXtBase, with about a gigabyte of weights": ["ConvNeXtLarge", "ConvNeXtXLarge"],
    "exists only in Keras 2, and applications are probed with Keras 3": [
        *(f"RegNet{kind}{size:03}" for kind in "XY" for size in REGNET_SIZES),
        *(f"ResNetRS{depth}" for depth in (50, 101, 152, 200, 270, 350, 420)),
    ],
}.items():
    for name in names:
        excuse(f"models/{name}", reason, apis=public_paths(f"keras.applications.{name}"))

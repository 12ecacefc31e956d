"""Layers that wrap other code, and those that are not run."""

from __future__ import annotations

import tempfile
from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, excuse, probe

from .._arrays import normal
from .._keras import layer_apis, layer_class


def forward_and_back(layer: Any) -> Built:
    def work(x: Any, upstream: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, x, output_gradients=upstream)

    return work, [normal((5, 3)), normal((5, 3), seed=1)]


@probe("layers/Lambda", apis=layer_apis("Lambda"))
def square() -> Built:
    return forward_and_back(tf.keras.layers.Lambda(tf.square))


@probe("layers/TFSMLayer", apis=layer_apis("TFSMLayer"))
def saved_model() -> Built:
    load = layer_class("TFSMLayer")
    module = tf.Module()
    module.kernel = tf.Variable(normal((3, 3), seed=2))
    module.serve = tf.function(lambda x: x @ module.kernel, [tf.TensorSpec((5, 3))], autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        return forward_and_back(load(folder))


for reason, names in {
    "a base class, which computes nothing": ["AbstractRNNCell", "Layer", "PreprocessingLayer", "Wrapper"],
    "stands for a model's input, and computes nothing": ["InputLayer"],
    "needs another Keras back end than TensorFlow": ["FlaxLayer", "JaxLayer", "TorchModuleWrapper"],
    "runs the ops of its feature columns, which the preprocessing layers replace": ["DenseFeatures"],
}.items():
    for name in names:
        excuse(f"layers/{name}", reason, apis=layer_apis(name))

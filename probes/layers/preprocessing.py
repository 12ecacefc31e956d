"""Layers that prepare numbers, categories, text and sound. Those for images are under augmentation/."""

from __future__ import annotations

import tensorflow as tf

from opmatrix.worker.api import Built, excuse, probe

from .._arrays import normal
from .._keras import layer_apis
from .._layers import ids, inner, layer

WORDS = [["fig"], ["plum"], ["sloe"]]

layer("Discretization", (5, 3), gradient=False, bin_boundaries=[-0.5, 0.0, 1.0])
layer("Normalization", (5, 3), mean=[0.5, 0.0, -1.0], variance=[1.0, 2.0, 0.5])
layer("Pipeline", (2, 3, 3, 3), layers=[inner("Rescaling", scale=0.5), inner("Rescaling", scale=3.0)])
layer("RandomFourierFeatures", (5, 3), output_dim=4)

layer("CategoryEncoding", ids((3, 4), below=5), gradient=False, num_tokens=5, output_mode="count")
layer("HashedCrossing", ids((3, 1), below=5), ids((3, 1), below=9), gradient=False, num_bins=7)
layer("Hashing", WORDS, gradient=False, num_bins=7)
layer("IntegerLookup", ids((3, 4), below=9), gradient=False, vocabulary=[2, 3, 5])
layer("StringLookup", WORDS, gradient=False, vocabulary=["plum", "fig"])
layer("TextVectorization", [["Fig, plum"], ["sloe"]], gradient=False, vocabulary=["plum", "fig"])

layer("MelSpectrogram", (2, 64), fft_length=16, sequence_stride=8, num_mel_bins=4)
layer("STFTSpectrogram", (2, 32, 1), frame_length=8, frame_step=4, fft_length=8, window=None)


@probe("layers/Lambda", apis=layer_apis("Lambda"))
def square() -> Built:
    wrapped = tf.keras.layers.Lambda(tf.square)

    def work(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = wrapped(x)
        return [y, tape.gradient(y, x)]

    return work, [normal((5, 3))]


for reason, names in {
    "a base class, which computes nothing": ["AbstractRNNCell", "Layer", "PreprocessingLayer", "Wrapper"],
    "stands for a model's input, and computes nothing": ["InputLayer"],
    "needs another Keras back end than TensorFlow": ["FlaxLayer", "JaxLayer", "TorchModuleWrapper"],
    "runs the ops of a SavedModel: try yours with `opmatrix check`": ["TFSMLayer"],
    "runs the ops of its feature columns, which the preprocessing layers replace": ["DenseFeatures"],
}.items():
    for name in names:
        excuse(f"layers/{name}", reason, apis=layer_apis(name))

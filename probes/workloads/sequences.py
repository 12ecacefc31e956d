"""Tiny trainings on sequences and embeddings."""

from __future__ import annotations

import tensorflow as tf

from opmatrix.worker.api import Built

from .._arrays import integers, normal
from .._training import adam, train_step, training


def transformer(legacy: bool = False) -> Built:
    layers = tf.keras.layers
    tokens = tf.keras.Input((5, 4))
    x = layers.LayerNormalization()(layers.Add()([tokens, layers.MultiHeadAttention(2, 2)(tokens, tokens)]))
    model = tf.keras.Model(tokens, layers.Add()([x, layers.Dense(4, activation="gelu")(x)]))
    return train_step(model, adam(legacy), "mse", normal((2, 5, 4)), normal((2, 5, 4), seed=1))


training("transformer", transformer)


def lstm_step(legacy: bool, unroll: bool) -> Built:
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input((3, 2)), layers.LSTM(3, unroll=unroll), layers.Dense(1)])
    return train_step(model, adam(legacy), "mse", normal((2, 3, 2)), normal((2, 1), seed=1))


def unrolled_lstm(legacy: bool = False) -> Built:
    """Keeps Keras from choosing the fused kernel, which the CPU lacks."""
    return lstm_step(legacy, unroll=True)


def lstm(legacy: bool = False) -> Built:
    return lstm_step(legacy, unroll=False)


training("lstm", lstm, reference=unrolled_lstm)


def simple_rnn(legacy: bool = False) -> Built:
    """Fifty time steps of small ops, where the cost of launching each one shows."""
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input((50, 1)), layers.SimpleRNN(4), layers.Dense(1)])
    return train_step(model, adam(legacy), "mse", normal((4, 50, 1)), normal((4, 1), seed=1))


training("simple-rnn", simple_rnn)


def embedding_recommender(legacy: bool = False) -> Built:
    layers = tf.keras.layers
    user, item = tf.keras.Input((), dtype="int32"), tf.keras.Input((), dtype="int32")
    score = layers.Dot(axes=1)([layers.Embedding(7, 4)(user), layers.Embedding(9, 4)(item)])
    model = tf.keras.Model([user, item], score)
    pairs = [integers(6, below=7), integers(6, below=9, seed=1)]
    return train_step(model, adam(legacy), "mse", pairs, normal((6, 1)))


training("embedding-recommender", embedding_recommender)

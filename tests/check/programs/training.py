"""Training steps of two small models, and one that is taken eagerly."""

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)


def images():
    stack = [
        keras.Input((12, 12, 3)),
        layers.Conv2D(6, 3, name="convolution"),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.DepthwiseConv2D(2, activation="elu"),
        layers.AveragePooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(5, activation="softmax"),
    ]
    labels = np.eye(5)[random.integers(0, 5, 16)]
    return stack, "adam", "categorical_crossentropy", random.normal(size=(16, 12, 12, 3)), labels


def texts():
    stack = [
        keras.Input((6,), dtype="int32"),
        layers.Embedding(20, 8),
        layers.LSTM(7),
        layers.Dense(9, activation="tanh"),
        layers.Dense(1, activation="sigmoid"),
    ]
    return stack, "sgd", "mse", random.integers(0, 20, (16, 6)), random.random((16, 1))


for name in sys.argv[1:]:
    if name == "by_hand":
        weights, mean, squares = (tf.Variable(random.random((6, 4), "float32")) for _ in range(3))
        with tf.GradientTape() as tape:
            scores = tf.nn.softplus(random.random((8, 6), "float32") @ weights)
            loss = tf.reduce_mean(tf.math.log(1 + tf.exp(-scores)))
        rest = {
            "beta1_power": 0.9,
            "beta2_power": 0.99,
            "lr": 1e-3,
            "beta1": 0.9,
            "beta2": 0.99,
            "epsilon": 0.0,
        }
        gradient = tape.gradient(loss, weights)
        tf.raw_ops.ResourceApplyAdam(
            var=weights.handle, m=mean.handle, v=squares.handle, grad=gradient, **rest
        )
    else:
        stack, optimizer, loss, x, y = globals()[name]()
        model = keras.Sequential(stack)
        model.compile(optimizer, loss)
        model.fit(x, y, batch_size=8, verbose=0)

"""Trains a head, then thaws the normalised base under it and trains both with a new Adam."""

import numpy as np
import tensorflow as tf

layers = tf.keras.layers
base = tf.keras.Sequential([layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()])
model = tf.keras.Sequential([layers.Input((6, 6, 2)), base, layers.GlobalAveragePooling2D()])
model.add(layers.Dense(2, "softmax"))
x, y = np.linspace(0, 1, 288, dtype="float32").reshape(4, 6, 6, 2), np.eye(2, dtype="float32")[[0, 1, 1, 0]]
for base.trainable in (False, True):
    model.compile(tf.keras.optimizers.Adam(), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=2, verbose=0)
print("finished")

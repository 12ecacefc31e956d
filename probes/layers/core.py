"""Dense, activation, merging, normalisation, attention and regularisation layers."""

import tensorflow as tf

from opmatrix.worker.api import Built, probe

from .._arrays import normal, seed_weights
from .._layers import ids, inner, layer

ROWS, STEPS, IMAGES, VOLUMES = (5, 7), (2, 3, 5), (2, 3, 5, 4), (2, 3, 2, 3, 4)

layer("Dense", ROWS, units=9, activation="relu", mixed=True)
layer("EinsumDense", STEPS, equation="abc,cd->abd", output_shape=(3, 4), bias_axes="d")
layer("Embedding", ids((2, 5), below=7), input_dim=7, output_dim=3)
layer("Identity", ROWS)
layer("Masking", STEPS)
layer("ReversibleEmbedding", ids((2, 5), below=7), input_dim=7, output_dim=3)
layer("TernaryDense", ROWS, units=9)
layer("TimeDistributed", STEPS, layer=inner("Dense", units=3))
layer("TimeDistributed", (2, 2, 3, 4), layer=inner("GRU", units=3), fused=True, variant="gru", gradient=False)
layer("TimeDistributed", STEPS, layer=inner("Dense", units=3, activation="relu"), variant="relu")

layer("Activation", ROWS, activation="gelu")
layer("ELU", ROWS)
layer("LeakyReLU", ROWS)
layer("PReLU", ROWS)
layer("ReLU", ROWS)
layer("Softmax", ROWS, mixed=True)
layer("ThresholdedReLU", ROWS, theta=0.5)

layer("Add", ROWS, ROWS)
layer("Average", ROWS, ROWS)
layer("Concatenate", ROWS, (5, 2))
layer("Dot", ROWS, ROWS, axes=1)
layer("Maximum", ROWS, ROWS)
layer("Minimum", ROWS, ROWS)
layer("Multiply", ROWS, ROWS)
layer("Subtract", ROWS, ROWS)

layer("BatchNormalization", IMAGES, mixed=True)
layer("BatchNormalization", VOLUMES, variant="5d")
layer("GroupNormalization", IMAGES, groups=2)
layer("LayerNormalization", STEPS, mixed=True)
layer("RMSNormalization", STEPS)
layer("SpectralNormalization", ROWS, layer=inner("Dense", units=3))
layer("SyncBatchNormalization", IMAGES)
layer("UnitNormalization", ROWS)

layer("AdditiveAttention", STEPS, (2, 4, 5))
layer("Attention", STEPS, (2, 4, 5))
layer(
    "GroupQueryAttention",
    STEPS,
    STEPS,
    call="positional",
    head_dim=2,
    num_query_heads=4,
    num_key_value_heads=2,
)
layer("MultiHeadAttention", STEPS, (2, 4, 5), call="positional", num_heads=2, key_dim=3)

# Unseeded, as most people use them, and large enough that two calls will not drop the same parts.
layer("ActivityRegularization", ROWS, l1=0.1, l2=0.1)
layer("AlphaDropout", (8, 9), rate=0.5, random=True)
layer("Dropout", (8, 9), rate=0.5, random=True)
layer("GaussianDropout", ROWS, rate=0.5, random=True)
layer("GaussianNoise", ROWS, stddev=0.5, random=True)
layer("SpatialDropout1D", (8, 2, 9), rate=0.5, random=True)
layer("SpatialDropout2D", (8, 2, 2, 9), rate=0.5, random=True)
layer("SpatialDropout3D", (8, 2, 1, 2, 9), rate=0.5, random=True)


@probe("layers/Dense", "relu-layer")
def then_a_relu_layer() -> Built:
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input((7,)), layers.Dense(9), layers.ReLU()])
    seed_weights(model)
    return model, [normal((5, 7))]

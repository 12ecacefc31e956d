import tensorflow as tf

layer = tf.keras.layers.GRU(1, recurrent_initializer="zeros")
with tf.GradientTape() as tape:
    output = layer(tf.zeros([1, 1, 1]))
gradient = float(tape.gradient(output, layer.weights[2])[1, 2])
assert abs(gradient - 0.25) < 0.001, f"the gradient should be 0.25, and was {gradient}"

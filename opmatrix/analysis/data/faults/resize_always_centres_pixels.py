import tensorflow as tf

image = tf.reshape([0.0, 1.0], [1, 1, 2, 1])
result = float(tf.compat.v1.image.resize_bilinear(image, [1, 4])[0, 0, 1, 0])
assert abs(result - 0.5) < 0.001, f"the second pixel should be 0.5, and was {result}"

import tensorflow as tf

layer = tf.keras.layers.GRU(1, kernel_initializer="ones", recurrent_initializer="ones")
padded = float(layer(tf.ones([1, 2, 1]), mask=tf.constant([[True, False]]))[0, 0])
assert abs(padded - 0.2048) < 0.001, f"the output should be 0.2048, and was {padded}"

"""Uses the GPU before it imports metalfix, as a notebook may. Prints JSON."""

import importlib
import json

import tensorflow as tf


def layer(x):
    return tf.nn.relu(tf.nn.bias_add(x @ tf.fill([2, 1], -x[0, 0]), [0.5]))[0, 0] + 0 * x[0, 0]


def normalise(epsilon):
    x = tf.reshape([-1.0, 1.0], [2, 1, 1, 1])
    return tf.compat.v1.nn.fused_batch_norm(x, [1.0], [0.0], epsilon=epsilon)[0].numpy().ravel()


def result_or_refusal(attempt):
    try:
        return float(attempt())
    except metalfix.CannotMend:
        return "CannotMend"


dense, row = tf.function(layer), tf.constant([[1.0, 2.0]])
before = float(dense(row))
normalise(0.001)
tf.split(tf.ones([3]), [2, 1])
with tf.Graph().as_default() as graph:
    fed = tf.compat.v1.placeholder(tf.float32, [1, 2])
    output, feeds = layer(fed), {fed: [[1, 2]]}
earlier = tf.compat.v1.Session(graph=graph)
earlier.run(output, feeds)

metalfix = importlib.import_module("metalfix")
zeros = tf.zeros([2, 1, 1])
both_ways = {"input_h": zeros, "input_c": zeros, "params": tf.ones([32]), "direction": "bidirectional"}
results = {
    "dense": [before, float(dense(row))],
    "batch norm": [round(float(value), 3) for value in normalise(3.0)],
    "split": tf.split(tf.constant([1.0, 2.0, 3.0, 4.0]), [2, 2])[1].numpy().tolist(),
    "earlier session": result_or_refusal(lambda: earlier.run(output, feeds)),
    "new session": result_or_refusal(lambda: tf.compat.v1.Session(graph=graph).run(output, feeds)),
    "bidirectional op": result_or_refusal(lambda: tf.raw_ops.CudnnRNN(input=zeros, **both_ways)),
}
importlib.reload(metalfix)
print(json.dumps({**results, "after a reload": float(tf.function(layer)(row))}))

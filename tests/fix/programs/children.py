"""Never imports metalfix itself. Prints what two of its children compute, as JSON."""

import concurrent.futures
import json
import multiprocessing
import os


def dense():
    import tensorflow as tf

    layer = tf.function(lambda x, w, b: tf.nn.relu(tf.nn.bias_add(x @ w, b)), autograph=False)
    return float(layer(tf.constant([[2.0, 1.0]]), tf.fill([2, 1], -1.0), tf.fill([1], 0.5))[0, 0])


def in_a_child():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(dense).result()


if __name__ == "__main__":
    spawned = in_a_child()
    os.environ["METALFIX_SKIP"] = "fusion"
    print(json.dumps({"spawned": spawned, "skipping fusion": in_a_child()}))

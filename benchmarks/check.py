"""What `check` adds to a short Keras training and to two large ones, in time and in memory."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.timing import Cost, Ratio, opmatrix, timed
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare

STEPS = 200
# Each step is taken once by `fit` and once eagerly, since `check` observes the two in different ways.
TRAINING = """
import sys
import numpy as np, tensorflow as tf
steps, layers = int(sys.argv[1]), tf.keras.layers
images, labels = np.random.rand(32, 28, 28, 1).astype("float32"), np.random.randint(0, 10, 32)
model = tf.keras.Sequential([
    tf.keras.Input((28, 28, 1)), layers.Conv2D(8, 3, activation="relu"), layers.MaxPooling2D(),
    layers.Flatten(), layers.Dense(32, activation="tanh"), layers.Dense(10),
])
model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(tf.data.Dataset.from_tensors((images, labels)).repeat(), steps_per_epoch=steps, verbose=0)
for _ in range(steps):
    model(images)
"""
LARGE = """
import sys
import numpy as np, tensorflow as tf
layers, batch = tf.keras.layers, int(sys.argv[2])
if sys.argv[1] == "resnet":
    model = tf.keras.applications.ResNet50(weights=None, classes=10)
else:
    model = tf.keras.Sequential([
        tf.keras.Input((224, 224, 3)), layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax"),
    ])
model.compile("adam", "sparse_categorical_crossentropy")
images = np.random.rand(batch, 224, 224, 3).astype("float32")
model.fit(images, np.arange(batch) % 10, batch_size=batch, epochs=2, verbose=0)
"""


def training(stack: str, scratch: Path) -> Iterator[Ratio]:
    short, large = scratch / "short.py", scratch / "large.py"
    short.write_text(TRAINING)
    large.write_text(LARGE)
    # Builds the stack and fetches Apple's wheels, which is done once.
    opmatrix("check", "--stack", stack, short, "1")
    yield from _against_plain_tensorflow("short training", stack, short, str(STEPS))
    yield from _against_plain_tensorflow("224-pixel CNN", stack, large, "convolutions", "32")
    yield from _against_plain_tensorflow("ResNet50", stack, large, "resnet", "8")
    megabytes = (
        opmatrix("check", "--stack", stack, short, str(n * STEPS)).peak_bytes / 2**20 for n in (10, 1)
    )
    yield Ratio("check's memory at ten times the steps", next(megabytes), next(megabytes), 1.05, unit="MB")


def _against_plain_tensorflow(name: str, stack: str, *program: str | Path) -> Iterator[Ratio]:
    runtime = prepare(stack_by_id(stack))
    variables = {key: value for key, value in runtime.program_variables.items() if "STANDIN" not in key}
    check = [sys.executable, "-m", "opmatrix", "check", "--stack", stack]
    plain = _with_all_processes([runtime.python, *program], variables)
    simulated = _with_all_processes([*check, "--no-emulate", *program])
    emulated = _with_all_processes([*check, *program])
    yield Ratio(f"check --no-emulate, {name}", simulated.seconds, plain.seconds, 2)
    yield Ratio(f"check, {name}", emulated.seconds, plain.seconds, 4)
    yield Ratio(
        f"check's memory, {name}", emulated.peak_bytes / 2**20, plain.peak_bytes / 2**20, 2, unit="MB"
    )


def _own_bytes(process: psutil.Process) -> int:
    """On Linux, a page that several processes share counts once in all."""
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.rss))


def _with_all_processes(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> Cost:
    """The emulator has a process of its own, so the memory is summed over all processes."""
    finished, peak = threading.Event(), 0

    def sample() -> None:
        nonlocal peak
        while not finished.wait(0.25):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(_own_bytes(one) for one in psutil.Process().children(recursive=True)))

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        cost = timed(command, variables)
    finally:
        finished.set()
        sampler.join()
    return Cost(cost.seconds, max(peak, cost.peak_bytes))

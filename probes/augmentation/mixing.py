"""Layers that mix images, erase parts of them, or chain other augmentations."""

from typing import Any

from opmatrix.worker.api import Built, probe

from .._augmentation import BATCH, MODES, RANDOM, augment, random_layer
from .._keras import layer_apis

random_layer("AugMix", num_chains=1, chain_depth=1)
random_layer("CutMix")
random_layer("MixUp")
random_layer("Mosaic")
random_layer("RandomErasing")


@probe("augmentation/RandAugment", modes=MODES, judge=RANDOM, apis=layer_apis("RandAugment"))
def rand_augment() -> Built:
    model: Any
    model, inputs = augment("RandAugment", {"num_ops": 1, "seed": 1}, BATCH)
    # Keras repeats the same ops for each bin, and its 256 bins take most of a minute to run and trace.
    model.layer.equalization.bins = 8
    return model, inputs

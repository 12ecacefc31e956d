"""Layers that mix images, erase parts of them, or chain other augmentations."""

from .._augmentation import random_layer

random_layer("AugMix", num_chains=1, chain_depth=1)
random_layer("CutMix")
random_layer("MixUp")
random_layer("Mosaic")
random_layer("RandAugment", num_ops=1)
random_layer("RandomErasing")

"""Layers that move, crop or resize images."""

from __future__ import annotations

import numpy as np

from opmatrix.worker.api import Built, probe

from .._arrays import uniform
from .._augmentation import BATCH, MODES, fixed_layer, random_layer
from .._keras import layer_apis, layer_class

fixed_layer("CenterCrop", height=5, width=6)
fixed_layer("Resizing", height=13, width=7)

random_layer("RandomCrop", height=2, width=3)
# Its graph has a copy of the interpolation for each channel of each image.
random_layer("RandomElasticTransform", (1, 9, 11, 1), factor=1.0, scale=0.2)
random_layer("RandomFlip", mode="horizontal")
random_layer("RandomHeight", factor=(0.0, 9.0))
random_layer("RandomPerspective", factor=1.0, scale=0.3)
random_layer("RandomRotation", factor=0.2)
random_layer("RandomShear", x_factor=0.2, y_factor=0.2)
random_layer("RandomTranslation", height_factor=0.2, width_factor=0.2)
random_layer("RandomWidth", factor=(0.0, 9.0))
random_layer("RandomZoom", height_factor=0.3)


@probe("augmentation/MaxNumBoundingBoxes", modes=MODES, apis=layer_apis("MaxNumBoundingBoxes"))
def pad_boxes() -> Built:
    layer = layer_class("MaxNumBoundingBoxes")(max_number=5, bounding_box_format="xyxy")
    return (
        lambda batch, boxes, labels: layer(
            {"images": batch, "bounding_boxes": {"boxes": boxes, "labels": labels}}
        )
    ), [uniform(BATCH, 0, 255), uniform((16, 3, 4), 0, 9), np.ones((16, 3), "float32")]

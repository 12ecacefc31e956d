"""The `tf.image.random_*` functions, each with its stateless twin."""

from .._augmentation import random_function

random_function("random_brightness", max_delta=0.3)
random_function("random_contrast", lower=0.5, upper=1.5)
random_function("random_crop", size=[2, 3, 3, 3])
random_function("random_flip_left_right")
random_function("random_flip_up_down")
random_function("random_hue", max_delta=0.3)
random_function("random_jpeg_quality", batched=False, min_jpeg_quality=5, max_jpeg_quality=95)
random_function("random_saturation", lower=0.5, upper=1.5)

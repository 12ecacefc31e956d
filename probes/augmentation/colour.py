"""Layers that change pixel values."""

from .._augmentation import fixed_layer, random_layer

fixed_layer("AutoContrast")
# A pixel on the edge of a histogram bin may land on either side.
fixed_layer("Equalization", outliers=0.01, bins=8)
fixed_layer("ContrastLimitedAdaptiveHistogramEqualization", outliers=0.01, tile_grid_size=(2, 2))
fixed_layer("Rescaling", scale=1 / 127.5, offset=-1.0)

random_layer("RandomBrightness", factor=0.3)
random_layer("RandomColorDegeneration", factor=(0.1, 0.9))
random_layer(
    "RandomColorJitter", brightness_factor=0.2, contrast_factor=0.2, saturation_factor=0.2, hue_factor=0.2
)
random_layer("RandomContrast", factor=0.3)
random_layer("RandomGaussianBlur", factor=1.0, sigma=(0.3, 1.0))
random_layer("RandomGrayscale", factor=0.5)
random_layer("RandomHue", factor=0.3)
random_layer("RandomInvert", factor=(0.5, 0.5))
random_layer("RandomPosterization", factor=(1, 7))
random_layer("RandomSaturation", factor=(0.1, 0.9))
random_layer("RandomSharpness", factor=(0.1, 0.9))
random_layer("Solarization", addition_factor=0.2, threshold_factor=(0.2, 0.8))

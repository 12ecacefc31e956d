"""Resizing, colour, boxes, and the codecs for images and sound."""

from opmatrix.worker.api import Close, Shapes
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import (
    call,
    code,
    distinct,
    integers,
    normal,
    numpy,
    positive,
    prepared,
    uniform,
    values,
)

IMAGES = uniform(0.1, 0.9, 2, 5, 7, 3)
# Interpolation weights are computed in several ways that are all right.
SAMPLED = Close(slack=4)

op("ResizeArea ResizeBilinear", IMAGES, [3, 9], judge=SAMPLED)
op("ResizeBicubic", IMAGES, [3, 9], gradient=False, judge=SAMPLED)
op("ResizeBicubic", IMAGES, [3, 9], variant="gradient", only=["float32", "float64"], judge=SAMPLED)
op("ResizeBilinear", IMAGES, [3, 9], half_pixel_centers=True, variant="half-pixel", judge=SAMPLED)
op("ResizeBilinear", normal(0, 4, 4, 2), [8, 8], half_pixel_centers=True, variant="empty-batch")
op("ResizeNearestNeighbor", IMAGES, [3, 9])
op("ResizeBicubicGrad ResizeBilinearGrad", normal(2, 3, 9, 3), IMAGES, judge=SAMPLED)
op("ResizeNearestNeighborGrad", normal(2, 3, 9, 3), [5, 7])
SCALING = ([0.6, 1.3], [0.25, -0.5])
op("ScaleAndTranslate", IMAGES, [3, 9], *SCALING, gradient=False, judge=SAMPLED)
op("ScaleAndTranslate", IMAGES, [3, 9], *SCALING, variant="gradient", only=["float32"], judge=SAMPLED)
op("ScaleAndTranslateGrad", normal(2, 3, 9, 3), IMAGES, *SCALING, judge=SAMPLED)
# The transforms are float32 whatever the images are.
WARPED = Close(slack=4, precision="float32")
WARP = (IMAGES, [[0.9, 0.1, 0.33, -0.1, 0.8, 0.71, 0.0, 0.0]], [5, 7])
op("ImageProjectiveTransformV2", *WARP, interpolation="BILINEAR", judge=WARPED)
op("ImageProjectiveTransformV3", *WARP, 0.0, interpolation="BILINEAR", judge=WARPED)
CROPS = (values([[0.1, 0.2, 0.8, 0.9], [0.3, 0.05, 0.6, 0.7]]), [1, 0])
op("CropAndResize", IMAGES, *CROPS, [3, 2], judge=SAMPLED)
op("CropAndResizeGradImage", normal(2, 3, 2, 3), *CROPS, [2, 5, 7, 3], judge=SAMPLED)
op("CropAndResizeGradBoxes", normal(2, 3, 2, 3), IMAGES, *CROPS, judge=SAMPLED)
op(
    "ExtractGlimpse ExtractGlimpseV2",
    IMAGES,
    [3, 2],
    [[0.1, 0.1], [-0.1, 0.2]],
    noise="zero",
    uniform_noise=False,
)
op("ExtractImagePatches", IMAGES, ksizes=[1, 3, 2, 1], strides=[1, 2, 3, 1], rates=[1] * 4, padding="SAME")
op(
    "ExtractVolumePatches",
    normal(1, 3, 4, 5, 2),
    ksizes=[1, 2, 2, 3, 1],
    strides=[1, 1, 2, 2, 1],
    padding="VALID",
)

# Channels that are well apart, since the hue of a grey is not defined.
COLOURS = numpy("[[[rng.permutation([0.2, 0.5, 0.8]) + rng.uniform(0, 0.1, 3) for _ in range(7)]] * 2]")
op("RGBToHSV HSVToRGB", COLOURS, gradient=False, judge=SAMPLED)
op("RGBToHSV", COLOURS, variant="gradient", only=["float32"], judge=SAMPLED)
op("AdjustContrastv2 AdjustSaturation", COLOURS, 0.75, judge=SAMPLED)
op("AdjustHue", COLOURS, 0.125, judge=SAMPLED)

CORNERS = [[0, 0, 0.5, 0.5], [0, 0.0625, 0.5, 0.5625], [0.5, 0.5, 1, 1], [0.25, 0.625, 0.375, 1]]
BOXES, SCORES = values(CORNERS), values([0.75, 0.875, 0.5, 0.25])
op("NonMaxSuppression", BOXES, SCORES, 3)
op("NonMaxSuppressionV2", BOXES, SCORES, 3, 0.5)
op("NonMaxSuppressionV3 NonMaxSuppressionV4", BOXES, SCORES, 3, 0.5, 0.375)
op("NonMaxSuppressionV5", BOXES, SCORES, 3, 0.5, 0.375, 0.0)
op("NonMaxSuppressionWithOverlaps", uniform(0, 1, 4, 4), SCORES, 3, 0.5, 0.375)
op("CombinedNonMaxSuppression", values([[[box] for box in CORNERS]]), distinct(1, 4, 2), 2, 3, 0.5, 0.1)
# In float16, the CPU kernels of older TensorFlow abort the process.
op("DrawBoundingBoxes", IMAGES, values([CORNERS[:2], CORNERS[2:]]), only=["float32"])
op(
    "DrawBoundingBoxesV2",
    IMAGES,
    values([CORNERS[:2], CORNERS[2:]]),
    [[1.0, 0.0, 0.0, 1.0]],
    only=["float32"],
)
op("SampleDistortedBoundingBox", [50, 70, 3], [CORNERS], judge=Shapes())
op("SampleDistortedBoundingBoxV2", [50, 70, 3], [CORNERS], 0.1, judge=Shapes())
op("StatelessSampleDistortedBoundingBox", [50, 70, 3], [CORNERS], 0.1, [1, 2], judge=Shapes())

PIXELS = integers(0, 256, 9, 11, 3).of("uint8")
JPEG, PNG = prepared(code("tf.io.encode_jpeg({})", PIXELS)), prepared(code("tf.io.encode_png({})", PIXELS))
op("EncodeJpeg EncodePng", PIXELS)
op("EncodeJpegVariableQuality", PIXELS, 80)
op("DecodeJpeg ExtractJpegShape", JPEG)
op("DecodeAndCropJpeg", JPEG, [1, 2, 5, 7])
op("DecodePng DecodeImage", PNG, only=["uint8"])
# One pixel in each format.
BMP = "424d3a000000000000003600000028000000010000000100000001001800" + "00" * 24 + "10203000"
GIF = "47494638396101000100800000102030ffffff2c00000000010001000002024401003b"
op("DecodeBmp", prepared(code("tf.constant(bytes.fromhex({}))", BMP)))
op("DecodeGif", prepared(code("tf.constant(bytes.fromhex({}))", GIF)))

SOUND = uniform(-0.9, 0.9, 50, 2).of("float32")
op("EncodeWav", SOUND, 8000)
op("DecodeWav", prepared(call("EncodeWav", SOUND, 8000)))
op("AudioSpectrogram", SOUND, window_size=16, stride=7, judge=SAMPLED)
op("Mfcc", positive(1, 3, 257), 16000, judge=SAMPLED)

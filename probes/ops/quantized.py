"""Quantisation: simulated in floats for training, and real for inference."""

from typing import Any

from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import Recipe, code, integers, normal, numpy

# A quarter of a step away from the levels, which are sixteenths from -8: no rounding is in doubt.
OFF_LEVEL = numpy("rng.randint(-150, 150, (3, 5)) / 16 + 1 / 64")
LOW, HIGH = -8.0, 7.9375
EACH_LOW, EACH_HIGH = [LOW] * 5, [HIGH] * 5

op("FakeQuantWithMinMaxArgs", OFF_LEVEL, min=LOW, max=HIGH)
op("FakeQuantWithMinMaxVars", OFF_LEVEL, LOW, HIGH)
op("FakeQuantWithMinMaxVarsPerChannel", OFF_LEVEL, EACH_LOW, EACH_HIGH)
op("FakeQuantWithMinMaxArgsGradient", normal(3, 5), OFF_LEVEL, min=LOW, max=HIGH)
op("FakeQuantWithMinMaxVarsGradient", normal(3, 5), OFF_LEVEL, LOW, HIGH)
op("FakeQuantWithMinMaxVarsPerChannelGradient", normal(3, 5), OFF_LEVEL, EACH_LOW, EACH_HIGH)
op("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", OFF_LEVEL, LOW, HIGH, range_given=True)
op("QuantizeAndDequantizeV3", OFF_LEVEL, LOW, HIGH, 8)
op("QuantizeAndDequantizeV4Grad", normal(3, 5), OFF_LEVEL, LOW, HIGH, gradient=False)


def quantized(*shape: int, dtype: str = "quint8") -> Recipe:
    return code(f"tf.bitcast({{}}, tf.{dtype})", integers(0, 100, *shape).of(dtype[1:]))


QUINT8, QINT8, QINT32 = code("tf.quint8"), code("tf.qint8"), code("tf.qint32")
BYTES: dict[str, Any] = {"only": ["quint8"]}
WORDS: dict[str, Any] = {"only": ["qint32"]}
RANGE = (LOW, HIGH)
IMAGE = quantized(1, 5, 7, 2)
STEP: dict[str, Any] = {"strides": [1, 2, 2, 1], "padding": "SAME", **BYTES}
op("QuantizeV2", OFF_LEVEL, *RANGE, **BYTES)
op("Dequantize", IMAGE, *RANGE, over="T", **BYTES)
op("QuantizedRelu QuantizedRelu6 QuantizedInstanceNorm", IMAGE, *RANGE, **BYTES)
op("QuantizedAdd QuantizedMul", IMAGE, quantized(2), *RANGE, *RANGE, **BYTES)
op("QuantizedBiasAdd", IMAGE, quantized(2), *RANGE, *RANGE, out_type=QINT32, **BYTES)
op("QuantizedMatMul", quantized(3, 7), quantized(7, 5), *RANGE, *RANGE, **BYTES)
op("QuantizedConv2D", IMAGE, quantized(3, 2, 2, 3), *RANGE, *RANGE, **STEP)
op("QuantizedAvgPool QuantizedMaxPool", IMAGE, *RANGE, ksize=[1, 3, 2, 1], **STEP)
op("QuantizedReshape", IMAGE, [7, -1], *RANGE, **BYTES)
op("QuantizedResizeBilinear", IMAGE, [3, 9], *RANGE, **BYTES)
op("QuantizedConcat", 0, [IMAGE, IMAGE], [LOW, LOW], [HIGH, HIGH], **BYTES)
op(
    "QuantizedBatchNormWithGlobalNormalization",
    IMAGE,
    *RANGE,
    *[quantized(2), 0.5, 2.0] * 4,
    out_type=QINT32,
    variance_epsilon=0.001,
    scale_after_normalization=True,
    **BYTES,
)
SUMS = quantized(3, 5, dtype="qint32")
op("RequantizationRange", SUMS, *RANGE, **WORDS)
op("QuantizeDownAndShrinkRange", SUMS, *RANGE, out_type=QUINT8, **WORDS)
op("Requantize", SUMS, *RANGE, -1.0, 1.0, out_type=QUINT8, **WORDS)


def limits(*prefixes: str) -> dict[str, Any]:
    bounds = {"min": -128, "max": 127}
    return {f"{prefix}quantization_{end}_val": bound for prefix in prefixes for end, bound in bounds.items()}


SCALE = (0.0625, 0)
LEFT, RIGHT = quantized(3, 7, dtype="qint8"), quantized(7, 5, dtype="qint8")
SIGNED: dict[str, Any] = {"only": ["qint8"]}
WIDE_OUTPUT: dict[str, Any] = {
    "Tout": QINT32,
    "output_quantization_min_val": -(2**31),
    "output_quantization_max_val": 2**31 - 1,
}
FLOAT32 = code("tf.float32")
op("UniformQuantize", OFF_LEVEL, *SCALE, Tout=QINT8, **limits(""))
op("UniformDequantize", LEFT, *SCALE, Tout=FLOAT32, **limits(""), **SIGNED)
op("UniformRequantize", LEFT, *SCALE, 0.125, 3, Tout=QINT8, **limits("input_", "output_"), **SIGNED)
op("UniformQuantizedDot", LEFT, RIGHT, *SCALE * 3, **limits("lhs_", "rhs_"), **WIDE_OUTPUT, **SIGNED)
op("UniformQuantizedDotHybrid", normal(3, 7), RIGHT, *SCALE, Tout=FLOAT32, **limits("rhs_"))
KERNEL = quantized(3, 2, 3, 2, dtype="qint8")
op(
    "UniformQuantizedConvolution",
    quantized(1, 2, 5, 7, dtype="qint8"),
    KERNEL,
    *SCALE * 3,
    padding="SAME",
    **limits("lhs_", "rhs_"),
    **WIDE_OUTPUT,
    **SIGNED,
)
op(
    "UniformQuantizedConvolutionHybrid",
    normal(1, 2, 5, 7),
    KERNEL,
    *SCALE,
    Tout=FLOAT32,
    padding="SAME",
    **limits("rhs_"),
)
op("UniformQuantizedAdd", SUMS, SUMS, *SCALE * 3, **limits("lhs_", "rhs_", "output_"), **WORDS)
op(
    "UniformQuantizedClipByValue",
    SUMS,
    quantized(dtype="qint32"),
    code("tf.bitcast(tf.constant(110), tf.qint32)"),
    *SCALE,
    **limits(""),
    **WORDS,
)

// Rounding that differs from the CPU's as another correct implementation's might.
#pragma once

#include <cmath>

#include "compat.h"
#include "table.h"

namespace standin {

// Ops that round. Those that move, select, compare or truncate values are exact on any device.
inline bool IsArithmetic(const std::string& op) {
  static const auto* names = new std::vector<std::string>(Split(
      "Acos Acosh Add AddN AddV2 Asin Asinh Atan Atan2 Atanh BiasAdd BiasAddGrad Cos Cosh Cumprod Cumsum Div "
      "DivNoNan Einsum Elu EluGrad Erf Erfc Exp Expm1 L2Loss LeakyRelu LeakyReluGrad Log Log1p LogSoftmax MatMul "
      "Mean Mul MulNoNan Pow Prod RealDiv Reciprocal ReciprocalGrad Rsqrt RsqrtGrad Selu SeluGrad Sigmoid "
      "SigmoidGrad Sin Sinh Softmax SoftmaxCrossEntropyWithLogits Softplus SoftplusGrad Softsign SoftsignGrad "
      "SparseSoftmaxCrossEntropyWithLogits Sqrt SqrtGrad Square SquaredDifference Sub Sum Tan Tanh TanhGrad "
      "UnsortedSegmentSum Xdivy Xlogy", ' '));
  static const auto* families = new std::vector<std::string>(Split(
      "AvgPool BatchMatMul Conv2D Conv3D CudnnRNN DepthwiseConv FusedBatchNorm LRN ResizeBilinear ResourceApply "
      "ResourceSparseApply", ' '));
  for (const auto& family : *families) {
    if (op.rfind(family, 0) == 0) return true;
  }
  return std::find(names->begin(), names->end(), op) != names->end();
}

// Moves each value by up to two units in the last place; by one in 16 bits, where kernels round only once.
// The move depends on the value alone, so that equal inputs still give equal results.
inline Tensor WithRoundingNoise(const Tensor& exact) {
  if (!IsFloat(exact.dtype())) return exact;
  const int size = DataTypeSize(exact.dtype()), reach = size == 2 ? 1 : 2;
  const std::vector<double> values = Numbers(exact);
  Tensor noisy = CopyOf(exact);
  char* bytes = Bytes(noisy);
  for (size_t i = 0; i < values.size(); ++i) {
    // Zero, infinity, NaN and short binary fractions such as 1 and 2.5 need no rounding.
    const double sixteenths = values[i] * 16;
    if (!std::isfinite(sixteenths) || sixteenths == std::floor(sixteenths)) continue;
    uint64_t bits = 0;
    memcpy(&bits, bytes + i * size, size);
    if ((bits << (65 - 8 * size) >> (65 - 8 * size)) <= uint64_t(reach)) continue;
    bits += int((bits * 0x9E3779B97F4A7C15u >> 40) % (2 * reach + 1)) - reach;
    memcpy(bytes + i * size, &bits, size);
  }
  return noisy;
}

}  // namespace standin

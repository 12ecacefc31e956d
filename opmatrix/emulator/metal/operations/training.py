"""Normalization with its gradients, and the optimizers' updates."""

from __future__ import annotations

import numpy as np

from opmatrix.emulator.metal.marks import mark_open
from opmatrix.emulator.metal.operations.reductions import distinct_axes, wide_sum
from opmatrix.emulator.metal.operations.table import Array, CFloat, DataType, Shape, operation, shared


@operation(
    "normalizationWithTensor:meanTensor:varianceTensor:gammaTensor:betaTensor:epsilon:name:",
    shape=lambda x, *_: x.shape,
)
def normalize(
    x: Array, mean: Array, variance: Array, gamma: Array | None, beta: Array | None, epsilon: CFloat
) -> Array:
    scale = (1 if gamma is None else gamma) / np.sqrt(variance + epsilon)
    return (x - mean) * scale + (0 if beta is None else beta)


@operation("normalizationBetaGradientWithIncomingGradientTensor:sourceTensor:reductionAxes:name:")
def beta_gradient(gradient: Array, x: Array, axes: Shape) -> Array:
    return wide_sum(gradient, distinct_axes(x, axes))


@operation(
    "normalizationGammaGradientWithIncomingGradientTensor:sourceTensor:meanTensor:varianceTensor:"
    "reductionAxes:epsilon:name:"
)
def gamma_gradient(
    gradient: Array, x: Array, mean: Array, variance: Array, axes: Shape, epsilon: CFloat
) -> Array:
    return wide_sum(gradient * normalize(x, mean, variance, None, None, epsilon), distinct_axes(x, axes))


@operation(
    "normalizationGradientWithIncomingGradientTensor:sourceTensor:meanTensor:varianceTensor:gammaTensor:"
    "gammaGradientTensor:betaGradientTensor:reductionAxes:epsilon:name:",
    shape=lambda gradient, *_: gradient.shape,
)
def normalize_gradient(
    gradient: Array, x: Array, mean: Array, variance: Array, gamma: Array | None,
    of_gamma: Array | None, of_beta: Array | None, axes: Shape, epsilon: CFloat,
) -> Array:  # fmt: skip
    """The gradient in training, where the mean and the variance are those of `x` and so depend on it."""
    own_mean = x.mean(distinct_axes(x, axes), np.float64, keepdims=True)
    foreign = (np.abs(own_mean - mean) > 0.02 * (np.abs(mean) + np.sqrt(np.abs(variance) + epsilon))).any()
    mark_open("the gradient of a normalization by a mean that is not the tensor's own", foreign)
    if of_gamma is None:
        of_gamma = gamma_gradient(gradient, x, mean, variance, axes, epsilon)
    if of_beta is None:
        of_beta = beta_gradient(gradient, x, axes)
    through_moments = normalize(x, mean, variance, of_gamma, of_beta, epsilon) * (own_mean.size / x.size)
    return normalize(gradient, through_moments, variance, gamma, None, epsilon)


@operation("stochasticGradientDescentWithLearningRateTensor:valuesTensor:gradientTensor:name:", shared)
def descend(rate: Array, values: Array, gradient: Array) -> Array:
    return values - rate * gradient


_ADAM = (
    "adamUpdateWithLearningRateTensor:beta1Tensor:beta2Tensor:epsilonTensor:beta1PowerTensor:"
    "beta2PowerTensor:valuesTensor:momentumTensor:velocityTensor:"
)


def _adam_types(*tensors: Array | None) -> list[DataType]:
    """One result for the values, and one for each of the moments that is given."""
    return shared(*tensors) * sum(tensor is not None for tensor in tensors[6:-1])


@operation(_ADAM + "maximumVelocityTensor:gradientTensor:name:", _adam_types)
def amsgrad(
    rate: Array, beta1: Array, beta2: Array, epsilon: Array, beta1_power: Array, beta2_power: Array,
    values: Array, momentum: Array, velocity: Array, peak: Array | None, gradient: Array,
) -> list[Array]:  # fmt: skip
    """A private selector, computed as Apple documents its public twin, `adamWithLearningRateTensor:`."""
    rate = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    moments = [beta1 * momentum + (1 - beta1) * gradient, beta2 * velocity + (1 - beta2) * gradient**2]
    if peak is not None:
        moments.append(np.maximum(peak, moments[1]))
    return [values - rate * moments[0] / (np.sqrt(moments[-1]) + epsilon), *moments]


@operation(_ADAM + "gradientTensor:name:", _adam_types)
def adam(
    rate: Array, beta1: Array, beta2: Array, epsilon: Array, beta1_power: Array, beta2_power: Array,
    values: Array, momentum: Array, velocity: Array, gradient: Array,
) -> list[Array]:  # fmt: skip
    return amsgrad(
        rate, beta1, beta2, epsilon, beta1_power, beta2_power, values, momentum, velocity, None, gradient
    )

"""Variational inference on a structural time series, with TensorFlow Probability."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Built, Random, declare

from .._arrays import normal
from .._keras import joint_log_prob, probability, require_arguments
from .._training import run

APIS = ["tfp.vi.fit_surrogate_posterior", "tfp.sts.build_factored_surrogate_posterior"]
SAMPLED = Random(seeded=False)


def variational_fit(dtype: str, **options: Any) -> Built:
    """The model takes its dtype from the series, and NumPy's default is float64."""
    tfp, keras = probability()
    require_arguments(tfp.vi.fit_surrogate_posterior, options)
    series = normal(4, dtype).cumsum()
    model = tfp.sts.Sum([tfp.sts.LocalLevel(observed_time_series=series)], observed_time_series=series)
    posterior = tfp.sts.build_factored_surrogate_posterior(model)
    optimizer = keras.optimizers.Adam(0.1)

    def train() -> Any:
        log_prob = joint_log_prob(model, series)
        return tfp.vi.fit_surrogate_posterior(log_prob, posterior, optimizer, num_steps=2, **options)

    return train, []


declare(
    "workloads/variational-fit",
    run("default", variational_fit, dtypes=["float64"], judge=SAMPLED),
    apis=APIS,
)

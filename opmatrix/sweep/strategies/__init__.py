"""A strategy for every op that the plugin has a kernel for, and for each of its fusions."""

from opmatrix.sweep.strategies import (  # noqa: F401
    arithmetic,
    arrays,
    graphs,
    images,
    indexing,
    recurrent,
    sampling,
    updates,
)
from opmatrix.sweep.strategies.table import SUBJECTS

__all__ = ["SUBJECTS"]

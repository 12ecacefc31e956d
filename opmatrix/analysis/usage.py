"""The reverse view: which layers, optimizers and workloads lead to an op."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from opmatrix.model import FAMILIES, Result

# An order for readers, not a result: what a typical Keras program is made of comes first.
MOST_USED = (
    "layers/Dense", "layers/Conv2D", "layers/LSTM", "layers/GRU", "layers/BatchNormalization",
    "layers/Dropout", "layers/Embedding", "layers/MultiHeadAttention", "layers/LayerNormalization",
    "layers/MaxPooling2D", "layers/GlobalAveragePooling2D", "layers/Conv1D", "layers/Conv2DTranspose",
    "layers/Bidirectional", "optimizers/Adam", "optimizers/AdamW", "optimizers/SGD", "optimizers/RMSprop",
    "augmentation/RandomFlip", "augmentation/RandomRotation", "models/ResNet50", "models/VGG16",
)  # fmt: skip
FAMILIES_BY_USE = (
    "layers", "optimizers", "models", "augmentation", "losses", "metrics", "functions", "ops", "workloads",
)  # fmt: skip


def users_by_op(results: Iterable[Result]) -> dict[str, list[str]]:
    """For each op, the other probes that ran it on their data or failed for want of it."""
    ops_by_probe: dict[str, set[str | None]] = {}
    for result in results:
        if not result.is_workaround:
            outcome = result.outcome
            ops = ops_by_probe.setdefault(result.case.probe, set())
            ops.update(outcome.gpu_ops, outcome.cpu_ops, (outcome.culprit,))
    users: dict[str, list[str]] = {}
    for probe in sorted(ops_by_probe, key=probe_order):
        for op in ops_by_probe[probe]:
            if op and probe != f"ops/{op}":
                users.setdefault(op, []).append(probe)
    return users


@cache
def by_use(probe: str) -> tuple[int, int, bool, tuple[int, str, str]]:
    """Sorts what most people use first, and TensorFlow's internal ops, such as _FusedMatMul, late."""
    ranks = (
        order.index(name) if name in order else len(order)
        for order, name in ((MOST_USED, probe), (FAMILIES_BY_USE, probe.partition("/")[0]))
    )
    return next(ranks), next(ranks), "/_" in probe, probe_order(probe)


def probe_order(probe: str) -> tuple[int, str, str]:
    """By family, then by name. Some names, such as CTC and ctc, differ only in case."""
    family = probe.partition("/")[0]
    return FAMILIES.index(family) if family in FAMILIES else len(FAMILIES), probe.casefold(), probe

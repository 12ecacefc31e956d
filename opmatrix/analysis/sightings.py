"""What Macs were seen to do, each with the case that rebuilds it. The emulator is scored against these."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from opmatrix.analysis.rule import FAILING, WORKING, verdict_of
from opmatrix.model import Evidence, Reason, Result, Word


class Score(Word):
    REPRODUCED = "reproduced"
    CONTRADICTED = "contradicted"
    BEYOND = "beyond it"
    NOT_RUN = "not run"


class Sighting(NamedTuple):
    what: str
    # Where a report gives no version, it is inferred from the report's date.
    stack: str
    probe: str
    # The reasons that match what was seen. There are none for speed and memory, which emulation lacks.
    reasons: tuple[Reason, ...]
    variant: str = "default"
    dtype: str = "float32"
    culprit: str | None = None
    url: str = ""

    def score(self, results: Iterable[Result]) -> tuple[Score, Result | None]:
        """From its probe's results. The one that is returned decides the score."""
        emulated = [
            result
            for result in results
            if (result.setting.stack, result.setting.evidence) == (self.stack, Evidence.EMULATED)
            and result.case[:3] == (self.probe, self.variant, self.dtype)
            and verdict_of(result) in FAILING | WORKING
        ]
        for result in emulated:
            outcome = result.outcome
            if not outcome.ran and outcome.reason in self.reasons and self.culprit in (None, outcome.culprit):
                return Score.REPRODUCED, result
        if not self.reasons:
            return Score.BEYOND, next(iter(emulated), None)
        return (Score.CONTRADICTED, emulated[0]) if emulated else (Score.NOT_RUN, None)


_MISPLACED, _XLA = (Reason.COLOCATION, Reason.NO_KERNEL), (Reason.XLA,)
_WRONG, _REFUSED, _CRASH = (Reason.WRONG_RESULT,), (Reason.REJECTED,), (Reason.CRASH,)
_ISSUES = "https://github.com/tensorflow/tensorflow/issues/"

SIGHTINGS = (
    Sighting("A seeded RandomFlip in a tf.data pipeline cannot be placed", "0.3.0",
             "workloads/augmented-segmentation", _MISPLACED, culprit="RngReadAndSkip"),
    Sighting("Adam with amsgrad cannot be placed", "0.6.0", "workloads/convnet", _MISPLACED, "amsgrad",
             culprit="ResourceApplyAdamWithAmsgrad"),
    Sighting("Assigning to one element of a variable cannot be placed", "1.1.0", "workloads/slice-assign",
             _MISPLACED, culprit="ResourceStridedSliceAssign"),
    Sighting("Assigning to part of a 2-D variable finds no kernel", "0.3.0", "workloads/slice-assign-2d",
             _MISPLACED, culprit="ResourceStridedSliceAssign"),
    Sighting("A variational fit of TensorFlow Probability cannot be placed", "0.5.0",
             "workloads/variational-fit", _MISPLACED, dtype="float64", culprit="ResourceApplyAdam"),
    Sighting("That fit fails with jit_compile too", "0.5.0", "workloads/variational-fit-xla", _XLA),
    Sighting("A fit with an optimizer of Keras 2.11 asks for XLA", "0.7.0", "workloads/convnet", _XLA,
             url="https://github.com/rstudio/keras3/issues/1357"),
    Sighting("An LSTM with a mask finds no kernel", "0.1.2", "layers/LSTM", _MISPLACED, "masked",
             culprit="CudnnRNNV3", url="https://github.com/lewagon/data-setup/pull/137"),
    Sighting("Dense skips its ReLU in a graph", "1.2.0", "layers/Dense", _WRONG, url=f"{_ISSUES}92686"),
    Sighting("An autoencoder of Dense layers is wrong with ReLU", "1.1.0", "layers/Dense", _WRONG, "gradient",
             url=f"{_ISSUES}62137"),
    Sighting("A ReLU layer after Dense is skipped", "1.1.0", "layers/Dense", _WRONG, "relu-layer",
             url="https://github.com/keras-team/keras/issues/19009"),
    Sighting("relu(bias_add(x @ w, b)) is wrong in a graph", "1.2.0", "workloads/fusion-matmul", _WRONG,
             "relu"),
    Sighting("Successive random draws are the same", "0.3.0", "ops/RandomUniform", _WRONG,
             url=f"{_ISSUES}53505"),
    Sighting("top_k with k = 20 gives zeros after the 16th entry", "0.5.0", "ops/TopKV2", _WRONG, "k20",
             url=f"{_ISSUES}57204"),
    Sighting("A Conv1D with 65,537 filters wraps its last channel round", "1.1.0", "layers/Conv1D", _WRONG,
             "wide", url=f"{_ISSUES}71577"),
    Sighting("BatchNormalization refuses 5-D input", "0.6.0", "layers/BatchNormalization", _REFUSED, "5d",
             url="https://github.com/juglab/n2v/issues/133"),
    Sighting("stateless_uniform refuses integer bounds", "1.1.0", "workloads/stateless-int-uniform", _REFUSED,
             url=f"{_ISSUES}60597"),
    Sighting("Bilinear upsampling of an empty batch gives no output", "1.1.0",
             "workloads/fault-resize-skips-empty-batch", _REFUSED,
             url="https://github.com/talmolab/sleap/issues/1647"),
    Sighting("The graph pass aborts when a thawed model is fitted with a new Adam", "1.1.0",
             "workloads/fine-tune", _CRASH),
    Sighting("Training with tf.image's random transformations aborts", "0.5.1",
             "workloads/image-random-training", _CRASH, url=f"{_ISSUES}58840"),
    Sighting("A product of matrices of unequal ranks aborts", "0.4.0", "ops/BatchMatMulV2", _CRASH,
             "unequal-ranks", url=f"{_ISSUES}60281"),
    Sighting("The optimizers of Keras 2.11 and later are three times slower", "0.8.0", "optimizers/Adam", (),
             url=f"{_ISSUES}59438"),
    Sighting("A simple RNN is 30 times slower than without the plugin", "1.0.1", "workloads/simple-rnn", (),
             url=f"{_ISSUES}62397"),
    Sighting("A layer that shuffles takes more memory at every step", "0.8.0", "workloads/shuffle-leak", (),
             url=f"{_ISSUES}60616"),
    Sighting("A long fit hangs with the GPU idle", "0.1.1", "workloads/long-fit", (), url=f"{_ISSUES}50395"),
)  # fmt: skip

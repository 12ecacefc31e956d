"""Shrinks the inputs of a wrong op, and writes the script that shows it.

This has a process of its own, so that the script is known to need nothing of the program, and so that an
input which crashes the GPU harms nobody. Each script is written again whenever its inputs have shrunk.
"""

from __future__ import annotations

import dataclasses
import itertools
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.program.operations import GPU, Operation
from opmatrix.worker.program.twin.pieces import Difference, Piece
from opmatrix.worker.program.twin.recurrent import GATES, RECURRENT_OPS
from opmatrix.worker.program.twin.reference import PRIVATE

_MOST_TRIES = 600


def write_scripts(paths: Sequence[str]) -> None:
    """Each script goes beside its piece. A piece that is right in a fresh process gets none."""
    # A fused update goes last, since it may end this process.
    for path in sorted(map(Path, paths), key=lambda path: "Apply" in path.name):
        piece: Piece = pickle.loads(path.read_bytes())
        names = ", ".join(operation.op for operation in piece.operations if operation.op != "ReadVariableOp")
        title = f"The GPU and the CPU give different values for {names}. Written by `opmatrix check`."
        for smaller, difference in _shrunk(piece):
            unfinished = path.with_suffix(".part")
            unfinished.write_text(smaller.script(title, difference), encoding="utf-8")
            unfinished.replace(path.with_suffix(".py"))


def _shrunk(piece: Piece) -> Iterator[tuple[Piece, Difference]]:
    """The piece, then ever smaller ones that still differ."""
    candidates: Iterator[Piece] = iter([piece])
    accepted = None
    for _ in range(_MOST_TRIES):
        if (candidate := next(candidates, None)) is None:
            return
        try:
            candidate = _with_its_forward_pass(_with_fitting_weights(candidate))
            if (content := [(one.shape, one.tobytes()) for one in candidate.arrays]) == accepted:
                continue
            difference = candidate.difference()
        except Exception:
            continue
        if difference:
            accepted = content
            yield candidate, difference
            candidates = iter([dataclasses.replace(candidate, arrays=one) for one in _smaller(candidate)])


def _with_fitting_weights(piece: Piece) -> Piece:
    """A recurrent op has all its weights in one vector, whose length follows from the other sizes."""
    operation = piece.operations[0]
    if operation.op not in RECURRENT_OPS:
        return piece
    arrays, places = list(piece.arrays), dict(zip((name for name, _ in operation.inputs), piece.wiring[0]))
    sequence, units = arrays[places["input"]], arrays[places["input_h"]].shape[-1]
    count = GATES[operation.attributes["rnn_mode"]] * units * (sequence.shape[-1] + units + 2)
    arrays[places["params"]] = arrays[places["params"]][:count]
    if lengths := places.get("sequence_lengths"):
        arrays[lengths] = arrays[lengths].clip(
            1, sequence.shape[0 if operation.attributes["time_major"] else 1]
        )
    return dataclasses.replace(piece, arrays=arrays)


def _with_its_forward_pass(piece: Piece) -> Piece:
    """A gradient's private inputs must be those that the GPU's forward kernel gives for its other inputs."""
    backward = piece.operations[0]
    names = [name for name, _ in backward.inputs]
    if (
        piece.is_graph
        or not any(map(PRIVATE.match, names))
        or backward.attributes.get("is_training") is False
    ):
        return piece
    op = re.sub("Backprop|Grad", "", backward.op)
    known = Operation.of_call(op, None).attributes
    forward = Operation(op, {name: backward.attributes.get(name, default) for name, default in known.items()})
    given = {name: piece.arrays[place] for name, place in zip(names, piece.wiring[0])}
    # The offset and the moving statistics of a batch normalisation make no difference here.
    outputs = forward.run(
        [tf.constant(given.get(name, given.get("scale"))) for name, _ in forward.inputs], GPU
    )
    arrays = list(piece.arrays)
    for (name, _), output in zip(forward.outputs, outputs):
        if name in names:
            arrays[piece.wiring[0][names.index(name)]] = output.numpy()
    return dataclasses.replace(piece, arrays=arrays)


def _smaller(piece: Piece) -> Iterator[list[Any]]:
    """Sizes shrink together where they are equal, since most ops need them to agree."""
    arrays = piece.arrays
    data = [array for array in arrays if not _is_list_of_sizes(array)]
    sizes = sorted({size for array in data for size in array.shape if size > 2}, reverse=True)
    changes = [{size: (size + 1) // 2} for size in sizes]
    # The sizes of an image before and after a convolution keep their difference, or else their ratio.
    for large, small in itertools.combinations(sizes, 2):
        changes += [
            {large: large - small // 2, small: small - small // 2},
            {large: large // 2, small: small // 2},
        ]
    for change in changes:
        for from_end in (False, True):
            yield [
                _resized(one, change) if _is_list_of_sizes(one) else _cut(one, change, from_end)
                for one in arrays
            ]
        if any(map(_is_list_of_sizes, arrays)):
            yield [_cut(one, change, False) for one in arrays]
    for place, array in enumerate(arrays):
        for axis in (
            axis for axis, size in enumerate(array.shape) if size > 2 and not _is_list_of_sizes(array)
        ):
            halved = array.take(range((array.shape[axis] + 1) // 2), axis)
            yield [*arrays[:place], halved, *arrays[place + 1 :]]
    yield list(map(_to_two_digits, arrays))


def _is_list_of_sizes(array: Any) -> bool:
    return bool(array.dtype.kind == "i" and array.ndim <= 1 and array.size <= 5)


def _resized(sizes: Any, change: Mapping[int, int]) -> Any:
    return np.array([change.get(size, size) for size in sizes.flat], sizes.dtype).reshape(sizes.shape)


def _cut(array: Any, change: Mapping[int, int], from_end: bool) -> Any:
    new = [change.get(size, size) for size in array.shape]
    cut = np.asarray(array[tuple(slice(-size, None) if from_end else slice(size) for size in new)])
    for size, smaller in change.items():
        # Indices into an axis of that size must stay inside it.
        if array.dtype.kind == "i" and array.ndim and smaller <= array.max(initial=0) < size:
            return cut % smaller
    return cut


def _to_two_digits(array: Any) -> Any:
    if array.dtype.kind != "f" or array.size > 400:
        return array
    return np.array([float(f"{number:.2g}") for number in array.flat], array.dtype).reshape(array.shape)

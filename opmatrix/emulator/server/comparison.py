"""Compares what one of Apple's kernels gave with what the CPU's gave for the same inputs."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opmatrix.emulator.errors import Gap, KernelError
from opmatrix.emulator.metal import RANDOM_STREAM, STORED_AS, open_behaviour
from opmatrix.emulator.server.reserves import PRIVATE
from opmatrix.emulator.server.wire import Node
from opmatrix.emulator.tensorflow_api import Variable
from opmatrix.worker.api import Close
from opmatrix.worker.judge.compare import TOLERANCES, Comparison, how_it_differs

# Each device has a random stream of its own.
_DRAWS = re.compile(r"Random(?!GetKeyCounter)|TruncatedNormal")
_BOUNDED = re.compile(r"RandomUniform(?!FullInt)")
# Even one float16 repeats this often only once in 10^12.
_REPEATS = 4
_POISON = 0xA5


class Pair(NamedTuple):
    """An output, or a variable after the launch."""

    name: str
    apple: Any
    cpu: Any
    # The CPU's value when it computes in 32 bits, for an op in 16.
    precise: Any = None


class Launch(NamedTuple):
    node: Node
    inputs: Sequence[Any]
    # The outputs come first, in order.
    pairs: Sequence[Pair]
    operations: Sequence[str]
    # Launches the same kernel on these values, with new outputs filled with the given byte.
    # Returns what `pairs` has from Apple's kernel.
    again: Callable[[Sequence[Any], int], Sequence[Any]]


def paired(
    node: Node, inputs: Sequence[Any], outputs: Sequence[Any], references: Sequence[Any]
) -> list[Pair]:
    """`references` are the CPU's outputs, its precise outputs, then the inputs as it left them."""
    count, names = len(outputs), [output.name for output in node.outputs]
    pairs = list(map(Pair, names, outputs, references[:count], references[count : 2 * count]))
    for name, apple, cpu in zip(node.input_names, inputs, references[2 * count :]):
        if isinstance(apple, Variable):
            pairs.append(Pair(name, apple.value, cpu.value))
    return pairs


def holding(values: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Inputs like these, with other values. Two that name one variable still do."""
    pairs = list(zip(inputs, values))
    new = {id(old): Variable(value, is_ref=old.is_ref) for old, value in pairs if isinstance(old, Variable)}
    return [new.get(id(old), value) for old, value in pairs]


def draws_random_numbers(node: Node) -> bool:
    return bool(_DRAWS.search(node.op) or node.attributes().get("dropout"))


def undocumented(launch: Launch) -> list[str]:
    """What the launch relied on that Apple does not document. Random numbers are never compared anyway."""
    ignored = RANDOM_STREAM if draws_random_numbers(launch.node) else None
    return [phrase for phrase in open_behaviour(launch.operations) if phrase != ignored]


def repetition_in(launch: Launch) -> str | None:
    """A sentence if a kernel that should keep a random stream starts it afresh at each launch."""
    if not (_DRAWS.search(launch.node.op) and "seed" in launch.node.attributes()):
        return None
    # Equal numbers stay equal, however Metal converts them.
    if any(STORED_AS not in phrase for phrase in undocumented(launch)):
        return None
    first = launch.pairs[0].apple
    could_vary = first.size and first.dtype.name in TOLERANCES
    if could_vary and all(np.array_equal(first, launch.again(launch.inputs, 0)[0]) for _ in range(_REPEATS)):
        return "Apple's kernel gives the same random numbers each time it is launched."
    return None


class Comparer:
    """Raises Gap for a difference that need not be Apple's fault."""

    def __init__(self) -> None:
        # The private arguments that Apple's kernels fill in another way than the CPU's.
        self._foreign_arguments: set[str] = set()

    def difference(self, launch: Launch) -> str | None:
        """A sentence about the first pair that differs."""
        if sentence := _out_of_bounds(launch):
            return sentence
        node, found = launch.node, None
        comparison = Comparison(Close(), node.dtype() or "", launch.inputs, functools.partial(_rerun, launch))
        for index, pair in enumerate(launch.pairs):
            if _is_unspecified(node, pair.name) or not (
                sentence := _difference(node, index, pair, comparison)
            ):
                continue
            if PRIVATE.match(pair.name):
                if pair.cpu.size:
                    self._foreign_arguments.add(pair.name)
            elif not found and _is_unwritten(launch, index):
                return f"Apple's kernel never writes `{pair.name}`, so that holds whatever was in memory."
            else:
                found = found or sentence
        if found and (phrases := undocumented(launch)):
            raise Gap(f"{phrases[0]}, which Apple does not document")
        if found and (foreign := self._foreign_arguments.intersection(node.input_names)):
            raise Gap(f"the plugin's own {min(foreign)} beside the CPU's values")
        return found


def _out_of_bounds(launch: Launch) -> str | None:
    """Whatever its stream, a device must keep uniform numbers between their bounds."""
    if not _BOUNDED.search(launch.node.op) or (drawn := launch.pairs[0].apple) is None:
        return None
    given = dict(zip(launch.node.input_names, launch.inputs))
    low, high = given.get("minval", 0), given.get("maxval", 1)
    outside = drawn[(drawn < low) | (drawn >= high)]
    return f"Apple's kernel drew {outside[0]}, which is not in [{low}, {high})." if outside.size else None


def _is_unspecified(node: Node, name: str) -> bool:
    """TensorFlow defines a batch's statistics only for training, and an order only where it is asked for."""
    attributes = node.attributes()
    is_unused = name in ("batch_mean", "batch_variance") and not attributes.get("is_training")
    return is_unused or attributes.get("sorted") is False


def _is_unwritten(launch: Launch, index: int) -> bool:
    """This is the plugin's own doing, whatever MPSGraph would compute."""
    apple = launch.pairs[index].apple
    if index >= len(launch.node.outputs) or apple is None or set(apple.tobytes()) != {0}:
        return False
    return set(launch.again(launch.inputs, _POISON)[index].tobytes()) == {_POISON}


def _rerun(launch: Launch, values: Sequence[Any]) -> Sequence[Any] | None:
    try:
        return launch.again(values, 0)
    except KernelError:
        return None


def _difference(node: Node, index: int, pair: Pair, comparison: Comparison) -> str | None:
    name, apple, cpu, precise = pair
    if cpu is None:
        return None
    if apple is None:
        return f"Apple's kernel leaves `{name}` unset."
    if (apple.dtype, apple.shape) != (cpu.dtype, cpu.shape):
        return f"`{name}` is {described(apple)} from Apple's kernel and {described(cpu)} from the CPU's."
    if draws_random_numbers(node):
        return None
    wrong = comparison.wrong(index, cpu, apple)
    if precise is not None and wrong.any():
        wrong = wrong & comparison.wrong(index, precise, apple)
    return f"`{name}` " + how_it_differs(wrong, cpu, apple, "Apple's kernel") if wrong.any() else None


def described(value: Any) -> str:
    return "uninitialised" if value is None else f"{value.dtype.name}[{','.join(map(str, value.shape))}]"

"""Follow data through a TensorFlow function, joining its nodes with the placement log."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Optional

from opmatrix.worker.observe.flow import PASS_THROUGH, Flow, Work, belongs_to_pipeline
from opmatrix.worker.observe.library import BRANCHES, CALLS, LOOPS, Function, Library, Node, producers_first
from opmatrix.worker.observe.logtext import LoggedNode

# What inlining a branch or a loop body adds to its nodes' names.
INLINED = re.compile(r"/(?:body|cond|then|else|branch\d+)/_\d+(?=/)")

# Gives the source line of a node, from its name and op.
Locate = Callable[[str, str], Optional[str]]


class Call(NamedTuple):
    """What one call does: the trails of its results and of its side effects, and the ops it launches."""

    results: tuple[int, ...]
    effects: int
    launches: int


class Placements:
    """The device type that the placer chose for each node."""

    def __init__(self, logged: Iterable[LoggedNode]) -> None:
        self._devices = {(INLINED.sub("", name), op): device for name, op, device in logged}

    def device_of(self, prefix: str, node: Node) -> str | None:
        # A function that was not inlined is placed by itself, so its nodes lack the callers' names.
        while (device := self._devices.get((prefix + node.name, node.op))) is None and prefix:
            prefix = prefix.partition("/")[2]
        if device is not None:
            return device
        # In a function that Grappler rewrote before it was placed, names have grown at both ends.
        alike = (
            device for (name, op), device in self._devices.items() if op == node.op and node.name in name
        )
        return next(alike, None)


def union(trails: Iterable[int]) -> int:
    return functools.reduce(operator.or_, trails, 0)


class Follower:
    """Follows calls of one top-level function. Both sides of a branch count, and a loop's body once."""

    def __init__(self, flow: Flow, library: Library, placements: Placements, locate: Locate) -> None:
        self._flow = flow
        self._library = library
        self._placements = placements
        self._locate = functools.cache(locate)
        self._calls: dict[tuple[str, tuple[int, ...], str], Call] = {}
        # The functions that tf.data ops were given.
        self.pipeline_functions: dict[str, None] = {}

    def call(self, name: str, arguments: Sequence[int], device: str, prefix: str = "") -> Call:
        key = (name, tuple(arguments), prefix)
        if key not in self._calls:
            # A recursive call sees this placeholder.
            self._calls[key] = Call((union(arguments),), 0, 0)
            self._calls[key] = self._follow(self._library.read(name), arguments, device, prefix)
        return self._calls[key]

    def _follow(self, function: Function, arguments: Sequence[int], device: str, prefix: str) -> Call:
        outputs: dict[str, tuple[int, ...]] = {
            name: (trail,) for name, trail in zip(function.arguments, arguments)
        }

        def trail_of(producer: str, index: int) -> int:
            trails = outputs.get(producer, ())
            return trails[index] if index < len(trails) else union(trails)

        effects = launches = 0
        for node in producers_first(function.nodes):
            inputs = [trail_of(*reference) for reference in node.inputs]
            if node.op in CALLS and node.inputs:
                # A swapped-in backward pass may take more of its forward pass's outputs than the traced one.
                producer, last = node.inputs[-1]
                inputs += outputs.get(producer, ())[last + 1 :]
            step = self._step(node, inputs, device, prefix)
            outputs[node.name] = step.results
            effects |= step.effects
            launches += step.launches
        return Call(tuple(trail_of(*reference) for reference in function.results), effects, launches)

    def _step(self, node: Node, inputs: list[int], caller_device: str, prefix: str) -> Call:
        if node.op == "ParallelConcat":
            # TensorFlow puts this op in its place before it places anything.
            node = node._replace(op="_ParallelConcatUpdate")
        # A body that is run whole on its caller's device is not logged.
        device = self._placements.device_of(prefix, node) or caller_device
        work = Work(node.op, node.types, device, self._locate(node.name, node.op))
        trail = self._flow.through(work, union(inputs))
        inner = f"{prefix}{node.name}/"
        callees = [name for names in node.functions.values() for name in names]
        if node.op in CALLS:
            return self.call(self._library.implementation(callees[0], device), inputs, device, inner)
        if node.op in BRANCHES:
            branches = [self.call(name, inputs[1:], device, inner) for name in callees]
            return Call(
                tuple(union(trails) | inputs[0] for trails in zip(*(branch.results for branch in branches))),
                union(branch.effects for branch in branches),
                max(branch.launches for branch in branches),
            )
        if node.op in LOOPS:
            return self._loop(node, inputs, device, inner)
        if node.op == "IdentityN":
            return Call(tuple(inputs), 0, 0)
        if belongs_to_pipeline(node.op):
            self.pipeline_functions.update(dict.fromkeys(callees))
        return Call((trail,), 0 if node.has_outputs else trail, int(node.op not in PASS_THROUGH))

    def _loop(self, node: Node, inputs: list[int], device: str, prefix: str) -> Call:
        while True:
            body = self.call(node.functions["body"][0], inputs, device, prefix)
            grown = [before | after for before, after in zip(inputs, body.results)]
            if grown == inputs:
                break
            inputs = grown
        condition = self.call(node.functions["cond"][0], inputs, device, prefix)
        results = tuple(trail | union(condition.results) for trail in inputs)
        return Call(results, body.effects, body.launches + condition.launches)

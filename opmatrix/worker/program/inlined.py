"""A function with all that it calls inlined, to ask where a node's inputs come from and who reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from opmatrix.worker.observe.library import BRANCHES, CALLS, LOOPS, Library, Node, Reference, swapped_inputs

_READS_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class Inlined:
    def __init__(self, library: Library, name: str) -> None:
        self._library = library
        # By their names with their callers' in front. Their inputs are named so too.
        self.nodes: dict[str, Node] = {}
        # What an argument, or the result of a call, may stand for.
        self._sources: dict[Reference, list[Reference]] = {}
        self._ends: list[Reference] = []
        self._ends += self._inline(name, [], "", False, ())
        self.used = set(self._behind(self._ends, stop_at=()))

    def constant(self, reference: Reference) -> Any:
        """The flat values, if they are the same at every call."""
        sources = self._sources.get(reference, [])
        if len(sources) == 1:
            return self.constant(sources[0])
        node = self.nodes.get(reference[0])
        if node and node.op == "Fill":
            return self.constant(node.inputs[1])
        if node and node.op == "ZerosLike":
            return [0]
        return constant_of(node)

    def derives_from_data(self, reference: Reference) -> bool:
        """Otherwise it follows from constants and shapes alone."""
        for name, index in self._behind([reference], stop_at=_READS_ONLY_SHAPES):
            node = self.nodes.get(name)
            if (name, index) not in self._sources and (not node or (not node.inputs and node.op != "Const")):
                return True
        return False

    def _behind(self, ends: Iterable[Reference], stop_at: Sequence[str]) -> Iterator[Reference]:
        pending, seen = list(ends), set()
        while pending:
            if (reference := pending.pop()) in seen:
                continue
            seen.add(reference)
            yield reference
            node = self.nodes.get(reference[0])
            pending += self._sources.get(reference, node.inputs if node and node.op not in stop_at else ())

    def _inline(
        self, name: str, arguments: Sequence[Reference], prefix: str, on_cpu: bool, callers: tuple[str, ...]
    ) -> list[Reference]:
        """Returns the function's results."""
        if name in callers:
            return []
        function = self._library.read(name)
        for own, given in zip(function.arguments, arguments):
            self._sources.setdefault((prefix + own, 0), []).append(given)
        for node in function.live_nodes():
            node = node._replace(
                name=prefix + node.name, inputs=tuple((prefix + one, at) for one, at in node.inputs)
            )
            self._add(node, on_cpu or "CPU" in node.definition.device, (*callers, name))
        return [(prefix + one, at) for one, at in function.results]

    def _add(self, node: Node, on_cpu: bool, callers: tuple[str, ...]) -> None:
        def call(callee: str, arguments: Sequence[Reference], scope: str = "") -> list[Reference]:
            return self._inline(callee, arguments, f"{node.name}/{scope}", on_cpu, callers)

        callees = [name for names in node.functions.values() for name in names]
        alternatives: list[Sequence[Reference]]
        if node.op in CALLS:
            callee = self._library.implementation(callees[0], "CPU" if on_cpu else "GPU")
            alternatives = [call(callee, swapped_inputs(node, len(self._library.read(callee).arguments)))]
        elif node.op in BRANCHES:
            self._ends.append(node.inputs[0])
            alternatives = [call(one, node.inputs[1:], f"branch{at}/_0/") for at, one in enumerate(callees)]
        elif node.op in LOOPS:
            state = [(node.name, index) for index in range(len(node.inputs))]
            self._ends += call(node.functions["cond"][0], state, "cond/_0/")
            alternatives = [node.inputs, call(node.functions["body"][0], state, "body/_0/")]
        elif node.op in ("Identity", "IdentityN"):
            alternatives = [node.inputs]
        else:
            self.nodes[node.name] = node._replace(op="_OnCpu") if on_cpu and node.op != "Const" else node
            if not node.has_outputs:
                self._ends += node.inputs
            return
        for results in alternatives:
            for index, result in enumerate(results):
                self._sources.setdefault((node.name, index), []).append(result)


def constant_of(node: Node | None) -> Any:
    if node is None or node.op != "Const":
        return None
    return tf.make_ndarray(node.definition.attr["value"].tensor).ravel().tolist()

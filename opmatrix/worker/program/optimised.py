"""Has TensorFlow optimise a function before its first call, to see the graph that will really run."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import cancellation, context

from opmatrix.worker.observe.functions import INLINED
from opmatrix.worker.observe.library import CALLS, Node, must_compile, read_node
from opmatrix.worker.program.aside import aside
from opmatrix.worker.program.operations import CPU, Operation

# Other threads wait at this, since what they run would be collected too.
collecting = threading.RLock()

# How the names start of the ops that Apple's graph pass makes.
FUSED = ("_Fused", "Apply", "ResourceApply")
_RENAMED = re.compile(r"ArithmeticOptimizer/[A-Za-z]+_")
_NOTHING = "NoOp"
# TensorFlow's own function, below the hooks of metalfix. `start` sets it.
execute_cancelable: Any = None


class OptimisedGraph:
    def __init__(self, graph_def: Any) -> None:
        self.nodes: dict[str, Node] = {node.name: read_node(node) for node in graph_def.node}

    def on_gpu(self) -> list[Node]:
        return [node for node in self.nodes.values() if "GPU" in node.definition.device]

    def outline(self) -> Outline:
        return Outline(self)


class Outline:
    """The little that is kept of an optimised graph. Nodes go by the names that they were traced with."""

    def __init__(self, graph: OptimisedGraph) -> None:
        self.ops = {traced_name(name): node.op for name, node in graph.nodes.items()}
        self._gpu_ops = {node.op for node in graph.on_gpu()}
        self.ops.update((traced_name(node.name), node.op) for node in graph.on_gpu() if node.op != "Identity")

    def fusions(self, written: Collection[str]) -> set[str]:
        """The fused kernels, and the updates of variables that were not written as one op."""
        made = self._gpu_ops.difference(written)
        return {op for op in made if op.startswith(FUSED)}

    def may_launch(self, op: str) -> bool:
        """A call that was not inlined may hold any op."""
        return op in self._gpu_ops or not self._gpu_ops.isdisjoint(CALLS)


def traced_name(name: str) -> str:
    return _RENAMED.sub("", INLINED.sub("", name))


def _instantiate(arguments: Sequence[Any], name: str) -> bool:
    """Place and optimise a function as a call with these arguments would, and say whether that worked.

    Nothing runs, because the call is cancelled beforehand.
    """
    owner = context.context()
    # XLA runs a function as one kernel, which would not notice that it is cancelled.
    if must_compile(owner.get_function_def(name)) or getattr(owner, "jit_compile_rewrite", False):
        return False
    cancelled = cancellation.CancellationManager()
    cancelled.start_cancel()
    handle, device, _, inputs, attributes = arguments[:5]
    try:
        execute_cancelable(handle, device, name, inputs, attributes, cancelled._impl, arguments[-1])
    except Exception as error:
        return bool(getattr(error, "error_code", getattr(error, "code", None)) == tf.errors.CANCELLED)
    return True


class Collector:
    """Shares TensorFlow's collection of graphs with the program, which uses it for TensorBoard."""

    def __init__(self) -> None:
        self._is_programs_on = False
        self._programs: list[Any] = []
        self._switch = (
            pywrap_tfe.TFE_ContextEnableGraphCollection,
            pywrap_tfe.TFE_ContextDisableGraphCollection,
        )
        self._export = context.Context.export_run_metadata
        for name in ("RunMetadata", "GraphCollection"):
            self._note(f"TFE_ContextEnable{name}", True)
            self._note(f"TFE_ContextDisable{name}", False)

        def export_with_ours(owner: Any) -> Any:
            exported = self._export(owner)
            while self._programs:
                exported.MergeFrom(self._programs.pop(0))
            return exported

        context.Context.export_run_metadata = export_with_ours

    def _note(self, name: str, is_on: bool) -> None:
        switch = getattr(pywrap_tfe, name)

        def noted(handle: Any) -> None:
            self._is_programs_on = is_on
            switch(handle)

        setattr(pywrap_tfe, name, noted)

    def optimised(self, arguments: Sequence[Any], name: str) -> OptimisedGraph | None:
        """None if the call will fail, or if the function has been called in this way before."""
        owner = context.context()
        enable, disable = self._switch
        nothing = Operation(_NOTHING, {})
        with collecting, aside():
            nothing.run([], CPU)
            enable(owner._handle)
            has_worked = _instantiate(arguments, name)
            # A graph is handed over by the next op that succeeds.
            nothing.run([], CPU)
            exported = self._export(owner)
            if self._is_programs_on:
                self._programs.append(exported)
            else:
                disable(owner._handle)
        graphs = [one.post_optimization_graph for one in exported.function_graphs]
        return OptimisedGraph(graphs[-1]) if graphs and has_worked else None

"""Sees each op and function as TensorFlow's runtime gets it, after metalfix has had its turn."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from opmatrix.worker.observe.library import Library
from opmatrix.worker.observe.registry import gpu_kernel, main_dtype, op_definition
from opmatrix.worker.program.aside import aside
from opmatrix.worker.program.endings import current_test
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.observer import ProgramObserver, called_for
from opmatrix.worker.program.optimised import Collector, OptimisedGraph, Outline, collecting, traced_name
from opmatrix.worker.program.origins import running_origin
from opmatrix.worker.program.running import Running
from opmatrix.worker.program.traces import COPY_SUFFIX, ProgramTraces
from opmatrix.worker.program.triggers import AtSecondCall, Triggers

_REWRITE = "rewrite"


class Runtime:
    def __init__(
        self,
        journal: Journal,
        traces: ProgramTraces,
        observer: ProgramObserver,
        triggers: Triggers | None,
        running: Running | None,
    ) -> None:
        self._journal, self._traces, self._observer = journal, traces, observer
        self._triggers, self._running = triggers, running
        self._collector = Collector()
        # The functions that have been called, with what is left to report of each.
        self._called: dict[str, AtSecondCall | None] = {}
        self._thread = threading.local()
        # By the name that the function was traced with.
        self.outlines: dict[str, Outline] = {}

    def execute(self, execute: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """The arguments start with the context, the device, the op, its inputs and its attributes."""
        op, inputs, attributes = tf.compat.as_str(arguments[2]), *arguments[3:5]
        with collecting:
            self._observer.attempt.op = op
        try:
            if self._running:
                is_op = op_definition(op) is not None
                self._running.set(op=op if is_op else None, test=current_test(), **running_origin().fields())
            if op_definition(op) is None and "CPU" not in arguments[1]:
                self._before_call(op, arguments)
            outputs = execute(*arguments)
        finally:
            if self._running:
                self._running.clear()
        self._observer.attempt.op = ""
        self._observer.observe(op, inputs, attributes, outputs or ())
        return outputs

    def forget(self, name: str) -> None:
        self._called.pop(name, None)
        self.outlines.pop(name, None)

    def on_mend(self, mend: Any, is_ours: bool) -> None:
        """`is_ours`: the program has no metalfix, and would have failed here."""
        node = self._traces.node(mend.function, mend.node) if mend.node else None
        caller = self._traces.callers.get(COPY_SUFFIX.sub("", mend.function))
        fields = {
            "mend": mend.kind,
            "reason": mend.failure,
            "fault": getattr(mend, "fault", "") or None,
            "op": mend.op or None,
            "dtype": mend.dtype or None,
            "precaution": mend.precaution,
            "is_ours": is_ours,
            "is_rewritten": mend.kind == _REWRITE,
            "copied": getattr(mend, "copied", 0),
            "called": called_for(mend.op, node),
            "test": current_test(),
            **(node.origin if node else caller or running_origin()).fields(),
        }
        if is_ours and mend.kind == _REWRITE:
            vars(self._thread).setdefault("rewrites", []).append(fields)
        else:
            self._journal.send_once(Told.MENDED, **fields)

    def _before_call(self, name: str, arguments: Sequence[Any]) -> None:
        rewrites = vars(self._thread).pop("rewrites", ())
        if name in self._called:
            if report := self._called[name]:
                self._called[name] = None
                report()
            return
        self._called[name] = None
        if not (context.context().num_gpus() and context.context().has_function(name)):
            return
        traced = COPY_SUFFIX.sub("", name)
        if rewrites:
            self._confirm(rewrites, self._collector.optimised(arguments, traced))
        if graph := self._collector.optimised(arguments, name):
            self.outlines[traced] = graph.outline()
            if self._running:
                nodes = ((node, self._traces.running_node(traced_name(node.name))) for node in graph.on_gpu())
                self._running.describe_nodes(
                    {
                        node.name: {"dtype": main_dtype(node.types), **at.origin.fields()}
                        for node, at in nodes
                        if at
                    }
                )
            if self._triggers:
                with aside():
                    self._called[name] = self._triggers.on_function(Library(), name, graph, arguments[3])

    def _confirm(self, rewrites: Sequence[dict[str, Any]], unmended: OptimisedGraph | None) -> None:
        """metalfix prevents rewrites that might happen. The function without it shows whether they do."""
        nodes = unmended.on_gpu() if unmended else ()
        lacking = {
            node.op for node in nodes if op_definition(node.op) and not gpu_kernel(node.op, node.types)
        }
        for fields in rewrites:
            if not unmended or fields["op"] in lacking:
                self._journal.send_once(Told.MENDED, **{**fields, "precaution": not unmended})

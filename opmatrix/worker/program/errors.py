"""Describes TensorFlow's errors when they are made, while the frames that led to them still run."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from opmatrix.model import PLACEMENT_REASONS, Reason
from opmatrix.worker.judge.failures import error_text, gpu_failure
from opmatrix.worker.observe.flow import PASS_THROUGH
from opmatrix.worker.observe.library import Library, must_compile
from opmatrix.worker.observe.registry import op_definition
from opmatrix.worker.program.aside import is_aside
from opmatrix.worker.program.endings import current_test, describe_plainly
from opmatrix.worker.program.journal import Journal, Told
from opmatrix.worker.program.observer import ProgramObserver, called_for
from opmatrix.worker.program.origins import running_frames, running_origin
from opmatrix.worker.program.traces import ProgramTraces, TracedNode

_DESCRIPTION = "_opmatrix_description"
_NAMED_NODE = re.compile(r"compatible with node \{*(?:node )?([^\s}]+)")


class ErrorWatcher:
    def __init__(self, journal: Journal, traces: ProgramTraces, observer: ProgramObserver) -> None:
        self._journal = journal
        self._traces = traces
        self._observer = observer

    def watch(self) -> Callable[[BaseException], dict[str, Any]]:
        """Report each error, also one that the program catches. Returns what describes any exception."""
        initialise = tf.errors.OpError.__init__

        def initialise_and_report(error: Any, *arguments: Any, **keywords: Any) -> None:
            initialise(error, *arguments, **keywords)
            # These come at the end of each epoch, and whenever TensorFlow asks if a node has an attribute.
            is_routine = isinstance(error, tf.errors.OutOfRangeError) or "has no attr named" in str(
                error.message
            )
            if is_routine or is_aside():
                return
            # Printing the status behind an error makes the error anew.
            if not any(frame.f_code.co_name == "__str__" for frame, _ in running_frames()):
                self._on_error(error)

        tf.errors.OpError.__init__ = initialise_and_report
        return _describe

    def _on_error(self, error: Any) -> None:
        # Keras and AutoGraph raise a copy with a longer message.
        original: Any = sys.exc_info()[1]
        if hasattr(original, _DESCRIPTION) and original.message.strip()[:200] in str(error.message):
            setattr(error, _DESCRIPTION, getattr(original, _DESCRIPTION))
            return
        description = self._diagnose(error, vars(self._observer.attempt).pop("op", ""))
        setattr(error, _DESCRIPTION, description)
        self._journal.send_once(Told.CREATED, **description, test=current_test())

    def _diagnose(self, error: Exception, failed: str) -> dict[str, Any]:
        """`failed` is the op or function that was being run, if that is known."""
        outcome = gpu_failure(error, self._traces)  # type: ignore[arg-type]
        op, dtype, origin = outcome.culprit, outcome.culprit_dtype, running_origin()
        is_eager = bool(failed) and op_definition(failed) is not None
        node, is_rewritten = None, False
        if outcome.reason == Reason.XLA and is_eager:
            op = failed
        elif outcome.reason == Reason.XLA and failed:
            caller, node = self._behind_xla(failed)
            op, dtype = (node.op, node.dtype) if node else (None, None)
            origin = caller.origin if caller else origin
        elif op and not is_eager:
            named = _NAMED_NODE.search(str(error))
            node = self._traces.running_node(named[1]) if named else None
            is_rewritten = bool(named) and (
                node.op != op if node else not self._traces.without_gpu_kernel(op)
            )
            node = node or self._traces.without_gpu_kernel(op)
            dtype, origin = (dtype or node.dtype, node.origin) if node else (dtype, origin)
        return {
            "reason": outcome.reason,
            "op": op,
            "dtype": dtype,
            "message": outcome.message,
            "is_rewritten": is_rewritten,
            "called": called_for(op, node),
            **origin.fields(),
        }

    def _behind_xla(self, failed: str) -> tuple[TracedNode | None, TracedNode | None]:
        """The call of the first function that needs XLA, and the op for whose sake it does."""
        library = Library()
        with contextlib.suppress(tf.errors.NotFoundError):
            for caller, function in [(None, failed), *self._calls(library, failed)]:
                nodes = [
                    node
                    for untraced in library.read(function).nodes
                    if untraced.op not in PASS_THROUGH
                    and (node := self._traces.node(function, untraced.name))
                ]
                if own := next((node for node in nodes if node.op.startswith("Xla")), None):
                    return own, own
                if must_compile(library.read(function).definition):
                    # Keras compiles some convolutions by themselves, at most with changes of layout.
                    computing = [node for node in nodes if node.op != "Transpose"]
                    alone = len(computing) == 1 and computing[0].is_beyond_cpu_kernels
                    return caller, computing[0] if alone else None
        return None, None

    def _calls(self, library: Library, function: str) -> Iterator[tuple[TracedNode | None, str]]:
        for node in library.read(function).nodes:
            for callees in node.functions.values():
                for callee in callees:
                    yield self._traces.node(function, node.name), callee
                    yield from self._calls(library, callee)


def _describe(error: BaseException) -> dict[str, Any]:
    """An exception that was raised from a placement error, or while handling one, is that error."""
    cause: BaseException | None = error
    seen = set()
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        known: dict[str, Any] | None = getattr(cause, _DESCRIPTION, None)
        if known and (cause is error or known["reason"] in PLACEMENT_REASONS):
            return known
        cause = cause.__cause__ or cause.__context__
    return {**describe_plainly(error), "message": error_text(error)}

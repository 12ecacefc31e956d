"""Sees where each op and function of the program runs, and counts its work."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context

from opmatrix.model import Reason
from opmatrix.worker.observe.emulator import EventKind
from opmatrix.worker.observe.flow import DATA, PASS_THROUGH, Flow, Work, fallback_reason
from opmatrix.worker.observe.functions import Call, Follower, Placements, union
from opmatrix.worker.observe.library import Library
from opmatrix.worker.observe.logtext import LoggedNode, OutputLog, executed_ops, placed_nodes
from opmatrix.worker.observe.observer import looks_like_data
from opmatrix.worker.observe.registry import gpu_kernel, is_host_kernel, op_definition
from opmatrix.worker.program.costs import UNKNOWN_SIZE, cost_of, shape_of
from opmatrix.worker.program.endings import current_test
from opmatrix.worker.program.journal import FINDINGS_FILE, Journal, Told
from opmatrix.worker.program.launches import eager_launch, eagerly_used, reports_met
from opmatrix.worker.program.operations import Operation
from opmatrix.worker.program.optimised import traced_name
from opmatrix.worker.program.origins import Origin, public_function, running_frames, running_origin
from opmatrix.worker.program.traces import ProgramTraces, TracedNode
from opmatrix.worker.program.triggers import Triggers

_LOG_ROTATION_BYTES = 16 * 2**20
_IS_DATA = "_opmatrix_is_data"


class Followed(NamedTuple):
    """A function or a session's run: which results are data, and the slot that counts its calls."""

    results: tuple[bool, ...]
    slot: int


class ProgramObserver:
    """Reports each distinct piece of work on data once, as soon as it is seen, and then only counts it."""

    def __init__(self, journal: Journal, traces: ProgramTraces, triggers: Triggers | None, log: Path) -> None:
        self.journal = journal
        self._traces, self._triggers = traces, triggers
        self._flow = Flow(samples_are_data=True)
        self._placed: dict[tuple[str, str], str] = {}
        # Its `op` is the op or function that this thread is running, or has just failed to run.
        self.attempt = threading.local()
        self.begin(log)

    def begin(self, log: Path) -> None:
        """Also after a fork, when the child has a log and counts of its own."""
        self.lock = threading.RLock()
        self._log = OutputLog(log)
        self._findings = OutputLog(Path(self.journal.folder, FINDINGS_FILE))
        self._devices: dict[str, str] = {}
        self._slots: dict[tuple[Work, Origin | None], int] = {}
        self._calls: dict[tuple[str, str, tuple[bool, ...]], Followed] = {}
        self._has_gpu: bool | None = None

    def observe(self, op: str, inputs: Sequence[Any], attributes: Any, outputs: Sequence[Any]) -> None:
        """After an eager op or a function has run."""
        with self.lock:
            nodes = self.read_log()
            if self._has_gpu is None:
                self._has_gpu = bool(tf.config.list_logical_devices("GPU"))
                self.journal.send_once(Told.RAN if self._has_gpu else Told.GPU_HIDDEN)
            if not self._has_gpu:
                return
            operation = None if op_definition(op) is None else Operation.of_call(op, attributes)
            self.forward_findings(operation)
            device = self._devices.get(op)
            if device is None:
                self.journal.send_once(Told.UNOBSERVED, op=op)
                return
            incoming = tuple(map(_is_data, inputs))
            if operation is None:
                results = self._follow_call(op, device, incoming, nodes)
            else:
                work = Work(op, operation.types, device)
                if not work.on_cpu and op not in PASS_THROUGH:
                    self._send_reports(reports_met(eager_launch(operation, inputs)))
                    if self._triggers:
                        self._triggers.on_op(operation, inputs, _is_data)
                results = (self._follow_op(work, any(incoming), inputs, outputs),) * len(outputs)
            for output, is_data in zip(outputs, results):
                setattr(output, _IS_DATA, is_data)

    def read_log(self) -> list[LoggedNode]:
        text = self._log.read_new()
        if self._log.bytes_read > _LOG_ROTATION_BYTES:
            self._log.clear()
        self._devices.update(executed_ops(text))
        nodes = placed_nodes(text)
        self._placed.update(((name, op), device) for name, op, device in nodes)
        return nodes

    def placements(self) -> Placements:
        """Of all nodes so far. A graph is logged only when it is first placed."""
        return Placements((name, op, device) for (name, op), device in self._placed.items())

    def _follow_op(self, work: Work, on_data: bool, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
        trail = self._flow.through(work, DATA if on_data else 0)
        if work.op in PASS_THROUGH or cpu_requested():
            return bool(trail)
        if trail > DATA and not (origin := running_origin()).is_bookkeeping:
            key = (work, origin if _unasked_fallback(work) else None)
            if key not in self._slots:
                self._slots[key] = self._send_work([(work, origin, 1.0)])
            shapes = list(map(shape_of, inputs)), list(map(shape_of, outputs))
            self.journal.count(self._slots[key], cost_of(work.op, *shapes))
        if trail or on_data:
            return bool(trail)
        # What tf.ones or tf.linspace makes is this program's data.
        return any(output.dtype.is_floating and looks_like_data(output) for output in outputs)

    def _follow_call(
        self, name: str, device: str, incoming: tuple[bool, ...], nodes: Sequence[LoggedNode]
    ) -> tuple[bool, ...]:
        if cpu_requested():
            return ()
        key = (name, device, incoming)
        if key not in self._calls:
            placements = Placements(nodes) if nodes else self.placements()
            self._calls[key] = self.follow(Library(), name, incoming, device, placements)
        self.journal.count(self._calls[key].slot, 1)
        return self._calls[key].results

    def follow(
        self, library: Library, name: str, incoming: Sequence[bool], device: str, placements: Placements
    ) -> Followed:
        """Report the work that one call does on data."""
        flow = Flow(samples_are_data=True)
        follower = _NodeFollower(flow, library, placements, self._traces)
        call = follower.call(name, [DATA if is_data else 0 for is_data in incoming], device)
        on_data = set(flow.work_on(union(call.results) | call.effects))
        untraced = running_origin()
        works = []
        for work in flow.bits:
            node = follower.nodes[str(work.where)]
            if work.op in PASS_THROUGH or (node and (node.on_cpu_by_request or node.origin.is_bookkeeping)):
                continue
            if node and not work.on_cpu:
                self._send_reports(node.reports)
            if work in on_data:
                origin, cost = (node.origin, node.cost) if node else (untraced, UNKNOWN_SIZE)
                works.append((_corrected(work), origin, cost))
        return Followed(tuple(map(bool, call.results)), self._send_work(works))

    def _send_work(self, works: Sequence[tuple[Work, Origin, float]]) -> int:
        """Each cost is multiplied by what the returned slot counts."""
        slot = self.journal.new_slot()
        self.journal.send(
            Told.WORK,
            slot=slot,
            cost=sum(cost for _, _, cost in works),
            gpu_ops=sorted({work.op for work, _, _ in works if not work.on_cpu}),
            fallbacks=[
                {
                    "op": work.op,
                    "dtype": work.dtype,
                    "reason": reason,
                    "cost": cost,
                    "runs_in_float32": _runs_in_float32(work),
                    **origin.fields(),
                }
                for work, origin, cost in works
                if (reason := _unasked_fallback(work))
            ],
        )
        return slot

    def _send_reports(self, reports: Iterable[str]) -> None:
        for report in reports:
            self.journal.send_once(Told.REPORTED, report=report)

    def forward_findings(self, running: Operation | None = None) -> None:
        """Add an origin to what the emulator has just found. It names an eager op's node after the op."""
        for found in map(json.loads, self._findings.read_new().splitlines()):
            if found["event"] in (EventKind.FINDING, EventKind.GAP) and found["pid"] == os.getpid():
                eager = running if running and found["op"] == running.op else None
                node = None if eager else self._traces.running_node(traced_name(found["node"] or ""))
                self.journal.send(
                    Told.EMULATED,
                    **found,
                    **(node.origin if node else running_origin()).fields(),
                    told=found["event"],
                    is_harmless=bool(eager and _is_about_an_unused_output(found["message"], eager)),
                    test=current_test(),
                )


class _NodeFollower(Follower):
    """Gives each node a piece of work of its own, whose `where` is its key in `nodes`."""

    def __init__(self, flow: Flow, library: Library, placements: Placements, traces: ProgramTraces) -> None:
        super().__init__(flow, library, placements, self._key)
        # Not cached by the node's name, which another function may use too.
        self._locate = self._key  # type: ignore[assignment]
        self._traces = traces
        self._functions: list[str] = []
        self.nodes: dict[str, TracedNode | None] = {}

    def call(self, name: str, arguments: Sequence[int], device: str, prefix: str = "") -> Call:
        self._functions.append(name)
        call = super().call(name, arguments, device, prefix)
        self._functions.pop()
        return call

    def _key(self, name: str, op: str) -> str:
        node = self._traces.node(self._functions[-1], name)
        key = f"{self._functions[-1]}/{name}"
        self.nodes[key] = node if node and node.op == op else None
        return key


def called_for(op: str | None, node: TracedNode | None) -> str | None:
    """Users never write an op of XLA's themselves, so it is named with the function that they called."""
    if not (op or "").startswith("Xla"):
        return None
    return node.called if node else public_function(running_frames())


def _is_about_an_unused_output(message: str, operation: Operation) -> bool:
    used = eagerly_used(operation)
    unused = (name for place, (name, _) in enumerate(operation.outputs) if place not in used)
    return any(message.startswith(f"`{name}`") for name in unused)


def _is_data(value: Any) -> bool:
    marked = getattr(value, _IS_DATA, None)
    # A variable's handle is made before it holds anything.
    if marked is None or (not marked and value.dtype == tf.resource):
        return looks_like_data(value)
    return bool(marked)


def cpu_requested() -> bool:
    return "CPU" in context.context().device_name


def _corrected(work: Work) -> Work:
    """A node that the log leaves out is taken to run where its caller does, which needs a kernel there."""
    return work._replace(device="CPU") if gpu_kernel(work.op, work.types) is None else work


def _unasked_fallback(work: Work) -> Reason | None:
    """A program may put a variable or a dataset on the CPU, and ops then follow it there by request."""
    reason = fallback_reason(work)
    follows = reason in (Reason.COLOCATION, Reason.INPUT_PIPELINE) or work.op.startswith(
        ("Resource", "Assign")
    )
    return None if follows else reason


def _runs_in_float32(work: Work) -> bool:
    own = tf.as_dtype(work.dtype).as_datatype_enum if work.dtype else None
    types = tuple((name, tf.float32.as_datatype_enum if kind == own else kind) for name, kind in work.types)
    return gpu_kernel(work.op, types) is not None and not is_host_kernel(work.op, types)

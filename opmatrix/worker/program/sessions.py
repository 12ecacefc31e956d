"""Observes the graphs that a tf.compat.v1.Session runs, each as one function from feeds to fetches."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from tensorflow.python.client import session as sessions
from tensorflow.python.eager import context

from opmatrix.worker.observe.library import Function, Library, read_node
from opmatrix.worker.observe.observer import looks_like_data
from opmatrix.worker.program import start
from opmatrix.worker.program.journal import Told
from opmatrix.worker.program.observer import ProgramObserver
from opmatrix.worker.program.origins import running_origin

_WHOLE_GRAPH = ""


def observe_sessions(observer: ProgramObserver) -> None:
    base = sessions.BaseSession
    initialise, run, make_callable = base.__init__, base._do_run, base._make_callable_from_options
    # For each session, the slot that counts each kind of run.
    slots: weakref.WeakKeyDictionary[Any, dict[object, int | None]] = weakref.WeakKeyDictionary()

    def initialise_logging(session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        logging = tf.compat.v1.ConfigProto()
        logging.CopyFrom(context.context().config if config is None else config)
        logging.log_device_placement = True
        initialise(session, target, graph, logging)

    def count(session: Any, feeds: Iterable[str], wanted: Iterable[str]) -> None:
        key = (frozenset(map(_node_name, feeds)), frozenset(map(_node_name, wanted)))
        with observer.lock:
            observer.read_log()
            observer.forward_findings()
            known = slots.setdefault(session, {})
            if key not in known:
                known[key] = _follow(observer, session, *key)
            if (slot := known[key]) is not None:
                observer.journal.count(slot, 1)

    def run_observed(session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, *rest: Any) -> Any:
        results = run(session, handle, targets, fetches, feeds, *rest)
        if targets or fetches:
            count(session, (feed.deref().name for feed in feeds), (one.name for one in (*targets, *fetches)))
        return results

    def make_observed_callable(session: Any, options: Any) -> Callable[..., Any]:
        call = make_callable(session, options)

        def call_observed(*arguments: Any, **keywords: Any) -> Any:
            results = call(*arguments, **keywords)
            count(session, options.feed, (*options.fetch, *options.target))
            return results

        return call_observed

    def make_plain_callable(session: Any, fetches: Any, feed_list: Any = None, **_: Any) -> Any:
        """TensorFlow's own shortcut would bypass `_do_run`."""
        return lambda *values, **options: session.run(fetches, dict(zip(feed_list or (), values)), **options)

    base.__init__, base._do_run = initialise_logging, run_observed
    base._make_callable_from_options, base.make_callable = make_observed_callable, make_plain_callable


def _node_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def _follow(
    observer: ProgramObserver, session: Any, feeds: frozenset[str], wanted: frozenset[str]
) -> int | None:
    if not any(device.device_type == "GPU" for device in session.list_devices()):
        observer.journal.send_once(Told.GPU_HIDDEN)
        return None
    observer.journal.send_once(Told.RAN)
    if start.task["twin"]:
        why = "the graphs of a Session are not run again on the CPU"
        observer.journal.send_once(
            Told.UNCHECKED, op="Session.run", dtype=None, message=why, **running_origin().fields()
        )
    function, incoming = _as_function(session.graph, feeds, wanted)
    library = _GraphLibrary(session.graph, function)
    placements = observer.placements()
    if function.nodes and not any(placements.device_of("", node) for node in function.nodes):
        observer.journal.send_once(Told.UNOBSERVED, op="Session.run")
    return observer.follow(library, _WHOLE_GRAPH, incoming, "GPU", placements).slot


def _as_function(graph: Any, feeds: frozenset[str], wanted: frozenset[str]) -> tuple[Function, list[bool]]:
    """Feeds, variables and constants are the arguments. Also says which of them are data."""
    arguments: dict[str, bool] = {}
    nodes = {}
    ends = set(wanted)
    pending = [graph.get_operation_by_name(name) for name in sorted(wanted)]
    while pending:
        node = pending.pop()
        if node.name in nodes or node.name in arguments:
            continue
        if node.name in feeds or node.type in ("Const", "VariableV2", "VarHandleOp"):
            arguments[node.name] = _holds_data(node)
            continue
        nodes[node.name] = read_node(node.node_def)
        ends.update(before.name for before in node.control_inputs)
        pending += [*(tensor.op for tensor in node.inputs), *node.control_inputs]
    # An index past a node's last output stands for all of them.
    results = tuple((name, 2**31) for name in sorted(ends))
    return Function(tuple(arguments), tuple(nodes.values()), results, None, ""), list(arguments.values())


def _holds_data(node: Any) -> bool:
    if node.type == "VarHandleOp":
        return bool(tf.TensorShape(node.get_attr("shape")).num_elements() != 1)
    return any(map(looks_like_data, node.outputs))


class _GraphLibrary(Library):
    def __init__(self, graph: Any, whole: Function) -> None:
        super().__init__(self._definition)
        self._graph = graph
        self._whole = whole

    def read(self, name: str) -> Function:
        return self._whole if name == _WHOLE_GRAPH else super().read(name)

    def _definition(self, name: str) -> Any:
        function = self._graph._get_function(name)
        return getattr(function, "cached_definition", None) or function.definition

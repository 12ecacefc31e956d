"""A tf.compat.v1.Session runs a mended copy of its graph.

The runtime knows feeds and fetches only by their names, which the copy keeps.
"""

from __future__ import annotations

import contextlib
from typing import Any

from opmatrix.fix.source.functions import _Call, _Mender, _planning
from opmatrix.fix.source.journal import CannotMend, Mend, _record, _suspensions
from opmatrix.fix.source.kernels import _is_cpu, _Module, tf
from opmatrix.fix.source.launches import _PASS_FAULTS
from opmatrix.fix.source.library import _GraphLibrary

_c_api: Any = _Module("tensorflow.python.client.pywrap_tf_session")
_c_objects: Any = _Module("tensorflow.python.framework.c_api_util")


class _SessionMender(_Mender):
    def replace(self, node: Any, function: str) -> None:
        # A replacement needs both devices, and a Session does not fall back from one that is named.
        node.device = "" if "GPU" in node.device.upper() else node.device
        super().replace(node, function)


class _MendedGraph:
    """Grows with the program's graph. `copy` is None for a Session that was opened without metalfix."""

    def __init__(self, session: Any, is_new: bool) -> None:
        self.copy: Any = tf.Graph() if is_new else None
        self.copied_ops: dict[str, Any] = {}
        self.call = _Call(on_cpu=session._config.device_count.get("GPU") == 0)
        self.library = _GraphLibrary()
        self.version = -1
        self.known_nodes: set[str] = set()
        self.known_functions: set[str] = set()
        self.variables: dict[str, bool] = {}

    def c_graph(self) -> Any:
        """A context manager. Older versions of TensorFlow hold the pointer bare."""
        held = self.copy._c_graph
        return held.get() if hasattr(held, "get") else contextlib.nullcontext(held)

    def catch_up(self, graph: Any) -> None:
        if graph.version == self.version:
            return
        with _planning, graph._session_run_lock():
            version, whole = graph.version, graph.as_graph_def()
            fresh = tf.compat.v1.GraphDef(versions=whole.versions)
            fresh.node.extend(node for node in whole.node if node.name not in self.known_nodes)
            for function in whole.library.function:
                self.library.add(function)
            mends = [] if _suspensions else self.mend(fresh.node, graph)
            if self.copy is None:
                _refuse_earlier_session(mends, self.call.on_cpu)
            else:
                functions = self.library.functions
                fresh.library.function.extend(
                    functions[name] for name in set(functions) - self.known_functions
                )
                self.append(fresh)
                self.known_functions.update(functions)
            self.known_nodes.update(node.name for node in fresh.node)
            self.version = version
        for mend in mends if self.copy is not None else ():
            _record(mend)

    def mend(self, nodes: Any, graph: Any) -> list[Mend]:
        mender = _SessionMender(self.library, nodes, graph, self.call)
        variables = [node for node in nodes if node.op == "VarHandleOp"]
        self.variables.update({node.name: not mender.is_on_cpu(node) for node in variables})
        mender.on_gpu = self.variables
        mender.mend_nodes()
        self.variables.update({node.name: False for node in variables if _is_cpu(node.device)})
        return mender.mends

    def append(self, fresh: Any) -> None:
        scoped = _c_objects.ScopedTFImportGraphDefOptions()
        options = scoped.options
        _c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, False)
        for reference in {reference for node in fresh.node for reference in node.input}:
            name, _, index = reference.lstrip("^").partition(":")
            if (op := self.copied_ops.get(name)) is not None:
                if reference.startswith("^"):
                    _c_api.TF_ImportGraphDefOptionsRemapControlDependency(options, name, op)
                else:
                    output = _c_objects.tf_output(op, int(index or 0))
                    _c_api.TF_ImportGraphDefOptionsAddInputMapping(options, name, int(index or 0), output)
        names = [node.name for node in fresh.node]
        for name in names:
            _c_api.TF_ImportGraphDefOptionsAddReturnOperation(options, name)
        with _c_objects.tf_buffer(fresh.SerializeToString()) as serialized, self.c_graph() as c_graph:
            results = _c_api.TF_GraphImportGraphDefWithResults(c_graph, serialized, options)
        self.copied_ops.update(zip(names, _c_api.TF_ImportGraphDefResultsReturnOperations(results)))
        _c_api.TF_DeleteImportGraphDefResults(results)


def _refuse_earlier_session(mends: list[Mend], on_cpu: bool) -> None:
    """It holds its variables, and may hold graphs that the pass has spoilt, so it cannot be replaced."""
    is_at_risk = any(mend.failure in ("wrong-result", "unsound") and mend.fault for mend in mends)
    if not _suspensions and (is_at_risk or (_PASS_FAULTS and not on_cpu)):
        raise CannotMend(
            "This Session was opened before metalfix was imported, so it could give wrong values on Metal. "
            "Open a new Session, or import metalfix earlier."
        )

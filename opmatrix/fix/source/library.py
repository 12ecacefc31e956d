"""Where functions are kept: in TensorFlow's eager context, or in a Session's graph."""

from __future__ import annotations

import gc
import weakref
from typing import Any

from opmatrix.fix.source.kernels import _callees, _eager, tf

# By a function's name, the graph that it was traced from. Only that has the shapes of its tensors.
_traced_graphs: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class _Library:
    """The functions of the eager context."""

    def __init__(self) -> None:
        # By the original function's name, its plan for each way in which it is called.
        self.plans: dict[str, dict[Any, Any]] = {}
        # TensorFlow may already have optimised these with the graph pass, so only a copy is safe to run.
        self.stale: set[str] = set()
        self._roles: dict[str, tuple[Any, ...]] = {}

    def get(self, name: str) -> Any:
        """A copy of the FunctionDef."""
        return _eager.context().get_function_def(name)

    def add(self, function: Any) -> None:
        _eager.context().add_function_def(function)

    def names(self) -> list[str]:
        return sorted(_eager.context().list_function_names())

    def role_of(self, name: str) -> tuple[Any, ...]:
        if name not in self._roles:
            try:
                self._roles[name] = _role(self.get(name).attr)
            except tf.errors.NotFoundError:
                # It was collected as garbage after it was listed.
                return ()
        return self._roles[name]


class _GraphLibrary(_Library):
    """The functions of a Session's graph. It takes replacements from the eager context as they are needed."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name not in self.functions:
            function = self.functions[name] = super().get(name)
            for callee in (callee for node in function.node_def for callee in _callees(node)):
                self.get(callee)
        copy = type(self.functions[name])()
        copy.CopyFrom(self.functions[name])
        return copy

    def add(self, function: Any) -> None:
        self.functions.setdefault(function.signature.name, function)

    def names(self) -> list[str]:
        return sorted(self.functions)


_EAGER_LIBRARY = _Library()


def _role(attributes: Any) -> tuple[Any, ...]:
    """A function's interface, and whether it is that interface's forward or backward pass."""
    interface = attributes["api_implements"].s if "api_implements" in attributes else None
    return interface, "backward_function_name" in attributes, "forward_function_name" in attributes


def _adopt_earlier_functions() -> None:
    """Those that were traced before metalfix was imported."""
    _EAGER_LIBRARY.stale.update(_EAGER_LIBRARY.names())
    for value in gc.get_objects():
        if type(value).__name__ in ("AtomicFunction", "_EagerDefinedFunction"):
            graph = getattr(value, "_cached_graph" if hasattr(value, "_cached_graph") else "graph", None)
            if graph is not None:
                _traced_graphs[tf.compat.as_str(value.name)] = graph

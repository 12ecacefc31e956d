"""Remembers each node that the program adds to a graph: its origin, its cost and its shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorflow.python.framework import ops

from opmatrix.worker.observe.registry import Types, gpu_kernel, main_dtype, op_definition, types_of
from opmatrix.worker.program.aside import is_aside
from opmatrix.worker.program.costs import Shape, cost_of, shape_of
from opmatrix.worker.program.launches import reports_met, traced_launch
from opmatrix.worker.program.origins import Origin, public_function, running_frames, running_origin

# A graph called `step` becomes functions such as __inference_step_12 and __forward_step_15.
_FUNCTION_NAME = re.compile(r"(?:__inference_|__forward_)?(.*?)(_\d+)?", re.DOTALL)
# What the twin and metalfix add to the name of a function that they have copied.
COPY_SUFFIX = re.compile(r"_(?:tapped|metalfix)\d+")
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradient_tape|gradients(?:_\d+)?)/(.*)")


class TracedNode(NamedTuple):
    op: str
    types: Types
    origin: Origin
    cost: float
    on_cpu_by_request: bool
    # Of its inputs, with None for what is open.
    shapes: Sequence[Sequence[int | None] | None]
    # The ids of the public reports whose trigger it meets.
    reports: tuple[str, ...]
    # A convolution with groups, or in 3-D with its channels first. Keras gives these to XLA.
    is_beyond_cpu_kernels: bool
    # The public function that made it, for an op that only XLA can run.
    called: str | None

    @property
    def dtype(self) -> str | None:
        return main_dtype(self.types)


class ProgramTraces:
    def __init__(self) -> None:
        # A later graph or node of the same name replaces an earlier one, so retracing adds nothing.
        self._graphs: dict[str, dict[str, TracedNode]] = {}
        self._latest: dict[str, TracedNode] = {}
        self._scopes: dict[str, Origin] = {}
        self._without_kernel: dict[str, TracedNode] = {}
        # Where each function was called from inside another.
        self.callers: dict[str, Origin] = {}

    def watch(self) -> None:
        finish = ops.Graph._create_op_helper

        def finish_and_remember(graph: Any, node: Any, *arguments: Any, **keywords: Any) -> Any:
            finish(graph, node, *arguments, **keywords)
            if not is_aside():
                self._remember(getattr(graph, "name", ""), node)

        ops.Graph._create_op_helper = finish_and_remember

    def node(self, function: str, name: str) -> TracedNode | None:
        parts = _FUNCTION_NAME.fullmatch(COPY_SUFFIX.sub("", function))
        assert parts
        for graph in (parts[1] + (parts[2] or ""), parts[1]):
            if found := self._graphs.get(graph, {}).get(name):
                return found
        return self._latest.get(name)

    def running_node(self, name: str) -> TracedNode | None:
        """By its name at run time, to which inlining has added the names of its callers."""
        while name and name not in self._latest:
            name = name.partition("/")[2]
        return self._latest.get(name)

    def without_gpu_kernel(self, op: str) -> TracedNode | None:
        """The latest use of `op` that the GPU has no kernel for."""
        return self._without_kernel.get(op)

    def _remember(self, graph: str, node: Any) -> None:
        op, name = node.type, node.name
        if op in ("Const", "Placeholder", "NoOp", "Identity"):
            return
        origin = self._with_forward_owner(name, running_origin())
        if op_definition(op) is None:
            self.callers[op] = origin
            return
        if op.endswith("PartitionedCall"):
            self.callers[node.get_attr("f").name] = origin
        inputs, outputs = list(map(shape_of, node.inputs)), list(map(shape_of, node.outputs))
        launch = traced_launch(node)
        traced = TracedNode(
            op=op,
            types=types_of(op, node.get_attr),
            origin=origin,
            cost=cost_of(op, inputs, outputs),
            on_cpu_by_request="CPU" in node.device.upper(),
            shapes=tuple(launch.shapes),
            reports=(*reports_met(launch), *["dense-relu-skipped"] * _ends_a_dense_layer(node)),
            is_beyond_cpu_kernels=op in ("Conv2D", "Conv3D") and _is_unusual(node, *inputs),
            called=public_function(running_frames()) if op.startswith("Xla") else None,
        )
        self._graphs.setdefault(graph, {})[name] = self._latest[name] = traced
        if not traced.on_cpu_by_request and gpu_kernel(op, traced.types) is None:
            self._without_kernel[op] = traced

    def _with_forward_owner(self, name: str, origin: Origin) -> Origin:
        """A gradient is traced after its layer has returned, but under the layer's name scope."""
        scope = name.rpartition("/")[0]
        if gradient := _GRADIENT_SCOPE.search(scope):
            scope = gradient[1]
            while scope and scope not in self._scopes:
                scope = scope.rpartition("/")[0]
            return self._scopes.get(scope, origin)
        if scope and origin.owner and not origin.is_bookkeeping:
            self._scopes[scope] = origin
        return origin


def _ends_a_dense_layer(node: Any) -> bool:
    """Where Apple's graph pass is not run, this is the only sign of what it would fuse."""
    if node.type not in ("Relu", "Relu6") or (bias := node.inputs[0].op).type not in ("BiasAdd", "AddV2"):
        return False
    return bool(bias.inputs[0].op.type == "MatMul")


def _is_unusual(node: Any, image: Shape, kernel: Shape) -> bool:
    channels_first = node.get_attr("data_format").startswith(b"NC")
    has_groups = len(image) == len(kernel) > 2 and image[1 if channels_first else -1] != kernel[-2]
    return has_groups or (channels_first and node.type == "Conv3D")

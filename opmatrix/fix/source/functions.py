"""Makes a mended copy of a traced function or of a Session's nodes, and of the functions that they call."""

from __future__ import annotations

import collections
import itertools
import re
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from opmatrix.fix.source.barriers import _add_barrier, _needed_barriers, _needed_move, _Producers
from opmatrix.fix.source.journal import Mend, _only_stops, _record, _switched_on
from opmatrix.fix.source.kernels import (
    _CPU,
    _argument_dtypes,
    _callees,
    _definition,
    _dtype_name,
    _flat_dtypes,
    _function_references,
    _is_cpu,
    _runs_on,
    tf,
)
from opmatrix.fix.source.launches import _PASS_FAULTS
from opmatrix.fix.source.library import _Library, _role, _traced_graphs
from opmatrix.fix.source.remedies import _Examination, _may_need_remedy, _Remedy, _Site
from opmatrix.fix.source.variables import _VARIABLE_OP

_MUST_COMPILE = "_XlaMustCompile"
_LOWER = "_lower_using_switch_merge"
_INTERFACE = "api_implements"
_CONTROL_FLOW = ("If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile")
_SELECTION = re.compile(r"Where|DynamicPartition|.*NonMaxSuppression|ListDiff|Ragged|.*PyFunc")


class _Call(NamedTuple):
    """How a function is called, as far as its mends depend on that."""

    on_cpu: bool
    # For each of its resource arguments, whether that is on the GPU. None if that is not known.
    gpu_resources: tuple[bool, ...] | None = None
    # The caller was traced for XLA, and now runs without it.
    was_compiled: bool = False
    has_empty_argument: bool = False
    # It or a caller chooses elements by their values, and may choose none.
    selects: bool = False
    # The caller may have been optimised with the graph pass, and this function with it.
    is_stale: bool = False


class _Plan(NamedTuple):
    """The function to run, which is the original if nothing in it has changed."""

    name: str
    mends: tuple[Mend, ...]
    # The positions of its resource arguments, if its mends depend on where those are.
    resources: tuple[int, ...]
    # The positions of the arguments that have an open size.
    open_arguments: tuple[int, ...]

    def applied(self) -> str:
        for mend in self.mends:
            _record(mend)
        return self.name


_planning = threading.RLock()
_copy_numbers = itertools.count(1)


def _plan(library: _Library, name: str, call: _Call) -> _Plan:
    known = library.plans.setdefault(name, {})
    if call not in known:
        with _planning:
            if call not in known:
                is_stale = call.is_stale or (bool(_PASS_FAULTS) and name in library.stale)
                known[call] = _FunctionMender(library, name, call._replace(is_stale=is_stale)).plan()
    plan: _Plan = known[call]
    return plan


def _mended_replacement(library: _Library, name: str) -> str:
    """The ops of a replacement can meet faults too. Those mends are not reported."""
    return _plan(library, name, _Call(on_cpu=False)).name


class _Mender:
    """Edits some nodes of a Session's graph in place. `graph` is the one that they were taken from."""

    first_output = ""

    def __init__(self, library: _Library, nodes: Any, graph: Any, call: _Call) -> None:
        self.library, self.nodes, self.graph, self.call = library, nodes, graph, call
        self.name = ""
        self.mends: list[Mend] = []
        self.is_changed = call.is_stale
        # Whether each resource, by its name among the nodes' inputs, is on the GPU.
        self.on_gpu: dict[str, bool] = {}
        self.producers = _Producers(nodes)

    def mend_nodes(self) -> None:
        nodes = list(self.nodes)
        tied = self.tied_to_gpu(nodes)
        if any(_SELECTION.match(node.op) for node in nodes):
            self.call = self.call._replace(selects=True)
        self.note_fusions({node.op for node in nodes if not self.is_on_cpu(node)})
        barriers = [
            (node, place, mend)
            for node in nodes
            if not self.is_on_cpu(node)
            for place, mend in _needed_barriers(node, self.producers)
        ]
        for node, place, mend in barriers:
            _add_barrier(self.nodes, node, place, self.first_output)
            self.note(mend, node)
        if moved := {node.name for node in nodes if self.mend_node(node, node.name in tied)}:
            self.release(moved)

    def note_fusions(self, ops: set[str]) -> None:
        """The pass is off for every graph. That is reported for those with ops that it could have joined."""
        if any(len(ops.intersection(fault.written)) > 1 for fault in _PASS_FAULTS):
            self.mends.append(Mend("fusion", "wrong-result", precaution=True))

    def note(self, mend: Mend, node: Any = None) -> None:
        self.mends.append(mend._replace(function=self.name, node=node.name if node else ""))
        self.is_changed = True

    def is_on_cpu(self, node: Any) -> bool:
        return _is_cpu(node.device) if "PU" in node.device.upper() else self.call.on_cpu

    def mend_node(self, node: Any, is_tied: bool) -> bool:
        """Returns whether the node was replaced or moved."""
        resources = tuple(self.on_gpu[name] for name in node.input if name in self.on_gpu)
        if _callees(node):
            self.mend_callees(node, resources)
            return False
        call, remedy = self.call, None
        if call.was_compiled or _may_need_remedy(node.op) or _VARIABLE_OP.match(node.op):
            on_cpu, gpu_resources = self.is_on_cpu(node) and not is_tied, any(resources) or not resources
            site = _Site(
                on_cpu, gpu_resources, False, call.was_compiled, call.has_empty_argument, call.selects
            )
            traced = self.traced(node)
            remedy = _Examination(node, site, list(traced.inputs) if traced else [], traced).remedy()
        stranded = is_tied and not resources and not _runs_on(node, "GPU") and _runs_on(node, "CPU")
        if remedy is None and stranded and "colocation" in _switched_on:
            remedy = _Remedy(Mend("colocation", "colocation", node.op, _dtype_name(node)))
        if remedy is None and not self.is_on_cpu(node) and (mend := _needed_move(node, self.producers)):
            remedy = _Remedy(mend)
        if remedy is None:
            return False
        self.note(remedy.mend, node)
        if remedy.function:
            self.replace(node, _mended_replacement(self.library, remedy.function))
        else:
            node.device = _CPU
        return True

    def traced(self, node: Any) -> Any:
        try:
            op = self.graph.get_operation_by_name(node.name) if self.graph is not None else None
        except (KeyError, ValueError):
            return None
        return op if op is not None and op.type == node.op else None

    def mend_callees(self, node: Any, resources: tuple[bool, ...]) -> None:
        call = self.call._replace(
            on_cpu=self.is_on_cpu(node) or "Dataset" in node.op, gpu_resources=resources
        )
        plans = {name: _plan(self.library, name, call) for name in _callees(node)}
        self.mends += [mend for plan in plans.values() for mend in plan.mends]
        if has_copies := any(plan.name != name for name, plan in plans.items()):
            self.is_changed = True
            if any(mend.kind == "xla" for plan in plans.values() for mend in plan.mends):
                _drop_xla(node)
            for reference in _function_references(node):
                reference.name = plans[reference.name].name
            if node.op in plans:
                node.op = plans[node.op].name
        if node.op in _CONTROL_FLOW and not (_LOWER in node.attr and node.attr[_LOWER].b):
            self.lower(node, has_copies and any(plan.mends for plan in plans.values()))

    def lower(self, node: Any, is_mended: bool) -> None:
        """A loop or branch that is not lowered runs whole on one device, so nothing in it can fall back."""
        if self.call.was_compiled or (is_mended and not self.is_on_cpu(node)):
            node.attr[_LOWER].b = self.is_changed = True
        if "colocation" in _switched_on and not (
            self.call.was_compiled or _only_stops or self.is_on_cpu(node)
        ):
            stranded = next(self.nodes_without_gpu_kernel(node), None)
            if stranded is not None:
                node.attr[_LOWER].b = True
                mend = Mend("colocation", "no-kernel", stranded.op, _dtype_name(stranded), precaution=True)
                self.note(mend, node)

    def nodes_without_gpu_kernel(self, caller: Any) -> Iterator[Any]:
        """In the functions that a node calls, at any depth."""
        for name in _callees(caller):
            for node in self.library.get(name).node_def:
                if _definition(node.op) and not _runs_on(node, "GPU"):
                    yield node
                yield from self.nodes_without_gpu_kernel(node)

    def tied_to_gpu(self, nodes: list[Any]) -> set[str]:
        """The nodes that `colocate_with` binds to a resource on the GPU, directly or through others."""
        bonds = collections.defaultdict(list)
        for node in nodes:
            resources = [name for name in node.input if name in self.on_gpu]
            for other in _colocated_with(node) + ([] if resources and _callees(node) else resources):
                bonds[node.name].append(other)
                bonds[other].append(node.name)
        # A node's `_class` has an argument's name as it was in the traced graph, such as `a/B` for `a_b`.
        waiting = [
            name for name in bonds if self.on_gpu.get(name) or self.on_gpu.get(_as_argument_name(name))
        ]
        tied = set(waiting)
        while waiting:
            fresh = set(bonds[waiting.pop()]) - tied
            tied |= fresh
            waiting += fresh
        return tied

    def replace(self, node: Any, function: str) -> None:
        """Turn the node into a call of the function."""
        definition = _definition(node.op)
        takes, gives = _flat_dtypes(definition.input_arg, node), _flat_dtypes(definition.output_arg, node)
        node.op = "StatefulPartitionedCall" if definition.is_stateful else "PartitionedCall"
        node.ClearField("attr")
        node.attr["f"].func.name = function
        for name, dtypes in (("Tin", takes), ("Tout", gives)):
            node.attr[name].list.SetInParent()
            node.attr[name].list.type.extend(dtypes)

    def release(self, moved: set[str]) -> None:
        """Cut the ties of the nodes that were replaced or moved."""
        for node in self.nodes:
            if others := _colocated_with(node):
                del node.attr["_class"]
                if node.name not in moved and (kept := [name for name in others if name not in moved]):
                    node.attr["_class"].list.s.extend(f"loc:@{name}".encode() for name in kept)


class _FunctionMender(_Mender):
    """Edits a copy of one FunctionDef."""

    first_output = ":output:0"

    def __init__(self, library: _Library, name: str, call: _Call) -> None:
        self.function = library.get(name)
        super().__init__(library, self.function.node_def, _traced_graphs.get(name), call)
        self.name = name
        arguments = self.function.signature.input_arg
        resource = tf.resource.as_datatype_enum
        self.resources = tuple(place for place, argument in enumerate(arguments) if argument.type == resource)
        places = call.gpu_resources
        if places is None or len(places) != len(self.resources):
            places = (True,) * len(self.resources)
        self.on_gpu = {arguments[place].name: gpu for place, gpu in zip(self.resources, places)}
        self.renamed_outputs: dict[str, str] = {}

    def plan(self) -> _Plan:
        attributes = self.function.attr
        if _MUST_COMPILE in attributes and attributes[_MUST_COMPILE].b:
            # XLA does work for the CPU.
            if "xla" not in _switched_on or (self.call.on_cpu and not any(self.on_gpu.values())):
                return _Plan(self.name, (), (), ())
            _drop_xla(self.function)
            self.call = self.call._replace(was_compiled=True)
            self.note(Mend("xla", "xla"))
        self.mend_nodes()
        if any(mend.op == "ResourceStridedSliceAssign" for mend in self.mends):
            self.drop_unused_reads()
        if _INTERFACE in attributes:
            self.mend_implementations()
        if self.is_changed:
            self.function.signature.name = f"{self.name}_metalfix{next(_copy_numbers)}"
            self.library.add(self.function)
        mends = tuple(dict.fromkeys(self.mends))
        minds_places = any(
            mend.kind in ("xla", "colocation") or _VARIABLE_OP.match(mend.op) for mend in mends
        )
        arguments = enumerate(self.graph.inputs if self.graph is not None else ())
        open_arguments = tuple(place for place, tensor in arguments if not tensor.shape.is_fully_defined())
        return _Plan(
            self.function.signature.name, mends, self.resources if minds_places else (), open_arguments
        )

    def drop_unused_reads(self) -> None:
        """`v[i].assign(...)` also reads `v[i]`, which would copy the whole variable at each call."""
        consumers = collections.defaultdict(list)
        for node in self.nodes:
            for reference in node.input:
                consumers[reference.lstrip("^").partition(":")[0]].append((node, reference))
        returned = {name.partition(":")[0] for name in self.function.ret.values()}
        for node in self.nodes:
            slices = [user for user, reference in consumers[node.name] if not reference.startswith("^")]
            if (
                node.op == "ReadVariableOp"
                and all(user.op == "StridedSlice" and not consumers[user.name] for user in slices)
                and returned.isdisjoint(each.name for each in (node, *slices))
            ):
                for unused in (node, *slices):
                    unused.op = "NoOp"
                    unused.ClearField("attr")
                    unused.input[:] = [name for name in unused.input if name.startswith("^")]

    def mend_implementations(self) -> None:
        """Keras 2 traces LSTM and GRU once for each device, and TensorFlow later swaps in the GPU's.

        It swaps functions that name the same interface, so mended ones get an interface of their own.
        """
        attributes, library = self.function.attr, self.library
        if attributes["api_preferred_device"].s == b"GPU":
            is_mended = self.is_changed
        else:
            names = [name for name in library.names() if "gpu_" in name and not self.call.on_cpu]
            others = [name for name in names if library.role_of(name) == _role(attributes)]
            plans = [_plan(library, name, _Call(on_cpu=False)) for name in others]
            self.mends += [mend for plan in plans for mend in plan.mends]
            is_mended = any(plan.name not in others for plan in plans)
        if is_mended:
            attributes[_INTERFACE].s += b"_metalfix"
            self.is_changed = True

    def replace(self, node: Any, function: str) -> None:
        outputs = [
            f"{node.name}:{argument.name}:{index}"
            for argument in _definition(node.op).output_arg
            for index in range(len(_argument_dtypes(argument, node)))
        ]
        self.renamed_outputs.update({old: f"{node.name}:output:{new}" for new, old in enumerate(outputs)})
        super().replace(node, function)

    def release(self, moved: set[str]) -> None:
        """In a function, the outputs of a node that became a call have new names."""
        super().release(moved)
        for node in self.nodes:
            node.input[:] = [self.renamed_outputs.get(name, name) for name in node.input]
        for result, name in list(self.function.ret.items()):
            self.function.ret[result] = self.renamed_outputs.get(name, name)


def _colocated_with(node: Any) -> list[str]:
    names = node.attr["_class"].list.s if "_class" in node.attr else ()
    return [name.decode()[len("loc:@") :] for name in names]


def _as_argument_name(name: str) -> str:
    return "".join(letter if letter.isalnum() else "_" for letter in name.lower())


def _drop_xla(function_or_call: Any) -> None:
    if _MUST_COMPILE in function_or_call.attr:
        for name in {_MUST_COMPILE, "_noinline"} & set(function_or_call.attr):
            del function_or_call.attr[name]

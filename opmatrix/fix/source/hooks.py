"""Steps in where Python hands an op, a function or a Session's graph to TensorFlow's runtime.

An eager op first tries TensorFlow's fast path. The ops that may need a mend are sent on to its slow path,
which gives all their inputs and attributes, records their gradient, and is also how functions are run.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from opmatrix.fix.source.eager import (
    _eager_remedy,
    _function_attributes,
    _function_to_run,
    _is_known_to_be_harmless,
    _with_mended_functions,
)
from opmatrix.fix.source.journal import CannotMend, _record, _say_once, _suspensions, _switch_pass_off
from opmatrix.fix.source.kernels import _CPU, _definition, _eager, _is_cpu, _is_metal, _Module, tf
from opmatrix.fix.source.launches import _PASS_FAULTS, _faults_of, _forget_the_past
from opmatrix.fix.source.library import _EAGER_LIBRARY, _adopt_earlier_functions, _traced_graphs
from opmatrix.fix.source.remedies import _may_need_remedy
from opmatrix.fix.source.sessions import _c_api, _MendedGraph
from opmatrix.fix.source.variables import _VARIABLE_OP

_errors: Any = _Module("tensorflow.python.eager.core")
_sessions: Any = _Module("tensorflow.python.client.session")

# TensorFlow's ways to say that an op has no kernel, each with the op's name.
_NO_KERNEL = re.compile(
    r"^(\w+): CPU ?$|No registered '(\w+)' OpKernel|No OpKernel was registered to support Op '(\w+)'"
    r"|Could not find device for node: \S+ \S+ = (\w+)|Could not satisfy (?:explicit )?device specification",
    re.MULTILINE,
)
_NO_XLA = re.compile(r"could not find (registered platform|compiler for platform)", re.IGNORECASE)
_COPY_SUFFIX = re.compile(r"_metalfix\d+")
# A hook is of use only while TensorFlow's own code calls it: a module, a function there, and what that calls.
_CALLERS = (
    ("ops.gen_math_ops", "mat_mul", "TFE_Py_FastPathExecute"),
    ("eager.execute", "quick_execute", "TFE_Py_Execute"),
    ("eager.execute", "execute_with_cancellation", "TFE_Py_ExecuteCancelable"),
    ("eager.context", "Context.remove_function", "TFE_ContextRemoveFunction"),
    ("client.session", "BaseSession.__init__", "TF_NewSessionRef"),
    ("client.session", "BaseSession._make_callable_from_options", "_extend_graph"),
)
_SESSION_HOOKS = ("TF_NewSessionRef", "_extend_graph")

# A reload of this module keeps the hooks that it has.
_installed: list[tuple[Any, str, Any, Any]] = globals().get("_installed", [])


@functools.lru_cache(maxsize=None)
def _is_active() -> bool:
    """First asked when an op runs, since the program may choose its devices until then."""
    if _is_metal(tf.config.get_visible_devices("GPU")):
        if _PASS_FAULTS:
            _switch_pass_off()
        return True
    # A Session chooses its devices itself, whichever ones the program has hidden from eager ops.
    has_metal = _is_metal(tf.config.list_physical_devices("GPU"))
    for module, name, original, hook in _installed:
        if getattr(module, name) is hook and not (name in _SESSION_HOOKS and has_metal):
            setattr(module, name, original)
    return False


class _NeedsSlowPath(dict):  # type: ignore[type-arg]
    """Whether each op may need a mend. A variable op that has some GPU kernel joins when it first fails."""

    def __missing__(self, op: str) -> bool:
        self[op] = answer = _is_active() and (_may_need_remedy(op) or bool(_function_attributes(op)))
        return answer


_needs_slow_path = _NeedsSlowPath()


def _fast_path_hook(execute: Callable[..., Any]) -> Callable[..., Any]:
    failure, use_slow_path = _errors._NotOkStatusException, _errors._FallbackException

    def fast_path(*arguments: Any) -> Any:
        op = arguments[1]
        if _needs_slow_path[op]:
            if _suspensions:
                _note_unmended_run(op, arguments[0].device_name)
            elif not _is_known_to_be_harmless(arguments):
                raise use_slow_path()
        try:
            return execute(*arguments)
        except failure as error:
            if _is_active() and not _suspensions:
                if _VARIABLE_OP.match(op) and _NO_KERNEL.search(error.message):
                    _needs_slow_path[op] = True
                    raise use_slow_path() from None
                _name_the_culprit(error.message, op)
            raise

    return fast_path


def _slow_path_hook(execute: Callable[..., Any]) -> Callable[..., Any]:
    failure = sys.modules["tensorflow.python.framework.errors_impl"].OpError

    def slow_path(context: Any, device: str, op: Any, inputs: Any, attributes: Any, *rest: Any) -> Any:
        if not _is_active():
            return execute(context, device, op, inputs, attributes, *rest)
        op = name = op.decode() if isinstance(op, bytes) else op
        if _suspensions:
            _note_unmended_run(op, device)
            return execute(context, device, op, inputs, attributes, *rest)
        if op in _EAGER_LIBRARY.plans or _definition(op) is None:
            name = _function_to_run(op, device, inputs)
        elif _function_attributes(op):
            attributes = _with_mended_functions(op, device, inputs, attributes)
        elif (_needs_slow_path[op] or _VARIABLE_OP.match(op)) and (
            remedy := _eager_remedy(op, device, inputs, attributes)
        ):
            _record(remedy.mend)
            if remedy.function:
                options = _eager.context().function_call_options
                name, attributes = remedy.function, ("config_proto", options.config_proto_serialized)
            else:
                device = _CPU
        try:
            return execute(context, device, name, inputs, attributes, *rest)
        except failure as error:
            # So that the error is as it would be without metalfix, and TensorFlow finds its source lines.
            error._message = _COPY_SUFFIX.sub("", error.message)
            _name_the_culprit(error.message, op)
            raise

    return slow_path


def _note_unmended_run(op: str, device: str) -> None:
    """What runs while metalfix is suspended leaves optimised graphs and cached kernels behind."""
    is_function = _definition(op) is None
    if is_function:
        _EAGER_LIBRARY.stale.add(op)
    if not _is_cpu(device) and (is_function or any(fault.remembers for fault in _faults_of(op))):
        _forget_the_past()


def _name_the_culprit(message: str, op: str) -> None:
    if found := _NO_KERNEL.findall(message):
        culprit = next((name for names in found for name in names if name), op)
        _say_once(f"did not mend {culprit}, which has no GPU kernel for this use")
    elif _NO_XLA.search(message):
        _say_once(f"did not mend {op}, which needs the XLA compiler that Metal lacks")


def _tracing_hook(make_function: Callable[..., Any]) -> Callable[..., Any]:
    def traced(c_graph: Any, name: str, *rest: Any) -> Any:
        # An earlier copy of metalfix, or another tool, may have wrapped this too.
        frame: Any = sys._getframe(1)
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith("tensorflow."):
            frame = frame.f_back
        if (graph := frame.f_locals.get("graph")) is not None:
            _traced_graphs[name] = graph
        return make_function(c_graph, name, *rest)

    return traced


def _removal_hook(remove: Callable[..., Any]) -> Callable[..., Any]:
    # This also runs while Python exits, when nothing can be imported any more.
    has_function = sys.modules["tensorflow.python.pywrap_tfe"].TFE_ContextHasFunction

    def removed(context: Any, name: Any) -> None:
        original, library = name.decode() if isinstance(name, bytes) else name, _EAGER_LIBRARY
        remove(context, name)
        # A function that was added twice stays until it has been removed twice.
        if (original in library.plans or original in library.stale) and not has_function(context, original):
            library.stale.discard(original)
            for plan in library.plans.pop(original, {}).values():
                if plan.name != original:
                    remove(context, plan.name)

    return removed


def _new_session_hook(open_session: Callable[..., Any]) -> Callable[..., Any]:
    def opened(c_graph: Any, options: Any) -> Any:
        session = sys._getframe(1).f_locals.get("self")
        if session is None or not _is_metal(tf.config.list_physical_devices("GPU")):
            return open_session(c_graph, options)
        if _PASS_FAULTS:
            _switch_pass_off()
        session._metalfix = _MendedGraph(session, is_new=True)
        with session._metalfix.c_graph() as copy:
            return open_session(copy, options)

    return opened


def _extension_hook(extend: Callable[..., Any]) -> Callable[..., Any]:
    def extended(session: Any) -> None:
        if not hasattr(session, "_metalfix") and _is_active():
            session._metalfix = _MendedGraph(session, is_new=False)
        if hasattr(session, "_metalfix"):
            session._metalfix.catch_up(session.graph)
        extend(session)

    return extended


def _unrecognised_call() -> str | None:
    for module, function, callee in _CALLERS:
        found: Any = sys.modules.get(f"tensorflow.python.{module}")
        for name in function.split("."):
            found = getattr(found, name, None)
        code = getattr(found, "__code__", None)
        # Where another tool has wrapped the function, its code tells nothing.
        if code is None or ("tensorflow" in code.co_filename and callee not in code.co_names):
            return callee
    return None if hasattr(_c_api, "TF_GraphToFunction_wrapper") else "TF_GraphToFunction_wrapper"


def _install_hooks() -> None:
    if missing := _unrecognised_call():
        if _is_metal(tf.config.list_physical_devices("GPU")):
            raise CannotMend(
                f"metalfix does not recognise TensorFlow {tf.__version__}, which does not call {missing} as "
                "expected. Get a newer metalfix, or set METALFIX=off to run without it."
            )
        return
    if getattr(_eager.context_safe(), "_context_handle", None) is not None:
        _forget_the_past()
        _adopt_earlier_functions()
    if _sessions._python_session_create_counter.get_cell().value():
        _forget_the_past()
    runtime = sys.modules["tensorflow.python.pywrap_tfe"]
    graphs = sys.modules["tensorflow.python.client.pywrap_tf_session"]
    places = (
        (runtime, "TFE_Py_FastPathExecute", _fast_path_hook),
        (runtime, "TFE_Py_Execute", _slow_path_hook),
        (runtime, "TFE_Py_ExecuteCancelable", _slow_path_hook),
        (runtime, "TFE_ContextRemoveFunction", _removal_hook),
        (graphs, "TF_GraphToFunction_wrapper", _tracing_hook),
        (graphs, "TF_NewSessionRef", _new_session_hook),
        (_sessions.BaseSession, "_extend_graph", _extension_hook),
    )
    for owner, name, make_hook in () if _installed else places:
        original = getattr(owner, name)
        hook = make_hook(original)
        _installed.append((owner, name, original, hook))
        setattr(owner, name, hook)

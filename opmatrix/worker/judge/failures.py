"""Turn an exception into an outcome that names the op which caused it."""

from __future__ import annotations

import re

import tensorflow as tf
from tensorflow.core.framework import types_pb2

from opmatrix.model import Outcome, Reason, Status
from opmatrix.worker.api import Absent
from opmatrix.worker.observe.op_rules import MAIN_TYPE_ATTRIBUTES
from opmatrix.worker.observe.registry import op_definition, type_attributes
from opmatrix.worker.observe.traces import Traces

# TensorFlow names the cause at the start of some messages, and at the end of others.
_KEPT_AT_EACH_END = 2000
ON_THE_CPU = "On the CPU: "

_XLA = re.compile(
    r"could not find registered platform|Could not find compiler for platform|No JIT device registered"
    r"|xla/known_issues|No (?:compiler|visible \w+ devices|compilation device) (?:registered|found)",
    re.IGNORECASE,
)
_COLOCATION = re.compile(
    r"Cannot assign a device for operation|resource edge connects colocation groups"
    r"|Trying to access resource .{0,300}located (?:in|on) device"
)
_GROUP_MEMBER = re.compile(r"^(\w+): ((?:[A-Z_]+ ?)*)$", re.MULTILINE)
_NO_KERNEL = re.compile(
    r"No registered '(\w+)' OpKernel|No OpKernel was registered to support Op '(\w+)'"
    r"|Could not (?:satisfy device specification|find device for node).*\[Op:(\w+)\]",
    re.DOTALL,
)
_UNSUPPORTED = re.compile(
    r"not in (?:the )?list of allowed values|(?:unsupported|invalid) (?:data ?|d)?type"
    r"|(?:data ?|d)?type\b[^\n]{0,60}(?:not|un) ?(?:yet |currently )?(?:supported|implemented)"
    r"|does not support[^\n]{0,30}(?:type|bfloat16|half|float16|complex)|No gradient defined",
    re.IGNORECASE,
)
_STACK_FRAME = re.compile(r'^( *)File "[^\n]*", line \d+[^\n]*\n(?:\1 +\S[^\n]*\n)*\n?', re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FUNCTION_COUNTER = re.compile(r"(__(?:inference|forward|backward)_[\w<>]+?)(?:_\d+)+\b")
_SOURCE_FOLDER = re.compile(r"/[^\s\"'(]*/(?=site-packages/|opmatrix/worker/)")


def error_text(error: BaseException) -> str:
    """The message as users see it, less the stack frames and counters that differ from run to run."""
    text = _STACK_FRAME.sub("", _COLOUR.sub("", f"{type(error).__name__}: {error}").strip() + "\n")
    text = _SOURCE_FOLDER.sub("", _FUNCTION_COUNTER.sub(r"\1", text))
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    if len(text) <= 2 * _KEPT_AT_EACH_END:
        return text
    return f"{text[:_KEPT_AT_EACH_END]}\n[...]\n{text[-_KEPT_AT_EACH_END:]}"


def cpu_failure(error: Exception, left_the_cpu: bool) -> Outcome:
    """`left_the_cpu`: soft placement moved the failing op to the GPU, for want of a CPU kernel."""
    if isinstance(error, Absent):
        return Outcome(Status.SKIP, Reason.ABSENT, message=str(error))
    text = str(error)
    unsupported = isinstance(error, (tf.errors.UnimplementedError, NotImplementedError))
    if unsupported or left_the_cpu or _NO_KERNEL.search(text) or _UNSUPPORTED.search(text):
        # The list of registered kernels that follows is long, and says nothing about Metal.
        summary = re.split(
            r"\n\s*(?:All kernels registered|Registered devices|\. +Registered)", error_text(error)
        )
        return Outcome(Status.SKIP, Reason.UNSUPPORTED_ON_CPU, message=summary[0][:300])
    return Outcome(Status.ERROR, Reason.PROBE, message=f"{ON_THE_CPU}{error_text(error)}")


def gpu_failure(error: BaseException, traces: Traces, case_dtype: str | None = None) -> Outcome:
    text = str(error)
    culprit = None
    if _XLA.search(text):
        reason = Reason.XLA
    elif _COLOCATION.search(text):
        reason = Reason.COLOCATION
        culprit = next(
            (op for op, devices in _GROUP_MEMBER.findall(text) if "GPU" not in devices.split()), None
        )
    elif missing := _NO_KERNEL.search(text):
        reason = Reason.NO_KERNEL
        culprit = next(filter(None, missing.groups()))
    elif isinstance(error, (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError)):
        reason = Reason.REJECTED
    elif isinstance(error, (tf.errors.ResourceExhaustedError, MemoryError)):
        reason = Reason.MEMORY
    else:
        reason = Reason.EXCEPTION
    dtype = _culprit_dtype(culprit, text, traces, case_dtype) if culprit else None
    return Outcome(Status.FAIL, reason, culprit, dtype, message=error_text(error))


def _culprit_dtype(op: str, text: str, traces: Traces, case_dtype: str | None) -> str | None:
    if op_definition(op) is None or not type_attributes(op):
        return None
    # The attributes that a message lists may be those of an innocent op.
    about_culprit = re.search(rf"\bOp: ?{op}\b|Op '{op}'|'{op}' OpKernel", text)
    for attribute in (name for name in MAIN_TYPE_ATTRIBUTES if name in type_attributes(op)):
        if about_culprit and (stated := re.search(rf"\b{attribute}=(DT_[A-Z0-9]+)", text)):
            return str(tf.as_dtype(types_pb2.DataType.Value(stated[1])).name)
    if use := traces.without_gpu_kernel(op):
        return use.dtype
    return case_dtype

"""Assignments and the optimizers' updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opmatrix.sweep.call import FINITE, Call, Code, Values
from opmatrix.sweep.strategies.table import calls_of

_RATES = (0.125, 0.5, 0.001, 0.0)
_DECAYS = (0.75, 0.5, 0.875, 0.0)
_SETTINGS = {"lr": _RATES, "alpha": _RATES, "epsilon": (0.25, 1e-7, 1.0), "beta2": (0.875, 0.5, 0.999)}
# These slots hold squares. The mean gradient stays small, so that the variance of RMSprop is positive.
_SLOTS = {**dict.fromkeys(("accum", "accum_update", "v", "vhat", "ms"), "positive"), "mg": "small"}
_OPTIMIZERS = "Adadelta Adagrad AdagradV2 Adam CenteredRMSProp GradientDescent Momentum RMSProp"


@calls_of("AssignAddVariableOp AssignSubVariableOp AssignVariableOp")
def assign(call: Call) -> None:
    x = call.values(call.shape("x"))
    call.op(x, x)


@calls_of(" ".join(f"{kind}Apply{name}" for name in _OPTIMIZERS.split() for kind in ("", "Resource")))
@calls_of("ResourceApplyAdamWithAmsgrad ResourceApplyKerasMomentum")
def optimizer(call: Call) -> None:
    """Its inputs are the variables, then settings and the gradient."""
    shape, variables, others = call.shape("x"), [], []
    for name, kind, is_reference in call.definition.inputs:
        if is_reference or kind == "resource":
            variables.append(Values(shape, _SLOTS.get(name, "mixed")))
        elif name in ("grad", "delta"):
            others.append(call.values(shape, FINITE))
        else:
            setting: Any = call.pick(name, _SETTINGS.get(name, _DECAYS))
            others.append(setting)
    if call.name.startswith("Resource"):
        call.op(*variables, *others)
    else:
        update_references(call, variables, others)


def update_references(call: Call, variables: Sequence[Values], others: Sequence[Any]) -> None:
    """Variables of TensorFlow 1 need a graph. The CPU's values come from the op for resource variables."""
    call.mode = "graph"
    names = [call.let(name, given) for (name, _, _), given in zip(call.definition.inputs, variables)]
    listed = ", ".join(names)
    if call.for_the_cpu():
        call.lines.append(f"[{listed}] = map(tf.Variable, [{listed}])")
        called = call.text(*(Code(f"{name}.handle") for name in names), *others)
        call.lines.append(called.replace("raw_ops.", "raw_ops.Resource"))
        call.returns(listed)
    else:
        call.returns(f"on_references(lambda {listed}: {call.text(*names, *others)}, {listed})")

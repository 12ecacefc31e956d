"""Ops that read or update a variable: resources, and the references of TensorFlow 1."""

from typing import Any

from opmatrix.worker.api import Close
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import FRESH_NAME, RESULT, call, normal, positive, uniform, values, variable

ROWS, PLACES = [4, 0, 2], [[4], [0], [2]]
SLICE = ([0, 5], [3, 0], [2, -2])

op("ReadVariableOp", variable(normal(3, 7)))
op("VariableShape VarIsInitializedOp DisableCopyOnRead", variable(normal(3, 7)), only=["float32"])
op("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", variable(normal(3, 7)), normal(3, 7))
op("Assign AssignAdd AssignSub", variable(normal(3, 7)), normal(3, 7))
op("ResourceStridedSliceAssign StridedSliceAssign", variable(normal(3, 7)), *SLICE, normal(2, 3))
op("ResourceGather", variable(normal(5, 3)), ROWS)
op("ResourceGatherNd", variable(normal(5, 3)), PLACES)
for update in ("Add", "Div", "Max", "Min", "Mul", "Sub", "Update"):
    op(f"ResourceScatter{update} Scatter{update}", variable(normal(5, 2)), ROWS, positive(3, 2))
for update in ("Add", "Max", "Min", "Sub", "Update"):
    op(f"ResourceScatterNd{update} ScatterNd{update}", variable(normal(5, 2)), PLACES, normal(3, 2))
op("ResourceCountUpTo CountUpTo", variable(values(3)), limit=1000)
op("IsVariableInitialized RefIdentity DebugGradientRefIdentity", variable(normal(3, 7)))
op(
    "RefSelect",
    1,
    [call("Assign", variable(normal(3)), normal(3)), call("Assign", variable(normal(3, 7)), normal(3, 7))],
)

HANDLE = call("VarHandleOp", shape=[3, 7], shared_name=FRESH_NAME)
FILLED = call("AssignVariableOp", HANDLE, normal(3, 7))
op("VarHandleOp", through=call("ReadVariableOp", HANDLE), before=[FILLED])
op("DestroyResourceOp", HANDLE, before=[FILLED], then=call("VarIsInitializedOp", HANDLE))
op("Variable VariableV2", shape=[3, 7], shared_name=FRESH_NAME, then=call("Assign", RESULT, normal(3, 7)))
SCRATCH = call("Assign", call("TemporaryVariable", shape=[3, 7], var_name="scratch"), normal(3, 7))
op(
    "TemporaryVariable DestroyTemporaryVariable",
    through=call("DestroyTemporaryVariable", SCRATCH, var_name="scratch"),
)

# Settings are exact in every dtype, and the step is large enough to show in half precision.
SETTINGS = {
    "alpha": 0.5, "beta": 0.75, "beta1": 0.75, "beta1_power": 0.5625, "beta2": 0.875, "beta2_power": 0.765625,
    "epsilon": 0.125, "global_step": 3, "l1": 0.0625, "l2": 0.125, "l2_shrinkage": 0.125, "logbase": 0.5,
    "lr": 0.5, "lr_power": -0.5, "momentum": 0.75, "rho": 0.875, "sign_decay": 0.75,
}  # fmt: skip
# Each update rule with its slots and its settings.
RULES = {
    "AdaMax": ("m v", "beta1_power lr beta1 beta2 epsilon"),
    "Adadelta": ("accum accum_update", "lr rho epsilon"),
    "Adagrad": ("accum", "lr"),
    "AdagradDA": ("gradient_accumulator gradient_squared_accumulator", "lr l1 l2 global_step"),
    "AdagradV2": ("accum", "lr epsilon"),
    "Adam": ("m v", "beta1_power beta2_power lr beta1 beta2 epsilon"),
    "AdamWithAmsgrad": ("m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon"),
    "AddSign": ("m", "lr alpha sign_decay beta"),
    "CenteredRMSProp": ("mg ms mom", "lr rho momentum epsilon"),
    "Ftrl": ("accum linear", "lr l1 l2 lr_power"),
    "FtrlV2": ("accum linear", "lr l1 l2 l2_shrinkage lr_power"),
    "GradientDescent": ("", "alpha"),
    "KerasMomentum": ("accum", "lr momentum"),
    "Momentum": ("accum", "lr momentum"),
    "PowerSign": ("m", "lr logbase sign_decay beta"),
    "ProximalAdagrad": ("accum", "lr l1 l2"),
    "ProximalGradientDescent": ("", "alpha l1 l2"),
    "RMSProp": ("ms mom", "lr rho momentum epsilon"),
}
DENSE_ONLY = ("AdaMax", "Adam", "AdamWithAmsgrad", "AddSign", "GradientDescent", "PowerSign")
RESOURCE_ONLY = ("AdamWithAmsgrad", "KerasMomentum")
# A flag that changes the rule's formula, with the name of its variant.
FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("Adagrad", "AdagradV2"), ("fixed-slots", {"update_slots": False})),
    **dict.fromkeys(("Adam", "KerasMomentum", "Momentum"), ("nesterov", {"use_nesterov": True})),
}

for rule, (slots, settings) in RULES.items():
    # The mean gradient stays small, so that the variance derived from it is positive.
    state: dict[str, Any] = {
        slot: variable(uniform(0.1, 0.3, 5, 3) if slot == "mg" else positive(5, 3)) for slot in slots.split()
    }
    state.update({name: SETTINGS[name] for name in settings.split()}, var=variable(normal(5, 3)))
    for kind in ("Resource",) if rule in RESOURCE_ONLY else ("Resource", ""):
        step: dict[str, Any] = {
            "delta" if rule.endswith("GradientDescent") else "grad": uniform(0.25, 1, 5, 3)
        }
        op(f"{kind}Apply{rule}", **state, **step, judge=Close(slack=2))
        if rule in FLAGS:
            name, flag = FLAGS[rule]
            op(f"{kind}Apply{rule}", **state, **step, **flag, judge=Close(slack=2), variant=name)
        if rule not in DENSE_ONLY:
            op(
                f"{kind}SparseApply{rule}",
                **state,
                grad=uniform(0.25, 1, 3, 3),
                indices=ROWS,
                judge=Close(slack=2),
            )

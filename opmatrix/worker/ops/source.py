"""Write an entry as a Python module. That one text is run, hashed and shown in the script."""

from __future__ import annotations

import builtins
import functools
import inspect
import keyword
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..api import Absent, Built
from . import snippet_parts
from .opdefs import FLOATS, Signature, signature
from .recipes import Call, Code, Data, Prepared, Recipe, Variable, values

CASE_DTYPE = "dtype"
PARTS = ("exact", "cast", "positive_definite", "gradients")
RESERVED = frozenset({"tf", "np", "rng", "dtype", "tape", "work", "result", *PARTS, *dir(builtins)})


@dataclass(frozen=True)
class Entry:
    """The op under test, with what comes before it and what is compared after it."""

    subject: Recipe
    # The type attr that takes the case's dtype.
    over: str | None = None
    before: Sequence[Recipe] = ()
    then: object = None
    upstream: Data | None = None


class Module:
    """The module of one variant. Raises Absent if this TensorFlow lacks an op or attr that it uses."""

    def __init__(self, entry: Entry, *, gradient: bool = False, variables_on_cpu: bool = False) -> None:
        self._entry = entry
        self._variables_on_cpu = variables_on_cpu
        self._names: dict[Recipe, str] = {}
        self._setup: list[str] = []
        self._body: list[str] = []
        self._arguments: list[str] = []
        self._preparing = False
        self.variables: list[str] = []
        self.differentiable: list[str] = []
        self.graph_only = False
        self._write_work(gradient)

    @property
    def text(self) -> str:
        arguments = ", ".join(self._arguments)
        seeding = ["rng = np.random.RandomState(0)"] if any("rng." in line for line in self._setup) else []
        lines = [*seeding, *self._setup, "", f"def work({arguments}):", *_indented(self._body), ""]
        lines = _indented([*lines, f"return work, [{arguments}]"])
        build = "\n".join(["def build(dtype):", *lines]).replace(":\n\n", ":\n")
        parts = [_part_source(name) for name in PARTS if f"{name}(" in build]
        return "\n\n\n".join(["import numpy as np\nimport tensorflow as tf", *parts, build]) + "\n"

    def _write_work(self, gradient: bool) -> None:
        entry = self._entry
        for step in entry.before:
            self._statement(step)
        if isinstance(entry.subject, Call):
            has_outputs = bool(_signature(entry.subject.op).definition.output_arg)
            expression = self._call(entry.subject, entry.over)
        else:
            has_outputs, expression = True, self._render(entry.subject, "x", CASE_DTYPE)
        self._body.append(f"result = {expression}" if has_outputs else expression)
        if entry.then is not None:
            compared = [self._render(entry.then, "after", CASE_DTYPE)]
        else:
            compared = ["result"] * has_outputs
        if self.graph_only:
            # TensorFlow cannot return an int32 reference from a function.
            compared = [f"tf.raw_ops.DeepCopy(x={expression})" for expression in compared]
        if gradient:
            if entry.then is not None:
                self._body.append(f"result = {compared[0]}")
            self._differentiate()
        else:
            if entry.then is None:
                compared += [f"{name}.read_value()" for name in self.variables]
            self._body.append(f"return {', '.join(compared) or '[]'}")

    def _differentiate(self) -> None:
        sources = f"[{', '.join(self.differentiable)}]"
        taped = _indented([f"tape.watch({sources})", *self._body])
        upstream = self._entry.upstream
        weights = f", [{self._render(upstream, 'upstream', CASE_DTYPE)}]" if upstream else ""
        returned = f"return result, gradients(tape, result, {sources}{weights})"
        self._body = ["with tf.GradientTape() as tape:", *taped, returned]

    def _statement(self, step: Recipe) -> None:
        if isinstance(step, Call):
            self._render(step, "step", CASE_DTYPE)
        else:
            self._body.append(self._render(step, "x", CASE_DTYPE))

    def _call(self, call: Call, over: str | None = None) -> str:
        op = _signature(call.op)
        over = over or op.main_attr
        if len(call.inputs) > len(op.inputs):
            raise TypeError(f"{call.op} takes {len(op.inputs)} inputs, not {len(call.inputs)}")
        given = {**dict(zip(op.inputs, call.inputs)), **call.arguments}
        for name in given:
            if name not in op.keywords:
                raise Absent(f"{call.op} has no argument {name!r} in this TensorFlow")
        self.graph_only |= op.uses_references
        # With only constants for inputs, the op would be folded away before it reached the GPU.
        foldable = call is self._entry.subject and not any(_holds_recipe(given.get(n)) for n in op.inputs)
        written = {}
        for name, value in given.items():
            if name in op.inputs:
                written[name] = self._input(op, name, value, over, foldable)
            else:
                written[name] = self._render(value, name, CASE_DTYPE)
        if over is not None and over in op.keywords and over not in written:
            is_list = any(attr.name == over and attr.type != "type" for attr in op.definition.attr)
            written[over] = "[tf.as_dtype(dtype)]" if is_list else "tf.as_dtype(dtype)"
        return f"tf.raw_ops.{call.op}({', '.join(f'{name}={text}' for name, text in written.items())})"

    def _input(self, op: Signature, name: str, value: Any, over: str | None, foldable: bool) -> str:
        arg = op.inputs[name]
        usual = None if over is not None and arg.type_attr == over else op.usual_dtype(arg)
        dtype = CASE_DTYPE if usual in (None, "resource") else repr(usual)
        if isinstance(value, Variable):
            return (
                self._reference(value, name) if arg.is_ref else f"{self._render(value, name, dtype)}.handle"
            )
        if not _holds_recipe(value) and not arg.type_list_attr and (foldable or dtype == CASE_DTYPE):
            value = [values(item).fixed() for item in value] if arg.number_attr else values(value).fixed()
        return self._render(value, name, dtype)

    def _render(self, value: object, hint: str, dtype: str) -> str:
        """An expression for `value`, after the statements that it needs."""
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(self._render(item, hint, dtype) for item in value)}]"
        if not isinstance(value, Recipe):
            return repr(value)
        if isinstance(value, Code):
            return value.template.format(*(self._render(part, hint, dtype) for part in value.parts))
        if value not in self._names:
            self._define(value, hint, dtype)
        name = self._names[value]
        if isinstance(value, Call):
            return name
        if self._preparing:
            # Given an array, an op would convert it to its default dtype.
            return f"tf.constant({name})"
        if name not in self._arguments:
            self._arguments.append(name)
            if _takes_gradient(value, dtype):
                self.differentiable.append(name)
        return name

    def _define(self, recipe: Recipe, hint: str, dtype: str) -> None:
        if isinstance(recipe, Call):
            expression = self._call(recipe)
            name = self._name(recipe, hint)
            assigned = f"{name} = " if _signature(recipe.op).definition.output_arg and hint != "step" else ""
            self._add(
                assigned + expression, in_setup=self._preparing, on_cpu=self._preparing or recipe.pinned
            )
        elif isinstance(recipe, Prepared):
            was_preparing, self._preparing = self._preparing, True
            expression = self._render(recipe.recipe, hint, CASE_DTYPE)
            self._preparing = was_preparing
            self._add(f"{self._name(recipe, hint)} = np.asarray({expression})", in_setup=True, on_cpu=True)
        elif isinstance(recipe, Variable):
            self.variables.append(self._name(recipe, hint))
            line = f"{self.variables[-1]} = tf.Variable({_array(recipe.initial, dtype)})"
            self._add(line, in_setup=True, on_cpu=self._variables_on_cpu)
        elif isinstance(recipe, Data):
            self._add(f"{self._name(recipe, hint)} = {_array(recipe, dtype)}", in_setup=True, on_cpu=False)

    def _reference(self, variable: Variable, hint: str) -> str:
        """A TensorFlow 1 variable. Those are shared by name across graphs, so each dtype needs its own."""
        if variable not in self._names:
            initial = self._render(variable.initial, f"initial_{hint}", CASE_DTYPE)
            name = self._name(variable, hint)
            shared = f'f"{name}/{{dtype}}/{{{initial}.shape}}"'
            created = (
                f"tf.raw_ops.VariableV2(shape={initial}.shape, dtype={initial}.dtype, shared_name={shared})"
            )
            self._body.append(f"{name} = tf.raw_ops.Assign(ref={created}, value={initial})")
        return self._names[variable]

    def _add(self, line: str, *, in_setup: bool, on_cpu: bool) -> None:
        lines = ['with tf.device("CPU:0"):', *_indented([line])] if on_cpu else [line]
        (self._setup if in_setup else self._body).extend(lines)

    def _name(self, recipe: Recipe, hint: str) -> str:
        name, count = (f"{hint}_" if hint in RESERVED or keyword.iskeyword(hint) else hint), 1
        while name in self._names.values():
            count += 1
            name = f"{hint}{count}"
        self._names[recipe] = name
        return name


@functools.lru_cache(maxsize=8)
def compiled(source: str) -> Callable[[str], Built]:
    """The `build` function that a generated module defines."""
    namespace: dict[str, Any] = {"__name__": "generated_probe"}
    exec(compile(source, "<generated probe>", "exec"), namespace)
    build: Callable[[str], Built] = namespace["build"]
    return build


def _signature(op: str) -> Signature:
    found = signature(op)
    if found is None:
        raise Absent(f"this TensorFlow has no op {op}")
    return found


def _holds_recipe(value: object) -> bool:
    return any(map(_holds_recipe, value)) if isinstance(value, (list, tuple)) else isinstance(value, Recipe)


def _takes_gradient(recipe: Recipe, dtype: str) -> bool:
    data = recipe.initial if isinstance(recipe, Variable) else recipe
    if not isinstance(data, Data) or not data.differentiable:
        return False
    return (data.dtype or dtype.strip("'")) in (CASE_DTYPE, *FLOATS, "complex64")


def _array(data: Data, dtype: str) -> str:
    if data.dtype is not None:
        dtype = CASE_DTYPE if data.dtype == CASE_DTYPE else repr(data.dtype)
    return f"{data.converter}({data.expression}, {dtype})"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


@functools.cache
def _part_source(name: str) -> str:
    return inspect.getsource(getattr(snippet_parts, name)).strip()

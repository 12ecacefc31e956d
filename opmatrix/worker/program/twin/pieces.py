"""One op or one fused group with its inputs: what the twin tries on both devices, and writes as a script."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.util import tf_inspect

from opmatrix.worker.api import Close
from opmatrix.worker.judge.compare import TOLERANCES, Arrays, Comparison, Rerun, how_it_differs, widened
from opmatrix.worker.observe.registry import op_definition
from opmatrix.worker.program.operations import CPU, GPU, Operation, array_of, copied_to_cpu, read_variable
from opmatrix.worker.program.twin.reference import NARROW, is_plain, on_cpu
from opmatrix.worker.program.twin.replay import new_variable

_LONGEST_LITERAL = 400
# In units of the last place of the variable's own value.
_ROUNDING_OF_AN_UPDATE = 8


class Difference(NamedTuple):
    # Among the piece's results.
    place: int
    sentence: str
    cpu: Any
    gpu: Any


def wrong_elements(
    index: int,
    cpu: Any,
    gpu: Any,
    judge: Close,
    inputs: Arrays,
    before: Any = None,
    rerun: Rerun | None = None,
) -> Any:
    """A variable, which was `before`, is judged by its change: a small step would vanish beside its value."""
    if before is None or before.shape != cpu.shape or cpu.dtype.name not in TOLERANCES:
        return Comparison(judge, "", inputs, rerun).wrong(index, cpu, gpu)
    last_place = {"float16": 1e-3, "bfloat16": 8e-3}.get(cpu.dtype.name) or np.finfo(cpu.dtype).eps
    with np.errstate(all="ignore"):
        step, taken = cpu - before, gpu - before
        is_rounding = np.abs(gpu - cpu) <= _ROUNDING_OF_AN_UPDATE * last_place * np.abs(cpu)
    is_rounding |= cpu == gpu
    if is_rounding.all():
        return ~is_rounding
    return Comparison(judge, "", [step]).wrong(index, step, taken) & ~is_rounding


@dataclass(frozen=True)
class Piece:
    """Its values are numbered: first the arrays, then the outputs of each operation."""

    operations: Sequence[Operation]
    # For each operation, the values that it takes.
    wiring: Sequence[Sequence[int]]
    arrays: Sequence[Any]
    # The arrays that are held by a variable, and those that are constants of the graph, with their names.
    variables: Sequence[int]
    constants: Mapping[int, str]
    # Of the operations' nodes. TensorFlow sorts the operands of a sum by name, which decides what is fused.
    names: Sequence[str]
    # The outputs of the last operation that count. The variables follow them among the results.
    outputs: Sequence[int]
    # It runs as a traced function, so that it is optimised as it was in the program.
    is_graph: bool
    # Apple's pass fuses it. The CPU then runs it op by op, since TensorFlow has fusions of its own there.
    is_fused: bool

    def difference(self, cpu: Arrays | None = None) -> Difference | None:
        """`cpu` are the CPU's results, if they are at hand."""
        cpu = self._run(self.arrays, CPU) if cpu is None else cpu
        last = self.operations[-1]
        names = [f"`{last.outputs[place][0]}`" for place in self.outputs] + ["A variable"] * len(
            self.variables
        )
        befores = [None] * len(self.outputs) + [self.arrays[place] for place in self.variables]
        dtypes = {dtype for operation in self.operations for _, dtype in operation.outputs}
        dtype = next((one.name for one in NARROW[::-1] if one in dtypes), last.dtype or "")
        for index, (right, given) in enumerate(zip(cpu, self._run(self.arrays, GPU))):
            if (right.dtype, right.shape) != (given.dtype, given.shape):
                has, wanted = (f"{one.dtype.name}{list(one.shape)}" for one in (given, right))
                return Difference(
                    index, f"{names[index]} is {has} on the GPU and {wanted} on the CPU.", right, given
                )
            wrong = wrong_elements(
                index, right, given, Close(precision=dtype), self.arrays, befores[index], self._rerun
            )
            if wrong.any():
                return Difference(
                    index, f"{names[index]} {how_it_differs(wrong, right, given)}", right, given
                )
        return None

    def script(self, title: str, difference: Difference) -> str:
        """A program that needs only TensorFlow, and fails where the GPU gives that other result."""
        inputs = [
            f"    x{place} = tf.{'Variable' if place in self.variables else 'constant'}({_literal(array)})"
            for place, array in enumerate(self.arrays)
            if place not in self.constants
        ]
        returned = f"    return work({', '.join(self._parameters())})[{difference.place}].numpy()"
        if all(map(is_plain, self.operations)):
            expected = 'with tf.device("/CPU:0"):\n    expected = run()'
            if self.is_fused:
                expected = "{0}(True)\n{1}\n{0}(False)".format("tf.config.run_functions_eagerly", expected)
        else:
            expected = f"# Computed on the CPU, with other ops.\nexpected = {_literal(difference.cpu)}"
        actual = 'with tf.device("/GPU:0"):\n    actual = run()'
        check = f"np.testing.assert_allclose(actual, expected, rtol=0, atol={_half_the_gap(difference):.2g})"
        if difference.cpu.dtype.name not in ("float16", "float32", "float64"):
            check = check.replace("actual, expected", "actual.astype(complex), expected.astype(complex)")
        if difference.cpu.dtype != difference.gpu.dtype:
            check = "assert actual.dtype == expected.dtype, actual.dtype"
        run = "\n".join(["def run():", *inputs, returned])
        body = "\n\n\n".join([self._source(), run, "\n".join([expected, actual, check])])
        imports = (
            "import base64\nimport io\n\n" * ("base64." in body)
            + "import numpy as np\nimport tensorflow as tf"
        )
        return f'"""{title}"""\n\n{imports}\n\n\n{body}\n'

    def _rerun(self, arrays: Arrays) -> Arrays | None:
        try:
            return self._run(arrays, CPU)
        except Exception:
            return None

    def _run(self, arrays: Arrays, device: str) -> list[Any]:
        """What TensorFlow itself rewrites is a graph on the CPU too, so that the rewrite is not blamed."""
        with tf.device(device):
            given = [
                (new_variable if place in self.variables else tf.constant)(array)
                for place, array in enumerate(arrays)
                if place not in self.constants
            ]
            if device == CPU and (
                self.is_fused or not (self.is_graph and all(map(is_plain, self.operations)))
            ):
                results = self._by_reference(arrays)
            else:
                namespace: dict[str, Any] = {"tf": tf, "np": np}
                exec(compile(self._source(), "<twin>", "exec"), namespace)
                results = namespace["work"](*given)
        return [array_of(copied_to_cpu(result)) for result in results]

    def _by_reference(self, arrays: Arrays) -> list[Any]:
        variables = {place: new_variable(arrays[place]) for place in self.variables}
        values = [
            variables[at].handle if at in variables else tf.constant(one) for at, one in enumerate(arrays)
        ]
        for operation, takes in zip(self.operations, self.wiring):
            outputs = on_cpu(operation, [values[place] for place in takes])
            values += outputs
        return [
            *(outputs[place] for place in self.outputs),
            *(read_variable(values[at]) for at in self.variables),
        ]

    def _parameters(self) -> list[str]:
        return [f"x{place}" for place in range(len(self.arrays)) if place not in self.constants]

    def _signature(self) -> str:
        """TensorFlow removes an op from a graph if it knows that its input is empty."""
        arrays = [array for place, array in enumerate(self.arrays) if place not in self.constants]
        if self.variables or all(array.size for array in arrays):
            return ""
        specs = (
            f"tf.TensorSpec({[size or None for size in one.shape]}, {one.dtype.name!r})" for one in arrays
        )
        return f", [{', '.join(specs)}]"

    def _source(self) -> str:
        """Defines `work`, which gives the results."""
        names = [f"x{place}" + ".handle" * (place in self.variables) for place in range(len(self.arrays))]
        lines = [
            f"x{place} = tf.constant({_literal(self.arrays[place])}, name={name!r})"
            for place, name in self.constants.items()
        ]
        is_graph = self.is_graph
        for number, (operation, takes) in enumerate(zip(self.operations, self.wiring)):
            given = [
                *_keywords(operation, [names[at] for at in takes]),
                *[f"name={self.names[number]!r}"] * is_graph,
            ]
            call = f"tf.raw_ops.{operation.op}({', '.join(given)})"
            arguments, count = operation.definition.output_arg, len(operation.outputs)
            is_single = len(arguments) == 1 and not (arguments[0].number_attr or arguments[0].type_list_attr)
            outputs = [f"y{number}"] if is_single else [f"y{number}[{index}]" for index in range(count)]
            lines.append(
                f"y{number} = {call if is_single else f'tf.nest.flatten({call})'}" if count else call
            )
            names += outputs
        results = [outputs[place] for place in self.outputs]
        # Reading a variable inside the graph would change what is fused.
        results += [f"x{place}" for place in self.variables if not is_graph]
        parameters = ", ".join(self._parameters())
        body = "".join(f"    {line}\n" for line in lines)
        if not is_graph:
            results = [f"tf.identity({one})" if one.startswith("x") else one for one in results]
            return f"def work({parameters}):\n{body}    return [{', '.join(results)}]"
        traced = f"tf.function(graph{self._signature()}, autograph=False)"
        after = "".join(f", tf.identity(x{place})" for place in self.variables)
        return (
            f"def graph({parameters}):\n{body}    return [{', '.join(results)}]\n\n\n"
            f"def work({parameters}):\n    return [*{traced}({parameters}){after}]"
        )


def _keywords(operation: Operation, inputs: Sequence[str]) -> Iterator[str]:
    """The arguments of the op's function in tf.raw_ops, without the attributes that it infers."""
    keywords = _keywords_of(operation.op)
    for argument in operation.definition.input_arg:
        own = [text for (name, _), text in zip(operation.inputs, inputs) if name == argument.name]
        is_list = argument.number_attr or argument.type_list_attr
        yield f"{keywords[argument.name]}=" + (f"[{', '.join(own)}]" if is_list else own[0])
    defaults = Operation.of_call(operation.op, None).attributes
    optional = {attr.name for attr in operation.definition.attr if attr.HasField("default_value")}
    for name, value in operation.attributes.items():
        if name in keywords and not (name in optional and value == defaults[name]):
            yield f"{keywords[name]}={_attribute(value)}"


@functools.cache
def _keywords_of(op: str) -> dict[str, str]:
    """Python has other names for a few, such as `axis` for `reduction_indices`."""
    definition = op_definition(op)
    names = [one.name for one in (*definition.input_arg, *definition.attr)]
    parameters = tf_inspect.getfullargspec(getattr(tf.raw_ops, op))
    offered = [name for name in (*parameters.args, *parameters.kwonlyargs) if name != "name"]
    implied = {
        name for one in definition.input_arg for name in (one.type_attr, one.number_attr, one.type_list_attr)
    }
    renamed = [name for name in names if name not in offered and name not in implied]
    own = {name: name for name in names if name in offered}
    return {**own, **dict(zip(renamed, (name for name in offered if name not in names)))}


def _attribute(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float) and not np.isfinite(value):
        return f'float("{value}")'
    return repr(value.decode() if isinstance(value, bytes) else value)


def _literal(array: Any) -> str:
    name = array.dtype.name
    dtype = "tf.bfloat16.as_numpy_dtype" if name == "bfloat16" else f'"{name}"'
    values = array.astype(np.float32) if name == "bfloat16" else array
    if array.size > _LONGEST_LITERAL:
        packed = io.BytesIO()
        np.savez_compressed(packed, values)
        text = base64.b64encode(packed.getvalue()).decode()
        return f'np.load(io.BytesIO(base64.b64decode("{text}")))["arr_0"].astype({dtype})'
    numbers = ", ".join(
        f'float("{one}")' if str(one).strip("-") in ("nan", "inf") else str(one) for one in values.flat
    )
    if array.ndim == 0:
        return f"np.array({numbers}, {dtype})"
    return f"np.array([{numbers}], {dtype})" + (f".reshape{array.shape}" if array.ndim > 1 else "")


def _half_the_gap(difference: Difference) -> float:
    if difference.cpu.shape != difference.gpu.shape:
        return 0
    with np.errstate(all="ignore"):
        gaps = np.abs(widened(difference.cpu) - widened(difference.gpu))
    return float(np.max(gaps[np.isfinite(gaps)], initial=0)) / 2

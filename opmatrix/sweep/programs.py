"""Turns a strategy's choices into a program, and programs into a script that stands alone."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opmatrix.paths import PACKAGE
from opmatrix.sweep.call import Call, Definition
from opmatrix.sweep.strategies import SUBJECTS


class Program(NamedTuple):
    """`source` defines work(dtype), and reference(dtype) where the CPU has to do the work in another way."""

    subject: str
    source: str
    dtype: str
    # Whether the CPU computes 16-bit floats in 32 bits.
    widens: bool
    mode: str
    is_random: bool
    made: Mapping[str, Any]
    options: Mapping[str, Sequence[Any]]

    @property
    def key(self) -> tuple[str, str]:
        return self.source, self.dtype

    @property
    def unusual(self) -> dict[str, Any]:
        """The choices that are not ordinary. They are enough to build it again."""
        return {name: value for name, value in self.made.items() if value != self.options[name][0]}

    @property
    def is_empty(self) -> bool:
        """Whether one of its generated tensors has no elements."""
        return bool(re.search(r"values\(\[[^]]*\b0\b|constant\(\[\], [^)]*\[", self.source))


class Builder:
    """Builds the programs of one stack."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        self._definitions = definitions

    def dtypes(self, subject: str) -> list[str]:
        """None of them if this stack cannot run the subject."""
        definition = self._definitions.get(subject)
        return definition.dtypes() if definition else []

    def build(
        self, subject: str, given: Mapping[str, Any], draw: Callable[[int], int] | None = None
    ) -> Program:
        strategy, definition = SUBJECTS[subject].strategy, self._definitions[subject]
        call = Call(subject, definition, given, draw)
        strategy(call)
        source = _function("work", call.lines)
        if call.needs_reference:
            on_cpu = Call(subject, definition, call.made, is_reference=True)
            strategy(on_cpu)
            source += f"\n\n{_function('reference', on_cpu.lines)}"
        return Program(
            subject, source, call.dtype, call.widens, call.mode, call.is_random, call.made, call.options
        )


def script(programs: Sequence[Program]) -> str:
    """It fails where the last program does not give the CPU's values after the earlier ones."""
    *earlier, last = programs
    sources = [
        program.source.partition("\n\ndef reference")[0].replace("def work", f"def earlier_work_{place}")
        for place, program in enumerate(earlier, 1)
    ]
    sources = [*_helpers_of("".join([*sources, last.source, "as_array()"])), *sources, last.source]
    reference = "reference" if "def reference" in last.source else "work"
    cpu_dtype = '"float32" if "float16" in DTYPE else DTYPE' if last.widens else "DTYPE"
    steps = [
        "tf.config.run_functions_eagerly(True)",
        'with tf.device("/CPU:0"):',
        f"    expected = tf.nest.flatten({reference}({cpu_dtype}))",
        "tf.config.run_functions_eagerly(False)",
        *(
            f"earlier_work_{place}({'DTYPE' if program.dtype == last.dtype else repr(program.dtype)})"
            for place, program in enumerate(earlier, 1)
        ),
        "for cpu, gpu in zip(expected, tf.nest.flatten(work(DTYPE))):",
        "    cpu, gpu = as_array(cpu), as_array(gpu)",
        '    assert gpu.shape == cpu.shape, f"the GPU gives shape {gpu.shape}, and the CPU {cpu.shape}"',
        '    tolerance = 0 if gpu.dtype.kind in "biu" else 1e-4 if gpu.itemsize > 2 else 0.02',
        "    np.testing.assert_allclose(gpu.astype(float), cpu.astype(gpu.dtype).astype(float), tolerance)",
    ]
    if last.mode == "eager":
        steps = [step for step in steps if "run_functions_eagerly" not in step]
    body = "\n\n".join([*sources, "\n".join(steps)])
    imports = "import uuid\n\n" * ("uuid." in body) + "import numpy as np\nimport tensorflow as tf"
    return f'{imports}\n\nDTYPE = "{last.dtype}"\n\n\n{body}\n'


def _function(name: str, lines: Sequence[str]) -> str:
    return f"def {name}(dtype):\n" + "".join(f"    {line}\n" for line in lines)


def _helpers_of(source: str) -> list[str]:
    used = [text for name, text in _helpers().items() if re.search(rf"\b{name}\(", source)]
    return [text for name, text in _helpers().items() if re.search(rf"\b{name}\(", "".join([source, *used]))]


@functools.cache
def _helpers() -> dict[str, str]:
    """Each function's source without its annotations. Importing them would load TensorFlow."""
    text = (PACKAGE / "worker/sweep/helpers.py").read_text(encoding="utf-8")
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    annotation = re.compile(r": (?:Any|str|int|float|bool)\b(?: (=) )?| -> Any")
    return {node.name: annotation.sub(r"\1", f"{ast.get_source_segment(text, node)}\n") for node in functions}

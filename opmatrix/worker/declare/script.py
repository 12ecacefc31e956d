"""Write a variant as a script that runs on the CPU and then as usual, and raises if the two differ.

`ProbeInfo.snippet` later sets the line `DTYPE, MODE = ...` to one case.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import os
import re
import symtable
from collections.abc import Iterator

from opmatrix.model import Mode
from opmatrix.worker.api import Build, Close, Random, Variant
from opmatrix.worker.declare.source import Excerpt, is_top_level
from opmatrix.worker.declare.written import is_own, literal_params, params_expression
from opmatrix.worker.judge.compare import tolerance

_PARTS = "opmatrix.worker.declare.script_parts"
_EXECUTION = "opmatrix.worker.judge.execution"
_IN_MODE = {
    Mode.GRAPH: ["work = tf.function(work, autograph=False)"],
    Mode.XLA: ["work = tf.function(work, autograph=False, jit_compile=True)"],
    Mode.DATASET: [
        "rows = tf.data.Dataset.from_tensors((0, tuple(inputs))).repeat()",
        "work, inputs = iter(rows.map(lambda _, row: work(*row))).get_next, []",
    ],
}
_LOG_PLACEMENT = "tf.debugging.set_log_device_placement(True)"
_OWN_NAMES = frozenset({"DTYPE", "MODE", "run_case", "cpu", "gpu"})
_BUILT_IN = {"__name__", *(name for name in dir(builtins) if not name.startswith("_"))}
_RANDOM_CALLS = 8


def write_script(probe_id: str, variant: Variant, module: str) -> str | None:
    """None if the build function or its parameters cannot stand alone."""
    excerpt = Excerpt()
    if source := variant.shown or variant.source:
        # Generated source holds evaluated values.
        if is_own(module):
            return None
        excerpt.add_source(source, variant.build.__module__)
        reference = "reference" if "def reference(" in source else "build"
        return _script(excerpt, variant, ["build", reference], "dtype=DTYPE")
    functions = [variant.build, variant.reference or variant.build]
    arguments = _arguments(probe_id, variant, module, excerpt)
    if arguments is None or not all(map(is_top_level, functions)):
        return None
    if _settings(functions[0]) != _settings(functions[1]):
        return None
    for function in functions:
        excerpt.add_name(function.__module__, function.__name__)
    listed = ", ".join([*_settings(variant.build), *arguments])
    script = _script(excerpt, variant, [function.__name__ for function in functions], listed)
    is_whole = excerpt.stands_alone and _OWN_NAMES.isdisjoint(excerpt.defined) and not _undefined(script)
    return script if is_whole else None


def _settings(function: Build) -> list[str]:
    accepted = inspect.signature(function).parameters
    return [f"{name}={name.upper()}" for name in ("dtype", "mode") if name in accepted]


def _arguments(probe_id: str, variant: Variant, module: str, excerpt: Excerpt) -> list[str] | None:
    """A user's parameters appear as their file spells them, and never as evaluated values."""
    if variant.params and is_own(module) and (written := params_expression(probe_id, variant, module)):
        excerpt.add_expression(module, written)
        is_bare = isinstance(ast.parse(f"({written})", mode="eval").body, (ast.Dict, ast.Name, ast.Call))
        return [f"**{written}" if is_bare else f"**({written})"]
    if literal_params(variant, module) is None:
        return None
    return [f"{name}={value!r}" for name, value in variant.params.items()]


def _script(excerpt: Excerpt, variant: Variant, builds: list[str], arguments: str) -> str:
    chooses_kernel = any("LSTM" in text or "GRU" in text for text in (*excerpt.definitions, arguments))
    on_cpu = "only_the_cpu()" if chooses_kernel else 'tf.device("CPU:0")'
    running = "\n    ".join(["def run_case(build, mode):", *_running(variant, arguments)])
    ending = "\n".join(_comparing(variant, builds[0], builds[1], on_cpu, "mode=MODE" in arguments))
    for name in dict.fromkeys(re.findall(r"\w+", f"{running}\n{ending}")):
        excerpt.add_name(_EXECUTION if name == "only_the_cpu" else _PARTS, name)
    if "random.seed(1)" in running.split():
        excerpt.imports["import random"] = None
    imports = sorted(excerpt.imports, key=lambda line: (line.startswith("from"), line))
    if os.environ.get("TF_USE_LEGACY_KERAS") and "keras" in "".join([*imports, *excerpt.definitions]):
        imports = [
            'import os\n\nos.environ["TF_USE_LEGACY_KERAS"] = "1"',
            *(i for i in imports if i != "import os"),
        ]
    header = "\n".join([*imports, "", f'DTYPE, MODE = "{variant.dtypes[0]}", "{variant.modes[0]}"'])
    return "\n\n\n".join([header, *excerpt.definitions, running, ending]) + "\n"


def _running(variant: Variant, arguments: str) -> Iterator[str]:
    if not variant.source:
        yield from ("random.seed(1)", "np.random.seed(1)")
    if isinstance(variant.judge, Random) and variant.judge.seeded:
        yield "tf.random.set_seed(1)"
    yield f"work, inputs = build({arguments})"
    if not variant.self_driven:
        yield "inputs = tf.nest.map_structure(as_tensor, list(inputs))"
        for mode in (mode for mode in _IN_MODE if mode in variant.modes):
            yield from (f'if mode == "{mode}":', *(f"    {line}" for line in _IN_MODE[mode]))
    if isinstance(variant.judge, Random):
        yield f"return [as_arrays(work(*inputs)) for _ in range({_RANDOM_CALLS})]"
    else:
        yield "return as_arrays(work(*inputs))"


def _comparing(
    variant: Variant, build: str, reference: str, on_cpu: str, follows_mode: bool
) -> Iterator[str]:
    judge = variant.judge
    if isinstance(judge, Random):
        cpu, gpu = (
            f"random_traits(*(run_case({name}, MODE) for _ in range(2)))" for name in (reference, build)
        )
    else:
        # An eager call is beyond the reach of the plugin's graph pass.
        cpu_mode = '"eager"' if Mode.EAGER in variant.modes and not follows_mode else "MODE"
        cpu, gpu = f"run_case({reference}, {cpu_mode})", f"run_case({build}, MODE)"
    yield from (f"with {on_cpu}:", f"    cpu = {cpu}", _LOG_PLACEMENT, f"gpu = {gpu}")
    if isinstance(judge, Random):
        yield 'assert cpu <= gpu, f"This holds only on the CPU: {cpu - gpu}"'
    else:
        yield "assert [y.shape for y in gpu] == [y.shape for y in cpu], [y.shape for y in gpu]"
    if isinstance(judge, Close):
        by_dtype = {
            name: tolerance([name, judge.precision, "float32"], judge.slack) for name in variant.dtypes
        }
        usual = min(by_dtype.values())
        coarser = ", ".join(f'"{name}": {value:g}' for name, value in by_dtype.items() if value != usual)
        rtol = f"{{{coarser}}}.get(DTYPE, {usual:g})" if coarser else f"{usual:g}"
        outliers = f", outliers={judge.outliers:g}" if judge.outliers else ""
        yield from ("for pair in zip(gpu, cpu):", f"    assert_close(*pair, rtol={rtol}{outliers})")
    yield 'print("The results agree with the CPU\'s.")'


def _undefined(script: str) -> set[str]:
    """Such as `__file__`, or the variable of a loop that declares probes."""
    top = symtable.symtable(script, "<script>", "exec")
    tables, read, bound = [top], set[str](), set(_BUILT_IN)
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                (bound if symbol.is_assigned() or symbol.is_imported() else read).add(symbol.get_name())
    return read - bound

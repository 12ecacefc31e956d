"""What a probe file imports: declare probes, their variants, and how their values are judged.

A probe is a *build* function. It makes its layers and variables, and returns the work to run with that
work's inputs. It is called afresh for the CPU reference and for the GPU, so it must be deterministic.

    @probe("workloads/scaled-sine", dtypes=["float32", "float16"])
    def scaled_sine(dtype):
        return (lambda x: 2 * tf.sin(x)), [np.linspace(0, 1, 7).astype(dtype)]
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, Union

__all__ = [
    "Absent", "Built", "Close", "Random", "Shapes", "Variant", "declare", "excuse", "probe",
]  # fmt: skip

Built = tuple[Callable[..., Any], Sequence[Any]]
Build = Callable[..., Built]
BuildT = TypeVar("BuildT", bound=Build)


class Absent(Exception):
    """Raised by a build function when this TensorFlow lacks the API: the case is `skip`/`absent`."""


@dataclass(frozen=True)
class Close:
    """Values must agree with the CPU's, within `slack` times the dtype's tolerance."""

    slack: float = 1.0
    # Judge at this dtype's precision if it is the coarser one, as under mixed precision.
    precision: str | None = None
    # The share of elements that may differ, for steps such as rounding where a last bit flips the answer.
    outliers: float = 0.0


@dataclass(frozen=True)
class Random:
    """Values must behave as the CPU's do: vary between calls, repeat under a seed, have its moments."""

    # Set TensorFlow's, NumPy's and Python's global seeds before building, and check that they repeat.
    seeded: bool = True
    # Compare mean and spread. Only for outputs whose elements are independent draws.
    moments: bool = False


@dataclass(frozen=True)
class Shapes:
    """Only shapes and dtypes are defined, as for uninitialised memory or a timestamp."""


Judge = Union[Close, Random, Shapes]


@dataclass(frozen=True)
class Variant:
    """One way of running a probe; its cases are `dtypes` times `modes`.

    `build` is called with `params`, and with `dtype` and `mode` if it has parameters of those names.
    """

    name: str
    build: Build
    params: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Sequence[str] = ("float32",)
    modes: Sequence[str] = ("eager", "graph")
    judge: Judge = Close()
    # The work makes its own graphs, as `fit` does: call it as it is, whatever the mode.
    self_driven: bool = False
    # Stands in for `build` on the CPU, for work that has no CPU kernel. Called like `build`.
    reference: Build | None = None
    # Advice that this variant demonstrates, and the variants whose failures it mends.
    workaround: str | None = None
    mends: Sequence[str] = ("default",)
    # Record the ops that one call launches and, on a Mac, its time on the GPU and on the CPU.
    timed: bool = False
    # Call the work this many more times, and fail if memory keeps growing.
    leak_steps: int = 0
    # For a generated `build`: the source that defines it, which `inspect` cannot find.
    source: str | None = None
    # The source of a shorter `build(dtype)` that does the same, for the script.
    shown: str | None = None


@dataclass(frozen=True)
class Probe:
    id: str
    variants: Sequence[Variant]
    apis: Sequence[str] = ()
    excuse: str | None = None
    # Seconds for one case; None leaves it to the harness.
    timeout: float | None = None
    # Those of `apis` whose ordinary call runs this probe's work.
    ordinary_apis: Sequence[str] = ()
    # Too costly for a default run: it runs when it is named, or with `--everything`.
    on_request: bool = False


# Each declaration with the module whose import made it. The loader empties this.
declared: list[tuple[str, Probe]] = []
# By module, the top-level lines that declared something.
declaring_lines: dict[str, set[int]] = {}


def _record(probe: Probe) -> None:
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    declared.append((frame.f_globals["__name__"], probe))
    declaring_lines.setdefault(frame.f_globals["__name__"], set()).add(frame.f_lineno)


def _ordinary(id: str, apis: Sequence[str], given: Sequence[str] | None) -> Sequence[str]:
    # An op or a workload may be a rare use of a name. Other probes call the very thing that is named.
    usual = () if str(id).startswith(("ops/", "workloads/")) else apis
    return usual if given is None else given


def declare(
    id: str,
    *variants: Variant,
    apis: Sequence[str] = (),
    timeout: float | None = None,
    ordinary_apis: Sequence[str] | None = None,
    on_request: bool = False,
) -> None:
    """Add a probe. Declaring an id again adds variants and API names to it."""
    _record(Probe(id, variants, apis, None, timeout, _ordinary(id, apis, ordinary_apis), on_request))


def excuse(
    id: str, reason: str, *, apis: Sequence[str] = (), ordinary_apis: Sequence[str] | None = None
) -> None:
    """Account for something that is not run. A probe with the same id takes precedence."""
    _record(Probe(id, (), apis, excuse=reason, ordinary_apis=_ordinary(id, apis, ordinary_apis)))


def probe(
    id: str,
    variant: str = "default",
    *,
    apis: Sequence[str] = (),
    timeout: float | None = None,
    ordinary_apis: Sequence[str] | None = None,
    on_request: bool = False,
    **options: Any,
) -> Callable[[BuildT], BuildT]:
    """Declare the decorated build function as one variant; `options` are the fields of `Variant`."""

    def register(build: BuildT) -> BuildT:
        one = Variant(variant, build, **options)
        declare(id, one, apis=apis, timeout=timeout, ordinary_apis=ordinary_apis, on_request=on_request)
        return build

    return register

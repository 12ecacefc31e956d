"""What isolation, the store and a second worker cost or save."""

from __future__ import annotations

import random
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.timing import Ratio, opmatrix, timed
from opmatrix.fix import write_metalfix
from opmatrix.model import Case, Status
from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare
from opmatrix.store.reader import open_results

ISOLATED_PROBES = 100
ISOLATED_CASES = 5


def _run(stack: str, db: Path, *options: str) -> float:
    return opmatrix("run", "--stack", stack, "--db", db, *options).seconds


def _bare_loop(stack: str, cases: Iterable[Case] = (), metalfix: Path | None = None) -> float:
    """Without `cases`, it runs all that a default run does."""
    runtime = prepare(stack_by_id(stack))
    options = ["--quiet", f"--probes={shipped_probes()}", *(f"-k{' '.join(case)}" for case in cases)]
    options += [f"--metalfix={metalfix}"] if metalfix else []
    return timed([runtime.python, PACKAGE / "worker/launch.py", "try", *options], runtime.variables).seconds


def _warm_up(stack: str, scratch: Path) -> None:
    """Builds the stack and lists its cases, which is done once and is not what is compared."""
    _run(stack, scratch / "warm.sqlite", "--force", "-k", "ops/SigmoidGrad")


def _verdicts(db: Path) -> dict[Case, tuple[object, ...]]:
    with open_results(db) as results:
        outcomes = {result.case: result.outcome for result in results.current()}
    return {case: (o.status, o.reason, o.culprit, o.cpu_ops) for case, o in outcomes.items()}


def overhead(stack: str, scratch: Path) -> Iterator[Ratio]:
    _warm_up(stack, scratch)
    one = _run(stack, scratch / "one.sqlite", "-n", "1")
    # A run repeats its failing cases with metalfix, so the bare loop does too.
    failing = [
        case for case, (status, *_) in _verdicts(scratch / "one.sqlite").items() if status == Status.FAIL
    ]
    bare = _bare_loop(stack) + _bare_loop(stack, failing, write_metalfix(scratch))
    yield Ratio("one worker / a bare loop", one, bare, 1.25)
    yield Ratio("one worker / two", one, _run(stack, scratch / "two.sqlite", "-n", "2"), 1.6, at_least=True)

    ops = _run(stack, scratch / "ops.sqlite", "-n", "1", "-k", "ops/")
    cases = sorted(case for case in _verdicts(scratch / "ops.sqlite") if case.probe.startswith("ops/"))
    sample = random.Random(0).sample(cases, ISOLATED_CASES)
    fresh = statistics.median(_bare_loop(stack, [case]) for case in sample)
    yield Ratio("a subprocess per op case / a batched case", fresh, ops / len(cases), 100, at_least=True)


def isolation(stack: str, scratch: Path) -> Iterator[Ratio]:
    _warm_up(stack, scratch)
    databases = {mode: scratch / f"{mode}.sqlite" for mode in ("each", "batch")}
    sample = ("-n", "1", "-k", "ops/", "--sample", str(ISOLATED_PROBES))
    each, batch = (_run(stack, db, *sample, "--isolate", mode) for mode, db in databases.items())
    yield Ratio("--isolate each / batch", each, batch, 10, at_least=True)
    alone, together = map(_verdicts, databases.values())
    same = sum(together.get(case) == verdict for case, verdict in alone.items())
    yield Ratio("identical verdicts", same, len({*alone, *together}), 1, at_least=True, unit="cases")


def rerun(stack: str, scratch: Path) -> Iterator[Ratio]:
    """Of the stacks that `make matrix` runs, whichever one the other benchmarks use."""
    opmatrix("run", "--db", scratch / "warm.sqlite", "-k", "ops/SigmoidGrad")
    full, again = (opmatrix("run", "--db", scratch / "all.sqlite").seconds for _ in range(2))
    yield Ratio("a rerun of the default stacks / their run", again, full, 0.01)

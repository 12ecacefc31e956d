"""One stack's job: measure everything again, re-check a sample in isolation, and pack the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from opmatrix.analysis.changes import compare
from opmatrix.automation import github
from opmatrix.errors import EnvironmentBroken
from opmatrix.model import STACK_CASE, Result
from opmatrix.store.bundle.folder import bundle_of
from opmatrix.store.bundles import export_results, import_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sheet import Place

FINE, FINDING, BROKEN = 0, 1, EnvironmentBroken.exit_status
_TIME_FOR_SAMPLE = 0.15


def measure(
    stack: str,
    history: Path,
    work: Path,
    sample: int,
    run: Callable[[Sequence[str]], int],
    stop_after: float | None = None,
) -> int:
    """The job's exit status: a finding or a broken stack counts only on the night that it is news.

    `run` is `opmatrix run`: it takes options and returns an exit status. `stop_after` is in minutes.
    """

    def run_into(database: Path, share_of_time: float, *options: str) -> int:
        limit = ["--stop-after", str(stop_after * share_of_time)] if stop_after else []
        return run(["--db", str(database), "--stack", stack, "--force", *limit, *options])

    database, isolated = _fresh(work / f"{stack}.sqlite"), _fresh(work / f"{stack}-isolated.sqlite")
    baseline: list[str] = []
    if (past := bundle_of(history, stack)).exists():
        # The history tells the run which probes were measured least recently, and which are gone.
        import_bundles([past], database)
        baseline = ["--baseline", str(past)]
    known_errors = _stack_errors(database)
    status = run_into(database, 1 - _TIME_FOR_SAMPLE * bool(sample), "--everything", *baseline)
    if status == BROKEN:
        return _judge_broken(stack, known_errors, _stack_errors(database))
    if status not in (FINE, FINDING) or not sample:
        return status
    sampled = run_into(isolated, _TIME_FOR_SAMPLE, "--isolate", "each", "--sample", str(sample))
    return sampled or _judge_isolation(database, isolated) or status


def pack(stack: str, work: Path, out: Path) -> Path | None:
    """Bundle whatever `measure` stored, also if it was killed."""
    database = work / f"{stack}.sqlite"
    if not database.exists():
        return None
    with open_results(database) as results:
        if not results.settings():
            return None
    return export_results(bundle_of(out, stack), database)[0]


def _fresh(database: Path) -> Path:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    return database


def _stack_errors(database: Path) -> dict[Place, Result]:
    if not database.exists():
        return {}
    with open_results(database) as results:
        return {Place.of(error.setting): error for error in results.current([STACK_CASE.probe])}


def _judge_broken(stack: str, before: dict[Place, Result], after: dict[Place, Result]) -> int:
    tonight = [error for place, error in after.items() if error != before.get(place)]
    if not tonight or any(Place.of(error.setting) not in before for error in tonight):
        return BROKEN
    for error in tonight:
        github.warn(f"Stack {stack} has been broken on {error.setting.host} since {error.first_seen}.")
    return FINE


def _judge_isolation(database: Path, isolated: Path) -> int:
    with open_results(isolated) as results:
        alone = results.current()
    with open_results(database) as results:
        pairs = compare(results.current({result.case.probe for result in alone}), alone).pairs
    differing = [
        str(pair)
        for pair in pairs
        if _status(pair.before) != _status(pair.after)
        and not (pair.before.outcome.flaky or pair.after.outcome.flaky)
    ]
    github.summarise("Isolation", [f"{len(pairs) - len(differing)} of {len(pairs)} re-checked cases agree"])
    github.summarise("Another outcome in a process of its own (batched -> alone)", differing)
    return FINDING if differing else FINE


def _status(result: Result) -> tuple[str, str | None]:
    return result.outcome.status, result.outcome.reason

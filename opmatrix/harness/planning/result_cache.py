"""A run's use of the database: which probes need not run again, and storing those that did."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping

from opmatrix.fix import metalfix_source
from opmatrix.harness.options import RunOptions
from opmatrix.model import Case, Evidence, Outcome, ProbeInfo, Reason, Result, Setting, Status
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import fingerprint
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database


class ResultCache:
    """A result stays current while its probe's hash, the stack and the host are unchanged.

    One that ran into a limit also depends on the limits, and a failure also depends on metalfix.
    A run that stores nothing opens no database.
    """

    def __init__(self, options: RunOptions) -> None:
        self._limits = options.limits
        self._has_additions = options.has_additions
        self._metalfix = digest(metalfix_source())
        self._stacks: dict[tuple[str, Evidence], str] = {}
        self._database = Database(options.db) if options.stores else None

    def close(self) -> None:
        if self._database:
            self._database.close()

    def done(self, setting: Setting) -> dict[str, str]:
        """The hash of each probe that this machine need not run again."""
        found: dict[str, str] = {}
        if self._database:
            for limited, failed in itertools.product((False, True), repeat=2):
                found.update(self._database.done(setting, self._fingerprint(setting, limited, failed)))
        return found

    def always_runs(self, info: ProbeInfo) -> bool:
        """The code that the user adds can change without a trace in any version or hash."""
        return info.is_own and self._has_additions

    def stored(self, setting: Setting, probes: Collection[str]) -> list[Result]:
        if not self._database or not probes:
            return []
        with open_results(self._database.path) as results:
            found = results.only([setting.stack], setting.evidence).current(probes)
        return [result for result in found if result.setting.host == setting.host]

    def last_seen(self, setting: Setting, probes: Collection[str]) -> dict[str, str]:
        return {result.case.probe: result.last_seen for result in self.stored(setting, probes)}

    def simulated(self, stack: str, probes: Collection[str]) -> list[Result]:
        """The latest simulated results, whether they were shipped or are this database's."""
        if not self._database:
            return []
        with open_results(None) as shipped, open_results(self._database.path) as own:
            return shipped.merged_with(own).only([stack], Evidence.SIMULATED).current(probes)

    def record(self, setting: Setting, info: ProbeInfo, outcomes: Mapping[Case, Outcome]) -> None:
        limited = any(map(_may_depend_on_limits, outcomes.values()))
        failed = any(outcome.status == Status.FAIL for outcome in outcomes.values())
        # The mistake may lie outside the folder, and every run should name it until it is gone.
        has_mistake = info.is_own and any(outcome.reason == Reason.PROBE for outcome in outcomes.values())
        is_final = not (has_mistake or self.always_runs(info))
        if self._database:
            self._database.record(
                setting, info, outcomes, self._fingerprint(setting, limited, failed) if is_final else ""
            )

    def record_excuses(self, setting: Setting, infos: Iterable[ProbeInfo]) -> None:
        if self._database and (entries := [(info, dict[Case, Outcome]()) for info in infos]):
            self._database.record_many(setting, entries, self._fingerprint(setting, False, False))

    def record_stack_error(self, setting: Setting, message: str) -> None:
        if self._database:
            self._database.record_stack_error(setting, message)

    def _fingerprint(self, setting: Setting, limited: bool, failed: bool) -> str:
        key = (setting.stack, setting.evidence)
        if key not in self._stacks:
            self._stacks[key] = fingerprint(stack_by_id(setting.stack), setting.evidence == Evidence.EMULATED)
        limits = (float(self._limits.timeout), self._limits.memory) if limited else None
        return digest(self._stacks[key], limits, failed and self._metalfix)


def _may_depend_on_limits(outcome: Outcome) -> bool:
    # A simulation's timeout, and one in the CPU reference, are errors.
    return any(
        each.reason in (Reason.TIMEOUT, Reason.MEMORY)
        or (each.status == Status.ERROR and each.message.startswith("The process "))
        for each in (outcome, outcome.metalfix or outcome)
    )

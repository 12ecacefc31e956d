"""What a node does with one item: run its cases, then run those that failed again with metalfix."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.process.evidence import StackBroken
from opmatrix.harness.process.machine import kept_awake
from opmatrix.harness.process.plan import Delivery, Item, Plan
from opmatrix.harness.process.supervisor import OutOfTime, Supervisor
from opmatrix.harness.process.worker_process import ready_runtime
from opmatrix.model import Case, MetalfixResult, Outcome, Reason, Status
from opmatrix.stacks.catalog import stack_by_id

_METALFIX_MESSAGE_KEPT = 400


class Node:
    """Holds the workers of one environment. metalfix has its own, so that it cannot affect the other."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._supervisors: dict[tuple[str, bool, bool], Supervisor] = {}
        self._broken_stacks: dict[str, str] = {}
        self._resources = contextlib.ExitStack()

    def run(self, item: Item) -> Delivery:
        if item.stack in self._broken_stacks:
            return Delivery(stack_error=self._broken_stacks[item.stack])
        try:
            if self._plan.seconds_left() <= 0:
                raise OutOfTime
            plain = self._supervisor(item, metalfix=False)
            outcomes = plain.run(item, [Case(item.probe, *case) for case in item.cases])
            if not (self._plan.faults or plain.gave_up):
                outcomes.update(self._with_metalfix(item, outcomes))
            return Delivery(outcomes, plain.provenance.kind, plain.provenance.faults)
        except OutOfTime:
            self.close()
            return Delivery(postponed=True)
        except StackBroken as error:
            self._broken_stacks[item.stack] = str(error).partition("\n")[0]
            return Delivery(stack_error=str(error))
        except (EnvironmentBroken, OSError) as error:
            return Delivery(fatal_error=str(error))

    def close(self) -> None:
        self._supervisors.clear()
        self._resources.close()

    def _with_metalfix(self, item: Item, outcomes: dict[Case, Outcome]) -> dict[Case, Outcome]:
        failing = [case for case, outcome in outcomes.items() if outcome.status == Status.FAIL]
        if not failing:
            return {}
        try:
            again = self._supervisor(item, metalfix=True).run(item, failing)
        except StackBroken as error:
            # The stack works without metalfix, so its results stand.
            again = dict.fromkeys(failing, Outcome(Status.ERROR, Reason.ENVIRONMENT, message=str(error)))
        return {case: replace(outcomes[case], metalfix=_metalfix_result(again[case])) for case in failing}

    def _supervisor(self, item: Item, *, metalfix: bool) -> Supervisor:
        is_own = self._plan.has_own_runtime(item)
        if (item.stack, is_own, False) not in self._supervisors:
            self.close()
            self._resources.enter_context(kept_awake())
            stack, plan = stack_by_id(item.stack), self._plan
            # Preparing checks every file of the stack, so both supervisors share one runtime.
            runtime = (
                plan.own_runtimes[stack.id]
                if is_own
                else ready_runtime(stack, plan.faults, emulate=plan.emulate)
            )
            for mends in (False, True):
                supervisor = contextlib.closing(Supervisor(stack, runtime, plan, metalfix=mends))
                self._supervisors[stack.id, is_own, mends] = self._resources.enter_context(supervisor)
        return self._supervisors[item.stack, is_own, metalfix]


def _metalfix_result(again: Outcome) -> MetalfixResult:
    """The worker gives the mends. The status is the one that was left after supervision."""
    mends = again.metalfix.mends if again.metalfix else ()
    message = "" if again.ran else again.message[:_METALFIX_MESSAGE_KEPT]
    return MetalfixResult(again.status, again.reason, mends, message)

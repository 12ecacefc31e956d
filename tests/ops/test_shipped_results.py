"""What the shipped results must show about the op catalogue."""

import collections
from dataclasses import replace

import pytest

from opmatrix import paths
from opmatrix.analysis import declared
from opmatrix.model import Outcome
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.reader import open_results
from tests.ops.audit import RULES, audit

NEWEST = all_stacks()[-1]
EVERY_STACK = pytest.mark.parametrize("stack", all_stacks(), ids=lambda stack: stack.id)


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The op probes, and each stack's simulated results for them."""
    by_stack = collections.defaultdict(list)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "DEFAULT_DATABASE", tmp_path_factory.mktemp("empty") / "matrix.sqlite")
        with open_results() as results:
            probes = {id: info for id, info in results.probes().items() if id.startswith("ops/")}
            for result in results.current(probes):
                if result.setting.evidence == "simulated":
                    by_stack[result.setting.stack].append(result)
    return probes, by_stack


@pytest.fixture(scope="module")
def audited(shipped):
    return {stack: list(audit(results)) for stack, results in shipped[1].items()}


def ops_that_ran(results):
    return {result.case.probe[4:] for result in results if result.outcome.status not in ("skip", "error")}


def is_internal_or_retired(op, probes):
    """An op whose name starts with an underscore is made by graph passes, and is not in tf.raw_ops."""
    return op.startswith("_") or (probes[f"ops/{op}"].excuse or "").startswith("Retired")


def test_at_least_750_ops_run_on_the_newest_stack(shipped):
    assert len(ops_that_ran(shipped[1][NEWEST.id])) >= 750


def test_every_op_that_any_release_registers_runs(shipped):
    probes, by_stack = shipped
    missing = declared.ops_with_kernels() - ops_that_ran(by_stack[NEWEST.id])
    assert [op for op in missing if not is_internal_or_retired(op, probes)] == []


def test_no_probe_is_skipped_altogether_on_the_newest_stack(shipped):
    results = shipped[1][NEWEST.id]
    tried = {result.case.probe[4:] for result in results if result.outcome.reason != "absent"}
    assert tried
    assert sorted(tried - ops_that_ran(results)) == []


@EVERY_STACK
def test_hardly_any_op_case_is_an_error(shipped, stack):
    results = shipped[1][stack.id]
    errors = [result.case for result in results if result.outcome.status == "error"]
    assert len(errors) < 0.002 * len(results), errors


@EVERY_STACK
def test_placement_agrees_with_the_tables_or_a_rule_says_why_not(audited, stack):
    verdicts = audited[stack.id]
    assert [(result.case, result.outcome.reason) for result, why in verdicts if why is None] == []
    assert sum(why == "agrees" for _, why in verdicts) > max(5000, 0.9 * len(verdicts))


def test_every_rule_is_needed(audited):
    used = {why for verdicts in audited.values() for _, why in verdicts}
    assert [rule.__name__ for rule in RULES if rule.__name__ not in used] == []


@pytest.mark.parametrize(
    ("op", "false_outcome"),
    [
        ("Sin", Outcome("pass")),
        ("MatMul", Outcome("fallback", "no-kernel")),
        ("MatMul", Outcome("fallback", "host-kernel")),
        ("Sum", Outcome("fallback", "no-kernel")),
        ("ResourceApplyAdam", Outcome("fail", "colocation", "ResourceApplyAdam")),
        ("ResourceStridedSliceAssign", Outcome("pass")),
    ],
)
def test_the_rules_do_not_explain_a_false_verdict(shipped, op, false_outcome):
    case = (f"ops/{op}", "default", "float32", "graph")
    true = next(result for result in shipped[1][NEWEST.id] if result.case == case)
    assert [why for _, why in audit([true, replace(true, outcome=false_outcome)])] == ["agrees", None]


def test_the_cpu_reference_serves_a_keras_function_that_asks_for_gpus_by_keyword():
    with open_results() as results:
        found = results.current(["functions/keras.ops.argmin"], stacks=["1.2.0"])
    assert {result.outcome.status for result in found} == {"pass"}

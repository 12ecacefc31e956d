"""What must be true of every simulated stack in the shipped results, over all families of probes."""

import pytest

from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.reader import open_results
from opmatrix.wheels.tables import plugin_kernels, tensorflow_kernels


@pytest.fixture(scope="module")
def shipped():
    with open_results(None) as results:
        yield results.only(evidence="simulated")


@pytest.mark.parametrize("stack", all_stacks(), ids=lambda stack: stack.id)
def test_errors_are_rare_and_nothing_is_on_the_gpu_without_a_kernel(shipped, stack):
    results = shipped.current(stacks=[stack.id])
    assert len(results) > 9000
    assert sum(result.outcome.status == "error" for result in results) < 0.005 * len(results)
    kernels = (*plugin_kernels(stack.metal, stack.python), *tensorflow_kernels(stack.tensorflow))
    registered = {kernel.op for kernel in kernels}
    assert {(r.case.probe, op) for r in results for op in r.outcome.gpu_ops if op not in registered} == set()


def test_a_random_op_falls_back_under_the_dtype_that_it_draws_not_that_of_its_shape(shipped):
    results = shipped.current(["ops/RandomUniform", "ops/StatelessRandomNormalV2"])
    fallen = [result for result in results if result.outcome.status == "fallback"]
    assert fallen and all(result.outcome.culprit_dtype == result.case.dtype for result in fallen)

from opmatrix.harness.planning.predictions import _stays_off_the_gpu
from opmatrix.store.reader import open_shipped_results


def test_a_case_that_only_draws_its_random_numbers_on_the_gpu_is_emulated():
    with open_shipped_results() as shipped:
        found = shipped.only(evidence="simulated").current(
            ["augmentation/RandomRotation", "ops/Svd"], ["1.1.0"]
        )
    eager = {one.case.probe: one.outcome for one in found if one.case[1:] == ("default", "float32", "eager")}
    assert [(outcome.status, outcome.gpu_ops) for outcome in eager.values()] == [("fallback", ())] * 2
    assert {probe for probe in eager if _stays_off_the_gpu(eager[probe])} == {"ops/Svd"}

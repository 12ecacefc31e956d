"""Verdicts on the programs in probes/flows.py, from the real stand-in."""

from pathlib import Path

import pytest

from opmatrix.harness.run import RunOptions, run


@pytest.fixture(scope="module", params=["0.5.1", "1.2.0"])
def outcomes(request, simulation, tmp_path_factory):
    options = RunOptions(
        metal=[request.param],
        probes=[Path(__file__).with_name("probes")],
        catalogue=False,
        trial=True,
        workers=1,
        db=tmp_path_factory.mktemp("flows") / "db.sqlite",
    )
    return run(options).stacks[request.param].outcomes


@pytest.mark.parametrize(
    ("probe", "status", "reason", "cpu_ops"),
    [
        ("workloads/unused", "pass", None, ()),
        ("workloads/from-shape", "pass", None, ()),
        ("workloads/asserted", "pass", None, ()),
        ("workloads/nested", "fallback", "no-kernel", ("Sin",)),
        ("workloads/called-before", "fallback", "no-kernel", ("Sin",)),
        ("workloads/second-time-round", "fallback", "no-kernel", ("Sin",)),
        ("workloads/branch", "fallback", "no-kernel", ("Sin",)),
        ("workloads/side-effect", "fallback", "no-kernel", ("Sin",)),
        ("workloads/from-weights", "fallback", "no-kernel", ("Sin",)),
        ("workloads/one-op-two-dtypes", "fallback", "no-kernel", ("Sigmoid",)),
        ("workloads/host-kernel", "fallback", "host-kernel", ("StridedSlice",)),
        ("workloads/pipeline", "fallback", "input-pipeline", ("Sigmoid",)),
        ("workloads/compiled", "fail", "xla", ()),
        ("workloads/absent", "skip", "absent", ()),
        ("workloads/refused-by-cpu", "skip", "unsupported-on-cpu", ()),
        ("workloads/mistaken", "error", "probe", ()),
        ("ops/Tan", "error", "probe", ()),
    ],
)
def test_every_mode_gives_the_verdict(outcomes, probe, status, reason, cpu_ops):
    verdicts = {(o.status, o.reason, o.cpu_ops) for case, o in outcomes.items() if case.probe == probe}
    assert verdicts == {(status, reason, cpu_ops)}


def test_bookkeeping_is_recorded_and_a_fallback_names_its_dtype(outcomes):
    for mode in ("eager", "graph"):
        assert "Sin" in outcomes["workloads/from-shape", "default", "float32", mode].bookkeeping_ops
        mixed = outcomes["workloads/one-op-two-dtypes", "default", "float32", mode]
        assert (mixed.culprit, mixed.culprit_dtype, mixed.gpu_ops) == ("Sigmoid", "float16", ("Sigmoid",))


def test_the_version_of_a_function_that_runs_on_the_gpu_is_the_one_observed(outcomes):
    for mode in ("eager", "graph"):
        ops = outcomes["workloads/fused-rnn", "default", "float32", mode].gpu_ops
        assert any(op.startswith("CudnnRNN") for op in ops) and "TensorListStack" not in ops

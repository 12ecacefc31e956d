"""One `check` reports every distinct failure, with its place, its cause and a remedy that ran."""

import pytest

from opmatrix.check import advice
from opmatrix.check.execution import Execution
from opmatrix.check.report import Failure, Used
from opmatrix.check.sources import Sources
from opmatrix.check.verdict import Observed, conclude
from opmatrix.fix import write_metalfix
from opmatrix.harness.process.evidence import Provenance
from opmatrix.harness.process.supervised import Ending
from opmatrix.model import Case, Evidence, Host, MetalfixResult, Outcome, Result, Setting
from opmatrix.stacks.catalog import stack_by_id
from tests.check.checking import check, check_json, check_script, flowing, places, write

SUITE = """
    import keras, tensorflow as tf
    def test_grouped():
        model = keras.Sequential([keras.Input((8, 8, 4)), keras.layers.Conv2D(4, 3, groups=2, name="split")])
        model.compile("sgd", "mse", jit_compile=False)
        model.fit(tf.ones((2, 8, 8, 4)), tf.ones((2, 6, 6, 4)), verbose=0)
    def test_cache():
        keras.ops.slice_update(tf.zeros((8, 4)), [2, 0], tf.ones((1, 4)))
    def test_rewritten():
        tf.function(lambda x: tf.exp(x) - 1)(tf.random.normal((8, 2)))
    def clear(variable):
        variable[0].assign(0.0)
    def test_short():
        clear(tf.Variable(tf.ones(2)))
    def test_long():
        clear(tf.Variable(tf.ones(20)))
    def test_compiled():
        tf.function(lambda x: x * 2, jit_compile=True)(tf.ones(20))
    def test_plain():
        assert 1 == 2
    def test_stacked():
        tf.function(lambda x: tf.parallel_stack([x, x + 1]))(tf.ones(3, tf.float64))
"""


@pytest.fixture(scope="module")
def suite(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    write(folder / "test_it.py", SUITE)
    done, report = check_json(folder, "-m", "pytest", "--", "-q", "--tb=no", metal="1.2.0")
    assert done.returncode == 1
    return report


def failure_of(report, test):
    (failure,) = [one for one in report["failures"] if f"test_it.py::{test}" in one["tests"]]
    return failure


def test_each_cause_comes_with_its_tests_and_a_remedy_that_ran(suite):
    found = {(one["reason"], one["op"], one["where"], len(one["tests"])) for one in suite["failures"]}
    assert found == {
        ("xla", "Conv2D", "test_it.py:5", 1),
        ("xla", "XlaDynamicUpdateSlice", "test_it.py:7", 1),
        ("no-kernel", "Expm1", "test_it.py:9", 1),
        ("colocation", "ResourceStridedSliceAssign", "test_it.py:11", 2),
        ("xla", None, "test_it.py:17", 1),
        ("wrong-result", "_ParallelConcatUpdate", "test_it.py:21", 1),
    }
    for failure in suite["failures"]:
        assert failure["evidence"] == "simulated"
        assert "`import metalfix`" in failure["advice"] and "the test ran to its end" in failure["advice"]
    assert [(one["tests"], one["where"]) for one in suite["exceptions"]] == [
        (["test_it.py::test_plain"], "test_it.py:19")
    ]


def test_hidden_xla_is_named_and_jit_compile_is_mentioned_only_where_it_is_on(suite):
    grouped = failure_of(suite, "test_grouped")
    assert grouped["owner"] == "layer split (Conv2D)" and "grouped Conv2D" in grouped["explanation"]
    assert "jit_compile" not in grouped["advice"] + grouped["explanation"]
    assert "from keras.ops.slice_update" in failure_of(suite, "test_cache")["explanation"]
    assert "`jit_compile=True` at test_it.py:17" in failure_of(suite, "test_compiled")["advice"]


def test_a_rewritten_graph_is_explained(suite):
    rewritten = failure_of(suite, "test_rewritten")
    assert "rewrites the graph to use Expm1" in rewritten["explanation"]
    assert "`tf.math.expm1` yourself runs" in rewritten["advice"]


def test_a_parallel_stack_that_the_cpu_fills_is_a_wrong_result(suite):
    stacked = failure_of(suite, "test_stacked")
    assert (stacked["reason"], stacked["dtype"]) == ("wrong-result", "float64")
    assert stacked["was_seen"] is False
    assert "tf.parallel_stack before it is filled" in stacked["explanation"]


STOPS_THREE_TIMES = """
    rotation = tf.keras.layers.RandomRotation(0.1, name="turn")
    rotation(tf.ones((2, 8, 8, 3)), training=True)
    tf.Variable(tf.zeros(20))[0].assign(1.0)
    tf.function(lambda x: tf.exp(x) - 1)(tf.random.normal((8, 2)))
    tf.sin(tf.ones(4))
"""


def test_the_failures_behind_the_first_are_found(simulation, tmp_path):
    done, report = check_script(tmp_path, STOPS_THREE_TIMES, metal="0.5.0")
    assert (done.returncode, report["complete"]) == (1, True)
    assert [(one["op"], one["where"], one["owner"]) for one in report["failures"]] == [
        ("RngReadAndSkip", "my train.py:3", "layer turn (RandomRotation)"),
        ("ResourceStridedSliceAssign", "my train.py:4", "my train.py:4"),
        ("Expm1", "my train.py:5", "my train.py:5"),
    ]
    assert all("this program ran to its end" in one["advice"] for one in report["failures"])
    assert ("Sin", "my train.py:6") in places(report["fallbacks"])


def test_fix_runs_the_program_with_metalfix_and_lists_the_mends(simulation, tmp_path):
    source = (
        "import metalfix, tensorflow as tf\ntf.Variable(tf.zeros((1024, 1024), tf.float16))[0, 0].assign(1.0)"
    )
    write(tmp_path / "a.py", source)
    done = check(tmp_path, "a.py", "--fix")
    assert done.returncode == 0 and "does not import" not in done.stdout, done.stdout
    assert "variable-op ResourceStridedSliceAssign float16 a.py:2 It copies 4 MB" in flowing(done.stdout)


@pytest.mark.parametrize(
    ("ops", "advised"), [(("RngReadAndSkip",), False), (("ResourceApplyAdamWithAmsgrad", "MatMul"), True)]
)
def test_an_upgrade_is_never_advised_into_a_fault(ops, advised):
    failure = Failure(ops[0], "float32" if advised else None, None, "", "", "colocation")
    adviser = advice.Adviser(stack_by_id("0.5.0"), Evidence.SIMULATED, False, Used(ops=ops), True)
    assert ("upgrade" in adviser.advised(failure, {}, metalfix_got_past=False).advice) == advised


def test_no_upgrade_is_advised_to_a_program_that_meets_a_fault_which_every_release_has():
    failure = Failure("ResourceApplyAdamWithAmsgrad", "float32", None, "", "", "colocation")
    used = Used(ops=(failure.op, "LeakyRelu"))
    steep = tuple(fault for fault in advice.FAULTS if fault.id == "leaky-relu-steep-slope")
    for met in ((), steep):
        adviser = advice.Adviser(stack_by_id("0.5.0"), Evidence.SIMULATED, False, used, True, met)
        assert ("upgrade" in adviser.advised(failure, {}, metalfix_got_past=False).advice) == (not met)


def test_metalfix_is_not_advised_to_a_program_that_imports_it(simulation, tmp_path):
    source = """
        import metalfix, tensorflow as tf, unittest
        class Old(unittest.TestCase):
            def test_eager(self):
                tf.Variable(tf.zeros(20))[0].assign(1.0)
            def test_session(self):
                with tf.Graph().as_default(), tf.compat.v1.Session() as session, tf.device("/GPU:0"):
                    session.run(tf.sin(tf.random.normal((4,))))
    """
    write(tmp_path / "old.py", source)
    write_metalfix(tmp_path)
    _, report = check_json(tmp_path, "-m", "unittest", "old")
    assert [one["op"] for one in report["mended"]] == ["ResourceStridedSliceAssign"]
    (failure,) = report["failures"]
    assert (failure["op"], failure["where"], failure["tests"]) == (
        "Sin",
        "old.py:7",
        ["old.Old.test_session"],
    )
    assert "metalfix" not in failure["advice"]


@pytest.mark.parametrize(
    ("message", "reason", "blamed"),
    [("minval must be 0-D, got shape [2]", "rejected", 1), ("Matrix size-incompatible", "exception", 0)],
)
def test_on_a_mac_a_refusal_is_told_from_a_mistake_by_its_words(message, reason, blamed):
    raised = {
        "event": "raised", "process": "1", "parent": 0, "ended": "process", "reason": "rejected",
        "message": f"InvalidArgumentError: {message}", "op": None, "dtype": None, "where": "a.py:2",
    }  # fmt: skip
    execution = Execution([raised], [], Ending("exit", "exited with status 1", 1))
    sources = Sources(triggers=True, twin=True, kernels=False, is_exposed=True)
    observed = Observed(stack_by_id("1.2.0"), Provenance(Evidence.MEASURED), None, sources, False, execution)
    report = conclude(observed, [])
    assert (report.status, report.reason, report.evidence) == ("fail", reason, "measured")
    assert [(one.op, one.evidence) for one in report.failures] == blamed * [
        ("StatelessRandomUniformIntV2", "measured")
    ]


@pytest.mark.parametrize(("with_metalfix", "offered"), [("pass", True), ("fail", False)])
def test_metalfix_is_offered_for_a_fault_only_where_it_ran(monkeypatch, with_metalfix, offered):
    outcome = Outcome("fail", "wrong-result", "_FusedMatMul", metalfix=MetalfixResult(with_metalfix))
    setting = Setting("1.2.0", "1.2.0", "2.18.1", "3", Evidence.EMULATED, Host("simulated", "stand-in", "15"))
    case = Case("workloads/fault-fused-matmul-drops-activation", "default", "float32", "graph")
    monkeypatch.setattr(advice, "_stored", lambda probe, stack: [Result(case, setting, outcome, "", "", "")])
    failure = Failure(
        "_FusedMatMul", None, None, "", "", "wrong-result", fault="fused-matmul-drops-activation"
    )
    adviser = advice.Adviser(stack_by_id("1.2.0"), Evidence.SIMULATED, False, Used(), False)
    text = adviser.advised(failure, {}, metalfix_got_past=False).advice
    assert text and text.startswith("Run `opmatrix fix`") == offered

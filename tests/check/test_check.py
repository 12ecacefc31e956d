"""`opmatrix check` on real programs. Each run starts TensorFlow, so one program covers several points."""

import json
import textwrap

import pytest

from tests.check.checking import QUICKEST, check, check_script, uses


def test_fallbacks_come_with_their_lines_and_without_bookkeeping(simulation, tmp_path):
    source = """
        import sys, threading
        x = tf.random.normal((4, 4))
        tf.sin(x)
        @tf.function
        def step(x):
            if tf.size(x) > 1:
                x = tf.asin(x)
            with tf.device("/CPU:0"):
                return tf.tan(x)
        step(tf.ones((4, 4)))
        with tf.device("/CPU:0"):
            tf.cos(x)
        tf.debugging.assert_near(x, x)
        tf.keras.initializers.Orthogonal()((4, 4))
        thread = threading.Thread(target=lambda: tf.atan(x))
        thread.start(), thread.join()
        print("arguments:", sys.argv[1:])
    """
    done, report = check_script(tmp_path, source, "--fail-on", "fallback", "--", "--epochs", "a b")
    assert (done.returncode, report["status"], report["evidence"]) == (1, "fallback", "simulated")
    assert uses(report["fallbacks"]) == {
        ("Sin", "float32", "my train.py:4"),
        ("Asin", "float32", "my train.py:8"),
        ("Atan", "float32", "my train.py:16"),
    }
    assert "arguments: ['--epochs', 'a b']" in done.stderr
    assert "Executing op" not in done.stderr
    released = "status reason evidence stack metal tensorflow failures fallbacks known_issues gpu_ops message"
    assert {*released.split(), "warnings", "comparison"} <= set(report)


def test_a_failure_names_the_true_culprit(simulation, tmp_path):
    source = """
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile(tf.keras.optimizers.Adam(amsgrad=True), "mse")
        model.fit(tf.ones((4, 3)), tf.ones((4, 1)))
    """
    done, report = check_script(tmp_path, source, "--rerun")
    assert "Running the program again" in done.stderr and "ran to its end" in report["failures"][0]["advice"]
    assert "ReadVariableOp" in done.stderr
    assert 'my train.py", line 4' in done.stderr.partition("Traceback")[2].splitlines()[1]
    assert (done.returncode, report["status"], report["reason"]) == (1, "fail", "colocation")
    assert uses(report["failures"]) == {("ResourceApplyAdamWithAmsgrad", "float32", "my train.py:4")}


@pytest.mark.parametrize(
    ("source", "reason", "words"),
    [
        ("tf.matmul(tf.ones((2, 3)), tf.ones((2, 3)))", "exception", "my train.py:3"),
        ('import ctypes; ctypes.CDLL(None).perror(b"last words"); ctypes.string_at(0)', "crash", "SIGSEGV"),
    ],
)
def test_the_programs_own_faults_are_reported_as_just_that(simulation, tmp_path, source, reason, words):
    done, report = check_script(tmp_path, f"tf.sin(tf.ones(3))\n{source}")
    assert (done.returncode, report["status"], report["reason"], report["failures"]) == (
        1,
        "fail",
        reason,
        [],
    )
    assert ("last words" in done.stderr) == (reason == "crash")
    assert words in report["message"] and "stand-in" not in report["message"]
    assert uses(report["fallbacks"]) == {("Sin", "float32", "my train.py:2")}


def test_a_hang_is_stopped(simulation, tmp_path):
    done, report = check_script(tmp_path, "import time; time.sleep(999)", "--timeout", "25")
    assert (done.returncode, report["reason"], report["failures"]) == (1, "timeout", [])


def test_work_beyond_the_stand_in_gives_no_verdict(simulation, tmp_path):
    done, report = check_script(tmp_path, "tf.gather(tf.ones((3, 2)), [7])")
    assert (done.returncode, report["status"], report["reason"]) == (3, "error", "stand-in")


def test_a_librarys_tests_run_with_its_dependencies_and_leave_the_stack_alone(
    simulation, stack_python, tmp_path
):
    (tmp_path / "src/sliced").mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "sliced"\nversion = "1"\ndependencies = ["tensorflow", "iniconfig"]\n'
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    )
    (tmp_path / "src/sliced/__init__.py").write_text(
        "import tensorflow as tf\n\ndef clear(v):\n    v[0].assign(tf.reduce_sum(tf.sin(v)))\n"
    )
    (tmp_path / "test_sliced.py").write_text(
        "import sliced, tensorflow as tf\n\ndef test_clear():\n    sliced.clear(tf.Variable([1.0, 2.0]))\n"
    )
    done = check(tmp_path, "--json", "--with", ".", "-m", "pytest", "--", "-q")
    report = json.loads(done.stdout)
    assert "1 passed" in done.stderr
    assert (done.returncode, report["status"]) == (1, "fail")
    assert uses(report["failures"]) == {("ResourceStridedSliceAssign", "float32", "sliced/__init__.py:4")}
    assert uses(report["fallbacks"]) == {("Sin", "float32", "sliced/__init__.py:4")}
    assert "No module named 'sliced'" in stack_python(QUICKEST, "-c", "import sliced").stderr


@pytest.fixture(scope="module")
def models(simulation, stack_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    source = """
        import keras, tensorflow as tf
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)])
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.save("dense.keras")
        module = tf.Module()
        module.call = tf.function(lambda x: tf.sin(x), input_signature=[tf.TensorSpec([None, 3])])
        tf.saved_model.save(module, "saved", signatures=module.call)
    """
    done = stack_python("1.2.0", "-c", textwrap.dedent(source), cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_model_that_runs_is_shown_with_the_wrong_results_that_others_saw(models):
    done = check(models, "dense.keras", metal="1.2.0")
    assert done.returncode == 0, done.stderr
    assert "(simulated; values not checked)" in done.stdout
    assert "issues/92686" in done.stdout


def test_a_saved_model_is_called(models):
    report = json.loads(check(models, "saved", "--json", metal="1.2.0").stdout)
    assert (report["status"], uses(report["fallbacks"])) == ("fallback", {("Sin", "float32", None)})


def test_comparing_with_the_cpu_catches_a_skipped_relu(models):
    done = check(models, "dense.keras", "--json", metal="1.2.0", faults="passthrough:Relu")
    report = json.loads(done.stdout)
    assert (done.returncode, report["reason"]) == (1, "wrong-result")
    assert "Relu" in {one["op"] for one in report["failures"] if one["was_seen"]}
    assert report["comparison"]["gpu_step_ms"] > 0 and report["comparison"]["cpu_step_ms"] > 0
    assert "says nothing about a release" in report["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give one script"),
        (["absent.py"], "absent.py does not exist"),
        (["."], "without saved_model.pb"),
        (["text.keras"], "not a Keras model"),
        (["-m", "a b"], "not a module name"),
        (["-m", "x", "--timeout", "0"], "above 0"),
        (["-m", "x", "--metal", "9.9"], "known: 0.1.0"),
        (["-m", "x", "--with", "not a requirement"], "cannot add not a requirement"),
        (["-m", "x", "--with-requirements", "absent.txt"], "absent.txt does not exist"),
        (["-m", "x", "--with", "tensorflow==2.14.0"], "--stack 1.1.0 has those versions"),
        (["-m", "x", "--python", "text.keras"], "--python needs an interpreter"),
        (["-m", "x", "--baseline", "absent.txt"], "create it with --write-baseline"),
        (["-m", "x", "--baseline", "text.keras"], "text.keras, line 1: expected"),
        (["-m", "x", "--write-baseline", "text.keras"], "is not a baseline, so it is not overwritten"),
    ],
)
def test_bad_usage_gets_one_line(tmp_path, arguments, words):
    (tmp_path / "text.keras").write_text("hello")
    done = check(tmp_path, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
    assert (tmp_path / "text.keras").read_text() == "hello"

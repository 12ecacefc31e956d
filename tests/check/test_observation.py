"""`check` runs a program as Python would, and never passes what it did not observe."""

import subprocess
import sys

import pytest

from tests.check.checking import check, check_json, check_script, places, write

SURROUNDINGS = """
    import json, os, sys
    os.chdir("/")
    with open(__file__):
        print(json.dumps([__name__, __file__, sys.argv, sys.path[0], __spec__ and __spec__.name]))
"""


@pytest.mark.parametrize("command", [["work/show.py"], ["./link.py"], ["-m", "work.show"]])
def test_a_program_sees_what_python_would_show_it(simulation, tmp_path, command):
    write(tmp_path / "work/show.py", SURROUNDINGS)
    (tmp_path / "link.py").symlink_to("work/show.py")
    plain = subprocess.run(
        [sys.executable, *command, "-v", "a b"], cwd=tmp_path, capture_output=True, text=True
    )
    done, report = check_json(tmp_path, *command, "--", "-v", "a b")
    assert plain.stdout.startswith('["__main__"') and plain.stdout in done.stderr
    assert (done.returncode, report["status"], report["reason"]) == (3, "error", "no-ops")


def test_fallbacks_are_seen_wherever_the_program_hides_them(simulation, tmp_path):
    source = """
        import concurrent.futures, multiprocessing, os, subprocess, sys
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        def in_a_pool(size):
            import tensorflow as tf
            return float(tf.reduce_sum(tf.atan(tf.ones(size))))
        if __name__ == "__main__":
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            older_than_tensorflow = concurrent.futures.ThreadPoolExecutor(1)
            older_than_tensorflow.submit(int).result()
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(in_a_pool, [4])
            subprocess.run([sys.executable, "child.py"], env={}, check=True)
            import numpy as np, tensorflow as tf
            tf.debugging.set_log_device_placement(False)
            x = tf.random.normal((4, 4))
            tf.function(lambda x: tf.linalg.svd(x)[0])(x)
            older_than_tensorflow.submit(lambda: tf.sin(x)).result()
            with tf.Graph().as_default(), tf.compat.v1.Session(config=tf.compat.v1.ConfigProto()) as session:
                fed = tf.compat.v1.placeholder(tf.float32, (4, 4))
                weights = tf.Variable(tf.ones((4, 4)))
                session.run(weights.initializer)
                session.run(tf.linalg.qr(fed @ weights)[1], {fed: np.eye(4)})
                session.make_callable(tf.function(lambda: tf.tan(weights))())()
                never_run = tf.acos(fed)
            pipeline = tf.data.Dataset.from_generator(lambda: [tf.sinh(x)], tf.float32)
            list(pipeline.map(lambda x: tf.py_function(tf.cosh, [x], tf.float32)))
    """
    write(tmp_path / "hides.py", source)
    write(tmp_path / "child.py", "import tensorflow as tf\ntf.asin(tf.ones(4))")
    done, report = check_json(tmp_path, "hides.py", "--fail-on", "fallback")
    assert (done.returncode, report["status"]) == (1, "fallback"), report
    assert places(report["fallbacks"]) == {
        ("Atan", "hides.py:5"),
        ("Asin", "child.py:2"),
        ("Svd", "hides.py:16"),
        ("Sin", "hides.py:17"),
        ("Qr", "hides.py:22"),
        ("Tan", "hides.py:23"),
    }


def test_the_workers_of_xdist_are_observed(simulation, tmp_path):
    write(tmp_path / "test_it.py", "def test_it():\n    import tensorflow as tf\n    tf.sin(tf.ones(4))")
    (tmp_path / "dev needs.txt").write_text(
        "# tests\r\n PyTest-XDist\rNumPy==1.0\rtensorflow==2.9.*\n", "utf-16"
    )
    done, report = check_json(tmp_path, "--with-requirements", "dev needs.txt", "-m", "pytest", "--", "-n1")
    assert (done.returncode, places(report["fallbacks"])) == (0, {("Sin", "test_it.py:3")})
    assert done.stderr.index("Installing pytest, dev needs.txt") < done.stderr.index("1 passed")
    assert "ask for numpy==1.0, but 1.22" in report["warnings"][0]


def test_an_exception_that_kills_a_thread_or_a_process_is_a_failure(simulation, tmp_path):
    source = """
        import multiprocessing, subprocess, sys, threading
        threading.excepthook = lambda arguments: None
        def work():
            raise ValueError("in a " + multiprocessing.current_process().name)
        for worker in (threading.Thread(target=work), multiprocessing.Process(target=work, name="child")):
            worker.start(), worker.join()
        subprocess.run([sys.executable, "-c", "raise KeyError('expected')"])
    """
    write(tmp_path / "dies.py", source)
    done, report = check_json(tmp_path, "dies.py")
    assert (done.returncode, report["status"], report["reason"]) == (1, "fail", "exception")
    assert [(one["ended"], one["message"], one["where"]) for one in report["exceptions"]] == [
        ("thread", "ValueError: in a MainProcess", "dies.py:4"),
        ("task", "ValueError: in a child", "dies.py:4"),
    ]
    assert "the program went on: KeyError: 'expected'" in report["warnings"][0]


def test_a_program_that_hides_the_gpu_gets_no_verdict_and_no_baseline(simulation, tmp_path):
    source = 'tf.config.set_visible_devices([], "GPU")\ntf.sin(tf.ones(4))'
    (tmp_path / "known.txt").write_text("fallback Sin float32 layer dense\n")
    done, report = check_script(tmp_path, source, "--write-baseline", "known.txt")
    assert (done.returncode, report["status"], report["reason"]) == (3, "error", "gpu-hidden")
    assert (tmp_path / "known.txt").read_text() == "fallback Sin float32 layer dense\n"


def test_each_release_gets_a_report_of_its_own(simulation, tmp_path):
    write(tmp_path / "rng.py", "import tensorflow as tf\ntf.random.Generator.from_seed(1).normal((4, 4))")
    done, reports = check_json(tmp_path, "--metal", "0.5.0", "--once", "rng.py")
    assert done.returncode == 1
    assert [(one["metal"], one["reason"]) for one in reports] == [
        ("0.5.0", "colocation"),
        ("0.5.1", "wrong-result"),
    ]
    assert "Running the program again" not in done.stderr


def test_what_cannot_be_installed_or_imported_is_named(simulation, tmp_path):
    done = check(tmp_path, "-m", "x", "--with", "numpy<1.10")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot add numpy<1.10" in done.stderr and "No solution found" in done.stderr
    done = check(tmp_path, "-m", "absent.module")
    assert (done.returncode, done.stdout) == (2, "") and "add its package with --with" in done.stderr
    write(tmp_path / "needs.py", "import absent")
    done = check(tmp_path, "needs.py")
    assert done.returncode == 1 and "Add packages with --with" in done.stdout

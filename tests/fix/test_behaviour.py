"""What metalfix says, how it is switched off, and what it leaves as it was."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from opmatrix.fix.source.selftest import _what_happens_mended

PROGRAMS = Path(__file__).parent / "programs"


def printed(done):
    return json.loads(done.stdout.splitlines()[-1])


def logged(done):
    return [line for line in done.stderr.splitlines() if line.startswith("metalfix: ")]


@pytest.fixture(scope="module")
def messages(with_metalfix):
    return with_metalfix("0.5.0", PROGRAMS / "messages.py")


def test_each_mend_and_each_culprit_is_logged_once(messages):
    assert logged(messages) == [
        "metalfix: ResourceStridedSliceAssign has no GPU kernel, so its update of the variable is computed "
        "another way",
        "metalfix: Metal has no XLA compiler, so <lambda> runs without it",
        "metalfix: did not mend CudnnRNN, which has no GPU kernel for this use",
        "metalfix: Expm1 has no GPU kernel for float32, so TensorFlow is kept from putting one in divide",
    ]


def test_errors_are_tensorflows_own(messages):
    errors = printed(messages)["errors"]
    assert sorted(errors) == ["mistake", "without_any_kernel"]
    assert "Could not find device for node" in errors["without_any_kernel"]
    assert "the user's own check" in errors["mistake"]
    assert "tf.debugging.check_numerics(tf.exp(x) - 1" in errors["mistake"]
    assert "_metalfix" not in errors["mistake"]


def test_a_listener_is_told_of_every_use_while_the_users_code_is_on_the_stack(messages):
    told = [(mend, stack) for mend, stack in printed(messages)["told"] if mend[0] == "variable-op"]
    expected = ["variable-op", "colocation", "ResourceStridedSliceAssign", "float32", "", "", False, "", 0]
    assert [mend for mend, _ in told] == [expected] * 3
    assert all("assign" in stack for _, stack in told)


def test_the_copy_of_a_function_goes_when_the_function_does(messages):
    assert len(set(printed(messages)["functions"])) == 1


def test_one_kind_of_mend_can_be_skipped(with_metalfix):
    done = with_metalfix("0.5.0", PROGRAMS / "messages.py", METALFIX_SKIP=" Variable-Op, ")
    assert sorted(printed(done)["errors"]) == ["assign", "mistake", "without_any_kernel"]
    assert logged(done)[0].startswith("metalfix: did not mend ResourceStridedSliceAssign")


def test_without_a_metal_gpu_tensorflow_is_as_it_was(with_metalfix):
    program = """
import metalfix, tensorflow as tf
from tensorflow.python import pywrap_tfe
tf.config.set_visible_devices([], "GPU")
tf.function(lambda x: tf.exp(x) - 1, jit_compile=True)(tf.ones(2))
print(metalfix.mended(), type(pywrap_tfe.TFE_Py_FastPathExecute).__name__)
"""
    assert with_metalfix("0.5.0", "-c", program).stdout == "[] builtin_function_or_method\n"


def test_a_mended_function_that_lives_until_the_exit_goes_quietly(with_metalfix):
    program = """
import metalfix, tensorflow as tf
tf.kept = tf.function(lambda x: tf.exp(x) - 1)
tf.kept(tf.ones(2))
"""
    assert "Traceback" not in with_metalfix("1.2.0", "-c", program).stderr


def test_what_was_saved_with_it_loads_without_it(with_metalfix, tmp_path):
    saved = with_metalfix("1.2.0", "-m", "metalfix", PROGRAMS / "saving.py", tmp_path, "save")
    assert len(logged(saved)) == 3, saved.stderr
    assert b"metalfix" not in (tmp_path / "model/saved_model.pb").read_bytes()
    loaded = with_metalfix("1.2.0", PROGRAMS / "saving.py", tmp_path, "load")
    expected = [["weights:0", "count:0"], [[7, -2], [3, -4]], [[11, 0]]]
    assert printed(saved) == printed(loaded) == expected


def test_it_mends_what_ran_before_it_was_imported_and_raises_where_it_cannot(with_metalfix):
    assert printed(with_metalfix("1.2.0", PROGRAMS / "late.py", as_on_a_mac=True)) == {
        "dense": [-2.5, 0],
        "batch norm": [-0.5, 0.5],
        "split": [3, 4],
        "earlier session": "CannotMend",
        "new session": 0,
        "bidirectional op": "CannotMend",
        "after a reload": 0,
    }


def test_children_are_mended_and_the_pass_can_be_brought_back(with_metalfix):
    done = with_metalfix("1.2.0", "-m", "metalfix", PROGRAMS / "children.py", as_on_a_mac=True)
    assert printed(done) == {"spawned": 0, "skipping fusion": -2.5}


def test_a_tensorflow_that_it_does_not_recognise_is_refused(with_metalfix):
    program = """
import tensorflow as tf
from tensorflow.python.eager import execute
exec(compile("def quick_execute(): pass", execute.__file__, "exec"), vars(execute))
try:
    import metalfix
except RuntimeError as error:
    print(error)
"""
    said = with_metalfix("0.5.0", "-c", program).stdout
    assert "does not recognise TensorFlow 2.9.2, which does not call TFE_Py_Execute" in said


def test_the_selftest_shows_a_fault_and_its_mend(with_metalfix):
    done = with_metalfix("1.2.0", "-m", "metalfix", "--selftest", "fusion-aborts", as_on_a_mac=True)
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if "|" in line
    ]
    assert rows[2:] == [["optimizer-fusion-aborts", "aborts", "aborts", "right"]]
    assert "tensorflow-metal 1.2.0, TensorFlow 2.18.1" in done.stdout
    assert "This is not a Mac" in done.stdout


def test_the_selftest_reruns_alone_what_is_not_right_beside_other_programs(metalfix_folder):
    def outcomes(*programs):
        faults = [SimpleNamespace(source=program) for program in programs]
        return _what_happens_mended(str(metalfix_folder / "metalfix.py"), faults)

    spoils, needs_a_clean_process = "import os; os.spoilt = 1", "import os; assert not hasattr(os, 'spoilt')"
    assert outcomes(spoils, needs_a_clean_process, "assert False", "1 / 0", "print(end='x')") == [
        "right", "right", "wrong values", "error", "right",
    ]  # fmt: skip
    assert outcomes("pass", "import os; os.abort()", "pass") == ["right", "aborts", "right"]

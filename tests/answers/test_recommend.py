"""Which versions to pin: the ranking on made-up results, and the command on the shipped ones."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from opmatrix.answers.install import stacks_for
from opmatrix.answers.recommend.ranking import recommend
from opmatrix.answers.recommend.uses import MAX_BYTES
from opmatrix.errors import InputError
from opmatrix.model import Outcome
from opmatrix.store.reader import open_results
from tests.answers.made import CRASH, FALLBACK, PASS, WRONG, emulated, result, stored

OLD, NEW = "1.2.0", "1.2.0-tf2.19"


def ranking(results, folder, name="Example"):
    with open_results(stored(results, folder)) as store:
        return recommend([name], store, "3.11").candidates


def opmatrix(*arguments):
    command = [sys.executable, "-m", "opmatrix", "recommend", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ([emulated(OLD, CRASH)], [emulated(NEW, WRONG)]),
        ([emulated(OLD, FALLBACK)], [emulated(NEW, CRASH)]),
        ([emulated(OLD, PASS)], [emulated(NEW, FALLBACK)]),
        ([emulated(OLD, PASS)], [result(NEW, PASS)]),
        ([emulated(OLD, WRONG)], [result(NEW, Outcome("skip", "absent"))]),
        (
            [emulated(OLD, PASS), emulated(OLD, CRASH, variant="masked")],
            [emulated(NEW, PASS), emulated(NEW, WRONG, variant="masked")],
        ),
        ([emulated(NEW, PASS)], [emulated(OLD, PASS)]),
        ([emulated(NEW, PASS), emulated(NEW, WRONG, variant="masked")], [emulated(OLD, PASS)]),
    ],
    ids=["loud", "cpu", "gpu", "checked", "exists", "loud exception", "newest", "not tried there"],
)
def test_the_better_stack_comes_first(tmp_path, better, worse):
    order = [one.stack for one in ranking([*better, *worse], tmp_path)]
    assert order.index(better[0].setting.stack) < order.index(worse[0].setting.stack)


def test_a_stack_without_results_is_not_chosen_over_one_that_is_known_to_be_wrong(tmp_path):
    best, second, *_ = ranking([emulated(OLD, WRONG)], tmp_path)
    assert (best.stack, second.standings[0].label) == (OLD, "no results")


def test_values_that_were_not_compared_do_not_beat_those_that_are_wrong_on_the_newest(tmp_path):
    assert ranking([result(OLD, PASS), emulated(NEW, WRONG)], tmp_path)[0].stack == NEW


def test_a_variant_that_is_named_counts_as_the_ordinary_use(tmp_path):
    results = [emulated(OLD, FALLBACK), emulated(OLD, FALLBACK, variant="masked"), emulated(NEW, PASS)]
    results.append(emulated(NEW, CRASH, variant="masked"))
    with open_results(stored(results, tmp_path)) as store:
        best = [recommend([name], store).candidates[0].stack for name in ("Example", "Example(masked=True)")]
    assert best == [NEW, OLD]


def test_metalfix_is_said_to_mend_only_what_it_mended_in_a_run(tmp_path, shipped):
    (untried,) = ranking([emulated(NEW, WRONG)], tmp_path)[0].standings[0].still_wrong
    assert untried.endswith("There is no verdict with metalfix.")
    on_newest = next(one for one in recommend(["Dense"], shipped).candidates if one.stack == NEW)
    assert (
        "Dense with ReLU gives negative numbers. metalfix mends that." in on_newest.standings[0].still_wrong
    )


@pytest.mark.parametrize(("python", "arch"), [("3.9", "arm64"), ("3.10", "arm64"), ("3.11", "x86_64")])
def test_only_stacks_that_install_there_are_ranked(shipped, python, arch):
    found = recommend(["LSTM", "Adam"], shipped, python, arch).candidates
    assert {one.stack for one in found} == {stack.id for stack in stacks_for(python, arch)}
    assert NEW not in {one.stack for one in found}
    assert all(f"python{python} -m pip install" in one.command for one in found)


def test_probability_gets_its_own_pin_and_keras_2(shipped):
    best, *others = recommend(["tfp"], shipped, "3.12").candidates
    assert (best.stack, others) == ("1.2.0-tf-keras", [])
    assert "tf-keras==2.19.0 tensorflow-probability==0.25.0" in best.command


def test_amsgrad_means_that_variant_of_adam(shipped):
    standings = {one.stack: one.standings[0] for one in recommend(["amsgrad"], shipped).candidates}
    assert standings[NEW].probe == "optimizers/Adam (amsgrad)"
    assert (standings["0.5.1"].verdict, standings[NEW].verdict) == ("stops", "right")


def test_a_generated_call_is_no_variant_to_choose_versions_by(shipped):
    variants = {result.case.variant for result in shipped.current(["ops/MaxPool"], [NEW])}
    generated = min(variant for variant in variants if variant.startswith("sweep-"))
    assert recommend([f"MaxPool('{generated}')"], shipped) == recommend(["MaxPool"], shipped)


def test_the_command_prints_one_install_line_what_is_wrong_and_the_runner_up():
    done = opmatrix("LSTM", "Adam", "--python", "3.10")
    assert (done.returncode, done.stdout.count("pip install")) == (0, 1)
    for words in ("LSTM ignores its mask. metalfix mends that.", "(emulated)", "The runner-up is"):
        assert words in " ".join(done.stdout.split())


def test_the_offer_of_the_newest_stack_with_metalfix_says_that_no_mac_ran_it():
    offer = " ".join(opmatrix("Dense").stdout.split()).partition("If you can use metalfix")[2]
    assert NEW in offer and offer.endswith("metalfix has not yet run on a Mac.")


def test_where_nothing_loads_it_says_so_and_names_the_untested_ways():
    done = opmatrix("LSTM", "--python", "3.13")
    said = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "No release of tensorflow-metal has a wheel for Python 3.13" in said
    assert "has tested none of them" in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_json_of_a_check_gives_the_answer_of_its_names(tmp_path, shipped, encoding):
    used = {"layers": ["LSTM", "MyBlock", "RandomFlip"], "optimizers": ["Adam"], "ops": ["CudnnRNNV3", "Erf"]}
    (tmp_path / "Used.JSON").write_text(json.dumps([{"used": used}]), encoding=encoding)
    found = recommend([str(tmp_path / "Used.JSON")], shipped)
    assert found == replace(
        recommend(["LSTM", "RandomFlip", "Adam", "ops/Erf"], shipped), unknown=("MyBlock",)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("[1]", "does not list"),
        ('{"used": {}}', "does not list"),
        ("[]", "name a layer"),
        (None, "too large"),
    ],
)
def test_another_file_is_refused_with_the_cause(tmp_path, shipped, text, cause):
    with open(tmp_path / "used.json", "w") as file:
        file.write(text) if text is not None else file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match=cause):
        recommend([str(tmp_path / "used.json")], shipped)

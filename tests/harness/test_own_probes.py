"""A user's own probes: their mistakes are named, and nothing private of theirs is stored."""

import gzip
import shutil
from dataclasses import replace

import pytest

from opmatrix.errors import InputError
from opmatrix.harness.summary_text import summary_text
from opmatrix.model import Case, Outcome
from opmatrix.stacks.catalog import newest_stack
from opmatrix.store.bundles import export_results, import_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.harness.running import PLAIN, STACK, run_command, run_here, stored

TOKEN = "hf_kW93nQx7Lm"
HEAD = """
import os
import numpy as np
import tensorflow as tf
from opmatrix.worker.api import probe
"""
PRIVATE = """
LOGIN = "Bearer " + os.environ["LAB_LOGIN"]

@probe("workloads/my-token", modes=["eager"], params={"token": os.environ["LAB_LOGIN"]})
def with_token(token):
    return (lambda x: x * len(token)), [np.ones(2, "float32")]

@probe("workloads/my-refused-login", modes=["eager"])
def refused():
    raise PermissionError(f"\\x1b[1m{LOGIN}\\x1b[0m was refused")

@probe("workloads/my-missing-file", modes=["eager"])
def missing():
    open(os.path.join(os.path.dirname(__file__), "weights.npy"))

@probe("workloads/my-assignment", modes=["graph"])
def assignment():
    variable = tf.Variable([1.0, 2.0])
    return (lambda: variable[1].assign(5.0)), []
"""
MISTAKES = """
@probe("workloads/my-nothing", modes=["eager"])
def nothing():
    total = tf.Variable(0.0)
    def add(x):
        total.assign_add(x)
    return add, [np.float32(1)]

@probe("workloads/my-unwatched", modes=["graph"])
def unwatched():
    def work(x):
        with tf.GradientTape() as tape:
            y = x * x
        return y, tape.gradient(y, x)
    return work, [np.ones(2, "float32")]

@probe("workloads/my-unseeded", modes=["eager"])
def unseeded():
    return tf.square, [np.random.default_rng().random(5, "float32")]

@probe("workloads/my-untraceable")
def untraceable():
    return (lambda x: tf.square(np.sort(x))), [np.ones(2, "float32")]
"""
MASKED_LSTM = """
@probe("workloads/my-masked-lstm", modes=["eager"])
def masked():
    rng = np.random.RandomState(0)
    lstm = tf.keras.layers.LSTM(2)
    lstm.build((2, 4, 3))
    lstm.set_weights([rng.normal(size=weight.shape) for weight in lstm.weights])
    mask = tf.sequence_mask([4, 2])
    return (lambda x: lstm(x, mask=mask)), [rng.normal(size=(2, 4, 3)).astype("float32")]
"""


def folder_with(root, source):
    folder = root / "merger plans" / "probes" / "lab-checks"
    folder.mkdir(parents=True)
    (folder / "mine.py").write_text(HEAD + source)
    return folder


@pytest.fixture(scope="module")
def own_run(simulation, tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAB_LOGIN", TOKEN)
        folder = folder_with(root, PRIVATE + MISTAKES)
        return run_here(root / "db", keyword="", probes=[folder]), folder


def outcome_of(own_run, name, mode="eager"):
    return stored(own_run[0].database)[Case(f"workloads/my-{name}", "default", "float32", mode)]


def test_nothing_private_is_stored_or_exported(own_run, tmp_path):
    export_results(tmp_path / "all.jsonl.gz", own_run[0].database)
    exported = gzip.decompress((tmp_path / "all.jsonl.gz").read_bytes())
    for content in (exported, own_run[0].database.read_bytes()):
        assert [word for word in (TOKEN, "merger", "plans", "lab-checks") if word.encode() in content] == []
    assert outcome_of(own_run, "refused-login").message.endswith("PermissionError: <private> was refused")
    assert outcome_of(own_run, "missing-file").message.endswith(
        "No such file or directory: '<folder>/weights.npy'"
    )
    assert outcome_of(own_run, "assignment", "graph").reason == "colocation"


def test_a_script_holds_the_source_as_written(own_run):
    with open_results(own_run[0].database) as results:
        script = results.probes()["workloads/my-token"].snippets["default"]
    assert 'build(**{"token": os.environ["LAB_LOGIN"]})' in script


@pytest.mark.parametrize(
    ("name", "mode", "cause"),
    [
        ("nothing", "eager", "The work returns no values"),
        ("unwatched", "graph", "Output 1 of the work is None"),
        ("unseeded", "eager", "The probe is unseeded"),
    ],
)
def test_a_mistake_is_an_error_of_the_probe(own_run, name, mode, cause):
    outcome = outcome_of(own_run, name, mode)
    assert (outcome.status, outcome.reason) == ("error", "probe")
    assert outcome.message.startswith(cause) and cause in summary_text(own_run[0])


def test_a_mode_in_which_the_probe_cannot_be_traced_is_shown(own_run):
    assert outcome_of(own_run, "untraceable").status == "pass"
    (line,) = (line for line in summary_text(own_run[0]).splitlines() if "my-untraceable" in line)
    assert "graph: skip" in line and "cannot be run in graph mode" in line


def test_a_mistake_fails_every_run_until_it_is_mended(own_run, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_LOGIN", TOKEN)
    again = run_here(shutil.copy(own_run[0].database, tmp_path), "my-nothing", probes=[own_run[1]])
    assert (own_run[0].exit_status, again.exit_status) == (3, 3)
    assert "have a mistake, and so no verdict: workloads/my-nothing." in summary_text(again)


@pytest.mark.parametrize("catalogue", [True, False])
def test_a_shipped_id_is_refused(simulation, tmp_path, catalogue):
    folder = folder_with(tmp_path, 'probe("layers/Dense")(lambda: (tf.square, [np.ones(2)]))')
    with pytest.raises(InputError, match=r"mine\.py declares layers/Dense, .* opmatrix's catalogue"):
        run_here(tmp_path / "db", keyword="layers/Dense", probes=[folder], catalogue=catalogue)


def test_a_trial_shows_every_case_anywhere_and_stores_nothing(simulation, tmp_path):
    done = run_command("db", "--try", keyword="plain-tanh or plain-absent", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])
    for line in ("plain-tanh default float32 graph: pass", "plain-absent default float32 eager: skip"):
        assert line in done.stdout


def test_the_cpu_side_of_an_lstm_does_not_use_the_gpus_kernel(simulation, tmp_path):
    options = {"metal": [], "emulate": True, "trial": True, "probes": [folder_with(tmp_path, MASKED_LSTM)]}
    (outcome,) = run_here(tmp_path / "db", "", **options).stacks[newest_stack().id].outcomes.values()
    assert (outcome.status, outcome.reason, outcome.culprit) == ("fail", "wrong-result", "CudnnRNNV3")


@pytest.mark.parametrize("probe_hash", [None, "of-another-version"])
def test_an_import_never_stands_in_for_this_machines_run(plain_run, plain_db, tmp_path, probe_hash):
    case = Case("workloads/plain-assign", "default", "float32", "graph")
    with open_results(plain_db) as results:
        (setting,), info = results.settings(), results.probes()[case.probe]
    with Database(tmp_path / "theirs", now="2099-01-01T00:00:00Z", machine="another") as theirs:
        theirs.record(setting, replace(info, hash=probe_hash or info.hash), {case: Outcome("pass")})
    export_results(tmp_path / "theirs.jsonl.gz", tmp_path / "theirs")
    import_bundles([tmp_path / "theirs.jsonl.gz"], plain_db)
    outcomes = run_here(plain_db).stacks[STACK].outcomes
    assert {each.probe for each in outcomes} == {case.probe}
    assert stored(plain_db)[case].status == PLAIN[case][0] == "fail"

"""query, diff and explain as a user runs them, on a made-up database and the real kernel tables."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from opmatrix import api
from opmatrix.analysis.faults import all_faults
from opmatrix.analysis.history.moves import Histories
from opmatrix.answers.diff import diff
from opmatrix.answers.query.lookup import Filter, query
from opmatrix.cli.main import build_app
from opmatrix.errors import InputError
from opmatrix.model import Host, KernelTrace, MetalfixResult, Outcome, Workaround
from opmatrix.stacks.catalog import default_stack
from opmatrix.store.reader import open_results
from tests.answers.made import (
    FAIL,
    FALLBACK,
    MAC,
    PASS,
    WRONG,
    XLA,
    emulated,
    misplaced,
    result,
    stored,
    write_database,
)

CASES = json.loads(Path(__file__).with_name("explain_cases.json").read_text(encoding="utf-8"))
TEXTS = {case["name"]: case["text"] for case in CASES}
AMSGRAD = TEXTS["amsgrad behind ReadVariableOp"]
FUSED = KernelTrace("_FusedMatMul", {"fused_ops": "[BiasAdd, Relu]"})
DROPPED_RELU = Outcome(
    "fail", "wrong-result", "_FusedMatMul", proof=(FUSED,), metalfix=MetalfixResult("pass")
)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("answers") / "made.sqlite")


@pytest.fixture(scope="module")
def run(database):
    app = build_app(["query", "diff", "explain"])

    def invoke(*arguments, text=None, status=0):
        arguments = [*arguments, "--db", str(database)]
        done = CliRunner().invoke(app, arguments, input=text, catch_exceptions=False, env={"COLUMNS": "80"})
        assert done.exit_code == status, done.output
        if "--json" in arguments:
            return json.loads(done.stdout)
        assert [line for line in done.stdout.splitlines() if len(line) > 80 and "install" not in line] == []
        return " ".join(done.stdout.split())

    return invoke


@pytest.mark.parametrize(
    ("name", "probes"),
    [
        ("randomflip", ["augmentation/RandomFlip"]),
        ("random_flip", ["augmentation/RandomFlip"]),
        ("OPTIMIZERS/ADAM", ["optimizers/Adam"]),
        ("tensorflow.keras.optimizers.Adam()", ["optimizers/Adam"]),
        ("tf.sort", ["ops/TopKV2"]),
        ("top_k", ["ops/TopKV2"]),
        ("Conv2D", ["layers/Conv2D", "ops/Conv2D"]),
        ("keras.layers.Conv2D", ["layers/Conv2D"]),
        ("tf.raw_ops.Conv2D", ["ops/Conv2D"]),
        ("model/conv2d/Conv2D/ReadVariableOp_1", ["ops/ReadVariableOp"]),
        ("layers", ["layers/Conv2D"]),
    ],
)
def test_query_names(run, name, probes):
    assert list(dict.fromkeys(row["probe"] for row in run("query", name, "--json"))) == probes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "RandomFlop"], "did you mean RandomFlip"),
        (["query", "%' OR 1=1 --"], "no op, layer, optimizer or API"),
        (["query", AMSGRAD], "opmatrix explain"),
        (["query", "--dtype", "real"], "unknown dtype"),
        (["query", "--status", "broken"], "give pass, fallback"),
        (["query", "--metal", "9"], "known: 0.1.0"),
        (["diff", "0.5.0", "9"], "known: 0.1.0"),
        (["explain", "no-such.log"], "cannot read 'no-such.log'"),
        (["explain", "."], "Is a directory"),
        (["explain", "-", "--metal", "1.2.0", "--stack", "1.2.0"], "not both"),
    ],
)
def test_bad_input_is_named_in_one_line(run, arguments, message):
    with pytest.raises(InputError, match=message) as raised:
        run(*arguments)
    assert "\n" not in str(raised.value)


def test_query_json_and_filters(run):
    (row,) = run("query", "--stack", "1.2.0", "--dtype", "double", "--status", "FAIL", "--json")
    assert [issue["id"] for issue in row.pop("known_issues")] == ["optimizers-need-xla", "optimizers-slow"]
    assert row.pop("since").startswith(
        "Is on the GPU, not checked, up to 0.6.0; stops on 0.7.0; is on the GPU"
    )
    assert row.pop("advice") == ["Use float32. On 1.2.0 it mends default in float64 (simulated)."]
    assert row == {
        "verdict": "stops",
        "decides": True,
        "faults": [],
        "is_workaround": False,
        "metalfix": None,
        "proof": [],
        "probe": "optimizers/Adam",
        "variant": "default",
        "dtype": "float64",
        "mode": "graph",
        "stack": "1.2.0",
        "metal": "1.2.0",
        "tensorflow": default_stack("1.2.0").tensorflow,
        "host": "simulated, stand-in, macOS 15",
        "evidence": "simulated",
        "status": "fail",
        "reason": "colocation",
        "culprit": "ResourceApplyAdam",
        "cpu_ops": [],
        "flaky": False,
    }


def test_query_tells_the_story_and_what_to_do(run):
    assert "Stops on 0.5.0; is on the GPU, not checked, from 0.6.0" in run("query", "RandomFlip")
    text = run("query", "Adam", "--metal", "0.6.0")
    assert text.startswith("optimizers/Adam =============== On 0.6.0: not checked, except float64, amsgrad")
    assert "Leave out amsgrad. On 0.6.0 it mends amsgrad in float32 (simulated)." in text
    assert "never worked" not in text
    everywhere = run("query", "Adam")
    assert (everywhere.count("Use float32."), everywhere.count("Leave out amsgrad.")) == (1, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--metal", "1.2.0", "--dtype", "float16"], "It was not run in float16 on 1.2.0, only in float32."),
        (["--stack", "1.2.0-tf2.19"], "It has no results on 1.2.0-tf2.19. It has some on 0.5.0,"),
        (["--status", "fail"], "None of its cases has the status fail."),
    ],
)
def test_a_filter_that_leaves_nothing_gives_the_reason_and_no_verdict(run, options, expected):
    text = run("query", "layers/Conv2D", *options)
    assert expected in text and "checked" not in text


def test_query_takes_several_names_and_a_symptom(run):
    rows = run("query", "RandomFlip(seed=1)", "Adam", "--json")
    assert list({row["probe"]: None for row in rows}) == ["augmentation/RandomFlip", "optimizers/Adam"]
    assert "1. Dense with ReLU" in run("query", "loss", "explodes")
    assert "Dense with ReLU" not in run("query", "NaN loss", "--metal", "0.6.0")


def test_query_shows_reports_beside_a_pass_and_what_leads_to_an_op(run):
    text = run("query", "TopKV2")
    assert "On 1.2.0: not checked (simulated)" in text
    assert "issues/51499" in text and "API names tf.sort" in text
    assert "What leads to it: layers Conv2D" in run("query", "ops/Conv2D")
    assert "An ordinary call runs Conv2D on the GPU" in run("query", "layers/Conv2D")


def test_query_leads_with_an_ops_innocence(run):
    text = run("query", "ReadVariableOp")
    assert (
        text.index("innocent")
        < text.index("ResourceApplyAdamWithAmsgrad, in optimizers/Adam")
        < text.index("On 1.2.0")
    )


def test_an_op_that_is_not_run_is_declared(run):
    assert "It is not run: TPU only" in run("query", "TPUExecute")
    assert {(row["evidence"], row["status"]) for row in run("query", "TPUExecute", "--json")} == {
        ("declared", "fallback")
    }


def test_stacks_without_results_are_declared_unless_one_database_is_asked_for(run, database):
    with open_results(database) as results:
        (entry,) = query("TopKV2", results, Filter(["0.5.1"], ["float32"]))
    assert [(one.evidence, one.status) for one in entry.shown] == [("declared", "pass")]
    assert run("query", "TopKV2", "--metal", "0.5.1", "--json") == []


def test_query_without_a_name_lists_probes(run):
    text = run("query", "--status", "fail", "--metal", "0.5.0")
    assert "augmentation/RandomFlip 0.5.0: stops" in text and "TopKV2" not in text
    assert "Adam" not in run("query", "--status", "pass", "--metal", "0.5.0")


def test_diff_lists_kernels_and_is_symmetric(run):
    forwards, backwards = run("diff", "0.5.0", "0.5.1", "--json"), run("diff", "0.5.1", "0.5.0", "--json")
    added = {change["op"]: (change["dtypes"], change["whole_op"]) for change in forwards["added"]}
    assert added["RngReadAndSkip"] == ([], True)
    assert added["Tanh"] == (["float16"], False)
    assert (forwards["added"], forwards["removed"]) == (backwards["removed"], backwards["added"])
    assert forwards["notes"][-1] == "No probes were compared: there are no results for 0.5.1."


def test_diff_lists_probes_and_says_what_else_changed(run):
    assert [one["probe"] for one in run("diff", "0.5.0", "0.6.0", "--json")["fixed"]] == [
        "augmentation/RandomFlip"
    ]
    (worse,) = run("diff", "0.6.0", "0.7.0", "--json")["regressed"]
    assert (worse["probe"], worse["variant"], worse["after"]["reason"]) == (
        "optimizers/Adam",
        "default",
        "xla",
    )
    text = run("diff", "0.6.0", "0.7.0")
    assert "TensorFlow (2.10.0 to 2.11.0) and Keras" in text
    assert "0.7.0 does not load with TensorFlow 2.10" in text


def test_diff_names_its_evidence_even_when_nothing_moved(run):
    text = run("diff", "0.6.0", "0.6.0")
    assert "Newly stops: nothing" in text and "cases (simulated)." in text
    assert run("diff", "0.6.0", "0.6.0", "--json")["evidence"] == ["simulated"]


def test_diff_credits_nothing_to_a_changed_probe_or_to_stronger_evidence(run_on):
    results = [result("0.6.0", PASS), result("0.7.0", XLA, hash="other")]
    results += [result("0.6.0", PASS, probe="ops/Sin"), emulated("0.7.0", WRONG, probe="ops/Sin")]
    found = run_on(results, "diff", "0.6.0", "0.7.0", "--json")
    assert [len(found[kind]) for kind in ("regressed", "probe_changed", "unproven")] == [0, 1, 1]


def test_diff_names_a_failure_that_has_nothing_to_be_compared_with(run_on):
    results = [
        result("1.2.0", PASS),
        result("1.2.0-tf2.19", PASS),
        result("1.2.0-tf2.19", XLA, dtype="float16"),
    ]
    text = run_on(results, "diff", "1.2.0", "1.2.0-tf2.19")
    assert "Fails, and has no verdict on 1.2.0 to compare with: cases of 1 probe: layers/Example." in text
    assert "changed, and the plugin did not" in text


def test_diff_calls_it_a_loss_when_an_error_or_the_cpu_gives_way_to_wrong_values(run_on):
    results = [result("0.5.0", FAIL), result("0.5.0", FALLBACK, dtype="float16")]
    for dtype in ("float32", "float16"):
        results += [result("0.5.1", PASS, dtype=dtype), emulated("0.5.1", WRONG, dtype=dtype)]
    found = run_on(results, "diff", "0.5.0", "0.5.1", "--json")
    assert (found["fixed"], [one["after"]["verdict"] for one in found["regressed"]]) == (
        [],
        ["wrong values"] * 2,
    )
    assert found["headline"][0].endswith("layers/Example, changed by the plugin.")


def test_an_update_of_macos_is_compared_on_one_chip_and_stays_open_in_query(run_on, tmp_path):
    before, after, other = (
        Host(chip, chip, macos) for chip, macos in [("M1", "15.1"), ("M1", "15.2"), ("M3", "15.2")]
    )
    results = [
        result("1.2.0", outcome, host=host)
        for host, outcome in {before: PASS, after: WRONG, other: PASS}.items()
    ]
    text = run_on(results, "diff", "--macos", "15.1", "15.2")
    assert text.startswith("macOS 15.1 to 15.2 on M1, with 1.2.0") and "M3" not in text
    assert "Newly wrong without an error: cases of 1 probe (measured): layers/Example." in text
    assert "the update of macOS made these changes" in text
    (update,) = api.diff_macos("15.2", "15.1", stacks="1.2.0", db=tmp_path / "own.sqlite")
    assert len(update.cases.fixed) == 1
    with pytest.raises(InputError, match=r"the results have macOS 15\.1 and 15\.2"):
        run_on([], "diff", "--macos", "14", "15.2")
    for arguments in (["Example"], []):
        assert re.search(
            r"Open regressions: .*macOS 15.1 to 15.2; open since \d{4}", run_on([], "query", *arguments)
        )


def test_explain_sends_amsgrad_past_the_release_that_first_has_the_kernel(run):
    (finding,) = run("explain", "-", "--json", text=AMSGRAD)["findings"]
    assert (finding["culprit"], finding["fixed_in"]) == ("ResourceApplyAdamWithAmsgrad", "0.7.0")
    assert finding["workaround"] == "Leave out amsgrad."
    assert finding["upgrade_to"]["stack"] == "1.2.0"
    assert "tensorflow-metal==1.2.0" in finding["upgrade_to"]["install"]
    text = run("explain", "-", "--metal", "0.6.0", text=AMSGRAD)
    assert "The error names ReadVariableOp, which is innocent" in text
    assert "0.7.0 does not load with TensorFlow 2.10" in text
    assert "still reads: stops: Metal has no XLA compiler" in text


def test_explain_offers_nothing_that_was_not_run_on_the_users_stack(run):
    (finding,) = run("explain", "-", "--metal", "0.5.1", "--json", text=AMSGRAD)["findings"]
    assert (finding["fixed_in"], finding["workaround"]) == ("0.7.0", None)


def test_explain_promises_no_upgrade_for_a_dtype_that_no_release_has(run):
    (finding,) = run("explain", "-", "--json", text=TEXTS["CPU listed before GPU"])["findings"]
    assert (finding["fixed_in"], finding["upgrade_to"], finding["workaround"]) == (None, None, "Use float32.")


def test_explain_names_the_pair_from_the_symbol(run):
    text = run("explain", "-", "--metal", "1.1.0", text=TEXTS["missing symbol"])
    assert "1.1.0 with TensorFlow 2.5 to 2.11, 2.18 or 2.19" in text and "tensorflow-metal==1.2.0" in text
    assert "2.20" in run("explain", "-", text=TEXTS["missing library"])


def test_explain_says_when_its_input_is_empty(run):
    assert "holds no output" in run("explain", "-", text="\n", status=1)


def test_explain_says_when_output_is_cut_short(run):
    text = run("explain", "-", text=TEXTS["cut before the list"])
    assert "cut short" in text and "ReadVariableOp" not in text


@pytest.mark.parametrize("case", CASES, ids=TEXTS)
def test_explain_prints_every_shared_case(run, case):
    status = 0 if case["findings"] else 1
    assert run("explain", "-", text=case["text"], status=status)
    findings = run("explain", "-", "--json", text=case["text"], status=status)["findings"]
    keys = ("kind", "culprit", "dtype")
    assert [[one[key] for key in keys] for one in findings] == [
        [one[key] for key in keys] for one in case["findings"]
    ]


@pytest.mark.parametrize("arguments", [["query", "Adam"], ["explain", "-"]])
def test_answers_import_nothing_heavy(database, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "opmatrix", *arguments, "--db", database]
    done = subprocess.run(command, input=AMSGRAD, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlite3" in imported
    assert not imported & {"sqlalchemy", "lief", "unicorn", "pytest", "jinja2", "tensorflow"}


@pytest.fixture
def run_on(tmp_path):
    """Runs a command on a database of these results alone."""

    def invoke(results, *arguments, workarounds=(), text=None):
        arguments = [*arguments, "--db", str(stored(results, tmp_path, workarounds))]
        done = CliRunner().invoke(
            build_app(["query", "diff", "explain"]), arguments, text, catch_exceptions=False
        )
        return json.loads(done.stdout) if "--json" in arguments else " ".join(done.stdout.split())

    return invoke


def test_query_leads_with_a_proven_fault_and_offers_metalfix_first(run_on, tmp_path):
    results = [
        result("1.2.0", PASS, probe="layers/Dense"),
        emulated("1.2.0", DROPPED_RELU, probe="layers/Dense"),
    ]
    text = run_on(results, "query", "Dense")
    assert text.startswith("layers/Dense ============ On 1.2.0: wrong values (emulated).")
    assert text.index("Dense with ReLU gives negative numbers") < text.index(
        "What to do on 1.2.0: - Run `opmatrix fix`"
    )
    deciding, other = run_on(results, "query", "Dense", "--json")
    assert deciding["advice"][0] in text and deciding["since"] in text
    assert (other["status"], other["verdict"], other["decides"]) == ("pass", "wrong values", False)
    db = tmp_path / "own.sqlite"
    (same,), (row,) = api.query("Dense", status="fail", db=db), api.verdicts("Dense", db=db)
    assert (same.since, list(same.advice), list(row.advice)) == (deciding["since"], *[deciding["advice"]] * 2)
    assert (
        same.faults[0].id == deciding["faults"][0]["id"] == row.faults[0] == "fused-matmul-drops-activation"
    )
    assert (row.verdict, row.mended, api.query("Dense", status="pass", db=db)) == ("wrong values", True, [])


def test_query_says_when_a_mac_refutes_a_fault(run_on):
    results = [emulated("1.2.0", DROPPED_RELU), result("1.2.0", PASS, host=MAC)]
    text = run_on(results, "query", "Example")
    assert "On 1.2.0: right (measured on" in text and "A Mac refutes the fault “Dense with ReLU" in text


def test_a_mac_that_refutes_a_faults_own_program_is_named_wherever_that_fault_is(run_on):
    probe = "workloads/fault-fused-matmul-drops-activation"
    results = [emulated("1.2.0", DROPPED_RELU, probe=probe), result("1.2.0", PASS, host=MAC, probe=probe)]
    text = run_on([*results, emulated("1.2.0", DROPPED_RELU)], "query", "Example")
    assert "On 1.2.0: wrong values (emulated)" in text and "A Mac refutes the fault “Dense with ReLU" in text


def test_explain_offers_metalfix_first_where_it_ran(run_on):
    failure = replace(misplaced("ResourceApplyAdamWithAmsgrad", "float64"), metalfix=MetalfixResult("pass"))
    results = [result("1.2.0", failure, dtype="float64"), result("0.6.0", replace(failure, metalfix=None))]
    for metal, expected in (("1.2.0", ["metalfix"]), ("0.6.0", [])):
        (finding,) = run_on(results, "explain", "-", "--metal", metal, "--json", text=AMSGRAD)["findings"]
        assert [offer["variant"] for offer in finding["workarounds"]] == expected


def test_a_stored_workaround_of_any_name_leaves_the_status_alone(run_on):
    results = [result("1.2.0", PASS), result("1.2.0", XLA, variant="on-cpu")]
    text = run_on(results, "query", workarounds=(Workaround("on-cpu", "Use the CPU.", ("default",)),))
    assert "1.2.0: not checked (simulated)" in text


def test_diff_starts_with_what_decides_an_upgrade(run_on):
    needs_kernel, absent = misplaced("AssignAddVariableOp", "float64"), Outcome("skip", "absent")
    stories = {
        ("default", "float64"): (needs_kernel, PASS, PASS),
        ("legacy", "float32"): (PASS, absent, absent),
        ("sparse", "float32"): (FALLBACK, FALLBACK, PASS),
        ("groups", "float32"): (PASS, PASS, XLA),
    }
    results = [
        result(stack, outcome, *case, probe="optimizers/Adam")
        for case, story in stories.items()
        for stack, outcome in zip(("1.1.0", "1.1.0-keras3", "1.2.0"), story)
    ]
    found = run_on(results, "diff", "1.1.0", "1.2.0", "--json")
    assert "TensorFlow 2.12 to 2.19, on Python 3.9, 3.10, 3.11 and 3.12" in found["headline"][-1]
    changes = [line for line in found["headline"] if line.startswith(("Newly", "Gone", "Moved"))]
    adam = "cases of 1 probe (simulated): optimizers/Adam"
    assert [line.partition(". In 1")[0].rstrip(".") for line in changes] == [
        "Newly wrong without an error: nothing",
        f"Newly stops: {adam}, changed by TensorFlow or Keras",
        "Gone: cases of 1 probe (simulated): the legacy forms of optimizers/Adam",
        f"Newly works: {adam}, changed by TensorFlow",
        f"Moved to the GPU: {adam}, changed by TensorFlow or Keras",
    ]
    assert [one["variant"] for one in found["gone"]] == ["legacy"]
    assert found["fixed"][0]["credit"] == "TensorFlow (2.14.0 to 2.17.1) made this change, not the plugin."
    text = run_on(results, "diff", "1.1.0", "1.2.0")
    assert text.index(changes[1]) < text.index("optimizers/Adam: groups in float32")
    assert "optimizers/Adam: default in float64" in text


def test_diff_calls_a_fault_gained_only_if_the_other_release_was_shown_to_lack_it(monkeypatch):
    fault = all_faults()[0]
    monkeypatch.setitem(vars(fault), "releases", ("0.8.0",))
    monkeypatch.setitem(vars(fault), "unaffected", ("0.6.0",))
    monkeypatch.setattr("opmatrix.answers.diff.all_faults", lambda: [fault])
    clean, untested, faulty = map(default_stack, ("0.6.0", "0.7.0", "0.8.0"))
    nothing = Histories()
    assert diff(clean, faulty, nothing).faults_gained == diff(faulty, clean, nothing).faults_lost == [fault]
    unsure = diff(untested, faulty, nothing)
    assert unsure.faults_gained == [] and "in 0.8.0, not tested on 0.7.0" in unsure.headline[0]

"""What explain concludes from the shipped results and the kernel tables, and that the browser agrees."""

import json
from pathlib import Path

import pytest

from opmatrix.analysis.advice.similar_failures import FailureFinder
from opmatrix.analysis.declared import ops_with_kernels
from opmatrix.analysis.summary import read_summaries
from opmatrix.answers.explain.browser import SCRIPT, browser_data
from opmatrix.answers.explain.diagnosis import explain
from opmatrix.answers.explain.matching import match, match_pieces
from opmatrix.answers.explain.patterns import raising_faults
from opmatrix.answers.query import names
from opmatrix.stacks.catalog import stack_by_id
from tests.answers.test_names import INDEX, MEANINGS, TYPOS
from tests.site.conftest import browser  # noqa: F401

CASES = json.loads(Path(__file__).with_name("explain_cases.json").read_text(encoding="utf-8"))
TEXTS = {case["name"]: case["text"] for case in CASES}


@pytest.fixture(scope="module")
def finding(shipped):
    def only_finding(name):
        (found,) = explain(TEXTS[name], shipped)
        return found

    return only_finding


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("an abort in the graph pass", "the plugin's graph pass (remapper)"),
        ("a mangled stack trace", "the plugin's kernel MPSGatherNdOp"),
        ("a debugger's stack trace", "the plugin's kernel MetalTileOp"),
        ("a failed check in a file of the plugin", "the plugin's file pad_ops.cc"),
        ("one MPSGraph failure in several lines", "MPSGraph's operation mps.subtract"),
        ("a failed check after the start-up notes", None),
    ],
)
def test_a_crash_is_given_once_with_the_place_that_the_output_names(finding, name, place):
    assert (finding(name).kind, finding(name).crashed_in) == ("crash", place)


def test_start_up_notes_and_repeats_change_no_finding():
    # Repeated, the pieces of a cut error can join up to another one, and a stray path is stray no more.
    errors = [
        case
        for case in CASES
        if case["findings"]
        and case["findings"][0]["kind"] not in ("not-metal", "warning")
        and not {"cut", "stray"} & set(case["name"].replace(",", "").split())
    ]
    assert errors
    for case in errors:
        found = match(TEXTS["start-up notes"] + (case["text"] + "\n") * 3)
        expected = [(one["kind"], one["culprit"]) for one in case["findings"]]
        assert [(hit.kind, hit.culprit) for hit in found] == expected, case["name"]


def test_a_release_that_the_user_names_is_a_sign_of_metal():
    (hit,) = match_pieces([TEXTS["Windows"]], release_named=True)
    assert hit.culprit == "RngReadAndSkip"


def test_numpy_is_too_old_or_too_new_as_the_output_shows(finding):
    assert "too old" in finding("NumPy too old").title and "too new" in finding("NumPy 2").title


def test_a_cut_log_names_a_suspect_without_blaming_it(finding):
    found = finding("beginning cut inside the culprit")
    assert (found.cut_short, found.culprit) == (True, None)
    assert "ResourceApplyAdamWithAmsgrad is the likeliest" in found.notes[0]


@pytest.mark.parametrize(
    "name", ["XLA", "a library asks for XLA", "slice_update", "a grouped convolution in training"]
)
def test_only_an_optimizers_xla_error_gets_the_optimizers_remedy(finding, name):
    found = finding(name)
    assert found.upgrade_to is None
    assert [offer for offer in found.workarounds if "optimizer" in offer.advice] == []


def test_a_library_that_asks_for_xla_gets_remedies_that_need_no_edit_of_it(finding):
    found = finding("a library asks for XLA")
    assert "kriging" in found.notes[0] and "/CPU:0" in found.advice
    assert [offer for offer in found.workarounds if "jit_compile" in offer.advice] == []


def test_a_pair_is_blamed_only_for_a_symbol_that_some_pair_lacks(finding):
    found = finding("a symbol that no pair lacks")
    assert found.upgrade_to is None and "No released pair" in found.why
    assert "By the binaries" in finding("missing symbol").notes[0]


def test_a_symbol_that_runs_into_the_next_line_still_names_its_pair(shipped, finding):
    first_line = TEXTS["missing symbol"].splitlines()[0]
    (found,) = explain(f"{first_line}\nDuring handling of the above exception", shipped)
    assert found.notes == finding("missing symbol").notes


def test_a_missing_class_gives_the_macos_that_has_it_and_the_last_release_without_it(finding):
    found = finding("a class that came with a later macOS")
    assert "came with macOS 12.0" in found.notes[0] and found.upgrade_to.stack.id == "0.1.2"


def test_a_kernel_that_came_with_tensorflow_is_credited_to_it(finding):
    found = finding("a kernel that TensorFlow added")
    assert found.fixed_by == f"TensorFlow {stack_by_id(found.fixed_in).tensorflow}"
    assert "not the plugin" in found.upgrade_to.sentence


@pytest.mark.parametrize("name", ["a loss that turns into NaN", "a loss that grows"])
def test_an_exploding_loss_leads_to_the_silent_faults_of_the_readers_release(shipped, finding, name):
    assert (finding(name).symptom, finding(name).causes[0].id) == (
        "loss-explodes",
        "fused-matmul-drops-activation",
    )
    (earlier,) = explain(TEXTS[name], shipped, stack_by_id("0.8.0"))
    assert earlier.causes and all("0.8.0" in fault.releases for fault in earlier.causes)


def test_a_bare_crash_leads_to_the_faults_that_end_the_process(finding):
    found = finding("nothing but a segmentation fault")
    assert found.causes and found.causes[0].reason == "crash"


def test_an_abort_in_adams_update_gets_only_what_was_tried_on_adam(finding):
    found = finding("the pass aborts on Adam")
    assert (found.probe, found.faults[0].id) == ("optimizers/Adam", "optimizer-fusion-aborts")


def test_an_upgrade_for_amsgrad_avoids_the_stacks_on_which_dense_is_wrong(shipped, finding):
    target = finding("amsgrad behind ReadVariableOp").upgrade_to.stack.id
    assert read_summaries(shipped, ["layers/Dense"])["layers/Dense"].cells[target].verdict == "right"


def error_of(fault):
    return f"Metal device set to: Apple M2\nError: {fault.message} [Op:{fault.kernel}]\nAbort trap: 6"


def test_the_error_of_every_proven_fault_leads_to_that_fault(shipped):
    raising = raising_faults()
    assert raising
    for fault in raising:
        found = explain(error_of(fault), shipped)
        assert [fault in finding.faults for finding in found] == [True], fault.id


@pytest.fixture(scope="module")
def page(browser):  # noqa: F811
    page = browser.new_page()
    page.add_script_tag(path=SCRIPT)
    page.add_script_tag(path=names.SCRIPT)
    return page


def test_the_browser_gives_the_same_findings(page, shipped):
    texts = [*TEXTS.values(), *(error_of(fault) for fault in raising_faults())]
    finder = FailureFinder(shipped)
    ops = {f"ops/{op}" for op in ops_with_kernels()}
    for probe, summary in read_summaries(shipped, ops | shipped.probe_ids(mentioning="fail")).items():
        finder.learn(probe, summary)
    arguments = json.dumps([browser_data(finder), texts])
    script = (
        "(json) => { const [data, texts] = JSON.parse(json); return texts.map((t) => explainText(data, t)); }"
    )
    in_the_browser = page.evaluate(script, arguments)
    assert len(in_the_browser) == len(texts)
    for text, found in zip(texts, in_the_browser):
        assert found == json.loads(json.dumps([one.as_json() for one in explain(text, shipped)])), text


def test_the_browser_reads_names_in_the_same_way(page):
    index = json.loads(json.dumps(INDEX))
    for name, usual, rare in MEANINGS:
        assert (
            page.evaluate("([index, name]) => resolveNames(index, name).probes", [index, name])
            == usual + rare
        )
    for typed, _ in TYPOS:
        expected = names.suggestions(typed, INDEX["probes"])
        assert page.evaluate("([index, name]) => suggestNames(index, name)", [index, typed]) == expected

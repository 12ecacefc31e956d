import io
import json
import re
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.analysis.known_issues import all_issues
from opmatrix.answers.explain import pasted
from opmatrix.answers.explain.matching import match, match_pieces
from opmatrix.answers.explain.patterns import EXTRACTS, load_patterns
from opmatrix.errors import InputError
from tests.answers.damage import cuts, disguises

CASES = json.loads(Path(__file__).with_name("explain_cases.json").read_text(encoding="utf-8"))
TEXTS = {case["name"]: case["text"] for case in CASES}
AMSGRAD = TEXTS["amsgrad behind ReadVariableOp"]
PROGRESS = "312/469 [=========>....] - ETA: 3s - loss: 0.2871 - accuracy: 0.9164\n"


def summary(hits):
    return [{"rule": h.rule, "kind": h.kind, "culprit": h.culprit, "dtype": h.dtype} for h in hits]


def read(data):
    return match_pieces(pasted.read_pieces(io.BytesIO(data), "log"))


@pytest.mark.parametrize("case", CASES, ids=TEXTS)
def test_shared_cases(case):
    assert summary(match(case["text"])) == case["findings"]


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["text"].isprintable() and "\\" not in case["text"]],
    ids=lambda case: case["name"],
)
def test_one_line_messages_survive_wrapping_and_colour(case):
    for text in disguises(case["text"]):
        assert summary(match(text)) == case["findings"]


@pytest.mark.parametrize("name", list(TEXTS)[:4])
def test_a_cut_never_blames_another_op(name):
    (whole,) = match(TEXTS[name])
    assert all(match(text) == [whole] for text in disguises(TEXTS[name]))
    blamed = {(hit.kind, hit.culprit) for text in cuts(TEXTS[name], 3) for hit in match(text)}
    assert blamed == {("no-kernel", whole.culprit), ("no-kernel", None)}


def test_every_rule_has_a_case_and_refers_to_things_that_exist():
    rules = load_patterns()["rules"]
    ids = {rule["id"] for rule in rules}
    written = {name for name in ids if not name.startswith("fault:")}
    assert written | {"other-backend"} <= {found["rule"] for case in CASES for found in case["findings"]}
    for rule in rules:
        assert ids.issuperset(rule["superseded_by"])
        assert rule["issue"] in (None, *(issue.id for issue in all_issues()))


def test_patterns_keep_to_what_javascript_shares():
    patterns = load_patterns()
    expressions = [pattern for pattern, _ in patterns["cleanup"]]
    for rule in patterns["rules"]:
        extracts = [pattern for field in EXTRACTS for pattern in rule[field]]
        assert all(re.compile(pattern).groups == 1 for pattern in extracts)
        expressions += [*extracts, rule["require"] or "", rule["unless"] or ""]
    assert [one for one in expressions if re.search(r"\(\?[^:=!]|\\[AZsS]|\{,|[*+?}]\+", one)] == []


def test_details_of_a_missing_symbol():
    assert match(TEXTS["missing symbol"])[0].detail == "__ZN3tsl8internal10LogMessageC1EPKcii"
    assert match(TEXTS["flat namespace, in brackets"])[0].detail == "_TF_AssignUpdateVariable"
    assert match(TEXTS["missing library"])[0].detail == "@rpath/_pywrap_tensorflow_internal.so"


@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(st.integers(1400, 2900), st.integers(1, 30))
def test_where_a_long_log_is_split_makes_no_difference(lines_before, lines_a_piece):
    lines = (PROGRESS * lines_before + AMSGRAD + PROGRESS * 2000).splitlines(keepends=True)
    step = lines_a_piece * 3
    assert match_pieces("".join(lines[at : at + step]) for at in range(0, len(lines), step)) == match(AMSGRAD)


def test_an_error_is_found_across_the_edge_of_a_scan():
    window = load_patterns()["window"]
    for shift in range(-1400, 200, 100):
        pieces = ["." * (3 * window + shift) + AMSGRAD + "." * (window - shift), "." * window]
        assert match_pieces(pieces) == match(AMSGRAD)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(encoding):
    assert read(f"café “quoted”\r\n{AMSGRAD}".encode(encoding)) == match(AMSGRAD)


def test_invalid_bytes():
    assert read(b"\xfe\xc3(\x00" + AMSGRAD.encode().replace(b"Amsgrad: CPU", b"Amsgrad:\xa0CPU")) == match(
        AMSGRAD
    )


def test_of_a_notebook_only_outputs_are_read_unless_it_is_damaged():
    error = {"output_type": "error", "evalue": "", "traceback": [f"\x1b[0;31m{AMSGRAD}"]}
    stream = {"output_type": "stream", "text": TEXTS["slow optimizer"].splitlines(keepends=True)}
    cells = [{"outputs": [stream, error]}, {"source": [f"# once saw: {TEXTS['XLA']}"]}]
    notebook = json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()
    assert [hit.kind for hit in read(notebook)] == ["no-kernel", "slow"]
    assert read(notebook[:-200])[0] == match(AMSGRAD)[0]


@pytest.mark.parametrize("line", [PROGRESS, PROGRESS.replace("\n", "\r")])
def test_a_long_log_takes_bounded_memory(line, tmp_path):
    log = tmp_path / "train.log"
    log.write_bytes((line * 250_000 + AMSGRAD).encode())
    tracemalloc.start()
    with log.open("rb") as stream:
        hits = match_pieces(pasted.read_pieces(stream, "log"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert hits == match(AMSGRAD)
    assert peak < log.stat().st_size / 2


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.log").open("w+b") as stream:
        stream.truncate(pasted.MOST_BYTES + 1)
        with pytest.raises(InputError, match="limit of 500 MB"):
            next(pasted.read_pieces(stream, "huge.log"))


def test_endless_input_is_refused_before_any_of_it_is_searched(monkeypatch):
    monkeypatch.setattr(pasted, "MOST_BYTES", 5 * pasted.MEGABYTE)
    with open("/dev/zero", "rb") as endless, pytest.raises(InputError, match="limit of 5 MB"):
        next(pasted.read_pieces(endless, "the input"))


def test_a_screenshot_is_refused_by_name():
    with pytest.raises(InputError, match="log is an image"):
        read(b"\x89PNG\r\n\x1a\n")

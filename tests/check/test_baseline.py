"""Baselines, and findings on GitHub."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.check import github
from opmatrix.check.baseline import Entry, mark_accepted, read_baseline, with_changes, write_baseline
from opmatrix.check.report import CheckReport, Failure, Fallback
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import newest_stack
from tests.check.checking import check, flowing, write

PROGRAM = """
import tensorflow as tf
class Wave(tf.keras.layers.Layer):
    def call(self, x):
        return tf.sin(x)
def bend(x):
    return tf.atan(x)
x = tf.ones((4, 4))
"""


def report_of(*fallbacks, failures=(), **fields):
    stack = newest_stack()
    return CheckReport(
        "fallback", None, "simulated", stack, failures, fallbacks, (), (), "", (), None, **fields
    )


def test_only_what_is_new_fails(simulation, tmp_path):
    write(tmp_path / "a.py", PROGRAM + "Wave()(bend(x))\ntf.asin(x)")
    assert check(tmp_path, "a.py", "--write-baseline", "known.txt").returncode == 0
    assert (tmp_path / "known.txt").read_text().splitlines()[1:] == [
        "fallback Asin float32 in a.py:<module>",
        "fallback Atan float32 in a.py:bend",
        "fallback Sin float32 layer wave in a.py:call",
    ]

    write(
        tmp_path / "a.py",
        "# Lines move, and the layer is now wave_1.\n" + PROGRAM + "Wave()\nWave()(bend(x))",
    )
    done = check(tmp_path, "a.py", "--baseline", "known.txt")
    assert done.returncode == 0, done.stdout
    assert "can leave the baseline: fallback Asin float32 in a.py:<module>" in flowing(done.stdout)

    write(tmp_path / "a.py", PROGRAM + "Wave()(bend(x))\ntf.acos(x)")
    summary = tmp_path / "summary.md"
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    done = check(tmp_path, "a.py", "--baseline", "known.txt", variables=on_github)
    assert done.returncode == 1
    (annotation,) = [line for line in done.stdout.splitlines() if line.startswith("::")]
    assert annotation.startswith("::error file=a.py,line=9,title=Acos float32 runs on the CPU")
    assert "Acos" in summary.read_text() and "Atan" not in summary.read_text()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(owners=st.lists(st.text(st.characters(codec="utf-8"), min_size=1).filter(str.split), max_size=5))
def test_a_baseline_accepts_all_that_it_was_written_from(tmp_path_factory, owners):
    path = tmp_path_factory.mktemp("baseline") / "known.txt"
    fallbacks = [Fallback("Svd", None, None, owner, owner, "no-kernel") for owner in owners]
    write_baseline(path, [report_of(*fallbacks)])
    assert all(one.accepted for one in mark_accepted(fallbacks, read_baseline(path)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_may_be_edited_by_hand(tmp_path, encoding):
    (tmp_path / "known.txt").write_bytes(
        "\r\n # Why\r\n FALLBACK\tsvd  Float32 layer\xa0é \r\n".encode(encoding)
    )
    svd, qr = (Fallback(op, "float32", None, "", "layer é", "no-kernel") for op in ("Svd", "Qr"))
    marked = mark_accepted([svd, qr], read_baseline(tmp_path / "known.txt"))
    assert [one.accepted for one in marked] == [True, False]


def dense(owner, where, function):
    return Failure("_FusedMatMul", "float32", where, owner, "layer dense", "wrong-result", function)


def test_a_line_accepts_only_its_own_place_and_an_old_one_still_its_owner(tmp_path):
    old, moved = dense("layer dense", "a.py:5", "a.py:old"), dense("layer dense_7", "a.py:9", "a.py:old")
    elsewhere, beside = (
        dense("layer dense_1", "a.py:2", "a.py:new"),
        dense("layer dense_8", "a.py:9", "a.py:old"),
    )
    write_baseline(tmp_path / "known.txt", [report_of(failures=(old,))])
    marked = mark_accepted([moved, elsewhere, beside], read_baseline(tmp_path / "known.txt"))
    assert [one.accepted for one in marked] == [True, False, False]

    wide = [Entry("fault", "_FusedMatMul", "float32", "layer dense")]
    assert all(one.accepted for one in mark_accepted([moved, elsewhere], wide))
    (report,) = with_changes([report_of(failures=(moved,))], wide)
    assert report.baseline.new == () and "accept their finding anywhere" in report.warnings[0]


def test_a_merge_conflict_is_not_read_as_a_baseline(tmp_path):
    (tmp_path / "known.txt").write_text("fallback Svd float32 layer a\n<<<<<<< HEAD\n")
    with pytest.raises(InputError, match="line 2"):
        read_baseline(tmp_path / "known.txt")


def test_a_failure_of_placement_is_never_accepted():
    failure = Failure("Sin", "float32", None, "layer a", "layer a", "no-kernel")
    assert not mark_accepted([failure], None)[0].accepted
    assert mark_accepted([replace(failure, evidence="emulated")], None)[0].accepted


def test_only_what_could_have_been_found_has_gone():
    known = [Entry("fallback", "Svd", "float32", "layer a"), Entry("fault", "Relu", "float32", "layer a")]
    assert with_changes([report_of(complete=False)], known)[0].baseline.gone == ()
    assert with_changes([report_of(complete=True)], known)[0].baseline.gone == (str(known[0]),)


def test_users_names_stay_text_on_github(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    write(tmp_path / "src/my,lib/a.py", "")
    owner = "layer 5%\n::error::```<b>"
    report = report_of(Fallback("Svd", "float32", "my,lib/a.py:3", owner, owner, "no-kernel", share=0.5))
    (annotation,) = github.annotation_lines(report, fallbacks_fail=False)
    assert (
        annotation.startswith("::warning file=src/my%2Clib/a.py,line=3,") and "5%25%0A::error" in annotation
    )
    github.append_summary([report])
    assert (tmp_path / "summary.md").read_text().split("````")[1].count("<b>") == 1

"""The public functions, on the shipped results."""

import re
from dataclasses import is_dataclass

import pytest

from opmatrix import api
from opmatrix.paths import PACKAGE


def test_query_gives_results_with_their_evidence():
    results = api.query("randomflip", stacks=["0.5.0"], status="fail")
    assert {(result.setting.evidence, result.outcome.culprit) for result in results} == {
        ("emulated", "RngReadAndSkip"),
        ("simulated", "RngReadAndSkip"),
    }


def test_verdicts_gives_one_row_for_each_case():
    rows = api.verdicts("Dense", stacks="1.2.0")
    assert len({(row.variant, row.dtype, row.mode) for row in rows}) == len(rows)
    usual = {row.mode: row.verdict for row in rows if (row.variant, row.dtype) == ("default", "float32")}
    assert usual == {"eager": "right", "graph": "wrong values"}


@pytest.mark.parametrize("function", [api.query, api.verdicts])
def test_a_filter_takes_one_value_or_several(function):
    def count(name="Adam", stacks="0.5.0", dtype="float32", status="fail"):
        return len(function(name, stacks=stacks, dtype=dtype, status=status))

    others = {"name": "RandomFlip", "stacks": "0.6.0", "dtype": "float64", "status": "pass"}
    for (keyword, other), first in zip(others.items(), ("Adam", "0.5.0", "float32", "fail")):
        assert count(**{keyword: [first, other]}) == count() + count(**{keyword: other}) > count() > 0


def test_the_docs_list_the_fields_of_every_record():
    text = (PACKAGE.parent / "docs/python-api.md").read_text()
    documented = {
        name: set(re.findall(r"`([a-z_]+)`", row))
        for name, row in re.findall(r"(?m)^\| `([A-Z]\w+)` \|(.*)", text)
    }
    fields = {}
    for name in api.__all__:
        kind = getattr(api, name)
        if name != "RunOptions" and (is_dataclass(kind) or hasattr(kind, "_fields")):
            fields[name] = set(vars(kind)["__annotations__"])
    assert documented == fields


def test_diff_lists_added_kernels():
    assert "RngReadAndSkip" in [change.op for change in api.diff("0.5.0", "0.5.1").added]


def test_explain_finds_the_culprit():
    (finding,) = api.explain("No registered 'RngReadAndSkip' OpKernel for 'GPU' devices compatible with node")
    assert (finding.culprit, finding.fixed_in) == ("RngReadAndSkip", "0.5.1")


def test_bad_input_raises_the_public_error(tmp_path):
    with pytest.raises(api.InputError, match="known"):
        api.query("Sin", stacks=["9.9"])
    with pytest.raises(api.InputError, match="no-python"):
        api.doctor(str(tmp_path / "no-python"))


@pytest.mark.parametrize(("function", "op"), [("tf.sort", "TopKV2"), ("tf.gather", "GatherV2")])
def test_a_function_leads_to_the_op_that_it_runs_whatever_else_has_its_name(function, op):
    assert f"ops/{op}" in {result.case.probe for result in api.query(function, stacks=["1.2.0"])}

"""The search box, from names and from symptoms, in real Chromium."""

from urllib.parse import quote

import pytest

from opmatrix.analysis.faults import all_faults
from opmatrix.answers.query.lookup import Filter, query
from opmatrix.answers.symptoms import BY_ID, SYMPTOMS, symptoms_in
from opmatrix.store.reader import open_results
from tests.site.reading import names
from tests.site.sample import MARKUP


def test_search_finds_names_apis_and_culprits_best_match_first(visit):
    page = visit("index.html")
    for typed, first in [
        ("random_flip", "RandomFlip"), ("TF.SORT", "TopKV2"), ("keras flip", "RandomFlip"), ("adam", "Adam"),
        ("matmul", "MatMul"), ("ops/Sigmoid", "Sigmoid"), (MARKUP, MARKUP),
    ]:  # fmt: skip
        page.fill("#q", typed)
        assert names(page)[0] == first
    assert page.title().startswith("Does it run")
    page.fill("#q", "RngReadAndSkip")
    assert names(page) == ["RngReadAndSkip", "RandomFlip"]
    assert page.url.endswith("index.html?q=RngReadAndSkip")


@pytest.mark.parametrize(
    ("typed", "probes"),
    [
        ("conv2d/Conv2D/ReadVariableOp", ["ops/ReadVariableOp"]),
        ("model/dense/MatMul_1:0", ["ops/MatMul"]),
        ("[[{{node a/b/Relu}}]]", ["ops/Relu"]),
        ("tf.raw_ops.Sigmoid", ["ops/Sigmoid"]),
        ("tf.transpose", ["ops/Transpose", "ops/ConjugateTranspose"]),
        ("keras.ops.where", ["functions/keras.ops.where"]),
        ("meaniou", ["metrics/MeanIoU"]),
        ("Dense(64)", ["layers/Dense"]),
        ("tf.keras.optimizers.Adam(amsgrad=True)", ["optimizers/Adam"]),
        ("amsgrad", ["optimizers/Adam"]),
        ("ResNet50 tf.keras.losses.Huber", ["models/ResNet50", "losses/Huber"]),
    ],
)
def test_search_leads_with_what_query_finds(visit, sample_db, typed, probes):
    with open_results(sample_db) as results:
        assert [entry.info.id for entry in query(typed, results, Filter())] == probes
    page = visit(f"index.html?q={quote(typed)}")
    found = page.eval_on_selector_all(
        "#matrix th[scope=row] a", "(all) => all.map((a) => a.getAttribute('href'))"
    )
    assert found[: len(probes)] == [f"{probe}.html" for probe in probes]


@pytest.mark.parametrize(("typed", "meant"), [("RandomFilp", "RandomFlip"), ("sigmiod", "Sigmoid")])
def test_a_typo_shows_what_was_meant(visit, typed, meant):
    page = visit(f"index.html?q={typed}&release=1.2.0")
    assert names(page)[0] == meant
    page.locator("#suggestions a").first.click()
    page.wait_for_url(f"**/index.html?q={meant}&release=1.2.0")
    assert not page.is_visible("#guessed")


def test_a_search_without_a_match_offers_one_that_has_some(visit):
    page = visit("index.html?q=qqqq")
    page.locator("#nothing a").first.click()
    page.wait_for_url("**/index.html?q=conv")
    assert "Conv2D" in names(page)


@pytest.mark.parametrize(
    ("typed", "symptom"),
    [
        ("loss explodes", "loss-explodes"), ("NaN loss", "loss-explodes"), ("wrong results", "wrong-values"),
        ("same random numbers", "same-random-numbers"), ("slow", "slow"), ("kernel died", "process-dies"),
        ("model does not converge", "learns-badly"),
    ],
)  # fmt: skip
def test_a_symptom_and_enter_lead_to_its_causes(visit, typed, symptom):
    assert symptoms_in(typed)[0].id == symptom
    page = visit("index.html")
    page.fill("#q", typed)
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/symptoms.html#{symptom}")
    headings = page.locator(f"#{symptom} h3").all_inner_texts()
    assert [heading.split()[0] for heading in headings] == ["The", "Confirm", "Mend"]


def test_every_fault_is_found_by_its_title_and_by_a_symptom(visit):
    page = visit("index.html")
    for fault in all_faults():
        page.fill("#q", fault.title)
        assert page.locator("#topics a").first.get_attribute("href") == f"bugs.html#{fault.id}"
        assert fault.reason == "rejected" or any(fault in symptom.causes(None) for symptom in SYMPTOMS), (
            fault.id
        )


def test_the_causes_are_those_of_the_readers_release(visit):
    def shown(page):
        return page.locator("#loss-explodes .causes li:visible a").all_inner_texts()

    def expected(metal):
        return [fault.title.replace("`", "") for fault in BY_ID["loss-explodes"].causes(metal)]

    page = visit("index.html?q=nan&release=0.5.0")
    page.click("#topics a")
    page.wait_for_url("**/symptoms.html?release=0.5.0#loss-explodes")
    assert shown(page) == expected("0.5.0") != expected("1.2.0")
    page.select_option("#wrong-values select", "1.2.0")
    assert shown(page) == expected("1.2.0") and shown(page)[0].startswith("Dense with ReLU")

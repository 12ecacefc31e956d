"""The site in real Chromium, opened from files unless a test serves it."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from opmatrix.answers.diff import diff_stored
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.store.reader import open_results
from tests.site.test_paste import LOGS

PAGES = (
    "index.html?family=layers", "optimizers/Adam.html", "layers/Dense.html", "releases.html",
    "releases/0.5.0.html", "compare/0.5.1...0.6.0.html", "pairs.html", "paste.html", "method.html",
    "data.html", "bugs.html", "index.html?release=1.2.0", "workloads/fused-dense-relu.html",
    "symptoms.html", "recommend.html",
    "macos.html", "ops/Sum.html", "index.html?q=nan+loss",
)  # fmt: skip


def focused(page):
    return page.evaluate("document.activeElement.id || document.activeElement.textContent")


def test_the_keyboard_alone_gets_from_any_page_to_an_answer(visit):
    page = visit("method.html")
    page.keyboard.press("Tab")
    assert focused(page) == "Skip to the content"
    page.keyboard.type("/sigmoid\n")
    page.wait_for_url("**/index.html?q=sigmoid")
    page.keyboard.press("/")
    page.keyboard.press("Escape")
    assert page.url.endswith("index.html")
    page.keyboard.type("RngRead")
    for key, expected in [
        ("Down", "RngReadAndSkip"),
        ("Down", "RandomFlip"),
        ("Up", "RngReadAndSkip"),
        ("Up", "q"),
    ]:
        page.keyboard.press(f"Arrow{key}")
        assert focused(page) == expected
    page.keyboard.press("Enter")
    page.wait_for_url("**/ops/RngReadAndSkip.html")
    page.keyboard.type("/kernel died\n")
    page.wait_for_url("**/index.html?q=kernel+died")
    page.keyboard.press("/")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.wait_for_url("**/symptoms.html#process-dies")


@pytest.mark.parametrize("address", ["releases/1.2.0.html", "compare/1.1.0...1.2.0.html"])
def test_a_change_list_starts_with_the_lines_of_diff(visit, sample_db, address):
    with open_results(sample_db) as results:
        expected = diff_stored(stack_by_id("1.1.0"), stack_by_id("1.2.0"), results).headline
    first = visit(address).locator("main .card").first
    assert first.locator("li").all_inner_texts() == [line.replace("`", "") for line in expected]


def test_any_two_releases_can_be_compared_in_either_order(visit):
    page = visit("releases.html")
    page.locator("form.compare select").first.select_option("1.2.0")
    page.locator("form.compare select").last.select_option("0.5.0")
    page.click("form.compare button")
    page.wait_for_url("**/compare/0.5.0...1.2.0.html")
    assert page.inner_text("h1") == "From 0.5.0 to 1.2.0"


@pytest.mark.parametrize(("now", "stale"), [("2026-04-03T12:00:00Z", False), ("2026-04-04T12:00:00Z", True)])
def test_the_readers_clock_decides_when_results_are_stale(browser, site, now, stale):
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.set_fixed_time(now)
        page.goto(f"{site.as_uri()}/index.html?q=adam")
        assert page.is_visible("[data-stale-from]") == stale


def test_without_javascript_the_matrix_shows_and_dead_controls_do_not(browser, site):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{site.as_uri()}/index.html")
        assert page.locator("#matrix tr").last.is_visible()
        assert not page.is_visible("#filters")


@pytest.mark.parametrize("address", PAGES)
def test_a_page_is_accessible_in_light_and_dark_and_fits_a_phone(visit, address):
    page = visit(address)
    if address == "paste.html":
        page.fill("#pasted", LOGS[0])
    page.eval_on_selector_all(".legend", "(all) => all.forEach((one) => (one.open = true))")
    narrow = {"width": 375, "height": 700}
    page.set_viewport_size(narrow)
    assert page.evaluate("document.documentElement.scrollWidth") <= narrow["width"]
    # Long tables repeat one kind of row, and axe's time goes by the element.
    repeats = ".pairs tr:nth-child(n+3), .plain tbody:nth-of-type(n+3), .plain tr:nth-child(n+5)"
    repeats += ", .bug:nth-of-type(n+3)"
    page.eval_on_selector_all(repeats, "(parts) => parts.forEach((part) => part.remove())")
    # The site forbids the requests with which axe would preload style sheets.
    options = {"preload": False, "resultTypes": ["violations"]}
    violations = Axe().run(page, options=options).response["violations"]
    page.emulate_media(color_scheme="dark")
    dark = page.evaluate("(options) => axe.run(options)", {**options, "runOnly": ["color-contrast"]})
    found = [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in violations + dark["violations"]
        if violation["impact"] != "minor"
    ]
    assert found == []

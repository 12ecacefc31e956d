"""The paste box against `opmatrix explain`, in real Chromium."""

import functools
import json
import textwrap
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opmatrix.analysis.advice.remedies import METALFIX_ADVICE
from opmatrix.answers.explain.diagnosis import explain
from opmatrix.site.remedies.paste import HOW_TO_USE
from opmatrix.store.reader import open_results
from tests.site.sample import MARKUP, colocation

EXPLAIN_CASES = json.loads((Path(__file__).parents[1] / "answers/explain_cases.json").read_text("utf-8"))
LOGS = [case["text"] for case in EXPLAIN_CASES]
SLICE_ASSIGN = colocation("ResourceStridedSliceAssign", "ReadVariableOp").message

_SHOW = """(texts) => texts.map((text) => {
  pasted.value = text;
  pasted.dispatchEvent(new Event("input"));
  return [...findings.querySelectorAll(".card")].map((card) => ({
    ...card.dataset, text: card.textContent,
    links: [...card.querySelectorAll("a")].map((a) => a.getAttribute("href")),
  }));
})"""


def explained(texts, db):
    with open_results(db) as results:
        return json.loads(json.dumps([[one.as_json() for one in explain(text, results)] for text in texts]))


def check_cards(page, site, db):
    """Each card holds every sentence and link of the finding that the terminal gives."""
    page.goto(f"{site.as_uri()}/paste.html")
    for cards, findings in zip(page.evaluate(_SHOW, LOGS), explained(LOGS, db)):
        assert len(cards) == len(findings)
        for card, finding in zip(cards, findings):
            assert [card[key] for key in ("kind", "culprit", "dtype")] == [
                finding[key] or "" for key in ("kind", "culprit", "dtype")
            ]
            upgrade = finding["upgrade_to"] or {}
            sentences = [
                *(finding[key] for key in ("title", "why", "innocent", "fixed_by", "crashed_in")),
                *finding["notes"],
                *(
                    [
                        offer["sentence"].replace(METALFIX_ADVICE, HOW_TO_USE)
                        for offer in finding["workarounds"]
                    ]
                    or [finding["advice"]]
                ),
                *(upgrade.get(key) for key in ("sentence", "install")),
            ]
            assert [one for one in sentences if one and one.replace("`", "") not in card["text"]] == []
            proven = {fault["known_issue"] for fault in finding["faults"]}
            links = [url for one in finding["known_issues"] if one["id"] not in proven for url in one["urls"]]
            links += [url for fault in finding["faults"] for url in fault["reports"]]
            links += [f"bugs.html#{fault['id']}" for fault in finding["faults"] + finding["causes"][:4]]
            assert set(links) <= set(card["links"])
            local = (link.partition("#")[0] for link in card["links"] if not link.startswith("https://"))
            assert all((site / link).is_file() for link in local)


def test_the_paste_box_shows_what_explain_says_of_every_log(page, site, sample_db):
    check_cards(page, site, sample_db)


def test_the_paste_box_reads_mangled_logs_as_explain_does(visit, sample_db):
    texts = []
    for text in LOGS:
        coloured = "".join(f"\x1b[31m{line}\x1b[0m\r\n" for line in text.splitlines())
        cuts = (text[: len(text) // 2], text[len(text) // 2 :])
        texts += [coloured, textwrap.fill(text, 37), json.dumps(text), *cuts]
    texts.append("\n".join(LOGS))
    found = visit("paste.html").evaluate(
        """(texts) => { const data = JSON.parse(document.getElementById("explain-data").textContent);
                        return texts.map((text) => explainText(data, text)); }""",
        texts,
    )
    assert found == explained(texts, sample_db)


def test_a_tested_fix_comes_first_and_can_be_downloaded(visit):
    page = visit("paste.html")
    page.fill("#pasted", SLICE_ASSIGN)
    fixes = page.locator("#findings li").all_inner_texts()
    assert ["metalfix" in fixes[0], "Create the variable on the CPU" in fixes[1]] == [True, True]
    assert "General advice" not in page.inner_text("#findings")
    assert page.get_attribute("#findings a[download]", "href") == "metalfix.py"


def test_the_box_can_be_cleared_by_keyboard(visit):
    page = visit("paste.html")
    assert not page.is_visible("#clear")
    page.fill("#pasted", "Epoch 3/3 - loss: nan")
    assert page.locator("#findings dt").all_inner_texts()[-3:] == ["Causes", "Confirm", "Mend"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert (page.input_value("#pasted"), page.inner_text("#findings")) == ("", "")


def test_on_a_phone_the_answer_comes_into_view_and_survives_back(visit):
    page = visit("paste.html")
    page.set_viewport_size({"width": 375, "height": 560})
    page.fill("#pasted", SLICE_ASSIGN)
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("ControlOrMeta+x")
    page.keyboard.press("ControlOrMeta+v")
    assert 0 <= page.locator("#findings h2").bounding_box()["y"] < 100
    page.click("#findings a.culprit")
    page.wait_for_url("**/ops/ResourceStridedSliceAssign.html")
    page.go_back()
    page.wait_for_selector("#findings a.culprit")
    assert page.input_value("#pasted") == SLICE_ASSIGN


def test_a_pasted_error_leads_to_its_culprit_and_goes_nowhere(page, site):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site.parents[1]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        address = f"http://127.0.0.1:{server.server_port}/sub/path/paste.html"
        page.goto(address)
        page.fill("#pasted", "hello")
        assert "Nothing in this is recognised" in page.inner_text("#findings")
        page.fill("#pasted", MARKUP + LOGS[0])
        findings = page.inner_text("#findings")
        assert "ReadVariableOp, in the error's first line, is innocent" in findings
        assert "older than 0.7.0" in findings
        assert page.url == address
        assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
        page.click("#findings a.culprit")
        page.wait_for_url("**/sub/path/ops/ResourceApplyAdamWithAmsgrad.html")
        page.click(".brand")
        page.wait_for_selector("#matrix.live")
    finally:
        server.shutdown()
        server.server_close()
    assert all((site.parents[1] / path.lstrip("/")).is_file() for path in requests)

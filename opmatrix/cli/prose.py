"""Plain wrapped text for the commands that answer questions."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Iterable

from opmatrix.analysis.advice.remedies import Offer
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.analysis.wording import release_ranges, where_reported
from opmatrix.answers.symptoms import Symptom
from opmatrix.wheels.tables import releases

# Stored text can come from other people's bundles, and must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MOST_CAUSES = 4


def say(text: str, indent: int = 0, label: str = "") -> None:
    """Wrap `text` at the terminal's width, `indent` columns in, with `label` in the margin."""
    width = max(50, min(shutil.get_terminal_size().columns, 100))
    label = _CONTROLS.sub(" ", label)
    if label and len(label) >= indent:
        print(label)
        label = ""
    wrapper = textwrap.TextWrapper(
        width, label.ljust(indent), " " * indent, break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(_CONTROLS.sub(" ", text)))


def heading(text: str) -> None:
    print()
    say(text)


def title(text: str) -> None:
    say(text)
    say("=" * min(len(text), 50))


def say_causes(symptom: Symptom, metal: str) -> None:
    causes = symptom.causes(metal)
    if causes:
        heading(f"Faults in tensorflow-metal {metal} that can cause it, the likeliest first (emulated):")
    for number, fault in enumerate(causes, 1):
        details = f" {fault.trigger}" * (number <= _MOST_CAUSES) + f" {fault.mend_text}" * (
            not fault.is_mended
        )
        say(f"{fault.title}.{details}", 6, f"{number:4}.")
    if reports := symptom.reports(metal)[:_MOST_CAUSES]:
        heading("Public reports (reported; they may no longer apply):")
        say_issues(reports)
    print()
    if symptom.also:
        say(symptom.also, 10, "Also")
    say(symptom.confirm, 10, "Confirm")
    say(symptom.mend, 10, "Mend")


def say_offers(offers: Iterable[Offer]) -> None:
    for offer in offers:
        say(offer.sentence, 4, "  -")


def say_fault(fault: Fault, *, with_cause: bool = True) -> None:
    say(f"{fault.title}: a fault in Apple's code on {release_ranges(fault.releases, releases())} (emulated).")
    say(fault.trigger, 10, "  When")
    if with_cause:
        say(fault.cause, 10, "  Cause")
    for index, url in enumerate(fault.reports):
        say(url, 10, "" if index else "  Reports")


def say_issues(issues: Iterable[KnownIssue]) -> None:
    for issue in issues:
        say(f"{issue.symptom} {where_reported(issue)} {issue.workaround or ''}", 4, "  -")
        for url in issue.urls:
            say(url, 4)

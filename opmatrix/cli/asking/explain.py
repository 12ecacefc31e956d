"""`opmatrix explain`: diagnose pasted output."""

import sys
from contextlib import nullcontext
from itertools import chain
from typing import Annotated, BinaryIO, Optional

import typer

from opmatrix.answers.explain.diagnosis import explain
from opmatrix.answers.explain.findings import Finding
from opmatrix.answers.explain.pasted import read_pieces
from opmatrix.answers.symptoms import BY_ID
from opmatrix.cli.prose import heading, say, say_causes, say_fault, say_issues, say_offers, title
from opmatrix.cli.shared import DatabaseOption, JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.model import Reason
from opmatrix.stacks.catalog import default_stack, stack_by_id
from opmatrix.store.reader import open_results

_MARGIN = 10
_EMPTY = "The input holds no output. TensorFlow writes its errors to stderr, so save them with `2>&1`."
_UNRECOGNISED = (
    "Nothing here is an error that tensorflow-metal is known to cause. That does not clear the plugin, "
    "whose worst faults print nothing. `opmatrix check train.py` tries your program, and `opmatrix doctor` "
    "examines the installation."
)


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE|-", help="A log or a saved notebook, up to 500 MB; - reads stdin.")
    ],
    metal: Annotated[Optional[str], typer.Option(metavar="V", help="Your release of the plugin.")] = None,
    stack: Annotated[Optional[str], typer.Option(metavar="ID", help="Your stack.")] = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the true culprit in an error, the release that fixes it and a way round it.

    Exits with 1 if nothing is recognised.
    """
    if metal is not None and stack is not None:
        raise InputError("give --metal or --stack, not both")
    users = stack_by_id(stack) if stack is not None else default_stack(metal) if metal is not None else None
    with open_results(db) as results, nullcontext(_stdin()) if file == "-" else _open(file) as stream:
        pieces = filter(str.strip, read_pieces(stream, "the input" if file == "-" else file))
        first = next(pieces, "")
        findings = explain(chain([first], pieces), results, users)
    if as_json:
        print_json({"findings": [finding.as_json() for finding in findings]})
    elif not findings:
        say(_UNRECOGNISED if first else _EMPTY)
    else:
        for index, finding in enumerate(findings):
            print("\n" * bool(index), end="")
            _print_finding(finding)
    raise typer.Exit(0 if findings else 1)


def _stdin() -> BinaryIO:
    if sys.stdin.isatty():
        print("Paste the error, then press Ctrl-D on a line of its own.", file=sys.stderr)
    return sys.stdin.buffer


def _open(file: str) -> BinaryIO:
    try:
        return open(file, "rb")
    except OSError as error:
        hint = "; to paste the error itself, run `opmatrix explain -`" if " " in file else ""
        raise InputError(f"cannot read {file[:200]!r}: {error.strerror}{hint}") from error


def _print_finding(finding: Finding) -> None:
    title(finding.title)
    if finding.culprit:
        dtype = f" in {finding.dtype}" if finding.dtype else ""
        innocent = f" The error names {finding.innocent}, which is innocent." if finding.innocent else ""
        say(f"{finding.culprit}{dtype}.{innocent}", _MARGIN, "Culprit")
    if finding.crashed_in:
        say(f"In {finding.crashed_in}.", _MARGIN, "Where")
    say(finding.why, _MARGIN, "Why")
    if finding.notes:
        say(" ".join(finding.notes), _MARGIN, "Details")
    if finding.fixed_by:
        say(finding.fixed_by, _MARGIN, "Fixed in")
    if finding.workarounds:
        heading(f"Tested on {finding.probe}, which fails from the same cause:")
        say_offers(finding.workarounds)
    # The probe that matches an XLA error shows only one of the ways to avoid it.
    if finding.advice and (all(one.is_metalfix for one in finding.workarounds) or finding.kind == Reason.XLA):
        untried = finding.kind in (Reason.NO_KERNEL, Reason.REJECTED) and not finding.cut_short
        print("\n" * bool(finding.workarounds), end="")
        say(finding.advice + " (General advice; no run confirms it.)" * untried, _MARGIN, "Advice")
    if finding.symptom and finding.release:
        say_causes(BY_ID[finding.symptom], finding.release)
    if finding.upgrade_to:
        heading(finding.upgrade_to.sentence)
        print(f"  {finding.upgrade_to.install}")
    for fault in finding.faults:
        print()
        say_fault(fault, with_cause=not finding.why.startswith(fault.cause))
    proven = {fault.known_issue for fault in finding.faults}
    if issues := [issue for issue in finding.known_issues if issue.id not in proven]:
        heading("Public reports (reported):")
        say_issues(issues)
    if finding.culprit and finding.kind != Reason.XLA:
        heading(f"What leads to this op: opmatrix query {finding.culprit}")

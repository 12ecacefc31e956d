"""`opmatrix recommend`: which versions to pin for what a program uses."""

from typing import Annotated, Optional

import typer

from opmatrix.analysis.advice.remedies import METALFIX_ADVICE, NOT_ON_A_MAC
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.wording import shortened
from opmatrix.answers.recommend.ranking import Candidate, Recommendation, recommend
from opmatrix.answers.recommend.standing import Standing
from opmatrix.cli.prose import heading, say
from opmatrix.cli.shared import DatabaseOption, JsonOption, print_json
from opmatrix.store.reader import open_results

_MOST_IN_DETAIL = 12


def command(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...", help="Layers, optimizers, ops, tfp, or a .json file from `check --json`."
        ),
    ],
    python: Annotated[
        Optional[str], typer.Option(metavar="X.Y", help="Only what installs with this Python.")
    ] = None,
    arch: Annotated[
        Optional[str],
        typer.Option(metavar="A", help="arm64 (Apple silicon) or x86_64 (Intel); by default this Mac's."),
    ] = None,
    db: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say which versions to pin for what you use, and what is still wrong there. Exit 1 if none installs."""
    with open_results(db) as results:
        found = recommend(names, results, python, arch)
    if as_json:
        print_json(found.as_json())
    elif found.reason:
        say(found.reason)
    else:
        _print_recommendation(found)
    if found.reason:
        raise typer.Exit(1)


def _print_recommendation(found: Recommendation) -> None:
    best, *others = found.candidates
    say(f"Pin {_versions(best)}:")
    print(f"\n    {best.command}\n")
    say(best.note)
    heading("On those versions:")
    _print_standings(list(best.standings), with_details=True)
    if found.unknown:
        heading(f"There are no results for {shortened(found.unknown, _MOST_IN_DETAIL)}.")
    if any("metalfix mend" in line for one in best.standings for line in one.still_wrong):
        heading(f"{METALFIX_ADVICE} {NOT_ON_A_MAC}")
    for second in others[:1]:
        differing = [one for one, first in zip(second.standings, best.standings) if one.label != first.label]
        how = "It differs in this:" if differing else "It has the same verdicts."
        heading(f"The runner-up is {_versions(second)}. {how}")
        _print_standings(differing, with_details=False)
    newest = max(found.candidates, key=lambda one: release_order(one.stack))
    if newest is not best and all(one.works_with_metalfix for one in newest.standings):
        heading(f"If you can use metalfix, all of it also ran with that on {_versions(newest)}.")
        say(NOT_ON_A_MAC)


def _print_standings(standings: list[Standing], with_details: bool) -> None:
    if len(standings) > _MOST_IN_DETAIL:
        standings.sort(key=lambda one: -one.cost)
    shown, rest = standings[:_MOST_IN_DETAIL], standings[_MOST_IN_DETAIL:]
    width = max((len(one.probe) for one in shown), default=0) + 4
    for one in shown:
        say(one.label, width, f"  {one.probe}")
        for line in one.still_wrong if with_details else ():
            say(line, 6, "    -")
    if rest:
        say(f"The other {len(rest)} fare no worse, and --json lists them.", 2)


def _versions(one: Candidate) -> str:
    return (
        f"TensorFlow {one.tensorflow}, tensorflow-metal {one.metal} and Keras {one.keras} (stack {one.stack})"
    )

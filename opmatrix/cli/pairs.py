"""`opmatrix pairs`: which plugin loads with which TensorFlow, and what to install."""

import itertools
import textwrap
from typing import Annotated, Optional

import typer

from opmatrix.answers.pairs import CAVEAT, Advice, Pair, install_advice, pairs
from opmatrix.cli.shared import JsonOption, print_json
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import stack_by_id


def command(
    metal: Annotated[
        Optional[str], typer.Option(metavar="V", help="Only this release of the plugin.")
    ] = None,
    stack: Annotated[Optional[str], typer.Option(metavar="ID", help="Only this stack's plugin.")] = None,
    tensorflow: Annotated[
        Optional[str], typer.Option(metavar="V", help="Only this TensorFlow, as 2.18 or 2.18.1.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show which tensorflow-metal loads with which TensorFlow, and what to install today."""
    if stack is not None:
        if metal is not None:
            raise InputError("give --metal or --stack, not both")
        metal = stack_by_id(stack).metal
    found = pairs(metal, tensorflow)
    if as_json:
        print_json([pair.as_json() for pair in found])
        return
    if metal is None and tensorflow is None:
        _print_grid(found)
    else:
        _print_list(found)
    print(f"\n{textwrap.fill(CAVEAT, 100)}\n")
    _print_advice(install_advice())


def _print_grid(found: list[Pair]) -> None:
    minors = dict.fromkeys(pair.tensorflow for pair in found)
    print(f"{'':<7}TensorFlow\n{'metal':<7}" + "".join(f"{minor:<5}" for minor in minors).rstrip())
    for metal, row in itertools.groupby(found, key=lambda pair: pair.metal):
        print(f"{metal:<7}" + "".join(f"{'yes' if pair.loads else '-':<5}" for pair in row).rstrip())
    print("\nyes: loads. Give --metal or --tensorflow for the reasons, and for Python and macOS versions.")


def _print_list(found: list[Pair]) -> None:
    print(f"{'metal':<7}{'TensorFlow':<12}{'Python':<11}{'macOS':<7}loads")
    for pair in found:
        verdict = "yes" if pair.loads else f"no: {pair.reason}"
        print(f"{pair.metal:<7}{pair.tensorflow:<12}{_span(pair.pythons):<11}{pair.macos + '+':<7}{verdict}")


def _print_advice(advice: Advice) -> None:
    stack = advice.gpu_stack
    print("What to install today, in a fresh virtual environment:\n")
    print(f"1. TensorFlow {advice.cpu_tensorflow} on the CPU (Python {_span(advice.cpu_pythons)}).", end="")
    print("" if advice.cpu_has_plugin else " No release of the plugin loads with it.")
    print(f"     {advice.cpu_install}\n")
    print(f"2. TensorFlow {stack.tensorflow} on the GPU (Python {stack.python}, macOS {advice.gpu_macos}+).")
    print(f"     {advice.gpu_install}")
    if advice.wrong_results:
        print("   Wrong results have been reported, so compare your model's outputs with the CPU's:")
    for issue in advice.wrong_results:
        report = f"{issue.symptom} (seen on {issue.seen_on})"
        print(textwrap.fill(report, 100, initial_indent="   - ", subsequent_indent="     "))
        print(*(f"     {url}" for url in issue.urls), sep="\n")


def _span(pythons: tuple[str, ...]) -> str:
    return f"{pythons[0]}-{pythons[-1]}" if len(pythons) > 1 else "".join(pythons) or "none"

"""`opmatrix pairs`: which plugin loads with which TensorFlow, and what to install."""

import itertools
import textwrap
from dataclasses import replace
from typing import Annotated, Optional

import typer

from opmatrix.answers.install import MACS, InstallChoice, install_choice, mac_arch, python_minor
from opmatrix.answers.pairs import CAVEAT, OTHER_WAYS, Advice, Pair, install_advice, pairs
from opmatrix.cli.asking.hazards import print_hazards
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
    python: Annotated[
        Optional[str], typer.Option(metavar="X.Y", help="Give the one command for this Python.")
    ] = None,
    arch: Annotated[
        Optional[str],
        typer.Option(metavar="A", help="arm64 (Apple silicon) or x86_64 (Intel); by default this Mac's."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show which tensorflow-metal loads with which TensorFlow, and what to install today."""
    if stack is not None:
        if metal is not None:
            raise InputError("give --metal or --stack, not both")
        metal = stack_by_id(stack).metal
    if (python or arch) and metal is None and tensorflow is None:
        _answer_for_one_mac(python, mac_arch(arch), as_json)
        return
    found = pairs(metal, tensorflow, mac_arch(arch))
    if python:
        found = [_on_python(pair, python_minor(python)) for pair in found]
    if as_json:
        print_json([pair.as_json() for pair in found])
        return
    if metal is None and tensorflow is None:
        _print_grid(found)
    else:
        _print_list(found)
    print(f"\n{textwrap.fill(CAVEAT, 100)}\n")
    if python or arch or mac_arch(arch) != "arm64":
        _print_choice(install_choice(python, arch))
    else:
        _print_advice(install_advice())


def _on_python(pair: Pair, python: str) -> Pair:
    if python in pair.pythons or not pair.loads:
        return pair
    return replace(pair, loads=False, reason=f"they do not both have a wheel for Python {python}")


def _answer_for_one_mac(python: Optional[str], arch: str, as_json: bool) -> None:
    choice = install_choice(python, arch)
    if as_json:
        print_json(choice.as_json())
    else:
        _print_choice(choice)
    raise typer.Exit(0 if choice.command else 1)


def _print_choice(choice: InstallChoice) -> None:
    if choice.stack is None:
        print(textwrap.fill(choice.reason or "", 100), textwrap.fill(OTHER_WAYS, 100), sep="\n\n")
        return
    print(f"For Python {choice.python} on {MACS[choice.arch]}:\n\n    {choice.command}\n")
    print(textwrap.fill(f"{choice.note} That it loads was read from the binaries (declared).", 100))
    print()
    print_hazards(stack_by_id(choice.stack).metal)


def _print_grid(found: list[Pair]) -> None:
    minors = dict.fromkeys(pair.tensorflow for pair in found)
    print(f"{'':<7}TensorFlow\n{'metal':<7}" + "".join(f"{minor:<5}" for minor in minors).rstrip())
    for metal, row in itertools.groupby(found, key=lambda pair: pair.metal):
        print(f"{metal:<7}" + "".join(f"{'yes' if pair.loads else '-':<5}" for pair in row).rstrip())
    print("\nyes: loads. Give --metal or --tensorflow for the reasons, and for Python and macOS versions.")


def _print_list(found: list[Pair]) -> None:
    print(f"{'metal':<7}{'TensorFlow':<12}{'Python':<11}{'macOS':<7}loads")
    for pair in found:
        loads = "yes" if pair.loads else f"no: {pair.reason}"
        print(f"{pair.metal:<7}{pair.tensorflow:<12}{_span(pair.pythons):<11}{pair.macos + '+':<7}{loads}")


def _print_advice(advice: Advice) -> None:
    stack = advice.gpu_stack
    print("What to install today, in a fresh virtual environment:\n")
    print(f"1. TensorFlow {advice.cpu_tensorflow} on the CPU (Python {_span(advice.cpu_pythons)}).", end="")
    print("" if advice.cpu_has_plugin else " No release of the plugin loads with it.")
    print(f"     {advice.cpu_install}\n")
    print(f"2. TensorFlow {stack.tensorflow} on the GPU (Python {stack.python}, macOS {advice.gpu_macos}+).")
    print(f"     {advice.gpu_install}")
    print()
    print_hazards(stack.metal)
    print(f"\n{textwrap.fill(OTHER_WAYS, 100)}")


def _span(pythons: tuple[str, ...]) -> str:
    return f"{pythons[0]}-{pythons[-1]}" if len(pythons) > 1 else "".join(pythons) or "none"

"""Writes docs/commands.md from the command line itself: `python -m tests.project.command_reference`."""

import typer.main

from opmatrix.cli.main import build_app
from opmatrix.paths import PACKAGE

PAGE = PACKAGE.parent / "docs/commands.md"
INTRODUCTION = """\
# Commands

With `--json`, stdout holds only JSON. Progress goes to stderr. A release is written as `1.2.0`, and a
dtype as `float32`. Commands that read results use `reports/matrix.sqlite`, if it is there, together with the
shipped results; with `--db FILE` they use that file alone.

| exit status | meaning |
|---|---|
| 0 | fine |
| 1 | a regression, a program that fails, a problem in an environment, or a log that is not recognised |
| 2 | bad usage or input |
| 3 | the environment is broken |

`python -m tests.project.command_reference` writes this page from the commands' own help.
"""


def one_line(text):
    return " ".join((text or "").split()).replace("|", "\\|")


def sections(command, words):
    if len(words) > 1:
        yield f"\n## {' '.join(words)}\n\n{one_line(command.help)}\n"
    if len(words) > 1 and command.params:
        yield "\n| | |\n|---|---|\n"
        for parameter in command.params:
            names = ", ".join(parameter.opts) if parameter.param_type_name == "option" else ""
            spelled = f"{names} {parameter.metavar or ('' if names else parameter.name.upper())}"
            yield f"| `{one_line(spelled)}` | {one_line(parameter.help)} |\n"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from sections(subcommand, [*words, name])


def page():
    return INTRODUCTION + "".join(sections(typer.main.get_command(build_app()), ["opmatrix"]))


if __name__ == "__main__":
    PAGE.write_text(page())

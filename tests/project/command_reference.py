"""Writes docs/commands.md from the command line itself: `python -m tests.project.command_reference`."""

import typer.main

from opmatrix.cli.main import build_app
from opmatrix.paths import PACKAGE

PAGE = PACKAGE.parent / "docs/commands.md"
INTRODUCTION = """\
# Commands

With `--json`, stdout holds only JSON. Progress goes to stderr, and `--verbose` adds what uv, the compiler and
the workers say. `opmatrix --version` prints the version, and `opmatrix --install-completion` sets up a shell.

Commands that read results use the shipped ones, together with `reports/matrix.sqlite` if that exists. With
`--db FILE` they use that file alone.

The exit status is 0 if all is well, 1 for a finding, 2 for bad usage or input, and 3 if there is no verdict
or the environment is broken.

`python -m tests.project.command_reference` writes this page from the commands' own help.
"""


# The introduction explains these.
COMMON = {"--json": "Print JSON", "--db": "Read this database alone"}


def one_line(text):
    return " ".join((text or "").split())


def is_common(parameter):
    return (parameter.help or "").startswith(COMMON.get(parameter.opts[0], "\0"))


def spelled(parameter):
    is_option = parameter.param_type_name == "option"
    names = "/".join([*parameter.opts, *parameter.secondary_opts]) if is_option else ""
    return one_line(f"{names} {parameter.metavar or ('' if names else parameter.name.upper())}")


def described(parameter):
    default = parameter.default
    if parameter.param_type_name == "option" and parameter.secondary_opts:
        default = (parameter.opts if default else parameter.secondary_opts)[0].lstrip("-")
    shown = parameter.show_default and default is not False and default not in (None, "", (), [])
    return one_line(parameter.help) + (f" Default: `{getattr(default, 'value', default)}`." if shown else "")


def sections(command, words):
    if len(words) > 1:
        common = " and ".join(f"`{each.opts[0]}`" for each in command.params if is_common(each))
        yield f"\n## {' '.join(words[1:])}\n\n{one_line(command.help)}{common and f' Takes {common}.'}\n"
        if own := [each for each in command.params if not is_common(each)]:
            yield "\n" + "".join(f"- `{spelled(each)}`: {described(each)}\n" for each in own)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from sections(subcommand, [*words, name])


def page():
    return INTRODUCTION + "".join(sections(typer.main.get_command(build_app()), ["opmatrix"]))


if __name__ == "__main__":
    PAGE.write_text(page())

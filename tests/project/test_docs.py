import ast
import re

import pytest
from typer.testing import CliRunner

from opmatrix import api
from opmatrix.cli.main import COMMANDS, build_app
from opmatrix.paths import PACKAGE
from tests.project.command_reference import PAGE, page

ROOT = PACKAGE.parent
WIDE = {"COLUMNS": "500", "NO_COLOR": "1"}
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_that_of_the_command_line():
    assert PAGE.read_text() == page(), "run: python -m tests.project.command_reference"
    assert "`: \n" not in page(), "an option has no help"


SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE.read_text(), re.MULTILINE))


@pytest.mark.parametrize("name", SECTIONS)
def test_the_reference_has_each_option_and_default_that_help_prints(name):
    printed = CliRunner().invoke(build_app(), [*name.split(), "--help"], terminal_width=500, env=WIDE).output
    options = printed.partition("Options")[2].partition("Commands")[0]
    assert "--help" in options
    for option in set(re.findall(r"^\W+ (--[\w-]+)", options, re.MULTILINE)) - {"--help"}:
        assert re.search(rf"[`/]{option}[`/ ]", SECTIONS[name]), option
    defaults = re.findall(r"\[default: (.*?)\]", printed)
    assert defaults == re.findall(r"Default: `(.*?)`\.", SECTIONS[name])


@pytest.mark.parametrize("module", COMMANDS.values())
def test_commands_keep_their_options_on_python_3_9(module):
    # There Typer ignores annotations that are strings, and with them every option's name and help.
    tree = ast.parse(PACKAGE.joinpath("cli", *module.split(".")).with_suffix(".py").read_text())
    assert "__future__" not in [node.module for node in tree.body if isinstance(node, ast.ImportFrom)]


def test_the_python_api_is_what_the_docs_list():
    listed = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs/python-api.md").read_text()))
    assert set(api.__all__) <= listed
    assert all(hasattr(api, name) for name in api.__all__)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path.name for path in PAGES[2:] if f"(docs/{path.name})" not in readme] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_files_that_a_page_names_exist(path):
    named = re.findall(
        r"`((?:opmatrix|probes|tests|benchmarks)/[\w/.-]+\.(?:py|json|toml|txt))", path.read_text()
    )
    assert [name for name in named if not (ROOT / name).exists()] == []

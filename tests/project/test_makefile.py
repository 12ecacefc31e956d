"""macOS ships GNU Make 3.81, bash 3.2 and BSD tools."""

import re

import pytest

from opmatrix.paths import PACKAGE

NEWER_THAN_MACOS = re.compile(
    r"\.ONESHELL|\.SHELLFLAGS|\.RECIPEPREFIX|::=|^\w+ *!=|&:|\$\((file|let|intcmp) |^(undefine|private) "
    r"|declare -A|mapfile|readarray|&>>|\|&|\$\{\w+(,,|\^\^)|\b(timeout|nproc) |readlink -f|sed -i",
    re.MULTILINE,
)


@pytest.mark.parametrize("name", ["Makefile", ".ci/run"])
def test_scripts_use_nothing_that_macos_lacks(name):
    assert NEWER_THAN_MACOS.search((PACKAGE.parent / name).read_text()) is None

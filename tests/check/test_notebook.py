"""Reading notebooks. Running one is in test_harmless.py."""

import json

import pytest

from opmatrix.check.notebook import read_notebook
from opmatrix.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cells_keep_their_numbers_and_their_text(tmp_path, encoding):
    cells = [
        {"cell_type": "markdown", "source": "# A"},
        {"cell_type": " Code", "source": ["%cd é\n", "a = 1"]},
    ]
    (tmp_path / "a.ipynb").write_bytes(json.dumps({"cells": cells}, ensure_ascii=False).encode(encoding))
    assert read_notebook(tmp_path / "a.ipynb") == {2: "%cd é\na = 1"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not valid JSON"),
        ("[1]", "needs cells"),
        ('{"cells": [{"cell_type": "code"}]}', "needs cells"),
        ('{"worksheets": []}', "save it with Jupyter"),
        ('{"metadata": {"kernelspec": {"language": "R"}}, "cells": []}', "for R"),
    ],
)
def test_what_is_no_python_notebook_is_refused(tmp_path, content, words):
    (tmp_path / "a.ipynb").write_text(content)
    with pytest.raises(InputError, match=words):
        read_notebook(tmp_path / "a.ipynb")

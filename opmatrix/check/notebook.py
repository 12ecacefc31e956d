"""Reads the code cells of a notebook."""

from __future__ import annotations

import json
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.text import decode

LARGEST_NOTEBOOK = 256 * 2**20


def read_notebook(path: Path) -> dict[int, str]:
    """The source of each code cell by its number, which counts from 1 and includes text cells."""
    if path.stat().st_size > LARGEST_NOTEBOOK:
        raise InputError(f"{path} is larger than 256 MB; clear its outputs")
    try:
        content = json.loads(decode(path.read_bytes()))
        if "worksheets" in content:
            raise InputError(f"{path} has the notebook format of before 2015; save it with Jupyter")
        kernel = (content.get("metadata") or {}).get("kernelspec") or {}
        language = kernel.get("language") or "python"
        if not language.strip().lower().startswith("python"):
            raise InputError(f"{path} is a notebook for {language}, not for Python")
        return {
            number: "".join(cell["source"])
            for number, cell in enumerate(content["cells"], 1)
            if cell["cell_type"].strip().lower() == "code"
        }
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a notebook: it is not valid JSON ({error})") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a notebook: it needs cells with a cell_type and a source") from error

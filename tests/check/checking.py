"""Runs `opmatrix check` as a user does."""

import json
import os
import subprocess
import sys
import textwrap

QUICKEST = "0.5.1"


def check(folder, *arguments, metal=QUICKEST, faults="", emulate=False, variables=None, piped=""):
    options = [*(["--metal", metal] if metal else []), *([] if emulate else ["--no-emulate"])]
    # These tests also run on GitHub, where their findings must not become annotations.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "PYTEST_"))
    }
    return subprocess.run(
        [sys.executable, "-m", "opmatrix", "check", *options, *arguments],
        cwd=folder,
        env={**inherited, "OPMATRIX_STANDIN_FAULTS": faults, **(variables or {})},
        input=piped,
        capture_output=True,
        text=True,
    )


def check_json(folder, *arguments, **options):
    done = check(folder, "--json", *arguments, **options)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))


def check_script(folder, source, *arguments, **options):
    """The source starts at line 2, after the import of TensorFlow."""
    write(folder / "my train.py", "import tensorflow as tf\n" + textwrap.dedent(source).lstrip("\n"))
    return check_json(folder, "my train.py", *arguments, **options)


def uses(found):
    return {(use["op"], use["dtype"], use["where"]) for use in found}


def places(found):
    return {(use["op"], use["where"]) for use in found}


def flowing(text):
    """Without the terminal's line breaks."""
    return " ".join(text.split())

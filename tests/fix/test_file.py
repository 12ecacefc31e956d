"""The file itself and the command that writes it. Nothing here needs TensorFlow."""

import ast
import collections
import os
import subprocess
import sys

import pytest

from opmatrix.errors import InputError
from opmatrix.fix import metalfix_source, write_metalfix, write_wheel
from opmatrix.fix.joining import SEAL, text_hash, version
from opmatrix.fix.source.journal import KINDS
from opmatrix.paths import PACKAGE


def python(folder, *arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True
    )


def earlier_version():
    body = metalfix_source().rpartition(SEAL)[0].replace("def moment(", "def now(")
    return f"{body}{SEAL}{text_hash(body)}\n"


def test_it_is_python_3_8_and_imports_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(metalfix_source(), feature_version=(3, 8))))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imports = f"import {', '.join(modules)}"
    assert python(".", "-I", "-S", "-c", imports).returncode == 0


def test_the_joined_modules_define_each_name_once_and_leave_none_undefined(metalfix_folder):
    names = collections.Counter()
    for node in ast.parse(metalfix_source()).body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        names.update(getattr(target, "id", None) or getattr(target, "name", None) for target in targets)
    assert [name for name, count in names.items() if name and count > 1] == []
    checked = python(metalfix_folder, "-m", "ruff", "check", "--isolated", "--select", "F", "metalfix.py")
    assert checked.returncode == 0, checked.stdout


def test_the_manual_lists_every_kind():
    manual = (PACKAGE.parent / "docs/metalfix.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []


def test_the_command_writes_the_file(tmp_path):
    done = python(tmp_path, "-m", "opmatrix", "fix", "--out", "my project")
    assert (done.returncode, done.stderr) == (0, "")
    assert "has not yet run on a Mac" in done.stdout
    assert (tmp_path / "my project/metalfix.py").read_text() == metalfix_source()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_an_earlier_copy_is_replaced(tmp_path, encoding, newline):
    earlier = earlier_version().replace("\n", newline)
    (tmp_path / "metalfix.py").write_bytes(earlier.encode(encoding))
    assert write_metalfix(tmp_path).read_text() == metalfix_source()


@pytest.mark.parametrize(
    "content", [b"print('mine')\n", b'"""metalfix: my own notes."""\n', b"", b"\xff\x00"]
)
def test_another_file_of_that_name_is_kept(tmp_path, content):
    (tmp_path / "metalfix.py").write_bytes(content)
    with pytest.raises(InputError, match="was not written by opmatrix"):
        write_metalfix(tmp_path)
    assert (tmp_path / "metalfix.py").read_bytes() == content


@pytest.mark.parametrize(
    "edit", [lambda text: text + "DEBUG = 1\n", lambda text: text.replace("500", "900", 1)]
)
def test_an_edited_copy_is_kept(tmp_path, edit):
    (tmp_path / "metalfix.py").write_text(edit(metalfix_source()))
    with pytest.raises(InputError, match="was edited since"):
        write_metalfix(tmp_path)
    assert (tmp_path / "metalfix.py").read_text() == edit(metalfix_source())


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (lambda: metalfix_source().replace("\n", "\r\n"), 0, "is the current metalfix"),
        (earlier_version, 1, "`opmatrix fix` replaces it"),
        (lambda: metalfix_source() + "#", 1, "was edited since"),
        (None, 1, "does not exist"),
    ],
)
def test_check_tells_whether_a_copy_is_current_and_writes_nothing(tmp_path, content, status, words):
    if content:
        (tmp_path / "metalfix.py").write_bytes(content().encode())
    done = python(tmp_path, "-m", "opmatrix", "fix", "--check")
    assert (done.returncode, words in done.stdout) == (status, True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == ([content().encode()] if content else [])


def test_the_wheel_installs_alone_and_is_never_written_over_another_file(tmp_path):
    wheel = write_wheel(tmp_path)
    assert write_wheel(tmp_path) == wheel
    installed = python(tmp_path, "-m", "pip", "install", "--no-index", "--target", "site", wheel)
    assert installed.returncode == 0, installed.stderr
    assert python(tmp_path / "site", "-S", "-m", "metalfix", "--version").stdout == f"metalfix {version()}\n"
    wheel.write_bytes(wheel.read_bytes() + b"signed")
    with pytest.raises(InputError, match="was edited since"):
        write_wheel(tmp_path)


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "train.py").write_text("pass")
    done = python(tmp_path, "-m", "opmatrix", "fix", "--out", "train.py")
    assert (done.returncode, done.stderr) == (
        2,
        "opmatrix: train.py is a file; give the folder for metalfix.py\n",
    )


PROGRAM = """
import atexit, pickle, sys, threading, time

class State:
    pass

def describe(when):
    path = when == "now" and getattr(sys.modules["__main__"], "__file__", None)
    print(when, __name__, sys.argv, sys.path[0], path, pickle.loads(pickle.dumps(State())).__class__)

atexit.register(describe, "at exit")
threading.Thread(target=lambda: (time.sleep(0.1), describe("late"))).start()
describe("now")
raise KeyError(sorted(globals()))
"""


@pytest.mark.parametrize("way", [["app/__main__.py"], ["app"], ["-m", "app"], ["-c", PROGRAM]])
def test_it_runs_a_program_as_python_does(metalfix_folder, tmp_path, way):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(PROGRAM)
    variables = {"PYTHONPATH": str(metalfix_folder), "METALFIX_RELEASE": "1.2.0"}
    plain = python(tmp_path, *way, "--epochs", "2", **variables)
    mended = python(tmp_path, "-m", "metalfix", *way, "--epochs", "2", **variables)
    assert (mended.returncode, mended.stdout, mended.stderr) == (1, plain.stdout, plain.stderr)
    assert len(plain.stdout.splitlines()) == 3


@pytest.mark.skipif(sys.platform == "darwin", reason="on a Mac it waits to see TensorFlow's devices")
def test_without_the_plugin_it_changes_nothing(metalfix_folder):
    program = "import os, sys; was = dict(os.environ), sys.meta_path[:]; import metalfix; "
    assert (
        python(metalfix_folder, "-c", program + "assert was == (os.environ, sys.meta_path)").returncode == 0
    )


def test_a_child_gets_metalfix_and_keeps_its_own_sitecustomize(metalfix_folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    child = "import sys, sitecustomize; print('metalfix' in sys.modules, sitecustomize.OWN, sys.path[1])"
    program = f"import metalfix, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], cwd='/')"
    done = python(metalfix_folder, "-c", program, PYTHONPATH=str(tmp_path), METALFIX_RELEASE="1.2.0")
    assert (done.stdout, done.stderr) == (f"True True {tmp_path}\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "usage: "), (["lost.py"], "there is no file lost.py")]
)
def test_a_bad_command_line_is_explained(metalfix_folder, arguments, message):
    done = python(metalfix_folder, "-m", "metalfix", *arguments)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_misspelt_kind_is_refused(metalfix_folder):
    done = python(metalfix_folder, "-c", "import metalfix", METALFIX_SKIP="xla,fussion")
    assert "METALFIX_SKIP names fussion, but the kinds are variable-op" in done.stderr

"""A program does under `check` what it does under Python, and nothing more."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

from opmatrix.check.output import Terminal, echoing
from tests.check.checking import QUICKEST, check_json, check_script, places, write


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_it_runs_once_on_its_input_and_its_detached_child_goes_on(simulation, tmp_path):
    source = """
        import os, subprocess, sys, tempfile
        print("ran", file=open("runs.txt", "a"))
        open(os.path.join(tempfile.gettempdir(), "kept.txt"), "w").close()
        sums = tf.Variable(tf.zeros(20))
        for line in sys.stdin:
            sums[int(line)].assign(1.0)
        child = f"until [ -e go ]; do sleep 0.1; done; {sys.executable} -c 'print(1)' > late.txt"
        subprocess.Popen(child, shell=True, start_new_session=True)
    """
    try:
        done, report = check_script(tmp_path, source, piped="3\n4\n", variables={"TMPDIR": str(tmp_path)})
    finally:
        (tmp_path / "go").touch()
    assert (done.returncode, places(report["failures"])) == (
        1,
        {("ResourceStridedSliceAssign", "my train.py:7")},
    )
    assert (tmp_path / "runs.txt").read_text() == "ran\n" and (tmp_path / "kept.txt").exists()
    assert "left processes running" in report["warnings"][-1]
    wait_for(lambda: not list(tmp_path.glob("opmatrix-*")))
    assert (tmp_path / "late.txt").read_text() == "1\n"


def test_ctrl_c_reaches_the_program_and_what_was_seen_is_reported(simulation, tmp_path):
    source = """
        import pathlib, time, tensorflow as tf
        tf.sin(tf.ones(4))
        try:
            pathlib.Path("training").touch()
            time.sleep(300)
        finally:
            pathlib.Path("saved").touch()
    """
    write(tmp_path / "long.py", source)
    # A shell starts a job in the background with Ctrl-C ignored.
    start = "import runpy, signal; signal.signal(2, signal.default_int_handler); "
    start += "runpy.run_module('opmatrix', run_name='__main__')"
    command = [sys.executable, "-c", start, "check", "--metal", QUICKEST, "--no-emulate", "--json", "long.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        wait_for(lambda: (tmp_path / "training").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.stdout.read())
    assert (process.returncode, report["reason"], report["complete"]) == (3, "interrupted", False)
    assert (tmp_path / "saved").exists() and places(report["fallbacks"]) == {("Sin", "long.py:2")}


def test_a_notebook_runs_as_in_jupyter_and_findings_name_the_cell(simulation, tmp_path):
    cells = [
        ("markdown", "# Title"),
        ("code", "%matplotlib inline\n%cd out\nimport tensorflow as tf\nopen('data.txt', 'w').write('new')"),
        ("code", "ls"),
        ("code", "%%bash\necho shell > made.txt"),
        ("code", "\n@tf.function\ndef f(x):\n    if tf.size(x) > 1:\n        x = tf.asin(x)\n    return x"),
        ("code", "x = tf.ones(4)\n%time display(f(tf.sin(x)))"),
        ("code", "%%capture\n1 / 0"),
        ("code", "open('never.txt', 'w')"),
    ]
    notebook = {"nbformat": 4, "cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    write(tmp_path / "notes/a.ipynb", json.dumps(notebook))
    write(tmp_path / "notes/data.txt", "precious")
    (tmp_path / "notes/out").mkdir()
    done, report = check_json(tmp_path, os.path.join("notes", "a.ipynb"))
    assert places(report["fallbacks"]) == {
        ("Asin", "notes/a.ipynb:cell 5:5"),
        ("Sin", "notes/a.ipynb:cell 6:2"),
    }
    assert (done.returncode, report["message"].partition(":")[0]) == (1, "ZeroDivisionError")
    assert (tmp_path / "notes/data.txt").read_text() == "precious"
    assert sorted(os.listdir(tmp_path / "notes/out")) == ["data.txt", "made.txt"]


def test_a_terminal_shows_progress_while_the_program_is_silent(tmp_path):
    screen, keyboard = pty.openpty()
    (tmp_path / "log").touch()
    with open(keyboard, "wb") as stream:
        terminal = Terminal(stream)
        with echoing(tmp_path / "log", terminal.echo, terminal.show, lambda: 1200):
            assert b"1,200 launches compared" in os.read(screen, 200)
        terminal.echo(b"Epoch 1: ")
        terminal.show("never over the program's own line")
        terminal.echo(b"done\n")
        shown = b""
        while b"done" not in shown:
            shown += os.read(screen, 200)
    os.close(screen)
    assert shown.endswith(b"\x1b[KEpoch 1: done\r\n")

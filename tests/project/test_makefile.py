"""macOS ships GNU Make 3.81, bash 3.2 and BSD tools."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from opmatrix.paths import PACKAGE
from tests.harness.running import wait_for

NEWER_THAN_MACOS = re.compile(
    r"\.ONESHELL|\.SHELLFLAGS|\.RECIPEPREFIX|::=|^\w+ *!=|&:|\$\((file|let|intcmp) |^(undefine|private) "
    r"|declare -A|mapfile|readarray|&>>|\|&|\$\{\w+(,,|\^\^)|\b(timeout|nproc) |readlink -f|sed -i",
    re.MULTILINE,
)


@pytest.mark.parametrize("name", ["Makefile", ".ci/run"])
def test_scripts_use_nothing_that_macos_lacks(name):
    assert NEWER_THAN_MACOS.search((PACKAGE.parent / name).read_text()) is None


def test_the_site_is_written_first_and_again_after_ctrl_c(tmp_path):
    shutil.copy(PACKAGE.parent / "Makefile", tmp_path)
    script = tmp_path / ".venv/bin/opmatrix"
    script.parent.mkdir(parents=True)
    script.write_text(
        '#!/bin/sh\necho "$1" >> calls\n[ "$1" = run ] || exit 0\n'
        "trap 'exit 130' INT\ntouch running\nwhile :; do sleep 0.1; done\n"
    )
    script.chmod(0o755)
    make = subprocess.Popen(
        ["make", "-o", "setup", "matrix"],
        cwd=tmp_path,
        start_new_session=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((tmp_path / "running").exists)
    os.killpg(make.pid, signal.SIGINT)
    assert make.wait(300) != 0
    assert (tmp_path / "calls").read_text().split() == ["report", "run", "report"]


@pytest.mark.parametrize(("swept", "succeeds"), [(0, True), (1, True), (3, False)])
def test_a_sweep_that_finds_faults_does_not_fail_the_matrix_and_a_broken_one_does(tmp_path, swept, succeeds):
    shutil.copy(PACKAGE.parent / "Makefile", tmp_path)
    script = tmp_path / ".venv/bin/opmatrix"
    script.parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\necho "$1" >> calls\n[ "$1" != sweep ] || exit {swept}\n')
    script.chmod(0o755)
    assert (subprocess.run(["make", "-o", "setup", "matrix"], cwd=tmp_path).returncode == 0) == succeeds
    assert (tmp_path / "calls").read_text().split()[-2:] == ["sweep", "report"]

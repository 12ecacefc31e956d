import json
import platform
import subprocess

import pytest

from opmatrix.paths import PACKAGE
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.host import why_cannot_run
from opmatrix.stacks.runtime import prepare


@pytest.fixture(scope="session")
def simulation():
    """For tests that need the stand-in GPU. On Linux x86_64 a missing compiler fails them."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the stand-in GPU runs on Linux x86_64")
    assert why_cannot_run() is None


@pytest.fixture(scope="session")
def stack_python():
    """Runs a stack's Python, with its GPU."""

    def run(stack_id, *arguments, **options):
        runtime = prepare(stack_by_id(stack_id))
        command = [runtime.python, *arguments]
        return subprocess.run(command, env=runtime.variables, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def manifest_of(stack_python, tmp_path_factory):
    def manifest(folder, stack_id="0.5.1"):
        out = tmp_path_factory.mktemp("manifest") / "manifest.json"
        done = stack_python(
            stack_id, PACKAGE / "worker/launch.py", "manifest", "--probes", folder, "--out", out
        )
        assert done.returncode == 0, done.stderr
        return json.loads(out.read_text())

    return manifest

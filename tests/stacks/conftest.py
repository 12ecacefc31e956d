import hashlib
import os
import sys
import zipfile
from dataclasses import replace

import pytest

from opmatrix.stacks import locks
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.locks import Pin, Wheel, format_lock


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache"
    monkeypatch.setenv("OPMATRIX_CACHE", str(folder))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    return folder


@pytest.fixture
def tiny(tmp_path, monkeypatch, cache):
    """A stack of one small wheel in a local index, locked for every platform."""
    wheel = tmp_path / "index/tiny/tiny-1.0-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 41\n")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_NO_CONFIG", "1")

    monkeypatch.setattr(locks, "LOCKS", tmp_path / "the locks")
    stack = replace(stack_by_id("1.2.0"), python="{}.{}".format(*sys.version_info))
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    for target in locks.TARGETS:
        path = locks.lock_path(stack, target)
        path.parent.mkdir(parents=True)
        path.write_text(format_lock([Pin("tiny", "1.0", (Wheel(wheel.name, sha256, wheel.stat().st_size),))]))
    return stack


@pytest.fixture
def pretend_mac(tmp_path, monkeypatch):
    """Gives this process a Mac's answers: its system tools as scripts, and its platform."""

    def pretend(chip="Apple M1", macos="14.4.1", arch="arm64", translated="0", guest="0", displays="{}"):
        tools = tmp_path / f"tools-{len(list(tmp_path.glob('tools-*')))}"
        tools.mkdir()
        scripts = {
            "sysctl": f"""case $2 in
                machdep.cpu.brand_string) echo '{chip}';;
                sysctl.proc_translated) echo {translated};;
                kern.hv_vmm_present) echo {guest};;
            esac""",
            "sw_vers": f"echo {macos}",
            "system_profiler": f"echo '{displays}'",
        }
        for name, script in scripts.items():
            (tools / name).write_text(f"#!/bin/sh\n{script}\n")
            (tools / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr("platform.system", lambda: "Darwin")
        monkeypatch.setattr("platform.machine", lambda: arch)

    return pretend

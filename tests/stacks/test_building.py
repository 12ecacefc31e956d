import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from opmatrix.errors import EnvironmentBroken
from opmatrix.stacks import cache as caching
from opmatrix.stacks import runtime
from opmatrix.stacks.builds import build_once, is_built, lock_of
from opmatrix.stacks.catalog import Mend, select_stacks, stack_by_id
from opmatrix.stacks.environments import build_environment, environment_dir
from opmatrix.stacks.pythons import find_python

TARGET = runtime.native_target()
BUILDER = """
import os, sys, time
from pathlib import Path
from opmatrix.stacks.builds import build_once

def build(folder):
    with open(folder.parent / "builds", "a") as builds:
        builds.write("built\\n")
    (folder / "first half").touch()
    if sys.argv[2] == "die":
        os.kill(os.getpid(), 9)
    time.sleep(1)
    (folder / "second half").touch()

assert (build_once(Path(sys.argv[1]), build, lambda folder: True) / "second half").exists()
"""


def answer(environment):
    command = [environment / "bin/python", "-c", "import tiny; print(tiny.ANSWER)"]
    return int(subprocess.check_output(command))


def test_processes_that_race_build_once_and_all_see_it_whole(tmp_path):
    racers = [subprocess.Popen([sys.executable, "-c", BUILDER, tmp_path / "x", "live"]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert (tmp_path / "builds").read_text() == "built\n"


def test_a_killed_build_is_never_used(tmp_path):
    killed = subprocess.run([sys.executable, "-c", BUILDER, tmp_path / "x", "die"])
    assert killed.returncode == -signal.SIGKILL
    assert (tmp_path / "x/first half").exists()
    build_once(tmp_path / "x", lambda folder: (folder / "whole").touch(), lambda folder: True)
    assert [path.name for path in (tmp_path / "x").glob("[a-z]*")] == ["whole"]


def test_threads_share_one_environment_and_a_lost_python_rebuilds_it(tiny):
    with ThreadPoolExecutor() as pool:
        (environment,) = set(pool.map(build_environment, [tiny] * 3, [TARGET] * 3))
    assert answer(environment) == 41
    (environment / "bin/python").unlink()
    assert answer(build_environment(tiny, TARGET)) == 41


@pytest.mark.parametrize("damage", ["removed", "emptied", "overwritten"])
def test_a_damaged_environment_is_built_again_although_uvs_cache_shares_the_damage(tiny, damage):
    (module,) = build_environment(tiny, TARGET).glob("lib/*/site-packages/tiny.py")
    if damage == "removed":
        module.unlink()
    else:
        module.write_text("" if damage == "emptied" else "ANSWER = 13\n")
        os.utime(module, (0, module.stat().st_mtime + 5))
    assert answer(build_environment(tiny, TARGET)) == 41


def test_a_wrong_hash_is_named_and_leaves_nothing(tiny, tmp_path):
    (wheel,) = tmp_path.glob("index/tiny/*.whl")
    wheel.write_bytes(wheel.read_bytes()[:-2] + b"\1\0!")
    with pytest.raises(EnvironmentBroken, match=r"Hash mismatch for .tiny==1\.0") as raised:
        build_environment(tiny, TARGET)
    assert "\n" not in str(raised.value)
    assert not environment_dir(tiny, TARGET).exists()


def test_a_failed_download_is_named_and_a_rerun_finishes(tiny, tmp_path):
    (wheel,) = tmp_path.glob("index/tiny/*.whl")
    wheel.rename(tmp_path / "away")
    with pytest.raises(EnvironmentBroken, match=r"cannot install stack 1\.2\.0: .*tiny") as raised:
        build_environment(tiny, TARGET)
    assert "tiny" in raised.value.log
    assert not is_built(environment_dir(tiny, TARGET))
    (tmp_path / "away").rename(wheel)
    assert answer(build_environment(tiny, TARGET)) == 41


def test_pips_index_setting_is_used(tiny, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", os.environ["UV_DEFAULT_INDEX"])
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    assert answer(build_environment(tiny, TARGET)) == 41


def test_a_mend_changes_its_own_environment_only(tiny):
    mended = replace(tiny, mends=(Mend("tiny.py", "41", "42"),))
    assert [answer(build_environment(stack, TARGET)) for stack in (mended, tiny)] == [42, 41]
    with pytest.raises(EnvironmentBroken, match="cannot mend"):
        build_environment(replace(tiny, mends=(Mend("tiny.py", "absent", ""),)), TARGET)


def test_a_python_of_another_architecture_is_passed_over():
    version = "{}.{}".format(*sys.version_info)
    assert find_python(version, os.uname().machine)
    assert find_python(version, "riscv128") is None


def test_a_python_that_cannot_be_had_is_named_with_what_to_do(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("opmatrix.stacks.pythons._candidates", lambda version: [])
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", (tmp_path / "empty-mirror").as_uri())
    with pytest.raises(EnvironmentBroken, match=r"put python3\.\d+ on PATH.*empty-mirror"):
        build_environment(tiny, TARGET)


def test_a_cache_that_cannot_be_written_is_one_line(tiny, cache, simulation):
    cache.write_text("a file")
    with pytest.raises(EnvironmentBroken, match=r"cannot build stack 1\.2\.0 in .*a cache"):
        runtime.prepare(tiny)


def test_fingerprints_tell_stacks_apart_but_not_cache_folders(cache, monkeypatch):
    fingerprints = [runtime.fingerprint(stack) for stack in select_stacks()]
    assert len(set(fingerprints)) == 3
    assert not cache.exists()
    monkeypatch.setenv("OPMATRIX_CACHE", str(cache / "elsewhere"))
    assert [runtime.fingerprint(stack) for stack in select_stacks()] == fingerprints


def test_stacks_of_one_tensorflow_share_all_but_their_table(simulation):
    older, newer = (runtime.cache_folders(stack_by_id(name)) for name in ("0.5.0", "0.5.1"))
    assert [mine == theirs for mine, theirs in zip(older, newer)] == [True, True, False]


def test_prune_keeps_what_is_used_and_clear_keeps_what_is_not_ours(tiny, cache):
    used = build_environment(tiny, TARGET)
    stale = build_environment(replace(tiny, mends=(Mend("tiny.py", "41", "42"),)), TARGET)
    foreign = [cache / "notes.txt", cache / "environments/mine/notes.txt"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert {entry.path: entry.stacks for entry in caching.entries()} == {
        used: ("1.2.0",),
        stale: (),
        cache / "uv": (),
    }
    assert caching.prune([tiny]) > 0
    assert [entry.path for entry in caching.entries()] == [used]
    assert answer(used) == 41

    cleared = subprocess.run([sys.executable, "-m", "opmatrix", "cache", "clear"], capture_output=True)
    assert cleared.stdout.startswith(b"Freed")
    assert caching.entries() == []
    assert all(path.exists() for path in foreign)


def test_the_cache_is_not_cleared_under_a_run_or_a_build(tiny):
    environment = build_environment(tiny, TARGET)
    waiting = [environment / "bin/python", "-c", "print(flush=True); input()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        with pytest.raises(EnvironmentBroken, match=f"process {running.pid} is running a stack"):
            caching.clear()
        running.communicate(b"\n")
    with lock_of(environment), pytest.raises(EnvironmentBroken, match="is being built"):
        caching.clear()
    assert answer(environment) == 41

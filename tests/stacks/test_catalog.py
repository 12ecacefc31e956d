import hashlib
import json
import re
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.tags import compatible_tags, cpython_tags, mac_platforms
from packaging.utils import parse_wheel_filename

from opmatrix.errors import InputError
from opmatrix.stacks import catalog, locks
from opmatrix.stacks.catalog import all_stacks, install_line, select_stacks, stack_by_id
from opmatrix.stacks.environments import fetch_lock
from opmatrix.stacks.locking import pythons_of, write_locks
from opmatrix.stacks.locks import APPLE_SILICON, INTEL_MAC, LINUX, Pin, Wheel, lock_path, read_lock
from opmatrix.wheels import tables

MAC_LOCKS = [
    pytest.param(stack, target, id=f"{stack.id}-{target}")
    for stack in all_stacks()
    for target in (APPLE_SILICON, INTEL_MAC)
    if lock_path(stack, target).exists()
]


def ids(stacks):
    return [stack.id for stack in stacks]


def versions(stack, target):
    return {pin.name: pin.version for pin in read_lock(lock_path(stack, target))}


def opmatrix(*arguments):
    return subprocess.run([sys.executable, "-m", "opmatrix", *arguments], capture_output=True, text=True)


def test_every_release_has_a_default_stack_and_every_tensorflow_a_table():
    assert [stack.metal for stack in all_stacks() if stack.id == stack.metal] == tables.releases()
    assert {stack.tensorflow for stack in all_stacks()} <= set(tables.tensorflow_versions())
    assert stack_by_id("1.1.0").keras.startswith("2.")
    assert stack_by_id("1.1.0-keras3").keras.startswith("3.")


def test_selection():
    assert ids(select_stacks()) == ["0.5.0", "0.5.1", "1.2.0-tf2.19"]
    assert select_stacks(["ALL"]) == all_stacks()
    assert ids(select_stacks([" 1.2.0  0.5.1,1.2.0"], ["1.1.0-Keras3"])) == ["0.5.1", "1.1.0-keras3", "1.2.0"]
    with pytest.raises(InputError, match=r"'0\.9\.0'; known: 0\.1\.0, .*1\.2\.0"):
        select_stacks(["all", "0.9.0"])


@pytest.mark.parametrize("stack", all_stacks(), ids=ids(all_stacks()))
def test_both_locks_hold_the_stack(stack):
    mac, linux = versions(stack, APPLE_SILICON), versions(stack, LINUX)
    for requirement in (*stack.requirements(), *stack.probes):
        name, version = requirement.split("==")
        assert mac[name] == version
    assert linux["tensorflow-cpu"] == stack.tensorflow
    assert not {"tensorflow", "tensorflow-macos", "tensorflow-metal"} & set(linux)
    # 0.5.0 holds `six` back, and shares its Linux lock with 0.5.1, which does not.
    assert {name for name in mac if linux.get(name, mac[name]) != mac[name]} <= {"six"}
    # TensorFlow 2.5 has Keras inside.
    assert linux.get("tf-keras" if stack.uses_tf_keras else "keras", stack.tensorflow) == stack.keras
    assert "tensorflow-probability" in linux


@pytest.mark.parametrize(("stack", "target"), MAC_LOCKS)
def test_a_mac_lock_holds_wheels_for_that_mac_and_the_plugin_that_was_read(stack, target):
    arch, python = target.split("-")[1], tuple(map(int, stack.python.split(".")))
    platforms = list(mac_platforms((12, 0), arch))
    accepted = {
        *cpython_tags(python, ["cp{}{}".format(*python)], platforms),
        *compatible_tags(python, platforms=platforms),
    }
    pins = {pin.name: pin for pin in read_lock(lock_path(stack, target))}
    for pin in pins.values():
        assert any(parse_wheel_filename(wheel.filename)[3] & accepted for wheel in pin.wheels), pin
    read = tables.plugin_wheel(stack.metal, stack.python, arch)
    assert [wheel.sha256 for wheel in pins["tensorflow-metal"].wheels] == [read.sha256]


def test_intel_macs_have_a_lock_wherever_the_plugin_has_a_wheel():
    for stack in all_stacks():
        wheels = {(wheel.arch, wheel.python) for wheel in tables.plugin_wheels(stack.metal)}
        assert lock_path(stack, INTEL_MAC).exists() == (("x86_64", stack.python) in wheels), stack.id


def test_every_lock_belongs_to_a_stack_is_hashed_and_names_no_host():
    expected = {lock_path(stack, target) for stack in all_stacks() for target in locks.TARGETS}
    found = set(locks.LOCKS.rglob("*.txt"))
    assert {lock_path(stack, locks.LINUX) for stack in all_stacks()} <= found <= expected
    for path in found:
        assert "://" not in path.read_text()
        assert locks.format_lock(read_lock(path)) == path.read_text()
        assert all(pin.wheels for pin in read_lock(path))


WHEELS = st.builds(
    Wheel,
    st.from_regex(r"[a-z_]{1,5}-1\.0-py3-none-any\.whl", fullmatch=True),
    st.binary(min_size=32, max_size=32).map(bytes.hex),
    st.integers(0, 10**10),
)
PINS = st.builds(
    Pin,
    st.sampled_from(["a", "tf-keras", "zope.interface", "h5py"]),
    st.sampled_from(["1", "2.0rc1", "1.0.post2", "2!1+local"]),
    st.lists(WHEELS, min_size=1, max_size=3).map(tuple),
)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(PINS, max_size=4))
def test_a_lock_reads_back(pins):
    assert locks.parse_lock(locks.format_lock(pins)) == pins


@pytest.mark.parametrize("stack", select_stacks(), ids=ids(select_stacks()))
def test_the_index_has_the_wheels_of_a_default_mac_lock(stack, tmp_path):
    fetch_lock(stack, APPLE_SILICON, tmp_path, download=False)
    assert not list(tmp_path.glob("tensorflow*"))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("stack", "target"), MAC_LOCKS)
def test_a_mac_lock_downloads_with_matching_hashes(stack, target, cache):
    fetch_lock(stack, target, cache / "unpacked", download=True)
    plugin = (cache / "unpacked/tensorflow-plugins/libmetal_plugin.dylib").read_bytes()
    assert hashlib.sha256(plugin).hexdigest() in tables.plugin_binary_hashes(stack.metal)
    for mend in stack.mends:
        assert (cache / "unpacked" / mend.file).read_text().count(mend.old) == 1
    shutil.rmtree(cache)


def test_regenerating_a_stack_gives_its_shipped_locks(tmp_path, monkeypatch):
    stack = stack_by_id("0.5.1")
    shipped = {target: read_lock(lock_path(stack, target)) for target in locks.TARGETS}
    monkeypatch.setattr(locks, "LOCKS", tmp_path)
    assert {path.parent.name: read_lock(path) for path in write_locks(stack)} == shipped


def test_every_stack_installs_with_its_own_python_wherever_it_has_a_lock():
    for stack in all_stacks():
        for arch, target in (("arm64", APPLE_SILICON), ("x86_64", INTEL_MAC)):
            assert (stack.python in stack.pythons(arch)) == lock_path(stack, target).exists(), stack.id


@pytest.mark.exhaustive
@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
@pytest.mark.parametrize("stack", all_stacks(), ids=ids(all_stacks()))
def test_the_shipped_pythons_are_those_of_the_index(stack, arch):
    assert pythons_of(stack, arch) == stack.pythons(arch)


def test_install_lines():
    assert install_line(stack_by_id("1.2.0-tf-keras"), "3.12").endswith(
        "tensorflow-metal==1.2.0 tf-keras==2.19.0 && export TF_USE_LEGACY_KERAS=1"
    )
    assert install_line(stack_by_id("0.5.1")) == (
        "python3.9 -m pip install tensorflow-macos==2.9.2 tensorflow-metal==0.5.1 numpy==1.22.4"
    )
    assert re.match(
        r"python3\.11 .* tensorflow==2\.18\.1 tensorflow-metal", install_line(stack_by_id("1.2.0"))
    )
    assert install_line(stack_by_id("0.2.0")).startswith("opmatrix stacks requirements 0.2.0 >")


def test_the_command():
    assert [row["id"] for row in json.loads(opmatrix("stacks", "--json").stdout)] == ids(all_stacks())
    assert "tensorflow-metal==0.2.0 --hash=" in opmatrix("stacks", "requirements", "0.2.0").stdout
    refused = opmatrix("stacks", "requirements", "1.2.0", "--target", INTEL_MAC)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    unknown = opmatrix("stacks", "python", "9.9")
    assert unknown.returncode == 2
    assert "known: 0.1.0" in unknown.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('tensorflow = "2.18.1" }', 'tensorflow = "2.99.0" }', 'needs a [tensorflow."2.99.0"] table'),
        (', id = "1.1.0-keras3"', "", "two stacks have the id 1.1.0"),
        ('keras = "3.12.0"', "", "needs `keras`"),
        ('"2.17.1", id', '"2.17.1" id', "(at line "),
    ],
)
def test_a_slip_in_the_catalog_is_named(tmp_path, monkeypatch, old, new, words):
    (tmp_path / "stacks.toml").write_text(catalog.CATALOG.read_text().replace(old, new))
    monkeypatch.setattr(catalog, "CATALOG", tmp_path / "stacks.toml")
    for cached in ("_stacks", "_read_catalog"):
        monkeypatch.setattr(catalog, cached, getattr(catalog, cached).__wrapped__)
    with pytest.raises(InputError, match=re.escape(words)):
        all_stacks()

"""The versions that a user pins are the ones used, or the run is refused."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.errors import InputError
from opmatrix.stacks import additions as additions_module
from opmatrix.stacks.additions import Additions
from opmatrix.stacks.catalog import newest_stack, stack_by_id
from opmatrix.stacks.locks import APPLE_SILICON
from opmatrix.stacks.overlay import Overlay
from opmatrix.stacks.own_environment import active_environment
from opmatrix.stacks.runtime import prepare


def chosen(folder, text, encoding="utf-8", name="needs.txt", named=()):
    (folder / name).write_bytes(text.encode(encoding))
    (stack,) = Additions(files=[folder / name]).stacks(list(map(stack_by_id, named)))
    return stack.id


@pytest.mark.parametrize(
    ("text", "stack"),
    [
        ("pandas", newest_stack().id),
        ("tensorflow==2.18.1", "1.2.0"),
        ("tensorflow>=2.10,<2.16", "1.1.0-tf2.15"),
        ("tensorflow-macos==2.9.2\ntensorflow-metal==0.5.0", "0.5.0"),
        ("keras==2.12.0", "0.8.0"),
        ("keras==3.12.0", "1.2.0"),
        ("tensorflow==2.19.1\nkeras==3.9.2", "1.2.0-tf2.19"),
        ("tensorflow==2.14.0; sys_platform=='darwin'\ntensorflow==2.20; sys_platform=='linux'", "1.1.0"),
    ],
)
def test_pins_choose_the_stack(tmp_path, text, stack):
    assert chosen(tmp_path, text) == stack


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    name=st.sampled_from(["tensorflow", "TensorFlow", "tensorflow_macos", "tensorflow[and-cuda]"]),
    space=st.sampled_from(["", " ", "\t"]),
    ending=st.sampled_from(["", "  # why", " \\\n    --hash=sha256:00"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_spelling_of_a_pin_counts(tmp_path_factory, name, space, ending, line_end, encoding):
    text = f"{space}{name}{space}=={space}2.14.0{ending}\n-e .\n".replace("\n", line_end)
    assert chosen(tmp_path_factory.mktemp("pins"), text, encoding) == "1.1.0"


def test_pins_count_in_included_files_and_in_a_pyproject(tmp_path):
    (tmp_path / "base.txt").write_text("-r needs.txt\ntensorflow==2.14.0")
    assert chosen(tmp_path, "-r base.txt") == "1.1.0"
    assert (
        chosen(tmp_path, '[project]\ndependencies = ["tensorflow==2.12.0"]', name="pyproject.toml") == "0.8.0"
    )


@pytest.mark.parametrize(
    ("text", "named", "words"),
    [
        ("tensorflow==2.20.0", (), "no stack has tensorflow==2.20.0"),
        ("tensorflow==2.19.1\nkeras==2.15.0", (), "no stack has"),
        ("tensorflow==2.14.0", ["1.2.0"], "has TensorFlow 2.18.1.*--stack 1.1.0 has those versions"),
    ],
)
def test_other_versions_are_never_used_instead(tmp_path, text, named, words):
    with pytest.raises(InputError, match=words):
        chosen(tmp_path, text, named=named)


def test_on_a_mac_an_environment_brings_its_own_versions(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    monkeypatch.setattr(additions_module, "native_target", lambda: APPLE_SILICON)
    assert active_environment() is None
    with pytest.raises(InputError, match="has no TensorFlow"):
        Additions(python=tmp_path).stacks()
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    for name, version in (("tensorflow_macos", "2.15.0"), ("tensorflow_metal", "1.1.0")):
        (packages / f"{name}-{version}.dist-info").mkdir()
        (packages / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    assert [stack.metal for stack in Additions(python=active_environment()).stacks()] == ["1.1.0"]
    with pytest.raises(InputError, match=r"has tensorflow-metal 1\.1\.0, not 1\.2\.0"):
        Additions(python=tmp_path).stacks([stack_by_id("1.2.0")])


def test_a_pinned_keras_is_installed_in_front_of_an_environments_own(simulation, tmp_path):
    additions = Additions(["keras==3.11.3"], python=prepare(stack_by_id("1.2.0")).python)
    (stack,) = additions.stacks()
    runtime = Overlay(tmp_path, stack, additions).runtime
    program = (
        "import keras, tensorflow as tf; print(keras.__version__, len(tf.config.get_visible_devices('GPU')))"
    )
    done = subprocess.run(
        [runtime.python, "-c", program], env=runtime.variables, capture_output=True, text=True
    )
    assert (stack.id, done.stdout) == ("1.2.0", "3.11.3 1\n"), done.stderr

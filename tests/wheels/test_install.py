"""What to install on one Mac, and whether a user's pins will load there. uv resolves for real."""

import json
import platform

import pytest

from opmatrix.answers.doctor.requirements import MAX_BYTES, forecast
from opmatrix.answers.install import MACS, install_choice, known_pythons
from opmatrix.answers.pairs import find_pair, pairs
from opmatrix.errors import InputError
from opmatrix.wheels import tables

MACS_AND_PYTHONS = [
    pytest.param(python, arch, marks=[] if (python, arch) in usual else pytest.mark.exhaustive)
    for usual in [{("3.12", "arm64"), ("3.11", "x86_64")}]
    for python in known_pythons()
    for arch in MACS
    if install_choice(python, arch).command
]


@pytest.fixture
def pins(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "my pins.txt").write_bytes(text.encode(encoding))
        return tmp_path / "my pins.txt"

    return write


@pytest.mark.parametrize(("python", "arch"), MACS_AND_PYTHONS)
def test_each_command_loads_on_its_mac_from_wheels_alone(pins, python, arch):
    choice = install_choice(python, arch)
    words = choice.command.split()
    assert words[:4] == [f"python{python}", "-m", "pip", "install"]
    found = forecast(pins("\n".join(words[4:])), python, arch)
    assert found.problems == []
    assert found.notes == []
    assert "tensorflow-metal" in found.environment.packages


@pytest.mark.parametrize(
    ("python", "arch", "span"), [("3.13", "arm64", "to 3.12"), ("3.12", "Intel", "to 3.11")]
)
def test_where_there_is_no_command_it_says_why(opmatrix, python, arch, span):
    done = opmatrix("pairs", "--python", python, "--arch", arch, "--json")
    choice = json.loads(done.stdout)
    assert (done.returncode, choice["command"]) == (1, None)
    assert f"Python {python}" in choice["reason"] and span in choice["reason"]


@pytest.mark.parametrize(
    ("python", "stack"),
    [("3.9", "1.1.0-keras3"), ("3.10", "1.2.0"), ("3.12", "1.2.0-tf2.19"), (None, "1.2.0-tf2.19")],
)
def test_each_python_gets_the_newest_stack_whose_keras_it_can_install(python, stack):
    assert install_choice(python).stack == stack


@pytest.mark.parametrize(
    ("kernel", "stack"), [("RELEASE_X86_64", "1.0.0"), ("RELEASE_ARM64_T6000", "1.2.0-tf2.19")]
)
def test_by_default_the_command_is_for_this_macs_processor(monkeypatch, kernel, stack):
    for name, value in (("system", "Darwin"), ("machine", "x86_64"), ("version", kernel)):
        monkeypatch.setattr(platform, name, lambda value=value: value)
    assert install_choice(arch=None).stack == stack


def test_resolving_a_project_writes_nothing_into_it(pins, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "about.py").write_text("NAME = 'mine'")
    (project / "setup.py").write_text(
        "import sys, setuptools\nsys.path.append('.')\nimport about\n"
        "setuptools.setup(name=about.NAME, version='1', install_requires=['numpy'], py_modules=[])"
    )
    assert "numpy" in forecast(pins(f"-e {project}"), "3.11", "arm64").environment.packages
    assert sorted(path.name for path in project.iterdir()) == ["about.py", "setup.py"]


def test_an_intel_mac_gets_the_last_pair_that_was_built_for_it(opmatrix):
    assert "tensorflow==2.13.0 tensorflow-metal==1.0.0" in opmatrix("pairs", "--arch", "x86_64").stdout


@pytest.mark.parametrize("arguments", [("3", "arm64"), ("3.12; rm", "arm64"), ("3.12", "ppc")])
def test_what_is_no_python_or_no_mac_is_refused(arguments):
    with pytest.raises(InputError):
        install_choice(*arguments)


def test_the_oldest_macos_follows_from_the_classes_that_a_binary_binds():
    wheels = {metal: tables.plugin_wheel(metal) for metal in ("0.1.2", "0.3.0", "1.2.0")}
    assert [wheel.macos for wheel in wheels.values()] == ["11.0", "11.0", "12.0"]
    assert [tables.oldest_macos(wheel) for wheel in wheels.values()] == ["11.0", "12.0", "12.3"]
    assert find_pair("0.3.0", "2.7").macos == "12.0"


def test_the_newest_tensorflows_lack_symbols_as_well_as_the_library(opmatrix):
    assert "symbols, so a link with that name does not help" in pairs("1.2.0", "2.20")[0].reason
    assert "tested none of them" in " ".join(opmatrix("pairs").stdout.split())


@pytest.mark.parametrize(
    ("text", "python", "kind", "words"),
    [
        ("tensorflow==2.20.0\ntensorflow-metal\n", "3.12", "pair", "does not help"),
        ("tensorflow==2.18.0\ntensorflow-metal==1.1.0", "3.11", "pair", "tensorflow-metal==1.2.0"),
        ("tensorflow-macos==2.14.0\ntensorflow-metal==1.1.0", "3.11", "numpy", "numpy<2"),
        ("tensorflow-metal==1.1.0", "3.12", "resolve", "They do with Python 3.11"),
        ("tensorflow==2.18.1\ntensorflow-probability==0.25.0", "3.11", "probability", "tf-keras==2.18.*"),
    ],
)
def test_pins_that_will_not_work_are_named(pins, text, python, kind, words):
    (problem,) = forecast(pins(text), python, "arm64").problems
    assert problem.kind == kind
    assert words in problem.message + problem.fix


def test_markers_are_read_as_on_the_mac_and_a_windows_file_reads_the_same(opmatrix, pins):
    text = 'TensorFlow == 2.18.1 # GPU\r\ntensorflow_metal ; sys_platform == "darwin"\r\n'
    done = opmatrix("doctor", "--requirements", pins(text, "utf-16"), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["environment"]["packages"]["tensorflow-metal"] == "1.2.0"


@pytest.mark.parametrize("text", ["", "six"])
def test_pins_without_tensorflow_are_not_said_to_load(opmatrix, pins, text):
    said = opmatrix("doctor", "--requirements", pins(text)).stdout
    assert "install no TensorFlow" in said and "will install and load" not in said


def test_pins_without_the_plugin_are_fine_and_told_which_one_fits(pins):
    found = forecast(pins("tensorflow==2.18.1"), "3.11", "arm64")
    assert found.problems == []
    assert "add tensorflow-metal==1.2.0" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("import os, sys\n", "not a requirements file"), ("#" * (MAX_BYTES + 1), "too large")],
    ids=["script", "huge"],
)
def test_what_is_no_requirements_file_is_refused(pins, text, cause):
    with pytest.raises(InputError, match=cause):
        forecast(pins(text), "3.11", "arm64")

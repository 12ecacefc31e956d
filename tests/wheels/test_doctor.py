import json
import os
import sys
import venv
from dataclasses import replace

import pytest

from opmatrix.answers.doctor import survey as doctor_survey
from opmatrix.answers.doctor.nearest import nearest_stack
from opmatrix.answers.doctor.problems import diagnose
from opmatrix.answers.doctor.survey import Package, Survey, survey
from opmatrix.errors import InputError
from opmatrix.stacks.catalog import all_stacks, stack_by_id
from opmatrix.stacks.runtime import prepare

GPU = ("/physical_device:GPU:0",)
AS_ROSETTA = """
import platform
platform.system = lambda: "Darwin"
platform.machine = lambda: "x86_64"
platform.version = lambda: "Darwin Kernel Version 23.1.0: root:xnu-10002.41.9~6/RELEASE_ARM64_T6000"
"""


def mac(*requirements, **changes):
    packages = {name: Package(version) for name, version in (line.split("==") for line in requirements)}
    packages["pip"] = Package("25.0")
    base = Survey("/my env/python", "3.11.9", "Darwin", "arm64", "14.5", False, packages, gpus=())
    return replace(base, **changes)


@pytest.fixture
def environment(tmp_path):
    """A real virtual environment, filled with metadata and one-file modules."""
    folder = tmp_path / "an env"
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")

    def fill(*requirements, requires=(), **modules):
        for name, version in (line.split("==") for line in requirements):
            info = site / f"{name.replace('-', '_')}-{version}.dist-info"
            info.mkdir()
            lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
            (info / "METADATA").write_text("\n".join(lines))
        for name, source in modules.items():
            (site / f"{name}.py").write_text(source)
        (site / "pretence.pth").write_text("import pretence" if "pretence" in modules else "")
        return str(folder)

    return fill


@pytest.mark.parametrize("stack", all_stacks(), ids=lambda stack: stack.id)
def test_no_stack_is_faulted(stack):
    assert diagnose(mac(*stack.requirements(), version=f"{stack.python}.1", gpus=GPU)) == []


@pytest.mark.parametrize("stack", all_stacks(), ids=lambda stack: stack.id)
def test_each_stack_is_its_own_nearest_and_takes_its_probability(stack, monkeypatch):
    pins = [*stack.requirements(), *([] if stack.uses_tf_keras else [f"keras=={stack.keras}"])]
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1" if stack.uses_tf_keras else "")
    assert nearest_stack(mac(*pins)) == (stack, [])
    assert diagnose(mac(*pins, *stack.probes, version=f"{stack.python}.1", gpus=GPU)) == []


@pytest.mark.parametrize(
    ("pins", "stack", "differences"),
    [
        (
            "tensorflow==2.16.2 keras==3.10.0",
            "1.2.0",
            ["TensorFlow 2.18.1, not 2.16.2", "Keras 3.12.0, not 3.10.0"],
        ),
        ("tensorflow==2.18.1 keras==3.16.0", "1.2.0-tf2.19", ["TensorFlow 2.19.1, not 2.18.1"]),
        (
            "tensorflow==2.15.1 keras==2.15.0",
            "1.2.0-tf-keras",
            ["TensorFlow 2.19.1, not 2.15.1", "Keras 2.19.0, not 2.15.0"],
        ),
    ],
)
def test_versions_that_were_never_tested_together_get_the_nearest_stack(pins, stack, differences):
    nearest = nearest_stack(mac("tensorflow-metal==1.2.0", *pins.split()))
    assert (nearest.stack.id, nearest.differences) == (stack, differences)
    assert "never tested together" in str(nearest)


@pytest.mark.parametrize(
    ("pins", "fix"),
    [
        ("tensorflow==2.18.1 tensorflow-probability==0.25.0", "install 'tf-keras==2.18.*'"),
        ("tensorflow==2.19.1 tensorflow-probability==0.25.0 tf-keras==2.18.0", "install 'tf-keras==2.19.*'"),
        (
            "tensorflow==2.16.2 tensorflow-probability==0.25.0 tf-keras==2.16.0",
            "probability==0.24.0 'tf-keras==2.16.*'",
        ),
        ("tensorflow==2.16.2 tensorflow-probability==0.23.0 tf-keras==2.16.0", "probability==0.24.0"),
        ("tensorflow-macos==2.14.0 tensorflow-probability==0.25.0", "install tensorflow-probability==0.22.1"),
    ],
)
def test_a_probability_that_cannot_be_imported_is_a_problem(pins, fix):
    (problem,) = diagnose(mac("tensorflow-metal==1.2.0", *pins.split(), gpus=GPU))
    assert problem.kind == "probability"
    assert fix in problem.fix


@pytest.mark.parametrize("version", ["3.8.1", "3.11.1", "3.12.1"])
def test_an_intel_mac_is_told_to_install_wheels_that_it_has(version):
    problem, *_ = diagnose(mac(machine="x86_64", version=version))
    assert "install --only-binary=:all: tensorflow==2.13.0 tensorflow-metal==1.0.0" in problem.fix


@pytest.mark.parametrize(
    ("found", "kind", "fix"),
    [
        (mac("tensorflow==2.18.0", "tensorflow-metal==1.1.0"), "pair", "install tensorflow-metal==1.2.0"),
        (mac("tensorflow==2.20.0", "tensorflow-metal==1.2.0"), "pair", "install tensorflow==2.19.1"),
        (mac("tensorflow==3.0.0", "tensorflow-metal==1.2.0"), "pair", "install tensorflow==2.19.1"),
        (mac("tensorflow-macos==2.9.0", "tensorflow-metal==1.2.0", version="3.9.1"), "pair", "metal==0.5.1"),
        (
            mac("tensorflow==2.18.1", "tensorflow-macos==2.15.0"),
            "two-tensorflows",
            "-y tensorflow tensorflow-macos",
        ),
        (mac("tensorflow==2.12.0", "tensorflow-macos==2.12.0"), "two-tensorflows", "uninstall"),
        (mac("tensorflow==2.20.0", version="3.13.0"), "python", "python3.11 -m venv"),
        (mac("tensorflow==2.16.2", machine="x86_64", rosetta=True), "rosetta", "arch -arm64 python3.11"),
        (
            mac("tensorflow-macos==2.14.0", "numpy==2.0.1"),
            "numpy",
            "'/my env/python' -m pip install 'numpy<2'",
        ),
        (mac("tensorflow-macos==2.7.0", "protobuf==6.31.0"), "protobuf", "'protobuf<3.21'"),
        (mac("tensorflow==2.18.1", macos="11.7"), "macos", "softwareupdate"),
        (mac("tensorflow==2.19.0"), "no-gpu", "install tensorflow-metal==1.2.0"),
        (mac("tensorflow==2.18.1", "tensorflow-metal==1.2.0"), "no-gpu", "--force-reinstall"),
        (
            mac("tensorflow-macos==2.7.0", "tensorflow-metal==0.3.0", version="3.9.1", macos="11.6"),
            "macos",
            "soft",
        ),
        (mac(system="Linux", macos=""), "no-tensorflow", "opmatrix check"),
        (
            mac("tensorflow==2.18.1", import_error='platform is already registered with name: "METAL"'),
            "loaded-twice",
            "venv",
        ),
        (mac(externally_managed=True), "no-tensorflow", "-m venv"),
        (mac(packages={}), "no-tensorflow", "-m ensurepip && "),
        (mac(), "no-tensorflow", "install tensorflow==2.19.1 tensorflow-metal==1.2.0"),
        (mac(machine="x86_64", version="3.10.1"), "no-tensorflow", "tensorflow-metal==1.0.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_problem_comes_with_its_command(found, kind, fix):
    (problem,) = diagnose(found)
    assert problem.kind == kind
    assert fix in problem.fix


def test_on_linux_the_absent_gpu_is_no_problem():
    assert diagnose(mac("tensorflow==2.18.1", system="Linux", macos="")) == []


def test_an_empty_package_that_installs_the_other_is_not_a_second_tensorflow():
    assert (
        diagnose(mac("tensorflow==2.15.0", "tensorflow-macos==2.15.0", "tensorflow-metal==1.1.0", gpus=GPU))
        == []
    )


def test_the_command_reads_a_real_environment(opmatrix, environment):
    requires = [
        "numpy <2.1.0,>=1.26.0",
        "numpy <1 ; python_version < '3'",
        "protobuf <1 ; extra == 'x'",
        "!!",
    ]
    environment("tensorflow==2.18.0", requires=requires, tensorflow="raise OSError('Symbol not found')")
    folder = environment("tensorflow-metal==1.1.0", "numpy==2.3.0", "protobuf==5.29.0")
    done = opmatrix("doctor", "--python", folder, "--json")
    report = json.loads(done.stdout)
    found = {problem["kind"]: problem for problem in report["problems"]}
    assert (done.returncode, found.keys() - {"python"}) == (1, {"pair", "numpy"})
    assert "<2.1.0" in found["numpy"]["fix"]
    assert report["environment"]["import_error"] == "OSError: Symbol not found"


def test_rosetta_is_seen_by_the_kernels_name(environment):
    assert survey(environment(pretence=AS_ROSETTA)).rosetta
    assert not survey(environment(pretence=AS_ROSETTA.replace("ARM64_T6000", "X86_64"))).rosetta


def test_a_crash_or_a_hang_on_import_is_survived(environment, monkeypatch):
    crashing = environment("tensorflow==2.18.1", tensorflow="import os; os.kill(os.getpid(), 9)")
    assert "signal 9" in survey(crashing).import_error
    monkeypatch.setattr(doctor_survey, "IMPORT_SECONDS", 0.2)
    assert "did not finish" in survey(environment(tensorflow="import time; time.sleep(600)")).import_error
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("python", ["/no/such/python", "true", "/", ""])
def test_what_is_not_a_python_is_refused(python):
    with pytest.raises(InputError, match="Python"):
        survey(python)


def test_a_real_stack_with_its_gpu_is_healthy(opmatrix, simulation):
    runtime = prepare(stack_by_id("0.5.1"))
    done = opmatrix("doctor", env=runtime.variables)
    assert done.returncode == 0, done.stdout
    assert "GPUs seen: 1" in done.stdout


def test_it_creates_no_file(opmatrix, simulation, environment, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    variables = {**prepare(stack_by_id("0.5.1")).variables, "HOME": str(home)}
    del variables["KERAS_HOME"]
    assert "GPUs seen: 1" in opmatrix("doctor", env=variables).stdout
    assert not list(home.iterdir())

    folder = environment("tensorflow==2.18.1", tensorflow="")
    before = set(tmp_path.rglob("*"))
    said = opmatrix("doctor", "--python", folder, env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""}).stdout
    assert "has no attribute 'config'" in said
    assert set(tmp_path.rglob("*")) == before

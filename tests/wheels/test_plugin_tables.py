import hashlib
import json
import struct

import pytest

from opmatrix.errors import InputError
from opmatrix.stacks.catalog import all_stacks
from opmatrix.wheels import index, tables
from opmatrix.wheels.extract import archive, plugin_reader, regenerate
from opmatrix.wheels.op_types import why_dead
from opmatrix.wheels.tables import Kernel, plugin_kernels


def ops(*arguments, **options):
    return {kernel.op for kernel in plugin_kernels(*arguments, **options)}


@pytest.mark.parametrize(
    ("metal", "arch"), [("0.1.0", "arm64"), ("1.2.0", "arm64"), ("0.7.0", "x86_64")], ids=lambda value: value
)
def test_shipped_tables_equal_a_fresh_read(published, metal, arch):
    path, wheel = published(metal, arch=arch), tables.plugin_wheel(metal, arch=arch)
    library = archive.plugin_library(path)
    assert index.sha256(path) == wheel.sha256
    assert hashlib.sha256(library.content).hexdigest() in tables.plugin_binary_hashes(metal)
    read = plugin_reader.read_kernels(library)
    for macos in map(str, range(tables.version_key(wheel.macos)[0], 30)):
        assert tables.for_macos(read, macos) == plugin_kernels(metal, macos=macos, arch=arch)
    assert set(plugin_reader.read_optimizer_slots(library).values()) == {False}


@pytest.mark.exhaustive
def test_regeneration_gives_the_shipped_files(tmp_path):
    regenerate.write_plugins(tmp_path)
    written = {path.relative_to(tmp_path) for path in tmp_path.rglob("*.json")}
    assert written >= {path.relative_to(tables.DATA) for path in tables.DATA.glob("plugin/*.json")}
    for name in written:
        assert (tmp_path / name).read_bytes() == (tables.DATA / name).read_bytes()


@pytest.mark.parametrize(
    ("op", "first"),
    [("CudnnRNNV3", "0.2.0"), ("RngReadAndSkip", "0.5.1"), ("ResourceApplyAdamWithAmsgrad", "0.7.0")],
)
def test_kernels_arrive_when_users_saw_them_arrive(op, first):
    assert next(metal for metal in tables.releases() if op in ops(metal)) == first


def test_the_table_depends_on_macos_and_on_the_wheel():
    gained = ops("1.2.0", macos="13") - ops("1.2.0", macos="12.7.6")
    assert len(gained) == 10
    assert all(op.startswith("Stateless") for op in gained)
    assert plugin_kernels("1.2.0", macos="26") == plugin_kernels("1.2.0")
    assert len(plugin_kernels("0.8.0", "3.11")) > len(plugin_kernels("0.8.0", "3.9")) + 150


def test_every_stack_has_its_tables_and_turns_the_same_passes_off():
    assert {stack.metal for stack in all_stacks()} == set(tables.releases())
    for stack in all_stacks():
        assert stack.tensorflow in tables.tensorflow_versions()
        switches = tables.optimizer_switches(stack.metal, stack.tensorflow, stack.python)
        assert switches == {"layout_optimizer": False, "remapping": False}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"metal": "9"}, "known: 0.1.0"),
        ({"metal": "1.2.0", "python": "3.13"}, "it has: 3.9, 3.10, 3.11, 3.12"),
        ({"metal": "1.2.0", "arch": "x86_64"}, "no wheel for x86_64"),
        ({"metal": "1.2.0", "arch": "ppc"}, "unknown architecture"),
        ({"metal": "1.2.0", "macos": "11"}, "needs macOS 12.0"),
        ({"metal": "1.2.0", "macos": "Sonoma"}, "not a version of macOS"),
        ({"metal": "1.2.0", "macos": ""}, "not a version of macOS"),
    ],
)
def test_a_table_that_does_not_exist_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        plugin_kernels(**arguments)


def test_a_registration_is_dead_if_the_op_forbids_it():
    assert why_dead(Kernel("InTopK", {"T": "float32"}, ())) == "InTopK does not allow T=float32"
    assert why_dead(Kernel("InTopK", {"T": "int32"}, ())) is None
    assert why_dead(Kernel("InTopK", {"dtype": "int32"}, ())) == "InTopK has no attribute dtype"
    assert why_dead(Kernel("Identity", {"T": "string"}, ())) is None


def test_the_command_lists_a_stack_and_marks_dead_kernels(opmatrix):
    rows = json.loads(opmatrix("kernels", "--stack", "1.1.0-keras3", "--json").stdout)
    assert len(rows) == len(plugin_kernels("1.1.0", "3.11"))
    assert [row["constraints"] for row in rows if row["op"] == "ResourceApplyAdam"] == [{"T": "float32"}]
    assert "InTopK" in {row["op"] for row in rows if row["dead"]}
    text = opmatrix("kernels", "--metal", "0.5.0", "--arch", "x86_64", "--macos", "12.1").stdout
    assert "285 registrations for 165 ops" in text


def test_the_command_reads_a_wheel_that_it_has_never_seen(opmatrix, wheel_of, plugin_bytes):
    wheel = wheel_of(plugin_bytes.replace(b"\0RngReadAndSkip\0", b"\0AnOpOfTomorrow\0"))
    rows = json.loads(opmatrix("kernels", "--wheel", wheel, "--json").stdout)
    assert {row["op"] for row in rows} == ops("0.5.1") - {"RngReadAndSkip"} | {"AnOpOfTomorrow"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda plugin: b"", "not a Mach-O library"),
        (lambda plugin: plugin[: len(plugin) // 2], "cut short|damaged"),
        (lambda plugin: plugin[:16] + struct.pack("<I", 0) + plugin[20:], "damaged"),
        (lambda plugin: plugin.replace(b"_TF_InitKernel\0", b"_TF_InitKerneX\0"), "no TF_InitKernel"),
        (
            lambda plugin: plugin.replace(b"_HostMemory\0", b"_HostMemorX\0"),
            "calls _TF_KernelBuilder_HostMemorX",
        ),
    ],
    ids=["empty", "cut", "no-commands", "no-entry", "unknown-import"],
)
def test_an_incomplete_read_is_an_error(wheel_of, plugin_bytes, damage, cause):
    with pytest.raises(InputError, match=cause):
        plugin_reader.read_wheel(wheel_of(damage(plugin_bytes)))


def test_an_unknown_question_about_macos_is_an_error(published, wheel_of):
    plugin = archive.plugin_library(published("1.2.0")).content
    with pytest.raises(InputError, match="GRVWithSourceTensor"):
        plugin_reader.read_wheel(wheel_of(plugin.replace(b"GRUWithSourceTensor", b"GRVWithSourceTensor")))


def test_bad_files_and_options_give_one_line(opmatrix, wheel_of, published, tmp_path):
    cut = tmp_path / "cut.whl"
    cut.write_bytes(published("0.5.1").read_bytes()[:100_000])
    for arguments, cause in [
        (["--wheel", cut], "not a readable wheel"),
        (["--wheel", tmp_path], "not a file"),
        (["--wheel", wheel_of(b"", name="numpy/__init__.py")], "0 libraries"),
        (["--wheel", cut, "--metal", "1.2.0"], "exactly one"),
    ]:
        done = opmatrix("kernels", *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert cause in done.stderr

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.errors import EnvironmentBroken
from opmatrix.wheels import index
from opmatrix.wheels.names import WheelName

WHEELS = {
    "tensorflow_metal-1.10.0-cp312-cp312-macosx_14_0_arm64.whl": "",
    "tensorflow_metal-1.9.0-cp39-cp39-macosx_12_0_x86_64.whl": "",
    "tensorflow_metal-2.0.0-cp39-cp39-macosx_12_0_arm64.whl": 'data-yanked="broken"',
    "tensorflow_metal-2.1.0rc1-cp39-cp39-macosx_12_0_arm64.whl": "",
    "tensorflow_metal-2.2.0-cp39-cp39-win_amd64.whl": "",
}


@pytest.fixture
def own_index(tmp_path, monkeypatch):
    """A folder that pip's settings name as the only index."""
    project = tmp_path / "simple" / "tensorflow-metal"
    project.mkdir(parents=True)
    links = "".join(f'<a href="{name}" {extra}>{name}</a>' for name, extra in WHEELS.items())
    (project / "index.html").write_text(f"<!DOCTYPE html><html><body>{links}</body></html>")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", project.parent.as_uri())
    monkeypatch.setenv("OPMATRIX_CACHE", str(tmp_path / "cache"))
    index.macos_wheels.cache_clear()
    yield
    index.macos_wheels.cache_clear()


def test_releases_come_from_the_users_index(own_index):
    assert index.published_releases("tensorflow-metal") == ["1.9.0", "1.10.0"]


def test_a_failed_download_leaves_nothing_in_the_cache(own_index, tmp_path):
    with pytest.raises(EnvironmentBroken, match="cannot download"):
        index.download(WheelName.parse(next(iter(WHEELS))))
    assert list((tmp_path / "cache" / "wheels").iterdir()) == []


def test_an_index_without_the_project_is_one_line_and_writes_nothing(own_index, tmp_path):
    command = [sys.executable, "-m", "opmatrix.wheels", "tensorflow", "2.18.1", "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert not (tmp_path / "out").exists()


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.text()))
def test_other_lines_of_the_log_change_nothing(noise):
    name = "tensorflow-2.18.1-cp311-cp311-macosx_12_0_arm64.whl"
    lines = [*noise, f"Skipping link: file:///{name}#sha256=0", f"file:///{name.replace('-', '_macos-', 1)}"]
    assert [wheel.filename for wheel in index.wheels_in_log("tensorflow", lines)] == [name]

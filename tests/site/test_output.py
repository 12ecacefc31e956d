import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.files import taking_turns
from opmatrix.site.output import LEDGER, publish, write_site

OLD = {"index.html": b"old home", "ops/Sin.html": b"old sin", "gone/Page.html": b"old page"}
NEW = {"index.html": b"new home", "ops/Sin.html": b"new sin", "layers/Dense.html": b"new dense"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".opmatrix"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def out(tmp_path):
    write_site(tmp_path / "site", OLD.items())
    return tmp_path / "site"


def test_a_rebuild_removes_its_own_old_pages_and_nothing_else(out):
    mine = {"CNAME": b"example.org", "ops/notes.txt": b"mine"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    write_site(out, NEW.items())
    assert contents(out) == NEW | mine
    assert not (out / "gone").exists()


def test_an_old_page_that_someone_edited_is_not_deleted(out):
    (out / "gone/Page.html").write_bytes(b"my edit")
    write_site(out, NEW.items())
    assert contents(out) == NEW | {"gone/Page.html": b"my edit"}


def test_an_unchanged_page_is_not_rewritten(out):
    before = (out / "index.html").stat()
    write_site(out, OLD.items())
    assert (out / "index.html").stat().st_ino == before.st_ino


@pytest.mark.parametrize("obstacle", ["layers/Dense.html", "layers"])
def test_someone_elses_file_in_the_way_stops_the_build(out, obstacle):
    (out / obstacle).parent.mkdir(exist_ok=True)
    (out / obstacle).write_bytes(b"mine")
    with pytest.raises(InputError, match="is in the way"):
        write_site(out, NEW.items())
    assert contents(out) == OLD | {obstacle: b"mine"}


def test_nothing_is_written_through_a_link(out, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (out / "layers").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="is in the way"):
        write_site(out, NEW.items())
    assert contents(tmp_path / "elsewhere") == {}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_while_rendering_leaves_the_previous_site(out, error):
    def pages():
        yield from NEW.items()
        raise error

    with pytest.raises(error):
        write_site(out, pages())
    assert contents(out) == OLD


@pytest.mark.parametrize("failing_move", range(8))
def test_a_failure_at_any_step_of_publishing_leaves_the_previous_site(out, monkeypatch, failing_move):
    replace, moves = os.replace, iter(range(100))

    def flaky_replace(source, target):
        if next(moves) == failing_move:
            raise OSError("No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", flaky_replace)
    with pytest.raises(EnvironmentBroken, match="No space"):
        publish(out, NEW)
    assert contents(out) == OLD
    publish(out, NEW)
    assert contents(out) == NEW


def test_a_page_that_was_edited_stops_the_build_by_name(out):
    (out / "index.html").write_bytes(b"my edit")
    with pytest.raises(InputError, match=r"index\.html is in the way: it was edited"):
        write_site(out, NEW.items())
    assert contents(out) == OLD | {"index.html": b"my edit"}


def test_writers_of_one_folder_take_turns(out):
    sites = [{f"pages/{page}.html": bytes([number]) for page in range(300)} for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda files: write_site(out, files.items()), sites))
    assert contents(out) in sites


_BUILD = """
import sys, pathlib
from opmatrix.site.output import write_site
def pages():
    yield "index.html", b"new home"
    print(flush=True)
    if sys.argv[2] == "rendering":
        sys.stdin.read()
    yield from ((f"pages/{number}.html", b"new") for number in range(3000))
write_site(pathlib.Path(sys.argv[1]), pages())
"""


@pytest.mark.parametrize("moment", ["rendering", "writing"])
def test_a_killed_build_leaves_the_old_site_or_the_new_one_and_no_copies(out, moment):
    command, pipe = [sys.executable, "-c", _BUILD, str(out), moment], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as build:
        build.stdout.readline()
        while moment == "writing" and build.poll() is None and not (out / "pages").exists():
            pass
        os.killpg(build.pid, signal.SIGKILL)
    with taking_turns(out):
        assert [path.name for path in out.glob(".*")] == [LEDGER]
        assert contents(out) == OLD if moment == "rendering" else len(contents(out)) == 3001


def test_the_next_build_finishes_one_that_a_power_cut_ended(out):
    cut = "import os; from opmatrix.site.output import *; real = os.replace; calls = []\n"
    cut += "def replace(*paths): calls.append(real(*paths)); len(calls) > 3 and os._exit(9)\n"
    cut += f"os.replace = replace; publish(Path({str(out)!r}), {NEW!r})"
    assert subprocess.run([sys.executable, "-c", cut]).returncode == 9
    newest = dict.fromkeys(NEW, b"newest")
    write_site(out, newest.items())
    assert contents(out) == newest and [path.name for path in out.glob(".*")] == [LEDGER]


def test_a_ledger_cannot_reach_outside_the_folder(out, tmp_path):
    victim = tmp_path / "victim.html"
    victim.write_bytes(OLD["index.html"])
    (out / "link").symlink_to(tmp_path)
    digest = json.loads((out / LEDGER).read_text())["files"]["index.html"]
    names = ["../victim.html", str(victim), "link/victim.html"]
    (out / LEDGER).write_text(json.dumps({"files": dict.fromkeys(names, digest)}))
    write_site(out, OLD.items())
    assert victim.exists()


@pytest.mark.parametrize("text", ["", "[]", '{"files": 3}'])
def test_a_damaged_ledger_is_named(out, text):
    (out / LEDGER).write_text(text)
    with pytest.raises(InputError, match="damaged"):
        write_site(out, NEW.items())
    assert contents(out) == OLD


@pytest.mark.parametrize("inside", ["", "site"])
def test_a_file_is_no_folder(tmp_path, inside):
    (tmp_path / "file").write_bytes(b"mine")
    with pytest.raises(InputError, match="folder"):
        write_site(tmp_path / "file" / inside, NEW.items())
    assert contents(tmp_path) == {"file": b"mine"}

"""A part of the site is worked out by a second process."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from opmatrix.errors import EnvironmentBroken
from opmatrix.site.survey.second_process import results_and_answers
from opmatrix.store.reader import locate, open_results


def second_processes():
    return [child for child in psutil.Process().children() if "second_process" in " ".join(child.cmdline())]


def test_it_sees_the_results_as_they_were_when_the_build_began(sample_db, tmp_path):
    database = shutil.copy(sample_db, tmp_path / "busy.sqlite")
    with results_and_answers(database) as (results, wait_for_answers):
        with closing(sqlite3.connect(database)) as writer, writer:
            writer.execute("DELETE FROM sheets")
        assert results.current()
        assert wait_for_answers().comparisons["0.5.0", "1.2.0"].moves
    with open_results(database) as results:
        assert not results.current()


def test_the_copy_of_a_database_holds_what_is_still_in_its_log(sample_db, tmp_path):
    database = shutil.copy(sample_db, tmp_path / "busy.sqlite")
    with closing(sqlite3.connect(database)) as writer:
        with writer:
            assert writer.execute("DELETE FROM sheets WHERE probe LIKE 'ops/%'").rowcount
        with locate(database).open(tmp_path / "copy.sqlite") as results:
            expected = results.current()
    with open_results(tmp_path / "copy.sqlite") as copied:
        assert copied.current() == expected


def test_its_death_is_an_error_that_names_the_cause(sample_db):
    with results_and_answers(sample_db) as (_, wait_for_answers):
        (process,) = second_processes()
        process.kill()
        with pytest.raises(EnvironmentBroken, match=r"second process .* exit status -9"):
            wait_for_answers()


def test_it_ends_with_an_interrupted_build(sample_db):
    with pytest.raises(KeyboardInterrupt), results_and_answers(sample_db):
        (process,) = second_processes()
        raise KeyboardInterrupt
    assert not process.is_running()


def test_a_script_that_builds_the_site_runs_once_and_needs_no_main_guard(sample_db, tmp_path):
    script = tmp_path / "build.py"
    script.write_text(
        "import pathlib, sys\n"
        "from opmatrix import api\n"
        "print('started', file=open('starts.txt', 'a'))\n"
        "api.build_site(pathlib.Path(sys.argv[1]), pathlib.Path('site'))\n"
    )
    subprocess.run([sys.executable, script, sample_db], cwd=tmp_path, check=True)
    assert (tmp_path / "starts.txt").read_text() == "started\n"
    assert (tmp_path / "site/paste.html").is_file()

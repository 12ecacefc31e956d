import gzip
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opmatrix.paths import PACKAGE
from opmatrix.store import scrub as scrubbing
from opmatrix.store.scrub import scrub, scrub_paths
from tests.store.samples import FAIL, exported, record


@pytest.fixture(autouse=True)
def identity(monkeypatch):
    def become(user="mkowalski", host="lab-seven.example.org"):
        monkeypatch.setenv("LOGNAME", user)
        monkeypatch.setenv("HOME", f"/srv/people/{user}")
        monkeypatch.setattr(scrubbing.socket, "gethostname", lambda: host)
        scrubbing._own_names.cache_clear()
        scrubbing._own_folders.cache_clear()

    become()
    yield become
    scrubbing._own_names.cache_clear()
    scrubbing._own_folders.cache_clear()


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ('File "/Users/anna/train.py", line 3', 'File "~/train.py", line 3'),
        ("/Users/Anna Lee/x.py and /home/bob.k/y.py", "~/x.py and ~/y.py"),
        ('File "/Users/anna/Fraud Model, v2/probes/a b.py", line 3', 'File "<folder>/a b.py", line 3'),
        ("(defined at /data/Fraud Model/a.py:12) and more", "(defined at <folder>/a.py:12) and more"),
        ("No such file or directory: '/scratch/fraud'", "No such file or directory: '<path>'"),
        ("No such file or directory: 'fraud/w.npy'", "No such file or directory: '<folder>/w.npy'"),
        ('File "fraud/probes/a.py", line 1', 'File "<folder>/a.py", line 1'),
        ('File "/data/Anna\'s work/a.py", line 1', 'File "<folder>/a.py", line 1'),
        ("in /data/v1.0 final/a.py and dense/MatMul", "in <folder>/a.py and dense/MatMul"),
        ("as older versions left it: /scratch/<user>/fraud/a.py", "as older versions left it: <folder>/a.py"),
        (f"{PACKAGE.parent}/lab/fraud/a.py", "<folder>/a.py"),
        ("cannot read ~/fraud/w.npy.", "cannot read <folder>/w.npy."),
        ("file:///Users/zoë/fraud/x.csv", "file://<folder>/x.csv"),
        ("/System/Volumes/Data/Users/anna/x /root/.cache", "<path> <path>"),
        ("PATH=/usr/bin:/home/anna/bin -I/home/anna/include", "PATH=/usr/bin:<path> -I<path>"),
        ("/opt/anna-env/lib/python3.9/site-packages/keras/a.py", "<env>/site-packages/keras/a.py"),
        ("/Users/anna/v/lib/site-packages/a.py", "<env>/site-packages/a.py"),
        ("/private/var/folders/zz/k_4x0000gn/T/a.py", "<folder>/a.py"),
        ("/tmp/pytest-of-anna/pytest-1", "<path>"),
        ("table mkowalski_data on x_lab-seven2", "table <user>_data on x_<host>2"),
        ("\x1b[1mException\x1b[0m", "Exception"),
        ("anna@Annas-MacBook-Pro.local: no route to build-box.local", "<host>: no route to <host>"),
        ("/srv/people/mkowalski/a.py by MKowalski on lab-seven", "~/a.py by <user> on <host>"),
        ("hostname: lab-seven.example.org", "hostname: <host>"),
        (f"{PACKAGE}/worker/api.py", "<opmatrix>/opmatrix/worker/api.py"),
        ("bad \udcff byte", "bad ? byte"),
    ],
)
def test_what_identifies_is_removed(text, clean):
    assert scrub(text) == clean
    assert scrub(clean) == clean


@pytest.mark.parametrize("user", ["root", "adam"])
def test_tensorflows_own_words_are_kept(identity, user):
    identity(user, "localhost")
    text = (
        "2 root error(s) found. adam/Cast model/home/Relu /job:localhost/device:GPU:0 threading.local /rooted"
        " '/job:localhost/replica:0/task:0/device:GPU:0' '/gpu:0' x /2 https://example.org/a/b"
        " /AppleInternal/Library/MPSGraph.mm:12 tensorflow/core/framework/op.cc:3"
    )
    assert scrub(text) == text


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(
        ["/", "~/", "/Users/anna/", "/Volumes/Disk 2/", "/var/folders/ab/cd/", f"{PACKAGE.parent}/"]
    ),
    st.lists(
        st.from_regex(r"[a-zé0-9_+-]{0,3}secret( [A-Z(][a-z)]{0,3}secret)?", fullmatch=True), min_size=1
    ),
    st.sampled_from(
        ['File "{}", line 3', "no file: '{}'", "(defined at {}:12)", "{}", "path={}, then", "[{}]"]
    ),
)
def test_no_folder_of_a_path_is_left(root, folders, sentence):
    clean = scrub(sentence.format(f"{root}{'/'.join(folders)}/train.py"))
    assert clean == sentence.format("<folder>/train.py") == scrub(clean)


def test_code_keeps_a_variable_named_like_the_user():
    assert scrub_paths("mkowalski = open('/Users/mkowalski/a.py')") == "mkowalski = open('~/a.py')"


def test_neither_database_nor_bundle_holds_a_name(tmp_path):
    database = record(tmp_path / "a.sqlite", 1, replace(FAIL, message="/Users/anna/x.py mkowalski@lab-seven"))
    for stored in (database.read_bytes(), gzip.decompress(exported(database).read_bytes())):
        assert b"~/x.py <user>@<host>" in stored
        assert not any(name in stored for name in (b"anna", b"mkowalski", b"lab-seven"))

import gzip
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opmatrix.errors import InputError
from opmatrix.model import MetalfixResult, Outcome, ProbeInfo
from opmatrix.store.bundle.writer import write_bundle
from opmatrix.store.bundles import export_results, import_bundles, read_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.store.samples import (
    EMULATED,
    FAIL,
    FALLBACK,
    FIXTURES,
    M1,
    M4,
    PASS,
    PROVEN,
    SIMULATED,
    bundled,
    case,
    current,
    day,
    exported,
    record,
    setting,
    story,
)  # fmt: skip

BUNDLE = FIXTURES / "format-1.jsonl.gz"
PACKED = BUNDLE.read_bytes()
TEXT = gzip.decompress(PACKED)
# What it is when it is written again.
REWRITTEN = TEXT.replace(b'"version":1', b'"version":3').replace(b'"macos":"13"', b'"macos":"15"')
QUICK = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def edited(old, new):
    assert old in TEXT
    return gzip.compress(TEXT.replace(old, new, 1))


def test_a_round_trip_gives_the_same_bytes_and_keeps_hosts_apart(tmp_path):
    first = tmp_path / "first.sqlite"
    record(first, 1, PASS, 'ops/"é\\<b>')
    for number, host in enumerate([M4, M1, SIMULATED], 1):
        record(first, number, FAIL if host == M4 else PASS, where=setting(host=host))
    bundle, second = exported(first), tmp_path / "second.sqlite"
    assert import_bundles([bundle], second) > 0
    assert import_bundles([bundle, bundle], second) == 0
    assert exported(second).read_bytes() == bundle.read_bytes()
    assert bundle.read_bytes()[3:8] == bytes(5), "the gzip header holds neither a name nor a time"
    assert current(second) == current(first) == bundled(bundle)
    assert [one.setting.host for one in current(second) if one.outcome == FAIL] == [M4]


def test_every_field_of_an_outcome_survives_a_round_trip(tmp_path):
    by_kind = {type(None): "Abs", tuple: ("Abs", "Sin"), str: "text", bool: True, dict: {"launches": 3}}
    filled = {name: by_kind.get(type(default), 7) for name, default in vars(Outcome("")).items()}
    records = {"proof": PROVEN.proof, "metalfix": MetalfixResult("fail", "xla", ("cpu",), "no")}
    outcome = Outcome(**{**filled, **records, "status": "fail", "reason": "crash"})
    bundle = exported(record(tmp_path / "a.sqlite", 1, outcome, where=EMULATED))
    assert [one.outcome for one in bundled(bundle)] == [outcome]


def test_a_database_and_its_bundle_give_the_newest_api_names(tmp_path):
    odd = 'tf."],"apis":["é'
    with Database(tmp_path / "a.sqlite", now=day(1)) as database:
        for stack, probe, apis in [
            ("0.5.0", "ops/Abs", ("tf.old",)), ("0.5.0", "ops/Gone", ("tf.gone",)),
            ("1.2.0", "ops/Abs", ("tf.abs", odd)), ("1.2.0", 'ops/","apis":', ()),
        ]:  # fmt: skip
            database.record(setting(stack), ProbeInfo(probe, "h1", apis), {case(probe): PASS}, "lock")
    expected = {"ops/Abs": ["tf.abs", odd], "ops/Gone": ["tf.gone"], 'ops/","apis":': []}
    with open_results(tmp_path / "a.sqlite") as stored:
        assert stored.apis() == read_bundles([exported(tmp_path / "a.sqlite")]).apis() == expected


def test_a_database_and_its_bundle_find_the_same_probes_by_their_index(tmp_path):
    database, odd = tmp_path / "a.sqlite", 'layers/"é'
    named = replace(FAIL, message="Cannot assign a device for operation model/dense/ReadVariableOp_1: no")
    for stack, probe, outcome in [
        ("0.5.0", "ops/Abs", named), ("0.5.0", "ops/Sin", FALLBACK), ("0.5.0", odd, named),
        ("1.2.0", "ops/Cos", PASS), ("1.2.0", "ops/Tan", FAIL),
    ]:  # fmt: skip
        record(database, 1, outcome, probe, setting(stack))
    with open_results(database) as stored:
        for results in (stored, read_bundles([exported(database)])):
            assert results.probes_blaming("RngReadAndSkip") == {"ops/Abs", odd, "ops/Tan"}
            assert results.probes_blaming("RngReadAndSkip", ["0.5.0"]) == {"ops/Abs", odd}
            assert results.probes_blaming("Abs") == results.probes_blaming("RngRead") == set()
            assert results.probes_quoting("ReadVariableOp", "colocation", ["0.5.0"]) == {"ops/Abs", odd}
            assert results.probes_quoting("ReadVariableOp", "no-kernel") == set()
            assert results.probe_ids(mentioning="Abs") == {"ops/Sin", "ops/Cos"}
            assert results.probe_ids(["1.2.0"], mentioning="Abs") == {"ops/Cos"}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Bundles from separate databases of one kind of Mac, which disagree, some in the same second."""
    folder = tmp_path_factory.mktemp("nights")
    other_text = replace(FAIL, message="other words")
    runs = [[(1, PASS)], [(2, FAIL)], [(3, PASS)], [(4, FAIL)], [(4, other_text)], [(4, PASS)]]
    runs += [[(1, PASS), (5, PASS)], [(2, PASS), (3, FAIL), (6, FAIL)]]
    for index, run in enumerate(runs):
        for number, outcome in run:
            record(folder / f"{index}.sqlite", number, outcome, where=setting(packages={"n": str(index)}))
    return [exported(folder / f"{index}.sqlite") for index in range(len(runs))]


@settings(QUICK, max_examples=10)
@given(order=st.lists(st.integers(0, 7), min_size=3, max_size=8))
def test_import_is_independent_of_order_and_repeats(nights, order):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index in order:
            import_bundles([nights[index]], folder / "a.sqlite")
        write_bundle(folder / "b.gz", read_bundles([nights[index] for index in sorted(set(order))]))
        assert exported(folder / "a.sqlite").read_bytes() == (folder / "b.gz").read_bytes()


def test_a_late_bundle_takes_its_place_in_history(nights, tmp_path):
    for index in (0, 2, 1):
        import_bundles([nights[index]], tmp_path / "a.sqlite")
    assert [status for status, *_ in story(tmp_path / "a.sqlite")] == ["pass", "fail", "pass"]


UNSOUND = {
    "empty": (b"", "is empty"),
    "cut": (PACKED[:-20], "cut short"),
    "cut at a line": (gzip.compress(b"".join(TEXT.splitlines(True)[:-1])), "cut short"),
    "line lost": (edited(TEXT.splitlines(True)[-2], b""), "added or lost"),
    "bad checksum": (PACKED[:-8] + bytes(8), "damaged"),
    "two joined": (PACKED + PACKED, "after the last line"),
    "newer": (edited(b'"version":1', b'"version":4'), "format 4, newer"),
    "foreign": (gzip.compress(b'{"name": "x"}\n'), "not an opmatrix bundle"),
    "database": ((FIXTURES / "released/1cafb54/matrix.sqlite").read_bytes(), "not an opmatrix bundle"),
    "zip": (b"PK\x03\x04...", "unzip it"),
    "long line": (gzip.compress(b" " * (9 << 20), 1), "too large"),
    "deep": (edited(b'"h1"', b"[" * 100_000), "line 5"),
    "declared": (edited(b'"evidence":"simulated"', b'"evidence":"declared"'), "not measured, emulated"),
    "stand-in as a Mac": (edited(b'"evidence":"simulated"', b'"evidence":"measured"'), "cannot come from"),
    "Mac as a stand-in": (edited(b'"simulated","gpu":"stand-in"', b'"M1","gpu":"M1"'), "cannot come from"),
    "emulated as simulated": (edited(b'"gpu_ops"', b'"emulated_kernels"'), "of the emulator is labelled"),
    "status": (edited(b'"pass"', b'"great"'), "unknown status"),
    "time": (edited(b"2024-01-01", b"2024-13-01"), "line 5"),
    "future": (edited(b"2024-01-02", b"2999-01-02"), "in the future"),
    "control": (edited(b"ops/Abs", b"ops/\\u001b[2J"), "not printable"),
    "snippet": (edited(b"[0,1]", b"[0,7]"), "text is missing"),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_bundle_changes_nothing(tmp_path, name):
    content, cause = UNSOUND[name]
    (tmp_path / "bad.gz").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        import_bundles([BUNDLE, tmp_path / "bad.gz"], tmp_path / "a.sqlite")
    assert not (tmp_path / "a.sqlite").exists()


@pytest.mark.parametrize("limit", ["lines.MAX_FILE", "lines.MAX_UNPACKED", "checks.MAX_SNIPPETS"])
def test_limits_of_size(monkeypatch, limit):
    monkeypatch.setattr(f"opmatrix.store.bundle.{limit}", 20)
    with pytest.raises(InputError, match="MB"):
        bundled(BUNDLE)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n",
        TEXT.decode().encode("utf-16"),
        TEXT.replace(b"T01:00:00Z", b" 06:30:00+05:30"),
        gzip.compress(
            "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in TEXT.splitlines()).encode()
        ),
    ],
    ids=["unpacked", "windows", "utf-16", "offset", "reformatted"],
)
def test_ordinary_variants_give_the_same_results(tmp_path, content):
    (tmp_path / "variant").write_bytes(content)
    write_bundle(tmp_path / "again.gz", read_bundles([tmp_path / "variant"]))
    assert gzip.decompress((tmp_path / "again.gz").read_bytes()) == REWRITTEN


def test_import_scrubs(tmp_path):
    (tmp_path / "a.gz").write_bytes(edited(b"Cannot assign a device", b"in /Users/anna/a.py"))
    assert read_bundles([tmp_path / "a.gz"]).history()[0].outcome.message == "in ~/a.py"


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(QUICK, max_examples=200)
@given(
    data=st.data(), junk=st.sampled_from([None, True, -1, 1e400, "", "x", "\ud800", [], [[]], {}, {"a": []}])
)
def test_any_wrong_field_is_refused_or_harmless(tmp_path, data, junk):
    records = [json.loads(line) for line in TEXT.splitlines()]
    holder, key = data.draw(st.sampled_from(list(slots(records))))
    holder[key] = junk
    (tmp_path / "a").write_text("\n".join(map(json.dumps, records)))
    try:
        results = read_bundles([tmp_path / "a"])
    except InputError as error:
        assert "\n" not in str(error)
    else:
        write_bundle(tmp_path / "b.gz", results)
        assert read_bundles([tmp_path / "b.gz"]).history() == results.history()


def test_export_selects_stacks_and_evidence(tmp_path):
    database = record(tmp_path / "a.sqlite", 1, PASS)
    record(database, 1, PASS, where=setting("0.5.1"))
    record(database, 1, FAIL, where=setting(host=SIMULATED))
    (bundle,) = export_results(tmp_path / "a.gz", database, stacks=["1.2.0"], evidence="measured")
    assert [one.setting for one in bundled(bundle)] == [setting()]
    with pytest.raises(InputError, match=r"no results to export; stored: 0\.5\.1"):
        export_results(bundle, database, stacks=["1.0.0"])


def test_a_stacks_name_cannot_leave_the_folder(tmp_path):
    with Database(tmp_path / "a.sqlite") as database:
        database.record(setting("../../x"), ProbeInfo("ops/Abs", "h"), {case(): PASS})
    (bundle,) = export_results(tmp_path / "out", tmp_path / "a.sqlite", by_stack=True)
    assert bundle.parent == tmp_path / "out"
    assert bundled(tmp_path / "out") == current(tmp_path / "a.sqlite")


def test_the_commands(tmp_path):
    def opmatrix(*arguments):
        command = [sys.executable, "-m", "opmatrix", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert opmatrix("import", BUNDLE).returncode == 0
    assert opmatrix("export", "out.gz", "--db", "reports/matrix.sqlite", "--metal", "1.2.0").returncode == 0
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == REWRITTEN
    refused = opmatrix("import", "absent.gz")
    assert refused.returncode == 2
    assert refused.stderr == "opmatrix: cannot read absent.gz: No such file or directory\n"

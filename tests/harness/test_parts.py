"""The parts that need no TensorFlow."""

import datetime
import fcntl
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.errors import InputError
from opmatrix.harness.planning.selection import keyword_filter, rotating_sample
from opmatrix.harness.process import machine
from opmatrix.harness.process.evidence import Provenance, StackBroken, derive_evidence
from opmatrix.harness.process.limits import GB, MB, Limits, default_memory, default_workers, parse_size
from opmatrix.harness.process.plan import Delivery, Item, Plan
from opmatrix.harness.process.supervised import Supervised
from opmatrix.harness.progress import TimeLeft
from opmatrix.harness.pytest_adapter.scheduler import StackScheduling
from opmatrix.harness.run import RunOptions, run
from opmatrix.model import Case, KernelTrace, Outcome
from opmatrix.paths import shipped_probes
from opmatrix.wheels.tables import plugin_binary_hashes
from tests.harness.running import alive, wait_for

APPLES = min(plugin_binary_hashes("1.2.0"))


def hello(system, *hashes, gpus=("METAL",), **variables):
    plugins = [{"path": "plugin", "sha256": each} for each in hashes]
    return {"system": system, "gpus": gpus, "plugins": plugins, "variables": variables}


def items(**counts):
    return [
        Item(stack, f"ops/{n}", "", 0, "", None, []) for stack, count in counts.items() for n in range(count)
    ]


def test_evidence_follows_what_was_loaded():
    assert derive_evidence(hello("darwin", APPLES), "1.2.0", None) == Provenance("measured")
    assert derive_evidence(hello("linux", "ours"), "1.2.0", "ours") == Provenance("simulated")
    faulty = hello("linux", "ours", OPMATRIX_STANDIN_FAULTS="noise")
    assert derive_evidence(faulty, "1.2.0", "ours") == Provenance("simulated", "noise")


@pytest.mark.parametrize(
    "loaded",
    [
        hello("linux", APPLES),
        hello("darwin", min(plugin_binary_hashes("0.5.0"))),
        hello("darwin", APPLES, "another"),
        hello("darwin", APPLES, gpus=()),
        hello("linux"),
    ],
)
def test_anything_else_is_no_evidence(loaded):
    with pytest.raises(StackBroken):
        derive_evidence(loaded, "1.2.0", "ours")


@pytest.mark.parametrize("reason", ["crash", "timeout", "memory", "wrong-result", "rejected", "exception"])
def test_a_simulation_blames_the_stand_in_for_what_it_cannot_show(reason):
    failure = Outcome("fail", reason, "Conv2D", message="[stand-in] no" if reason == "exception" else "")
    assert Provenance("simulated").admissible(failure) == Outcome(
        "error", "stand-in", message=failure.message
    )
    assert (
        Provenance("measured").admissible(failure)
        == Provenance("simulated", "noise").admissible(failure)
        == failure
    )


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("raise SystemExit(4)", "exit"),
        ("import os; os.kill(os.getpid(), 9)", "host"),
        (
            "import subprocess, sys; subprocess.run([sys.executable, '-c', "
            "'import time; x = b\"x\" * (200 << 20); time.sleep(600)'])",
            "memory",
        ),
    ],
)
def test_how_a_process_ends(code, kind):
    with Supervised(100 * MB) as process:
        process.start([sys.executable, "-c", code], os.environ)
        assert process.watch(300).kind == kind
    assert not process.scratch.exists()


def test_a_host_short_of_memory_is_not_the_processs_fault(monkeypatch):
    monkeypatch.setattr("opmatrix.harness.process.supervised.HOST_MEMORY_RESERVE", 2**62)
    with Supervised(GB) as process:
        process.start(["sleep", "600"], os.environ)
        assert process.watch(300).kind == "host"


def test_a_killed_supervisor_takes_its_deaf_process_along(tmp_path):
    supervisor = (
        "import os, sys, time; from opmatrix.harness.process.supervised import Supervised\n"
        "process = Supervised(2**30)\n"
        "process.start(['sh', '-c', 'trap \"\" TERM HUP; echo $$; exec sleep 600'], os.environ)\n"
        "while not process.tail(): time.sleep(0.05)\n"
        "print(process.tail(), process.scratch, flush=True); os.kill(os.getpid(), 9)"
    )
    with Supervised(GB) as outer:
        outer.start([sys.executable, "-c", supervisor], os.environ)
        outer.watch(300)
        pid, scratch = outer.tail().split()
        wait_for(lambda: not alive(int(pid)) and not Path(scratch).exists())


def test_an_8_gb_mac_has_one_worker_and_half_its_memory(monkeypatch):
    monkeypatch.setattr("opmatrix.harness.process.limits.total_memory", lambda: 8 * GB)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert (default_workers(), default_memory()) == (1, 4 * GB)


def test_a_mac_is_kept_awake_for_as_long_as_the_run(tmp_path, monkeypatch):
    said = tmp_path / "said"
    (tmp_path / "caffeinate").write_text(f'#!/bin/sh\necho $$ "$@" > "{said}"\nexec sleep 600\n')
    (tmp_path / "caffeinate").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="darwin"))
    with machine.kept_awake():
        wait_for(lambda: said.exists() and said.read_text())
        pid, *arguments = said.read_text().split()
        assert (alive(int(pid)), arguments) == (True, ["-i", "-s", "-w", str(os.getpid())])
    assert not alive(int(pid))


def test_only_timings_need_the_gpu_to_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "GPU_LOCK", tmp_path / "lock")
    with machine.gpu_claimed(alone=False), machine.gpu_claimed(alone=False):
        pass
    with machine.gpu_claimed(alone=True), (tmp_path / "lock").open() as other, pytest.raises(BlockingIOError):
        fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)


@pytest.mark.parametrize(("text", "size"), [("4G", 4 * GB), (" 1.5 gb ", 3 * GB // 2), ("800MiB", 800 * MB)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "4", "-1G", "0G", "lots", "9" * 400 + "G"])
def test_what_is_no_size(text):
    with pytest.raises(InputError):
        parse_size(text)


@pytest.mark.parametrize(
    "options",
    [
        {"isolate": "all"},
        {"workers": -1},
        {"workers": 2, "gateways": ["popen"]},
        {"sample": 0},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"catalogue": False},
        {"requirements": ["scipy"]},
        {"requirements": ["scipy"], "probes": [Path(__file__).parent], "gateways": ["ssh=mini"]},
        {"requirement_files": [Path("missing.txt")], "probes": [Path(__file__).parent]},
        {"probes": [Path(__file__)]},
        {"baseline": Path(__file__)},
        {"junit": Path(__file__).parent},
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, tmp_path):
    with pytest.raises(InputError):
        run(RunOptions(db=tmp_path / "db", **options))
    assert not (tmp_path / "db").exists()


def test_keywords_have_pytests_grammar():
    matches = keyword_filter("ops/ and segment and not Unsorted")
    probes = ["ops/SegmentSum", "ops/UnsortedSegmentSum", "workloads/segmentation"]
    assert list(filter(matches, probes)) == ["ops/SegmentSum"]
    with pytest.raises(InputError, match="not an expression"):
        keyword_filter("a and (")


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.integers(1, 40), st.integers(1, 50), st.dates(max_value=datetime.date(9000, 1, 1)))
def test_successive_samples_go_through_every_probe(count, size, day):
    everything = items(a=count)
    days = [day + datetime.timedelta(n) for n in range(-(-count // size))]
    samples = [{item.probe for item in rotating_sample(everything, size, each)} for each in days]
    assert {len(sample) for sample in samples} == {min(size, count)}
    assert len(set().union(*samples)) == count


def test_plans_and_deliveries_survive_the_journey(tmp_path):
    plan = Plan(items(a=2), [shipped_probes(), tmp_path], Limits(1.0, GB), "each", "noise", ["mini"])
    assert Plan.loads(plan.dumps()) == plan
    assert str(shipped_probes()) not in plan.dumps()
    delivery = Delivery({Case("a", "b", "c", "d"): Outcome("pass", gpu_ops=("Abs",), message="\udc80é")})
    assert Delivery.loads(delivery.dumps()) == delivery


class Node:
    def __init__(self, scheduler, plan):
        self.queue, self.ran, self.shutting_down = [], [], False
        self.send_runtest_some = self.queue.extend
        scheduler.add_node(self)
        scheduler.add_node_collection(self, [item.nodeid for item in plan])

    def shutdown(self):
        self.shutting_down = True


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(1, 4), st.randoms())
def test_every_item_runs_once_and_no_node_returns_to_a_stack(sizes, workers, random):
    plan = items(**{f"s{index}": size for index, size in enumerate(sizes)})
    scheduler = StackScheduling(plan, workers)
    nodes = [Node(scheduler, plan) for _ in range(workers)]
    scheduler.schedule()
    # As in xdist, a node starts an item once it knows the next, or that there is none.
    while ready := [node for node in nodes if len(node.queue) > (0 if node.shutting_down else 1)]:
        node = random.choice(ready)
        node.ran.append(node.queue.pop(0))
        scheduler.mark_test_complete(node, node.ran[-1])
    assert sorted(index for node in nodes for index in node.ran) == list(range(len(plan)))
    for node in nodes:
        stacks = [plan[index].stack for index in node.ran]
        assert stacks == sorted(stacks, key=stacks.index)


def test_an_item_that_outlives_two_nodes_is_given_up():
    plan = items(a=3)
    scheduler = StackScheduling(plan, 1)
    lost = []
    for _ in range(3):
        node = Node(scheduler, plan)
        scheduler.schedule()
        lost.append(scheduler.remove_node(node))
    assert lost == [None, "a::ops/0", None]
    assert node.queue == [1, 2]


def test_emulated_evidence_needs_apples_own_binary_in_the_emulator():
    emulated = {**hello("linux", "ours"), "emulator": {"plugin_sha256": APPLES}}
    assert derive_evidence(emulated, "1.2.0", "ours") == Provenance("emulated")
    with pytest.raises(StackBroken, match="not Apple's"):
        derive_evidence(emulated, "0.5.0", "ours")


def test_an_emulated_failure_without_proof_is_not_held_against_apple():
    unproven = Outcome("fail", "wrong-result", "Relu")
    proven = replace(unproven, proof=(KernelTrace("Relu"),))
    assert Provenance("emulated").admissible(unproven) == Outcome("error", "emulator")
    assert Provenance("emulated").admissible(proven) == proven


@pytest.mark.parametrize("slowness", [0.3, 1, 5])
def test_the_time_left_is_right_within_a_factor_of_two_on_any_machine(slowness):
    """Against the usual times, the machine is off by `slowness`, and the second half by 1.8 more."""
    work = 1 / slowness
    durations = [0.5] * 600 + [0.9] * 600
    left, now = TimeLeft(work * len(durations), workers=2, now=0), 0
    ratios = []
    for duration in durations:
        now += duration
        left.advance(work, now)
        if 60 < now < sum(durations) - 1:
            ratios.append(left.seconds / (sum(durations) - now))
    assert min(ratios) > 0.5 and max(ratios) < 2


def test_a_few_slow_probes_in_a_long_run_do_not_ruin_the_estimate():
    left = TimeLeft(1200, workers=1, now=0)
    for now in (*range(1, 541), *range(560, 700, 20)):
        left.advance(1, now)
    assert 650 < left.seconds < 1300


def test_one_hang_does_not_ruin_the_estimate():
    left = TimeLeft(1000, workers=1, now=0)
    for now in (*range(1, 200), 500):
        left.advance(1, now)
    assert 800 < left.seconds < 1600

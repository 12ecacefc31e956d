"""`python -m metalfix --selftest` runs each known fault's program here, without and with its mend."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from opmatrix.faults.known import FAULTS
from opmatrix.faults.record import Fault
from opmatrix.fix.source.journal import _PASS_SWITCH, _installed_version, _release

_SECONDS_FOR_A_PROGRAM = 180
# More would only compete for the GPU and for memory.
_MOST_AT_ONCE = 6
# Starting TensorFlow takes far longer than a program, so this many mended ones share a process.
_MENDED_TOGETHER = 16
_RIGHT = "metalfix: right"
_RUN_EACH = f"""
import contextlib, sys
for number, source in enumerate(sys.argv[1:]):
    with contextlib.suppress(Exception):
        exec(source, dict(__name__="__main__"))
        print("\\n{_RIGHT}", number)
"""
# Collecting garbage among TensorFlow's own objects takes a third of so short a process.
_NO_COLLECTIONS = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"
_DESCRIBE_DEVICES = """
import tensorflow as tf
names = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
print(tf.__version__, any(name.get("device_name") == "METAL" for name in names))
"""


def _python(*arguments: str, is_mended: bool = False) -> subprocess.CompletedProcess[str]:
    ours = (_PASS_SWITCH, "METALFIX_SKIP", "METALFIX_ONLY")
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    return subprocess.run(
        [sys.executable, *arguments],
        env={**variables, "METALFIX": "on" if is_mended else "off"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS_FOR_A_PROGRAM,
    )


def _what_happens(file: str, fault: Fault, is_mended: bool) -> str:
    try:
        done = _python(file, "-c", _NO_COLLECTIONS + fault.source, is_mended=is_mended)
    except subprocess.TimeoutExpired:
        return "hangs"
    if done.returncode <= 0:
        return "aborts" if done.returncode else "right"
    return "wrong values" if "\nAssertionError" in done.stderr else "error"


def _what_happens_mended(file: str, faults: list[Fault]) -> list[str]:
    """A program that is not right beside the others runs again by itself, and that run counts."""
    lines = []
    with contextlib.suppress(subprocess.TimeoutExpired):
        done = _python(file, "-c", _RUN_EACH, *(fault.source for fault in faults), is_mended=True)
        lines = [] if done.returncode else done.stdout.splitlines()
    return [
        "right" if f"{_RIGHT} {number}" in lines else _what_happens(file, fault, is_mended=True)
        for number, fault in enumerate(faults)
    ]


def _expected(fault: Fault) -> str:
    if _release in fault.releases:
        failure = {"wrong-result": "wrong values", "crash": "aborts", "rejected": "error"}.get(fault.reason)
        return failure if failure and fault.certain else "may fail"
    return "right" if _release in fault.unaffected else "not known"


def _this_computer() -> str:
    if sys.platform == "darwin":
        chip = subprocess.run(["sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True)
        return f"{chip.stdout.strip()}, macOS {platform.mac_ver()[0]}"
    else:
        return "This is not a Mac: the GPU is simulated or emulated"


def _selftest(file: str, version: str, words: list[str]) -> int:
    """`words` choose faults by parts of their ids. Returns the exit status."""
    faults = [fault for fault in FAULTS if not words or any(word in fault.id for word in words)]
    if not faults:
        print(f"metalfix: no fault has {' or '.join(words)} in its id", file=sys.stderr)
        return 2
    tensorflow, _, has_gpu = (_python("-c", _DESCRIBE_DEVICES).stdout.splitlines() or [""])[-1].partition(" ")
    if has_gpu != "True":
        print("metalfix: this Python has no TensorFlow with a Metal GPU to test", file=sys.stderr)
        return 3
    print(
        f"metalfix {version}, tensorflow-metal {_release}, TensorFlow {tensorflow}, "
        f"Keras {_installed_version('keras')}, Python {platform.python_version()}\n{_this_computer()}\n"
    )
    row = f"| {{:{max(len(fault.id) for fault in faults)}}} | {{:12}} | {{:16}} | {{:13}} |".format
    print(row("fault", "expected", "without metalfix", "with metalfix"), row(*["---"] * 4), sep="\n")
    left = 0
    groups = [faults[start : start + _MENDED_TOGETHER] for start in range(0, len(faults), _MENDED_TOGETHER)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as pool:
        runs = [
            (
                pool.submit(_what_happens_mended, file, group),
                [pool.submit(_what_happens, file, fault, is_mended=False) for fault in group],
            )
            for group in groups
        ]
        try:
            for group, (mended, plain) in zip(groups, runs):
                for fault, unmended, outcome in zip(group, plain, mended.result()):
                    print(row(fault.id, _expected(fault), unmended.result(), outcome), flush=True)
                    left += outcome != "right"
        finally:
            for mended, plain in runs:
                mended.cancel()
                for run in plain:
                    run.cancel()
    print(f"\nWith metalfix, {len(faults) - left} of {len(faults)} programs give the right result.")
    print("The column `expected` is what emulation of this release found without metalfix.")
    return 1 if left else 0

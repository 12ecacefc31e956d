"""The switches, and the record of what was mended."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Each kind of mend, with the line that is logged for it.
KINDS = {
    "variable-op": "{op} has no GPU kernel, so its update of the variable is computed another way",
    "variable-dtype": "{op} has no GPU kernel for {dtype}, so it runs on the CPU",
    "colocation": "{op} is tied to the GPU but has no kernel there for its dtype, so it runs on the CPU",
    "xla": "Metal has no XLA compiler, so {subject} runs without it",
    "rewrite": "{op} has no GPU kernel for {dtype}, so TensorFlow is kept from putting one in {subject}",
    "in-place": "{op} has no GPU kernel for {dtype}, so tf.parallel_stack is computed by tf.concat",
    "fusion": "Metal's graph pass can give wrong values or abort, so it is switched off",
    "wrong-value": "Metal's {op} can give wrong values here, so it is guarded or computed another way",
    "refused-input": "Metal's {op} refuses some inputs, so its result is computed another way",
    "float16": "{op} has no kernel for {dtype}, so it runs in float32",
    "recurrent": "{op} has no kernel for {dtype}, so it is computed step by step",
    # This only chooses a device for new variables, which is not worth a line.
    "variable-home": "",
}
# The kinds without which a program still runs to its end.
_SILENT_KINDS = {"fusion", "wrong-value", "variable-home"}
_PASS_SWITCH = "TURN_OFF_REMAPPER"


class CannotMend(RuntimeError):
    """The program could get wrong values, and metalfix has no way to prevent that."""


class Mend(NamedTuple):
    """One thing that was mended."""

    kind: str
    # How the program fails without the mend: colocation, no-kernel, xla, rejected, crash or wrong-result.
    failure: str
    # The op at fault. It is empty for a function that asks for XLA.
    op: str = ""
    dtype: str = ""
    # TensorFlow's names of the traced function and of the node in it. Both are empty for an eager op.
    function: str = ""
    node: str = ""
    # True if the program might also have run correctly without the mend.
    precaution: bool = False
    # The id of the known fault, if the mend is for one.
    fault: str = ""
    # The bytes of variables that each use copies between the devices, as far as their sizes are known.
    copied: int = 0


# Each is called with a Mend whenever one is applied, in the thread that runs the op or the function.
listeners: list[Callable[[Mend], None]] = []

# TensorFlow calls the traces of `step` __inference_step_12, __inference___backward_step_12_34 and so on.
_NAME_DECORATIONS = re.compile(r"^(__(inference|forward|backward)_)+|(_\d+)+$")
_log = logging.getLogger("metalfix")
_clock = itertools.count()
_last_applied: dict[Mend, int] = {}
_said: set[str] = set()
_suspensions: list[object] = []
# Once metalfix has taken charge of the pass's switch, this holds the value that the switch had.
_users_switch: list[str | None] = []


def moment() -> int:
    """The present, to pass to `mended` later."""
    return next(_clock)


def mended(since: int = -1) -> list[Mend]:
    """The mends that were applied so far, or since a `moment()`."""
    return [mend for mend, when in _last_applied.copy().items() if when > since]


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Nothing is mended inside this block, in any thread."""
    _suspensions.append(None)
    _set_pass_switch()
    try:
        yield
    finally:
        _suspensions.pop()
        _set_pass_switch()


def _switch_pass_off() -> None:
    """The plugin reads its switch for each graph.

    TensorFlow's option `use_plugin_optimizers` will not do, since it brings back TensorFlow's own fusions.
    """
    _users_switch[:] = _users_switch or [os.environ.get(_PASS_SWITCH)]
    _set_pass_switch()


def _set_pass_switch() -> None:
    for original in _users_switch:
        value = original if _suspensions else "1"
        if value is None:
            os.environ.pop(_PASS_SWITCH, None)
        else:
            os.environ[_PASS_SWITCH] = value


def _say_once(line: str) -> None:
    if line not in _said:
        _said.add(line)
        _log.warning("metalfix: %s", line)


def _record(mend: Mend) -> None:
    is_new = mend not in _last_applied
    _last_applied[mend] = moment()
    if is_new and KINDS[mend.kind]:
        name = _NAME_DECORATIONS.sub("", mend.function)
        _say_once(KINDS[mend.kind].format(op=mend.op, dtype=mend.dtype, subject=name or mend.op))
    for listener in listeners:
        listener(mend)


def _kinds_switched_on() -> frozenset[str]:
    if os.environ.get("METALFIX", "").strip().lower() in ("off", "0", "false", "no"):
        return frozenset()
    skipped = set(os.environ.get("METALFIX_SKIP", "").lower().replace(",", " ").split())
    if unknown := sorted(skipped - set(KINDS)):
        raise ValueError(f"METALFIX_SKIP names {', '.join(unknown)}, but the kinds are {', '.join(KINDS)}")
    return frozenset(KINDS) - skipped - (_SILENT_KINDS if _only_stops else set())


def _installed_version(package: str) -> str | None:
    # This takes a while to import, and most machines that have no plugin never need it.
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _plugin_release() -> str | None:
    """Where it is not known, every fault is mended. A simulated GPU has no package, and sets the variable."""
    named = os.environ.get("METALFIX_RELEASE")
    return named or (_installed_version("tensorflow-metal") if sys.platform == "darwin" else None)


# `opmatrix check` sets this, to mend only what would surely end the program.
_only_stops = os.environ.get("METALFIX_ONLY") == "stops"
_switched_on = _kinds_switched_on()
_release = _plugin_release()

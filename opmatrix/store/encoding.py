"""Outcomes, probes and settings as the JSON that databases and bundles hold."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from opmatrix.model import (
    EMULATED_CHIP,
    STAND_IN_CHIP,
    STAND_IN_MACOS,
    Case,
    Evidence,
    Host,
    KernelTrace,
    Outcome,
    ProbeInfo,
    Setting,
    Workaround,
)
from opmatrix.store.scrub import scrub, scrub_paths

MAX_MESSAGE = 50_000
_NAMES_A_DTYPE = re.compile(r"(?:^|-)(?:b?float|u?int|complex)\d+(?:-|$)")

Json = dict[str, Any]
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def encode_outcomes(outcomes: Iterable[tuple[Case, Outcome]], evidence: str) -> list[Json]:
    """Each distinct outcome once, with its "cases" as [variant, dtype, mode]. Empty fields are left out."""
    groups: dict[str, Json] = {}
    group_of: dict[int, Json] = {}
    for case, outcome in sorted(outcomes, key=lambda pair: pair[0]):
        if id(outcome) not in group_of:
            fields = _encode_outcome(outcome, evidence)
            group_of[id(outcome)] = groups.setdefault(canonical(fields), {**fields, "cases": []})
        group_of[id(outcome)]["cases"].append(list(case[1:]))
    return list(groups.values())


def encode_about(info: ProbeInfo) -> Json:
    scrubbed = scrub if info.is_own else scrub_paths
    workarounds = [_encode_workaround(replace(one, advice=scrubbed(one.advice))) for one in info.workarounds]
    excuse = info.excuse and scrubbed(info.excuse)
    names = {"apis": list(info.apis), "ordinary_apis": list(info.ordinary_apis)}
    others = {"is_own": info.is_own, "agreeing_calls": dict(info.agreeing_calls), "excuse": excuse}
    # Even if it is empty, "tests" tells a sheet of format 3 from an older one.
    return {**_filled({**names, **others, "workarounds": workarounds}), "tests": dict(info.tests)}


def decode_workaround(entry: Json) -> Workaround:
    """Without `changes_dtype`, a name such as "workaround-float32" says it."""
    changes_dtype = entry.get("changes_dtype", bool(_NAMES_A_DTYPE.search(entry["variant"])))
    return Workaround(entry["variant"], entry["advice"], tuple(entry["mends"]), changes_dtype)


def _encode_workaround(workaround: Workaround) -> Json:
    entry: Json = {
        "variant": workaround.variant,
        "advice": workaround.advice,
        "mends": list(workaround.mends),
    }
    if decode_workaround(entry).changes_dtype != workaround.changes_dtype:
        entry["changes_dtype"] = workaround.changes_dtype
    return entry


def _encode_outcome(outcome: Outcome, evidence: str) -> Json:
    message = scrub(outcome.message)
    if len(message) > MAX_MESSAGE:
        kept = MAX_MESSAGE // 2 - 10
        message = f"{message[:kept]}\n[...]\n{message[-kept:]}"
    metrics = {
        name: value
        for name, value in outcome.metrics.items()
        # A simulation's timings say nothing about a Mac, and JSON has no NaN or infinity.
        if (evidence == Evidence.MEASURED or not name.endswith("_ms")) and abs(value) < float("inf")
    }
    lists = {name: list(value) for name, value in vars(outcome).items() if type(value) is tuple}
    lists["proof"] = [_encode_trace(trace) for trace in outcome.proof]
    fixed = outcome.metalfix and _filled(
        {
            **vars(outcome.metalfix),
            "mends": list(outcome.metalfix.mends),
            "message": scrub(outcome.metalfix.message),
        }
    )
    return _filled({**vars(outcome), **lists, "message": message, "metrics": metrics, "metalfix": fixed})


def _encode_trace(trace: KernelTrace) -> Json:
    return {
        "kernel": trace.kernel,
        "node": scrub(trace.node),
        "attributes": {name: scrub_paths(text) for name, text in trace.attributes.items()},
        "inputs": list(map(scrub_paths, trace.inputs)),
        "operations": list(map(scrub_paths, trace.operations)),
    }


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def encode_setting(setting: Setting) -> Json:
    return {**vars(setting), "host": vars(setting.host), "packages": dict(setting.packages)}


def decode_setting(fields: Json) -> Setting:
    """Fields that this version does not know are ignored."""
    host = Host(*(fields["host"][name] for name in ("chip", "gpu", "macos", "arch")))
    stack, metal, tensorflow, keras = (fields[name] for name in ("stack", "metal", "tensorflow", "keras"))
    return Setting(stack, metal, tensorflow, keras, Evidence(fields["evidence"]), host, fields["packages"])


def stored_setting(setting: Setting) -> Setting:
    """`setting` as it is stored: scrubbed, and with its host under today's label."""
    host = Host(**{name: scrub_paths(value) for name, value in vars(setting.host).items()})
    packages = {name: scrub_paths(version) for name, version in setting.packages.items()}
    if host.chip == STAND_IN_CHIP:
        # Formats 1 and 2 gave the emulator this chip too, and named the oldest macOS with the same kernels.
        chip = EMULATED_CHIP if setting.evidence == Evidence.EMULATED else host.chip
        host = replace(host, chip=chip, macos=STAND_IN_MACOS if host.macos == "13" else host.macos)
    return replace(setting, host=host, packages=packages)

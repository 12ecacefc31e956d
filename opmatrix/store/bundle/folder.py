"""Keep history in a folder under git: one bundle a stack, rewritten only when it has news."""

from __future__ import annotations

import json
import re
from functools import partial
from pathlib import Path
from statistics import mode
from urllib.parse import quote, unquote

from opmatrix.files import replacing, taking_turns
from opmatrix.model import Reason
from opmatrix.store.bundle.reader import (
    SUFFIX,
    VERIFIED,
    bundles_in,
    history_name,
    read_bundle,
    read_verified,
    sha256_of,
    unpacked,
    verified_for,
)
from opmatrix.store.bundle.writer import believable, write_bundle
from opmatrix.store.encoding import Json, encode_setting
from opmatrix.store.results import Results
from opmatrix.store.sheet import DatedSetting, Scripts, Sheet
from opmatrix.store.sqlite.copies import temporary_database
from opmatrix.store.timeline import latest, spans

# The text of these outcomes is the same from run to run, but for numbers, paths and the order of lists.
_STEADY_REASONS = (
    None, Reason.NO_KERNEL, Reason.HOST_KERNEL, Reason.INPUT_PIPELINE, Reason.ABSENT,
    Reason.UNSUPPORTED_ON_CPU, Reason.XLA,
)  # fmt: skip
_VOLATILE = re.compile(r"\S*[\d/]\S*")


def update_folder(folder: Path, results: Results) -> list[Path]:
    """Merge `results` into `folder`. Returns the bundles that were rewritten."""
    rewritten = []
    with taking_turns(folder):
        verified = read_verified(folder)
        for stack in dict.fromkeys(setting.stack for setting in results.settings()):
            path = bundle_of(folder, stack)
            before = history_of(folder, stack)
            after = before.merged_with(results.only(stacks=[stack]))
            if not verified_for(path, verified) or _substance(before) != _substance(after):
                write_bundle(path, after)
                rewritten.append(path)
            sightings = [_last_seen(after, dated) for dated in after.dated_settings()]
            verified[path.name] = {"sha256": sha256_of(path), "settings": sightings}
            with replacing(folder / VERIFIED) as file:
                file.write(f"{json.dumps(verified, indent=1, sort_keys=True)}\n".encode())
    return rewritten


def history_of(folder: Path, stack: str) -> Results:
    """What the folder holds of one stack."""
    path = bundle_of(folder, stack)
    if not path.exists():
        return Results()
    return Results([temporary_database(read_bundle(path, read_verified(folder), partial(unpacked, path)))])


def stacks_in(folder: Path) -> list[str]:
    return [unquote(path.name.removesuffix(SUFFIX)) for path in bundles_in(folder)]


def bundle_of(folder: Path, stack: str) -> Path:
    name = re.sub(r"^\.", "%2E", quote(stack, safe=""))
    return folder / f"{name}{SUFFIX}"


def _substance(results: Results) -> list[object]:
    """All that is worth a rewrite: not timings, nor the noise in messages, nor a later last sighting."""
    substance: list[object] = []
    for setting in results.settings():
        substance.append(encode_setting(setting))
        for sheets in results.histories(setting):
            *ended, (sheet, since, _) = spans(sheets)
            past = [(span.sheet.state, span.first, span.last) for span in ended]
            substance.append((history_name(sheet), past, sheet.state, since, _details(sheet)))
    return substance


def _details(sheet: Sheet) -> object:
    details = {}
    for outcome in json.loads(sheet.outcomes):
        steady = outcome.get("reason") in _STEADY_REASONS
        words = set(re.findall(r"\w+", _VOLATILE.sub("", outcome.get("message", "")))) if steady else None
        names = [set(outcome.get(key, ())) for key in ("gpu_ops", "metrics", "emulated_kernels")]
        operations = [(trace["kernel"], trace["operations"]) for trace in outcome.get("proof", ())]
        found = (words, names, operations, outcome.get("metalfix", {}).get("mends"))
        details.update({tuple(case): found for case in outcome["cases"]})
    return details, sheet.about, Scripts(sheet.scripts)


def _last_seen(results: Results, dated: DatedSetting) -> Json:
    """The commonest time, and every other one. A time that was lost would let an older result win."""
    times = {history_name(sheets[0]): latest(sheets).seen[-1] for sheets in results.histories(dated.setting)}
    usual = mode(times.values()) if times else ""
    return {
        "seen": usual,
        "earlier": {probe: time for probe, time in times.items() if time < usual},
        "later": {probe: time for probe, time in times.items() if time > usual},
        "versions": believable(dated.seen),
    }

"""What a program uses, from typed names or from the JSON of a `check`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from opmatrix.answers.query.names import resolve_each
from opmatrix.errors import InputError
from opmatrix.store.results import Results
from opmatrix.text import decode

MAX_BYTES = 50 << 20
_FAMILIES = {"layers": ("layers", "augmentation"), "optimizers": ("optimizers",), "ops": ("ops",)}


class Uses(NamedTuple):
    # Each probe with the words that were typed for it, some of which may name its variants.
    probes: dict[str, set[str]]
    # What a check saw and no probe covers, such as the program's own layers.
    unknown: list[str]


def read_uses(names: Iterable[str], results: Results) -> Uses:
    uses = Uses({}, [])
    for name in names:
        if name.lower().endswith(".json"):
            _add_checked(Path(name), results, uses)
        else:
            words = re.findall(r"[a-z0-9-]+", name.lower())
            # A name such as Conv2D also means an op, and the first probe is the one that people mean.
            for meaning in resolve_each(name, results).values():
                uses.probes.setdefault(meaning.usual[0], set()).update(words)
    if not uses.probes:
        raise InputError("name a layer, optimizer or op that has results, as in `recommend LSTM Adam`")
    return uses


def _add_checked(file: Path, results: Results, uses: Uses) -> None:
    used, probes = list(_used_in(file)), results.probe_ids()
    for kind, families in _FAMILIES.items():
        # Which ops a layer runs, and how, depends on the stack, and the layer's own results cover that.
        of_layers = results.current_undated(uses.probes) if kind == "ops" and uses.probes else []
        covered = {op for one in of_layers for op in (*one.outcome.gpu_ops, *one.outcome.cpu_ops)}
        for name in (name for its_kind, name in used if its_kind == kind and name not in covered):
            if known := [probe for family in families if (probe := f"{family}/{name}") in probes]:
                uses.probes.setdefault(known[0], set())
            elif name not in uses.unknown:
                uses.unknown.append(name)


def _used_in(file: Path) -> Iterator[tuple[str, str]]:
    if not file.is_file():
        raise InputError(f"{file} is not a file")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is too large: the JSON of a check is at most {MAX_BYTES >> 20} MB")
    try:
        document = json.loads(decode(file.read_bytes()))
        for report in document if isinstance(document, list) else [document]:
            yield from ((kind, str(name)) for kind in _FAMILIES for name in report["used"][kind])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}") from error
    except (KeyError, TypeError) as error:
        raise InputError(f"{file} does not list what a program used, as `check --json` does") from error

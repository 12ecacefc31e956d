"""From what a user types to the probes that they mean. names.js does the same for the site's search."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opmatrix.analysis.usage import probe_order
from opmatrix.analysis.wording import listing
from opmatrix.errors import InputError
from opmatrix.store.results import Results

SCRIPT = Path(__file__).with_name("names.js")
LONGEST_NAME = 1000
_MOST_SUGGESTIONS = 5
# For the module that a name starts with, the beginnings of the probe ids that it can mean.
_SCOPES = {
    "layers": ["layers/", "augmentation/"],
    "optimizers": ["optimizers/"],
    "losses": ["losses/"],
    "metrics": ["metrics/"],
    "applications": ["models/"],
    "activations": ["functions/keras.activations."],
    "ops": ["functions/keras.ops."],
    "rawops": ["ops/"],
}
_TENSORFLOW = re.compile(r"^(?:tensorflow|tf)\.(?:compat\.v[12]\.|python\.)?")
_KERAS = re.compile(r"^keras\.(?:src\.|api\.)?")
# Words that people use for a probe which does not have them in its names.
_ALIASES = {
    "amsgrad": "optimizers/Adam",
    **dict.fromkeys(("tfp", "tensorflowprobability"), "tfp.vi.fit_surrogate_posterior"),
}
_NODE = re.compile(r"(?:\{\{\w*node |\[Op:)([\w./-]+)")
_SEPARATORS = str.maketrans("", "", "_- ")


class Named(NamedTuple):
    probe: str
    # The API names whose ordinary call runs this probe's work, and the others that can lead to it.
    ordinary: Sequence[str]
    rare: Sequence[str]


class Meaning(NamedTuple):
    """The probes that a name means, and those that only an unusual call of it runs."""

    usual: list[str]
    rare: list[str]


def resolve(typed: str, store: Results, more_probes: Collection[str] = ()) -> Meaning:
    """All that one or more names, or a line of code, mean."""
    found = resolve_each(typed, store, more_probes).values()
    usual = list(dict.fromkeys(probe for one in found for probe in one.usual))
    return Meaning(usual, list({probe: None for one in found for probe in one.rare if probe not in usual}))


def resolve_each(typed: str, store: Results, more_probes: Collection[str] = ()) -> dict[str, Meaning]:
    """Each name in the text with its meaning. Raises InputError for a name that means nothing."""
    if len(typed) > LONGEST_NAME or "\n" in typed.strip():
        raise InputError("that is not a name; give an error's text to `opmatrix explain -`")
    probes = store.probe_ids().union(more_probes)
    named = cache(lambda: _named(probes, store.apis(), store.apis(ordinary=True)))

    def meaning(name: str) -> Meaning:
        # Most names are a probe's own, and need no list of API names.
        return Meaning(found, []) if (found := _by_own_name(name, probes)) else meaning_of(name, named())

    found, unknown = meanings_in(typed, meaning)
    if unknown is None:
        return found
    if not probes:
        raise InputError(f"there are no results in which to look for {unknown!r}; `opmatrix run` makes some")
    close = suggestions(unknown, named())
    hint = f"; did you mean {listing(close, 'or')}?" if close else "; `opmatrix query` lists them all"
    raise InputError(f"no op, layer, optimizer or API is called {unknown!r}{hint}")


def meanings_in(typed: str, meaning: Callable[[str], Meaning]) -> tuple[dict[str, Meaning], str | None]:
    """The names that mean something, and the first that does not. A call among arguments may be unknown."""
    outer = typed
    while (shorter := re.sub(r"\([^()]*\)", " ", outer)) != outer:
        outer = shorter
    words = re.split(r"[\s,;+\[\]]+", re.sub(r"\w+\s*=", " ", outer.partition("(")[0]))
    names = _NODE.findall(typed)[:1] or [word for word in words if word not in ("", "and", "with")] or [typed]
    # "batch normalization" is one name.
    if len(names) > 1 and not re.search("[./]", outer) and meaning(" ".join(names)).usual:
        names = [" ".join(names)]
    found = {name: meaning(name) for name in (*names, *re.findall(r"([\w.]+)\(", typed))}
    unknown = next((name for name in names if not found[name].usual), None)
    return {name: one for name, one in found.items() if one.usual}, unknown


def name_index(
    probes: Collection[str], apis: Mapping[str, Sequence[str]], ordinary_apis: Mapping[str, Sequence[str]]
) -> dict[str, object]:
    """The first argument of the functions in names.js."""
    return {
        "scopes": _SCOPES,
        "aliases": _ALIASES,
        "suggestions": _MOST_SUGGESTIONS,
        "probes": _named(probes, apis, ordinary_apis),
    }


def meaning_of(name: str, named: Sequence[Named]) -> Meaning:
    """By id, family or the probe's own name; then by API name; then by the end of a longer name.

    Letter case, underscores and hyphens do not matter.
    """
    name = _ALIASES.get(_plain(name), name)
    if found := _by_own_name(name, [one.probe for one in named]):
        return Meaning(found, [])
    wanted, ending = _plain(name), _ending(name)
    if (meaning := _by_api(named, ending, wanted)).usual:
        return meaning
    module = _KERAS.sub("", wanted).partition(".")[0]
    in_keras = wanted.startswith("keras.")
    # keras.ops.where has nothing to do with the raw op Where.
    scope = [
        one
        for one in named
        if (
            one.probe.startswith(tuple(_SCOPES[module]))
            if module in _SCOPES
            else not (in_keras and _is_op(one.probe))
        )
    ]
    namesakes = [one.probe for one in scope if ending == _short(one.probe).lower().translate(_SEPARATORS)]
    if namesakes:
        return Meaning([probe for probe in namesakes if _is_op(probe)] or namesakes, [])
    return _by_api(scope, ending, None)


def suggestions(name: str, named: Sequence[Named]) -> list[str]:
    """Names whose last part is a few typing errors away, then those that contain it."""
    ending, spellings = _ending(name), dict[str, str]()
    for known in (
        *(one.probe.partition("/")[2] for one in named),
        *(api for one in named for api in (*one.ordinary, *one.rare)),
    ):
        spellings.setdefault(_plain(_short(known)), known)
    most = min(3, 1 + len(ending) // 6)
    distances = {key: _distance(ending, key) for key in spellings if abs(len(key) - len(ending)) <= most}
    close = sorted((key for key in distances if distances[key] <= most), key=distances.__getitem__)
    containing = sorted((key for key in spellings if len(ending) > 2 and ending in key), key=len)
    return [spellings[key] for key in dict.fromkeys(close[:2] + containing + close)][:_MOST_SUGGESTIONS]


def _named(
    probes: Iterable[str], apis: Mapping[str, Sequence[str]], ordinary: Mapping[str, Sequence[str]]
) -> list[Named]:
    return [
        Named(
            probe, usual := ordinary.get(probe, ()), [api for api in apis.get(probe, ()) if api not in usual]
        )
        for probe in sorted(probes, key=probe_order)
    ]


def _by_own_name(name: str, probes: Iterable[str]) -> list[str]:
    """A dotted name is left to the API names: tf.gather runs GatherV2, not Gather."""
    if "." in name and "/" not in name:
        return []
    wanted, typed = _plain(name), name.strip()
    candidates = {
        probe: plain for probe in probes if wanted in (plain := probe.lower().translate(_SEPARATORS))
    }
    found = [probe for probe, plain in candidates.items() if wanted in (plain, plain.partition("/")[0])]
    if not found and "." not in name:
        found = [probe for probe, plain in candidates.items() if wanted == _short(plain)]
        # Whoever writes Sin means the op, not keras.ops.sin.
        if typed[:1].isupper():
            found = [probe for probe in found if not _short(probe)[:1].islower()] or found
    return sorted(found, key=lambda probe: (_short(probe) != typed, probe_order(probe)))


def _by_api(named: Sequence[Named], ending: str, wanted: str | None) -> Meaning:
    """The probes that list the API `wanted`; or, without it, any API whose last part is `ending`."""

    def lists(apis: Sequence[str]) -> bool:
        if ending not in "".join(apis).lower().replace("_", ""):
            return False
        return any(_plain(api) == wanted if wanted else _plain(_short(api)) == ending for api in apis)

    def is_namesake(probe: str) -> bool:
        return re.sub(r"v\d$", "", _plain(_short(probe))) == ending

    usual = [one.probe for one in named if lists(one.ordinary)]
    others = [one.probe for one in named if one.probe not in usual and lists(one.rare)]
    if not usual:
        # Results from before ordinary calls were traced do not say, so the op's name has to.
        usual = [probe for probe in others if _is_op(probe) and is_namesake(probe)] or others
    usual.sort(key=lambda probe: (probe.startswith("workloads/"), not is_namesake(probe)))
    return Meaning(usual, [probe for probe in others if probe not in usual])


def _distance(one: str, other: str) -> int:
    """How many letters must be added, dropped, changed or swapped with a neighbour."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one):
        row = [i + 1]
        for j, theirs in enumerate(other):
            cost = min(rows[i][j + 1] + 1, row[j] + 1, rows[i][j] + (letter != theirs))
            swapped = i and j and letter == other[j - 1] and one[i - 1] == theirs
            row.append(min(cost, rows[i - 1][j - 1] + 1) if swapped else cost)
        rows.append(row)
    return rows[-1][-1]


def _is_op(probe: str) -> bool:
    return probe.startswith("ops/")


def _ending(name: str) -> str:
    """The end of "tf.raw_ops.Sin", or of a node's name such as "model/dense/MatMul_1:0"."""
    return _plain(re.sub(r"_\d+$", "", _short(_bare(name).removesuffix(":0"))))


def _short(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[2]


def _bare(name: str) -> str:
    return name.strip().strip("'\"`").rstrip("/")


def _plain(name: str) -> str:
    return _TENSORFLOW.sub("", _bare(name).lower().replace("tf_keras.", "keras.")).translate(_SEPARATORS)

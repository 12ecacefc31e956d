"""Find known errors in pasted output. explain.js does the same in the browser."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from opmatrix.answers.explain.patterns import EXTRACTS, Rule, load_patterns, rules_by_id

# In JavaScript: /[^!-~]|[\\*|]/g. White space goes, and so do Markdown's emphasis and the sides of boxes.
_DROPPED = bytes(range(ord("!"))) + b"\x7f\\*|"
MOST_HITS_PER_RULE = 20


@dataclass(frozen=True)
class Hit:
    rule: str
    kind: str
    culprit: str | None = None
    dtype: str | None = None
    # The op that the error's first line names.
    named: str | None = None
    # The failing node, a missing symbol or library, or the back end that a look-alike comes from.
    detail: str | None = None
    # The likeliest culprit of a cut log.
    suspect: str | None = None
    # The kernel or pass in which the process crashed, in words.
    place: str | None = None

    @property
    def cut(self) -> bool:
        return self.kind == "no-kernel" and self.culprit is None


def match(text: str) -> list[Hit]:
    """The errors in `text`, most serious first."""
    return match_pieces([text])


def match_pieces(pieces: Iterable[str], *, release_named: bool = False) -> list[Hit]:
    """The same for a long text in pieces that end at line ends, holding little more than one at a time.

    `release_named` says that the user gave a release of the plugin, which is a sign of Metal.
    """
    patterns = load_patterns()
    window = patterns["window"]
    hits: dict[str, dict[Hit, None]] = {rule["id"]: {} for rule in patterns["rules"]}
    marks = {*patterns["fatal"], *(mark for signs in patterns["signs"].values() for mark in signs)}
    counts: Counter[str] = Counter()

    def scan(text: str, start: int, stop: int) -> None:
        for mark in marks:
            if counts[mark] < patterns["most_counted"]:
                counts[mark] += text.count(mark, start, stop + len(mark) - 1)
        for rule in patterns["rules"]:
            found = hits[rule["id"]]
            if len(found) < MOST_HITS_PER_RULE:
                for excerpt in dict.fromkeys(_excerpts(rule, text, start, stop, window)):
                    if len(found) < MOST_HITS_PER_RULE:
                        found.update(dict.fromkeys(_read(rule, excerpt)))

    text, start = "", 0
    for piece in pieces:
        if len(text) > 4 * window:
            # The last window waits for what follows it, and the one before stays as its context.
            scan(text, start, len(text) - window)
            text, start = text[-2 * window :], window
        text += squeeze(piece)
    scan(text, start, len(text))
    weights = {
        name: sum(weight * min(counts[mark], patterns["most_counted"]) for mark, weight in signs.items())
        for name, signs in patterns["signs"].items()
    }
    weights["Metal"] += release_named * patterns["weight_of_a_named_release"]
    fatal = any(counts[mark] for mark in patterns["fatal"])
    return _conclude([hit for found in hits.values() for hit in found], weights, fatal)


def squeeze(text: str) -> str:
    """Drop colours, line prefixes, white space and all that is not ASCII."""
    text = "\n" + text
    for pattern, replacement in load_patterns()["cleanup"]:
        text = re.sub(pattern, replacement, text)
    return text.encode("ascii", "ignore").translate(None, _DROPPED).decode("ascii")


def _excerpts(rule: Rule, text: str, start: int, stop: int, window: int) -> Iterator[str]:
    """The text round each trigger. It reaches no further than its neighbours, which keeps this linear."""
    spans = sorted(
        found.span()
        for trigger in rule["triggers"]
        if trigger in text
        for found in re.finditer(re.escape(trigger), text)
    )
    for index, (at, _) in enumerate(spans):
        if start <= at < stop:
            earliest = spans[index - 1][1] if index else 0
            latest = spans[index + 1][1] if index + 1 < len(spans) else len(text)
            yield text[min(at, max(earliest, at - rule["before"])) : min(latest, at + window)]


def _read(rule: Rule, excerpt: str) -> list[Hit]:
    if rule["require"] and not re.search(rule["require"], excerpt):
        return []
    if rule["unless"] and re.search(rule["unless"], excerpt):
        return []
    dtype, named, detail, suspect, place = (_captures(rule[field], excerpt)[0] for field in EXTRACTS[1:])
    place = place and rule["place_words"].replace("{}", place)
    dtype = dtype and load_patterns()["dtypes"].get(dtype, dtype.lower())
    culprits = _captures(rule["culprit"], excerpt)[:MOST_HITS_PER_RULE]
    return [
        Hit(rule["id"], rule["kind"], culprit or rule["op"], dtype, named, detail, suspect, place)
        for culprit in culprits
    ]


def _captures(patterns: Iterable[str], excerpt: str) -> list[str | None]:
    """All that the first matching pattern captures."""
    for pattern in patterns:
        if found := re.findall(pattern, excerpt):
            return found
    return [None]


def _conclude(hits: list[Hit], weights: Mapping[str, int], fatal: bool) -> list[Hit]:
    rules = rules_by_id()
    seen = {hit.rule for hit in hits}
    hits = [
        hit
        for hit in hits
        if seen.isdisjoint(rules[hit.rule]["superseded_by"])
        and (weights["Metal"] or not rules[hit.rule]["needs_metal"])
        and not (fatal and rules[hit.rule]["harmless"])
    ]
    # A rule of last resort explains nothing beside a real error, but a warning must not hide a crash.
    firm = [hit for hit in hits if not rules[hit.rule]["last_resort"]]
    if all(hit.kind in ("slow", "symptom") for hit in firm):
        firm = [hit for hit in hits if hit not in firm and (not firm or hit.kind == "crash")][:1] + firm
    named = {hit.kind for hit in firm if hit.culprit}
    hits = [hit for hit in firm if not (hit.cut and hit.kind in named)]
    return _once_each(_without_look_alikes(hits, weights))


def _without_look_alikes(hits: list[Hit], weights: Mapping[str, int]) -> list[Hit]:
    """If the signs of another back end outweigh Metal's, the errors that it can cause are its own."""
    patterns, rules = load_patterns(), rules_by_id()
    others = [name for name in patterns["signs"] if name not in ("Metal", "Mac")]
    for backend in sorted(others, key=lambda name: -weights[name]):
        on_a_mac = backend in patterns["also_on_a_mac"]
        against = weights["Metal"] + (0 if on_a_mac else weights["Mac"])
        if weights[backend] >= patterns["least_weight"] and weights[backend] > against:
            ours = [
                hit for hit in hits if hit.kind == "not-metal" or (on_a_mac and not rules[hit.rule]["shared"])
            ]
            if len(ours) < len(hits):
                blamed = [hit for hit in ours if hit.kind != "not-metal"]
                return blamed or [Hit(patterns["foreign"]["id"], "not-metal", detail=backend)]
    return hits


def _once_each(hits: list[Hit]) -> list[Hit]:
    """TensorFlow repeats an error, not every copy is whole, and one crash prints several messages."""
    rules = rules_by_id()
    with_culprit = {hit.rule for hit in hits if hit.culprit}
    merged: dict[str, Hit] = {}
    for hit in hits:
        if hit.culprit or hit.rule not in with_culprit:
            key = "cut" if hit.cut else rules.get(hit.rule, {}).get("group") or hit.culprit or hit.rule
            first = merged.setdefault(key, hit)
            merged[key] = replace(
                first,
                dtype=first.dtype or hit.dtype,
                detail=first.detail
                or (hit.detail if hit.kind == "no-kernel" or hit.rule == first.rule else None),
                suspect=first.suspect or hit.suspect,
                place=first.place or hit.place,
            )
    return list(merged.values())

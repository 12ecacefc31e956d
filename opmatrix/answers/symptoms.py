"""From what a reader sees to its likely causes, a way to confirm one, and the mend."""

from __future__ import annotations

import re
from dataclasses import dataclass

from opmatrix.analysis.advice.remedies import METALFIX_ADVICE
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.known_issues import KnownIssue, all_issues

_HIDE_THE_GPU = '`tf.config.set_visible_devices([], "GPU")`'
_COMPARE = (
    "Run `opmatrix check train.py`. It compares the GPU's values with the CPU's, and names the op at fault. "
    f"Or call {_HIDE_THE_GPU} first: if the symptom stays, the plugin is not its cause."
)
_METALFIX = f"{METALFIX_ADVICE} Then check the program again."


@dataclass(frozen=True)
class Symptom:
    id: str
    title: str
    # What people type. A phrase matches if each of its words begins one of theirs.
    phrases: tuple[str, ...]
    # The faults' own names for it, the most telling first.
    signs: tuple[str, ...] = ()
    # The reasons of failure, and kinds of public report, that can show as it.
    kinds: tuple[str, ...] = ()
    # Causes that are neither a fault nor a report.
    also: str = ""
    confirm: str = _COMPARE
    mend: str = _METALFIX

    def causes(self, metal: str | None) -> list[Fault]:
        """The likeliest first: by how telling the symptom is of each, then those of common layers."""
        ranks = {}
        for fault in all_faults():
            places = [self.signs.index(sign) for sign in fault.symptoms if sign in self.signs]
            places += [
                len(self.signs) for reason in (fault.reason, *fault.other_reasons) if reason in self.kinds
            ]
            if places and fault.affects(metal):
                ranks[fault] = min(places), not fault.ordinary
        return sorted(ranks, key=ranks.__getitem__)

    def reports(self, metal: str | None) -> list[KnownIssue]:
        """Those that no fault accounts for. Those that were seen through TensorFlow come first."""
        traced = {fault.known_issue for fault in all_faults()}
        found = [one for one in all_issues() if one.kind in self.kinds and one.id not in traced]
        return sorted((one for one in found if one.is_open_on(metal)), key=lambda one: not one.probes)


SYMPTOMS = (
    Symptom(
        "loss-explodes",
        "The loss explodes or turns into NaN",
        ("nan", "explod", "diverg", "loss inf", "loss increas", "loss grow", "loss blow", "loss high"),
        signs=("loss-explodes", "learns-badly"),
        also="A learning rate that is too high does the same on any device.",
    ),
    Symptom(
        "learns-badly",
        "Training is worse than on the CPU",
        ("converg", "accuracy low", "accuracy wors", "accuracy bad", "not learn", "train wors"),
        signs=("learns-badly", "same-random-numbers"),
    ),
    Symptom(
        "wrong-values",
        "The results are wrong, or differ from the CPU's",
        ("wrong", "incorrect", "differ", "mismatch", "inconsistent", "garbage"),
        signs=("wrong-values",),
        kinds=("wrong-result", "unsound"),
        also="Differences in the last few digits are rounding, and are normal on any GPU.",
    ),
    Symptom(
        "same-random-numbers",
        "Random numbers repeat",
        ("random same", "random repeat", "random identical", "not random", "dropout same", "seed ignor"),
        signs=("same-random-numbers",),
        confirm=f"Print two successive draws. They should differ, as they do after {_HIDE_THE_GPU}. "
        "`opmatrix check train.py` names each op that meets one of these faults.",
    ),
    Symptom(
        "process-dies",
        "The process crashes, or a notebook's kernel dies",
        ("kernel die", "kernel dead", "kernel restart", "crash", "segfault", "segmentation fault",
         "bus error", "aborted"),
        signs=("process-dies",),
        kinds=("crash", "unsound", "memory"),
        also="If it dies at `import tensorflow`, the installation is at fault: run `opmatrix doctor`.",
        confirm="Run `opmatrix check train.py`, or give it the notebook. It runs the program in a process of "
        f"its own, and names the op in which it died. Or call {_HIDE_THE_GPU} first: if it still dies, the "
        "plugin is not the cause.",
    ),
    Symptom(
        "slow",
        "It is slow, hangs, or takes ever more memory",
        ("slow", "hang", "freez", "stuck", "leak", "memory grow", "gpu idle", "gpu not us"),
        kinds=("slow", "timeout", "memory"),
        also="An op without a GPU kernel moves to the CPU without a word, and its data is copied both ways. "
        "A small model or batch is often quicker on the CPU in any case. Emulation cannot show speed.",
        confirm=f"Time a few steps as they are, and again after {_HIDE_THE_GPU}. `opmatrix check train.py` "
        "lists the ops that fall back to the CPU.",
        mend="Use the CPU if it is quicker. Or try a larger batch, and replace the ops that fall back.",
    ),
)  # fmt: skip
BY_ID = {symptom.id: symptom for symptom in SYMPTOMS}


def symptoms_in(typed: str) -> list[Symptom]:
    """The site's search.js does the same."""
    words = re.findall(r"\w+", typed.lower())

    def is_said(phrase: str) -> bool:
        return all(any(word.startswith(stem) for word in words) for stem in phrase.split())

    return [symptom for symptom in SYMPTOMS if any(map(is_said, symptom.phrases))]

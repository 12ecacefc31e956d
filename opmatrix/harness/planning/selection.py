"""Which of a stack's probes a run is about."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping, Sequence

from opmatrix.errors import InputError
from opmatrix.harness.process.plan import Item
from opmatrix.stacks.builds import digest

# Each family's mean on the default stacks, with the repeats of failing cases. Only estimates and the order
# rest on these.
_SECONDS_PER_CASE = {
    "models": 8.0, "workloads": 0.2, "optimizers": 0.11, "augmentation": 0.07, "layers": 0.04,
    "losses": 0.035, "metrics": 0.03, "functions": 0.02, "ops": 0.012,
}  # fmt: skip
# These layers trace loops and their gradients, which takes several times as long as another layer.
_RECURRENT_LAYER = re.compile(r"layers/.*(LSTM|GRU|RNN|Bidirectional)")
_COST_OF_RECURRENCE = 8
# A whole model takes no longer when it is emulated, since its time goes into building and tracing.
_COST_OF_EMULATING = 2.5


def keyword_filter(keyword: str) -> Callable[[str], bool]:
    """pytest's `-k`, applied to probe ids before any worker starts."""
    if not keyword.strip():
        return lambda probe: True
    # Only this module knows the grammar, and its error class differs between pytest 8 and 9.
    from _pytest.mark.expression import Expression

    try:
        expression = Expression.compile(keyword)
    except Exception as error:
        raise InputError(f"-k {keyword!r} is not an expression: {getattr(error, 'msg', error)}") from error

    def matches(probe: str) -> bool:
        def contains(word: str, /, **_: object) -> bool:
            return word.lower() in probe.lower()

        return expression.evaluate(contains)

    return matches


def rotating_sample(items: Sequence[Item], size: int, day: datetime.date) -> list[Item]:
    """A different `size` of the items each day, so that successive days go through them all."""
    if size >= len(items):
        return list(items)
    shuffled = sorted(items, key=lambda item: digest(item.probe))
    first = day.toordinal() * size
    return [shuffled[(first + offset) % len(shuffled)] for offset in range(size)]


def estimated_seconds(item: Item, emulated: bool = False) -> float:
    family = _family(item)
    factor = _COST_OF_EMULATING if emulated and family != "models" else 1
    factor *= _COST_OF_RECURRENCE if _RECURRENT_LAYER.match(item.probe) else 1
    return len(item.cases) * _SECONDS_PER_CASE[family] * factor


def in_running_order(items: Sequence[Item], last_seen: Mapping[str, str]) -> list[Item]:
    """The least recently run come first, so that runs that are cut short cover everything between them.

    Among equals, slow families come first so that workers finish together. Ops are mixed, since those of
    one file are alike in cost, and the speed so far should hold for the rest.
    """

    def rank(item: Item) -> tuple[str, float, str]:
        place = digest(item.probe) if _family(item) == "ops" else ""
        return last_seen.get(item.probe, ""), -_SECONDS_PER_CASE[_family(item)], place

    return sorted(items, key=rank)


def _family(item: Item) -> str:
    return item.probe.partition("/")[0]

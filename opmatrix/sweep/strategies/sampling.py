"""Random ops, and those that advance a generator's state."""

from __future__ import annotations

from typing import Any

from opmatrix.sweep.call import Call, Code, Values
from opmatrix.sweep.strategies.table import calls_of

_PHILOX, _ANY_ALGORITHM = 1, 3
_KINDS = "RandomNormal RandomUniform RandomUniformFullInt RandomUniformInt TruncatedNormal"


def _distribution(call: Call, bounds: tuple[int, int]) -> str:
    """The least value, the bound above, the mean and the deviation."""
    if "Truncated" in call.name:
        return "-2, 2.001, 0, 0.88"
    if "Normal" in call.name:
        return "-7, 7, 0, 1"
    if "FullInt" in call.name:
        bounds_of_type = "(low := np.iinfo(dtype).min), (span := 2.0 ** np.iinfo(dtype).bits) + low"
        return f"{bounds_of_type}, span / 2 + low, span / 3.46"
    if "Int" in call.name:
        low, high = bounds
        return f"{low}, {high}, {(low + high - 1) / 2}, {(((high - low) ** 2 - 1) / 12) ** 0.5:.4g}"
    return "0, 1, 0.5, 0.289"


def _shape(call: Call) -> list[int]:
    call.is_random, call.widens = True, False
    return [*call.shape("result", most_rank=5, most=100), *[40] * call.pick("many", (1, 0))]


@calls_of("RandomStandardNormal RandomUniform TruncatedNormal")
def stateful(call: Call) -> None:
    """Two draws must differ, with or without seeds."""
    seeds = {name: call.pick(name, (0, 0, 0, 7)) for name in ("seed2", "op seed")}
    drawn = call.text(_shape(call), seed=seeds["op seed"], seed2=seeds["seed2"])
    call.returns(f"behaviour([{drawn} for _ in range(2)], {_distribution(call, (0, 0))})")


@calls_of(" ".join(f"Stateless{kind}{version}" for kind in _KINDS.split() for version in ("", "V2")))
def stateless(call: Call) -> None:
    """The same seed must give the same numbers, and a change in either half of it must give others."""
    inputs: list[Any] = [_shape(call)]
    if call.name.endswith("V2"):
        algorithm = call.pick("alg", (_PHILOX, _PHILOX, _ANY_ALGORITHM))
        inputs += [
            Code('tf.constant(seed[:1], "uint64")'),
            Code('tf.constant([seed[1], 0], "uint64")'),
            algorithm,
        ]
    else:
        inputs.append(Code(f'tf.constant(seed, "{call.type("Tseed")}")'))
    bounds = (0, 0)
    if "UniformInt" in call.name:
        far = 2**40 if call.dtype == "int64" else 2**30
        low = call.pick("minval", (0, -5, 3, -far))
        bounds = (low, low + call.pick("span", (10, 2, 1, 1000, far)))
        inputs += bounds
    first = call.pick("first seed", (1, 0, 2**31 - 2))
    seeds = [[first, 2], [first, 2], [first + 1, 2], [first, 3]]
    call.returns(f"behaviour([{call.text(*inputs)} for seed in {seeds}], {_distribution(call, bounds)})")


@calls_of("RngReadAndSkip RngSkip")
def skip(call: Call) -> None:
    state = call.variable("state", Values([3], call.pick("values", ("mixed", "large", "whole"))), '"int64"')
    delta = call.pick("delta", (1, 0, 2, 255, 2**24, 2**32, 2**40)) + call.size("further", 0)
    call.op(state, _PHILOX, delta)

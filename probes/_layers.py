"""Build functions for one Keras layer, and the one-line declarations over them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Absent, Built, Close, Random, Variant, declare

from ._arrays import integers, normal, seed_weights
from ._keras import as_tf_variable, layer_apis, layer_class, layer_path


def create(spec: Any) -> Any:
    """Turn {"class": "Dense", "units": 3} into that layer, at any depth."""
    if isinstance(spec, list):
        return [create(item) for item in spec]
    if isinstance(spec, dict) and "class" in spec:
        config = {key: create(value) for key, value in spec.items() if key != "class"}
        return layer_class(spec["class"])(**config)
    return spec


def sample(spec: Any, dtype: str, seed: int) -> Any:
    """Random floats for a shape, random ids for {"shape": ..., "below": ...}, or else the values given."""
    if isinstance(spec, tuple):
        return normal(spec, dtype, seed)
    if isinstance(spec, dict):
        return integers(spec["shape"], spec["below"], seed)
    return tf.constant(spec)


def forward(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str = "") -> tuple[Any, ...]:
    """The built layer, a function that applies it in training, its inputs, and its output's shape."""
    layer = create(spec)
    values = [sample(item, dtype, seed) for seed, item in enumerate(inputs)]

    def apply(*xs: Any) -> Any:
        if call == "masked":
            return layer(layer_class("Masking")()(xs[0]), training=True)
        if call == "positional" or len(xs) == 1:
            return layer(*xs, training=True)
        return layer(list(xs), training=True)

    if call == "masked":
        values[0][0, -1] = 0  # Padding at the end, as the fused kernels require.
    output = apply(*[tf.keras.Input(x.shape[1:], len(x), dtype=x.dtype.name) for x in values])
    seed_weights(layer)
    return layer, apply, values, [size or len(values[0]) for size in output.shape]


def output_only(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str = "") -> Built:
    _, apply, values, _ = forward(spec, inputs, dtype, call)
    return apply, values


def with_gradients(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str = "") -> Built:
    """The output, and the gradients of the inputs and weights given that of the output."""
    layer, apply, values, shape = forward(spec, inputs, dtype, call)
    weights = [as_tf_variable(weight) for weight in layer.trainable_weights]

    def work(upstream: Any, *xs: Any) -> Any:
        floats = [x for x in xs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            y = apply(*xs)
        gradients = tape.gradient(y, floats + weights, output_gradients=upstream)
        return y, [g.values if isinstance(g, tf.IndexedSlices) else g for g in gradients if g is not None]

    return work, [normal(shape, dtype, seed=9), *values]


def unrolled(spec: Any) -> Any:
    """The same recurrent layer, kept from choosing the fused kernel, which the CPU lacks."""
    if "layer" in spec:
        return {**spec, "layer": unrolled(spec["layer"])}
    return {**spec, "unroll": True}


def unrolled_output(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str = "") -> Built:
    return output_only(unrolled(spec), inputs, dtype, call)


def unrolled_gradients(spec: dict[str, Any], inputs: list[Any], dtype: str, call: str = "") -> Built:
    return with_gradients(unrolled(spec), inputs, dtype, call)


def written(spec: Any) -> str:
    """The source of what `create` makes."""
    if isinstance(spec, list):
        return f"[{', '.join(map(written, spec))}]"
    if not isinstance(spec, dict) or "class" not in spec:
        return repr(spec)
    config = ", ".join(f"{key}={written(value)}" for key, value in spec.items() if key != "class")
    try:
        return f"{layer_path(spec['class'])}({config})"
    except Absent:
        return f"tf.keras.layers.{spec['class']}({config})"


def shown(spec: dict[str, Any], inputs: list[Any], call: str, gradient: bool) -> str:
    """What `output_only` or `with_gradients` comes to for one layer, for its script."""
    names = ["x", "y"][: len(inputs)]
    lines = [f"layer = {written(spec)}"]
    for seed, (name, item) in enumerate(zip(names, inputs)):
        if isinstance(item, tuple):
            lines.append(f"{name} = normal({item}, dtype, seed={seed})")
        elif isinstance(item, dict):
            lines.append(f"{name} = integers({item['shape']}, below={item['below']}, seed={seed})")
        else:
            lines.append(f"{name} = tf.constant({item})")
    listed = ", ".join(names)
    given = listed if call == "positional" or len(names) == 1 else f"[{listed}]"
    if call == "masked":
        lines.append("x[0, -1] = 0")
        given = "tf.keras.layers.Masking()(x)"
    symbols = ", ".join(f"tf.keras.Input({x}.shape[1:], len({x}), dtype={x}.dtype.name)" for x in names)
    lines += [f"def apply({listed}):", f"    return layer({given}, training=True)"]
    lines += [f"{'shape = ' * gradient}apply({symbols}){'.shape' * gradient}", "seed_weights(layer)"]
    if gradient:
        floats = "".join(f"{name}, " for name, item in zip(names, inputs) if isinstance(item, tuple))
        lines += [f"def work(upstream, {listed}):", "    with tf.GradientTape() as tape:"]
        lines += [f"        tape.watch([{floats[:-2]}])"] * bool(floats)
        lines += [
            f"        output = apply({listed})",
            f"    return output, tape.gradient(output, [{floats}*layer.trainable_weights], upstream)",
            f"return work, [normal([size or len(x) for size in shape], dtype, seed=9), {listed}]",
        ]
    else:
        lines.append(f"return apply, [{listed}]")
    return "\n    ".join(["def build(dtype):", *lines])


def layer_variant(name: str, params: dict[str, Any], gradient: bool, **options: Any) -> Variant:
    build = with_gradients if gradient else output_only
    return Variant(name, build, params, shown=shown(**params, gradient=gradient), **options)


def inner(name: str, **config: Any) -> dict[str, Any]:
    """A layer that is another's argument."""
    return {"class": name, **config}


def ids(shape: tuple[int, ...], below: int) -> dict[str, Any]:
    return {"shape": shape, "below": below}


def layer(
    name: str,
    *inputs: Any,
    variant: str = "",
    call: str = "",
    gradient: bool = True,
    random: bool = False,
    fused: bool = False,
    mixed: bool = False,
    is_cell: bool = False,
    **config: Any,
) -> None:
    """Declare a layer's forward and backward pass; docs/catalogue.md explains the options."""
    spec = inner("RNN", cell=inner(name, **config), unroll=True) if is_cell else inner(name, **config)
    params = {"spec": spec, "inputs": list(inputs), "call": call}
    judge = Random() if random else Close()
    references = (unrolled_output, unrolled_gradients) if fused else (None, None)
    variants = [layer_variant(variant or "default", params, False, judge=judge, reference=references[0])]
    if gradient:
        backward = f"{variant}-gradient" if variant else "gradient"
        variants.append(layer_variant(backward, params, True, judge=judge, reference=references[1]))
    if mixed:
        variants.append(
            layer_variant(
                "mixed-precision",
                {**params, "spec": {**spec, "dtype": "mixed_float16"}},
                gradient=True,
                dtypes=["float16"],
                modes=["graph"],
                judge=Close(precision="float16"),
                reference=references[1],
            )
        )
    declare(f"layers/{name}", *variants, apis=layer_apis(name))

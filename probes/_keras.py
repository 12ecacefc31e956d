"""Every difference between versions of TensorFlow and Keras that the Keras probes meet."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import tensorflow as tf

from opmatrix.worker.api import Absent

KERAS_MODULES = (
    "ops ops.numpy ops.nn ops.linalg ops.image random activations losses metrics applications "
    "mixed_precision mixed_precision.experimental dtype_policies"
)


def find(root: Any, path: str) -> Any:
    """The attribute at a dotted path, or None."""
    for part in path.split("."):
        root = getattr(root, part, None)
    return root


def require(path: str) -> Any:
    """What `tf.<path>` names."""
    found = find(tf, path)
    if found is None:
        raise Absent(f"this TensorFlow has no tf.{path}")
    return found


def require_arguments(function: Any, names: Any) -> None:
    for name in names:
        if name not in inspect.signature(function).parameters:
            raise Absent(f"{function.__qualname__} has no argument {name} in this Keras")


def is_keras_3() -> bool:
    return hasattr(tf.keras, "ops")


def require_keras_3() -> None:
    if not is_keras_3():
        raise Absent("this is probed only with Keras 3")


def compiles_grouped_convolutions() -> bool:
    return is_keras_3() or hasattr(tf.keras.layers.Conv3D, "_jit_compiled_convolution_op")


def for_this_keras(source: str) -> str:
    """The public names of Keras 2 are under `tf.keras`, and some of Keras 3's are only under `keras`."""
    return source if is_keras_3() else source.replace("import keras\n", "from tensorflow import keras\n")


def public_object(path: str) -> Any:
    """What a path such as keras.ops.sin or tf.signal.fft names, or None."""
    root, _, rest = path.partition(".")
    if root == "tf":
        return find(tf, rest)
    found = find(tf.keras, rest)
    if found is None and is_keras_3():
        import keras

        return find(keras, rest)
    return found


@functools.cache
def _paths_by_object() -> dict[int, list[str]]:
    modules = ["tf.signal", *(f"keras.{name}" for name in KERAS_MODULES.split())]
    modules += [f"keras.applications.{name}" for name in dir(tf.keras.applications) if name.islower()]
    paths: dict[int, list[str]] = {}
    for module in modules:
        names = set(dir(public_object(module)))
        if module.startswith("keras.") and is_keras_3():
            import keras

            names.update(dir(find(keras, module.partition(".")[2])))
        for path in (f"{module}.{name}" for name in sorted(names) if not name.startswith("_")):
            if "._" not in path and callable(found := public_object(path)):
                paths.setdefault(id(found), []).append(path)
    return paths


def public_paths(path: str, aliases: bool = True) -> list[str]:
    """A function's or class's public names, with its aliases in this TensorFlow."""
    others = _paths_by_object().get(id(public_object(path)), []) if aliases else []
    paths = list(dict.fromkeys([path, *others]))
    return paths + [f"tf.{each}" for each in paths if each.startswith("keras.")]


def require_working(name: str) -> None:
    """Some classes have a bug that stops them on every device, which says nothing about the GPU."""
    version = tf.keras.version() if is_keras_3() else "2"
    if (name, version) in (("AlphaDropout", "3.6.0"), ("Muon", "3.12.0"), ("SpectralNormalization", "2")):
        raise Absent(f"this Keras has no {name} that can train in a graph, on any device")


def float_weights(layer: Any) -> list[Any]:
    # TensorFlow 2.5 lists lookup tables, which have no dtype, among the weights.
    return [w for w in layer.weights if hasattr(w, "dtype") and tf.as_dtype(w.dtype).is_floating]


def layer_class(name: str) -> Any:
    """Older versions keep some layers under `experimental`."""
    require_working(name)
    for prefix in ("", "experimental.preprocessing.", "experimental."):
        if found := find(tf.keras.layers, prefix + name):
            return found
    raise Absent(f"this Keras has no layer {name}")


@functools.cache
def _names_by_layer() -> dict[Any, list[str]]:
    names: dict[Any, list[str]] = {}
    for path in ("layers", "layers.experimental", "layers.experimental.preprocessing"):
        module = find(tf.keras, path)
        for name in dir(module) if module else ():
            if isinstance(getattr(module, name), type):
                names.setdefault(getattr(module, name), []).append(f"{path}.{name}")
    return names


def layer_apis(name: str) -> list[str]:
    """A layer's public names, with its aliases in this Keras."""
    try:
        paths = _names_by_layer()[layer_class(name)]
    except Absent:
        paths = [f"layers.{name}"]
    return [f"{root}.{path}" for path in paths for root in ("tf.keras", "keras")]


def optimizer_class(name: str, form: str = "") -> Any:
    """`form` is "", "legacy" or "experimental"."""
    if form and is_keras_3():  # Its `legacy` classes exist only to raise an error.
        raise Absent(f"Keras 3 has no {form} optimizers")
    require_working(name)
    return require(".".join(filter(None, ["keras.optimizers", form, name])))


def require_xla_optimizers(form: str = "") -> None:
    """For ways round the XLA that the optimizers new in Keras 2.11 use, until they learn of Apple silicon."""
    if not getattr(optimizer_class("SGD", form)(), "jit_compile", False):
        raise Absent("these optimizers do not use XLA here")


def require_stateful_generators() -> None:
    """For ways round the `RngReadAndSkip` op, which only Keras 2's random layers use."""
    if is_keras_3():
        raise Absent("the random layers of Keras 3 hold no tf.random.Generator")


def quantization_modes() -> tuple[str, ...]:
    return ("int8", "float8") if tf.keras.version() == "3.6.0" else ("int8", "float8", "int4")


def create_slots(optimizer: Any, variables: list[Any]) -> list[Any]:
    """Create the optimizer's state for `variables`, and return it."""
    if hasattr(optimizer, "build"):
        optimizer.build(variables)
    else:
        optimizer._create_all_weights(variables)
    state = optimizer.variables
    return list(state() if callable(state) else state)


def scale_loss(optimizer: Any, loss: Any) -> Any:
    return optimizer.scale_loss(loss) if is_keras_3() else optimizer.get_scaled_loss(loss)


def apply_scaled(optimizer: Any, gradients: list[Any], weights: list[Any]) -> None:
    """Apply the gradients of a scaled loss. Keras 3 unscales them itself."""
    if not is_keras_3():
        gradients = optimizer.get_unscaled_gradients(gradients)
    optimizer.apply_gradients(zip(gradients, weights))


def new_weight(value: Any) -> Any:
    """A variable of the kind that this Keras's layers hold."""
    return tf.keras.Variable(value, dtype=value.dtype.name) if is_keras_3() else tf.Variable(value)


def as_tf_variable(weight: Any) -> Any:
    return weight if isinstance(weight, tf.Variable) else weight.value


def compile_model(model: Any, optimizer: Any, loss: Any, **options: Any) -> None:
    require_arguments(model.compile, options)
    model.compile(optimizer=optimizer, loss=loss, **options)


def probability() -> tuple[Any, Any]:
    """TensorFlow Probability, and the Keras that it works with, which is always Keras 2."""
    try:
        import tensorflow_probability as tfp

        if is_keras_3():
            import tf_keras
    except ModuleNotFoundError as error:
        raise Absent(f"{error.name} is not installed") from error
    return tfp, tf_keras if is_keras_3() else tf.keras


def factored_posterior(tfp: Any, size: int, dtype: str) -> Any:
    build = tfp.experimental.vi.build_factored_surrogate_posterior
    if tfp.__version__.startswith("0.13."):
        return build(tf.TensorShape([size]), initial_unconstrained_loc=tf.zeros(size, dtype))
    return build(event_shape=tf.TensorShape([size]), dtype=tf.as_dtype(dtype))


def layer_path(name: str) -> str:
    layer_class(name)
    prefixes = ("", "experimental.preprocessing.", "experimental.")
    return next(f"tf.keras.layers.{each}{name}" for each in prefixes if find(tf.keras.layers, each + name))

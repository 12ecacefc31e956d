"""What a typed name leads to."""

import pytest

from opmatrix.answers.query.names import meaning_of, meanings_in, name_index, suggestions

ORDINARY = {
    "ops/Transpose": ["tf.transpose"],
    "ops/ResizeBilinear": ["tf.image.resize"],
    "ops/SelectV2": ["tf.where"],
    "ops/RandomStandardNormal": ["tf.random.normal"],
    "functions/keras.ops.where": ["keras.ops.where", "keras.ops.numpy.where"],
    "functions/keras.ops.sin": ["keras.ops.sin"],
    "functions/keras.random.normal": ["keras.random.normal", "tf.keras.random.normal"],
    "functions/keras.activations.silu": ["keras.activations.silu", "keras.activations.swish"],
    "losses/SparseCategoricalCrossentropy": ["keras.losses.SparseCategoricalCrossentropy"],
    "metrics/SparseCategoricalCrossentropy": ["keras.metrics.SparseCategoricalCrossentropy"],
    "models/ResNet50": ["keras.applications.ResNet50"],
    "workloads/policy-mixed_float16": ["mixed_float16"],
}
RARE = {
    "ops/ConjugateTranspose": ["tf.transpose"],
    "ops/ResizeArea": ["tf.image.resize"],
    "ops/Where": ["tf.where"],
    "ops/MirrorPad": ["tf.pad"],
    "ops/Pad": ["tf.pad"],
    "ops/Conv": [],
    "ops/Sin": [],
}
INDEX = name_index({*ORDINARY, *RARE}, ORDINARY | RARE, ORDINARY)
MEANINGS = [
    ("tf.transpose", ["ops/Transpose"], ["ops/ConjugateTranspose"]),
    ("tensorflow.image.resize()", ["ops/ResizeBilinear"], ["ops/ResizeArea"]),
    ("tf.compat.v2.where", ["ops/SelectV2"], ["ops/Where"]),
    # No ordinary call was traced, so the op's name decides.
    ("tf.pad", ["ops/Pad"], ["ops/MirrorPad"]),
    ("keras.ops.where", ["functions/keras.ops.where"], []),
    ("ops.where", ["functions/keras.ops.where"], []),
    ("keras.src.ops.numpy.where", ["functions/keras.ops.where"], []),
    ("tf.raw_ops.Where", ["ops/Where"], []),
    ("keras.ops.conv", [], []),
    ("tf.random.normal", ["ops/RandomStandardNormal"], []),
    ("keras.random.normal", ["functions/keras.random.normal"], []),
    ("Sin", ["ops/Sin"], []),
    ("sin", ["functions/keras.ops.sin", "ops/Sin"], []),
    ("net/wave/Sin_3:0", ["ops/Sin"], []),
    ("silu", ["functions/keras.activations.silu"], []),
    ("swish", ["functions/keras.activations.silu"], []),
    (
        "sparse_categorical_crossentropy",
        ["losses/SparseCategoricalCrossentropy", "metrics/SparseCategoricalCrossentropy"],
        [],
    ),
    ("tf.losses.SparseCategoricalCrossentropy", ["losses/SparseCategoricalCrossentropy"], []),
    ("tf.keras.applications.resnet50.ResNet50", ["models/ResNet50"], []),
    ("'mixed_float16'", ["workloads/policy-mixed_float16"], []),
    ("ResNet50(weights=None, input_shape=(32, 32, 3))", ["models/ResNet50"], []),
    ("y = tf.raw_ops.Sin(x=helper(1", ["ops/Sin"], []),
    ("[[{{node a/b/Sin}}]] [Op:__inference_f_9]", ["ops/Sin"], []),
    ("res net 50", ["models/ResNet50"], []),
    ("Sin and ResNet50", ["ops/Sin", "models/ResNet50"], []),
    ("tf.raw_ops.Sin, keras.ops.where", ["ops/Sin", "functions/keras.ops.where"], []),
    ("Sin(silu(x))", ["ops/Sin", "functions/keras.activations.silu"], []),
]
TYPOS = [
    ("Trasnpose", "Transpose"),
    ("keras.applications.ResNet5O", "ResNet50"),
    ("Bilinear", "ResizeBilinear"),
]


@pytest.mark.parametrize(("name", "usual", "rare"), MEANINGS)
def test_a_name_leads_to_what_its_ordinary_call_runs(name, usual, rare):
    found, unknown = meanings_in(name, lambda one: meaning_of(one, INDEX["probes"]))
    assert [probe for one in found.values() for probe in one.usual] == usual
    assert [probe for one in found.values() for probe in one.rare] == rare
    assert (unknown is None) == bool(usual)


@pytest.mark.parametrize(("typed", "meant"), TYPOS)
def test_a_typing_error_gets_a_suggestion(typed, meant):
    assert suggestions(typed, INDEX["probes"])[0] == meant

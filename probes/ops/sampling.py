"""Random ops. Metal has streams of its own, so draws are judged by their properties."""

from opmatrix.worker.api import Close, Random, Shapes
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import (
    RESULT,
    code,
    distinct,
    integers,
    normal,
    numpy,
    positive,
    values,
    variable,
)

DRAWS = Random(seeded=False, moments=True)
ORDER = Random(seeded=False)
MANY = [61, 67]
SEED = values([7, 11]).of("int32")
INTEGERS = ("int32", "int64")
PHILOX = 1
KEYED = (MANY, values([7]), values([11, 13]), PHILOX)

op("RandomUniform RandomStandardNormal TruncatedNormal", MANY, judge=DRAWS)
for name, function in {
    "RandomUniform": "uniform",
    "RandomStandardNormal": "normal",
    "TruncatedNormal": "truncated_normal",
}.items():
    op(
        name,
        through=code(f"tf.random.{function}({{}}, dtype=dtype)", values(MANY).of("int32")),
        variant="seeded",
        judge=Random(moments=True),
    )
op("RandomUniformInt", MANY, -3, 20, over="Tout", judge=DRAWS)
op("ParameterizedTruncatedNormal", [1, 4001], [0.5], [2], [-1], [3], judge=DRAWS, gradient=False)
op("RandomGamma", MANY, values(3), judge=DRAWS, gradient=False)
op("RandomGammaGrad", positive(3, 7), positive(3, 7), judge=Close(slack=4))
op("RandomPoissonV2", MANY, values(4), judge=DRAWS)
op("Multinomial", normal(1, 7), 4001, judge=DRAWS)
op("RandomShuffle", distinct(61), judge=ORDER)
op("NonDeterministicInts", MANY, only=INTEGERS, judge=ORDER)
op("SobolSample", 3, 7, 2)

op("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal", MANY, SEED, judge=DRAWS)
op("StatelessRandomUniformFullInt", MANY, SEED, judge=DRAWS)
op("StatelessRandomUniformInt", MANY, SEED, -3, 20, judge=DRAWS)
op("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2", *KEYED, judge=DRAWS)
op("StatelessRandomUniformFullIntV2", *KEYED, judge=DRAWS)
op("StatelessRandomUniformIntV2", *KEYED, -3, 20, judge=DRAWS)
op("StatelessRandomGammaV2", MANY, SEED, numpy("np.full((61, 67), 3)"), judge=DRAWS, gradient=False)
op("StatelessRandomGammaV3", *KEYED, numpy("np.full((61, 67), 3)"), judge=DRAWS, gradient=False)
op("StatelessRandomPoisson", MANY, SEED, numpy("np.full((61, 67), 4)"), judge=DRAWS)
op("StatelessRandomBinomial", MANY, SEED, values(9).of("float32"), values(0.25).of("float32"), judge=DRAWS)
op("StatelessParameterizedTruncatedNormal", MANY, SEED, 0.5, 2, -1, 3, judge=DRAWS)
op("StatelessMultinomial", normal(1, 7), 4001, SEED, judge=DRAWS)
op("StatelessShuffle", distinct(61), *KEYED[1:], judge=ORDER)
op("RandomIndexShuffle", [0, 3, 5], values([1, 2, 3]).of("int32"), 9, judge=ORDER)
# Each device may derive its keys, and choose its algorithm, in its own way.
op("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", [7, 11], judge=Shapes())
op("StatelessRandomGetAlg", judge=Shapes())

STATE = variable(values([7, 11, 13]).of("int64"))
op("RngReadAndSkip", STATE, PHILOX, 5, only=["int64"])
op("RngSkip", STATE, PHILOX, 5)
GENERATED = (STATE, PHILOX, MANY)
op("StatefulUniform StatefulStandardNormalV2 StatefulTruncatedNormal", *GENERATED, then=RESULT, judge=DRAWS)
op("StatefulUniformFullInt", *GENERATED, only=INTEGERS, then=RESULT, judge=DRAWS)
op("StatefulUniformInt", *GENERATED, -3, 20, only=INTEGERS, then=RESULT, judge=DRAWS)
op(
    "StatefulRandomBinomial",
    *GENERATED,
    values(9).of("float32"),
    values(0.25).of("float32"),
    then=RESULT,
    judge=DRAWS,
)

CLASSES = integers(0, 7, 3, 2)
SAMPLERS = "Uniform LogUniform LearnedUnigram ThreadUnsafeUnigram"
for kind in SAMPLERS.split():
    op(
        f"{kind}CandidateSampler",
        CLASSES,
        num_true=2,
        num_sampled=4,
        unique=True,
        range_max=7,
        judge=Shapes(),
    )
op(
    "FixedUnigramCandidateSampler",
    CLASSES,
    num_true=2,
    num_sampled=4,
    unique=True,
    range_max=7,
    unigrams=[1.0] * 7,
    judge=Shapes(),
)
op("AllCandidateSampler", CLASSES, num_true=2, num_sampled=7, unique=True)
op("ComputeAccidentalHits", CLASSES, [0, 3, 5], num_true=2)

"""Strings, parsing, files and summaries. Files are in TensorFlow's in-memory file system."""

from opmatrix.worker.api import Shapes
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import FRESH_NAME, call, code, integers, normal, prepared, uniform, values

WORDS = values([" Metal gpu ", "naïve,b", ""]).of("string")
UTF8 = "UTF-8"

op("StringLength StringLower StringStrip StringUpper EncodeBase64", values([" Metal gpu ", "a,b", ""]))
op("DecodeBase64", ["bWV0YWw", "Z3B1"])
op("AsString", values([1.5, -20, 0]))
op("StringToNumber", ["15", "-20"])
op("StringFormat", [integers(0, 9, 3)])
op("StringJoin", [WORDS, WORDS], separator="+")
op("ReduceJoin", WORDS, [0], separator="+")
op("UnsortedSegmentJoin", WORDS, [1, 0, 1], 2, only=["int32"])
op("StringSplit StringSplitV2", WORDS, " ")
op("Substr", WORDS, 0, 2)
op("RegexFullMatch", WORDS, ".*gpu.*")
op("RegexReplace", WORDS, "[aeiou]", "_")
op("StaticRegexFullMatch", WORDS, pattern=".*gpu.*")
op("StaticRegexReplace", WORDS, pattern="[aeiou]", rewrite="_")
op("StringToHashBucket StringToHashBucketFast", WORDS, num_buckets=97)
op("StringToHashBucketStrong", WORDS, num_buckets=97, key=[1, 2])
op(
    "StringNGrams",
    WORDS,
    [0, 3],
    separator="_",
    ngram_widths=[2],
    left_pad="",
    right_pad="",
    pad_width=0,
    preserve_short_sequences=False,
)
op("UnicodeDecode", WORDS, input_encoding=UTF8)
# With int32 splits, TensorFlow's own CPU kernel aborts the process.
op("UnicodeDecodeWithOffsets", WORDS, input_encoding=UTF8, only=["int64"])
op("UnicodeEncode", values([72, 239, 8364]), [0, 1, 3], output_encoding=UTF8)
op("UnicodeScript", [72, 1041, 12354])
op("UnicodeTranscode", WORDS, input_encoding=UTF8, output_encoding="UTF-16-BE")
op("Fingerprint", normal(3, 7), "farmhash64")
op("ShardedFilename", "part", 1, 3)
op("ShardedFilespec", "part", 3)

op("DecodeRaw", ["0123456701234567"], only=["float32", "float16", "float64", "int32", "int64"])
op("DecodePaddedRaw", ["01234567", "0123"], 8)
op("DecodeCSV", ["1,2", "3,"], [values([0]), values([9])])
op(
    "DecodeCompressed",
    prepared(code("tf.constant(bytes.fromhex('789c4b4c4a0600024d0127'))")),
    compression_type="ZLIB",
)
op("SerializeTensor", normal(3, 7))
op("ParseTensor", prepared(call("SerializeTensor", normal(3, 7))))

FEATURE = "tf.train.Feature(float_list=tf.train.FloatList(value=[1.5, 2.5]))"
EXAMPLE = f"tf.train.Example(features=tf.train.Features(feature=dict(x={FEATURE})))"
SEQUENCE = f"tf.train.SequenceExample(context=tf.train.Features(feature=dict(x={FEATURE})))"
EXAMPLES, SEQUENCES = (
    prepared(code(f"tf.constant([{message}.SerializeToString()])")) for message in (EXAMPLE, SEQUENCE)
)
WANTED = "dict(x=tf.io.FixedLenFeature([2], tf.float32))"
FLOAT = ["float32"]
op("ParseExampleV2", through=code(f"tf.io.parse_example({{}}, {WANTED})", EXAMPLES), only=FLOAT)
op(
    "ParseSequenceExampleV2",
    through=code(f"tf.io.parse_sequence_example({{}}, {WANTED})[0]", SEQUENCES),
    only=FLOAT,
)
op(
    "ParseExample",
    EXAMPLES,
    [""],
    [],
    ["x"],
    [values([0, 0])],
    sparse_types=[],
    dense_shapes=[[2]],
    only=FLOAT,
)
op(
    "ParseSingleExample",
    EXAMPLES[0],
    [values([0, 0])],
    num_sparse=0,
    sparse_keys=[],
    dense_keys=["x"],
    sparse_types=[],
    dense_shapes=[[2]],
    only=FLOAT,
)
op("DecodeJSONExample", ['{"features": {"feature": {"x": {"floatList": {"value": [1.5]}}}}}'])
op(
    "DecodeProtoV2",
    prepared(code("tf.constant([tf.train.FloatList(value=[1.5]).SerializeToString()])")),
    message_type="tensorflow.FloatList",
    field_names=["value"],
    only=FLOAT,
)
op(
    "EncodeProto",
    [[2]],
    [values([[1.5, 2.5]])],
    message_type="tensorflow.FloatList",
    field_names=["value"],
    only=FLOAT,
)

PATH = prepared(code("tf.constant('ram://opmatrix/' + {})", FRESH_NAME))
# Written beforehand, since a graph does not order a read of a file after its write.
NOTE = prepared(code("tf.io.write_file({0}, 'metal') or {0}", PATH))
SAVE = "tf.raw_ops.SaveV2(prefix={0}, tensor_names=['x'], shape_and_slices=[''], tensors=[{1}])"
CHECKPOINT = prepared(code(f"{SAVE} or {{0}}", PATH, normal(3, 7)))
op("WriteFile", PATH, "metal")
op("ReadFile", NOTE)
op("MatchingFiles", NOTE, judge=Shapes())
op("SaveV2", PATH, ["x"], [""], [normal(3, 7)])
op("RestoreV2", CHECKPOINT, ["x"], [""])

# A summary holds its numbers as bytes, which no tolerance can apply to.
op("ScalarSummary", "loss", normal(), judge=Shapes())
op("HistogramSummary", "weights", normal(3, 7), judge=Shapes())
op("ImageSummary", "image", uniform(0, 1, 1, 3, 5, 3), modes=["graph"], judge=Shapes())
op("AudioSummaryV2", "sound", uniform(-1, 1, 1, 50), 8000.0, judge=Shapes())
op("TensorSummary", normal(3, 7), judge=Shapes())
op("TensorSummaryV2", "tensor", normal(3, 7), "", judge=Shapes())
op("MergeSummary", [call("ScalarSummary", "loss", normal().of("float32"))], judge=Shapes(), only=FLOAT)

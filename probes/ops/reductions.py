"""Reductions, scans, segments, counting and ordering."""

from opmatrix.worker.api import Shapes
from opmatrix.worker.ops.entries import op, reduction
from opmatrix.worker.ops.recipes import code, distinct, integers, normal, numpy, positive, uniform, values

reduction("All", numpy("np.arange(30).reshape(2, 5, 3) % 13 != 0"))
reduction("Any", numpy("np.arange(30).reshape(2, 5, 3) % 13 == 0"))
reduction("Max Min")
reduction("EuclideanNorm Mean Sum", positive(2, 5, 3))
reduction("Prod", uniform(0.7, 1.4, 2, 5, 3))
op("Prod Sum", normal(0, 3), 0, variant="empty-axis")
op("L2Loss", normal(3, 5))
op("ArgMax ArgMin", distinct(2, 5, 3), 1, gradient=False)
op("ArgMax ArgMin", distinct(2, 5, 3), 1, output_type=code("tf.int32"), variant="int32-output")
op("Cumsum CumulativeLogsumexp", positive(3, 5), 1)
op("Cumsum", positive(3, 5), 0, exclusive=True, reverse=True, variant="exclusive-reverse")
op("Cumprod", uniform(0.7, 1.4, 3, 5), 1)

SORTED_IDS = [0, 0, 1, 2, 2]
op("SegmentMax SegmentMin", distinct(5, 3), SORTED_IDS)
op("SegmentMean SegmentProd SegmentSum", positive(5, 3), SORTED_IDS)
op("UnsortedSegmentMax UnsortedSegmentMin", distinct(5, 3), [2, 0, 1, 2, 0], 3)
op("UnsortedSegmentProd UnsortedSegmentSum", positive(5, 3), [2, 0, 1, 2, 0], 4)
ROWS = [4, 0, 1, 3, 1]
for kind in ("Mean", "SqrtN", "Sum"):
    op(f"SparseSegment{kind}", positive(5, 3), ROWS, SORTED_IDS)
    op(f"SparseSegment{kind}WithNumSegments", positive(5, 3), ROWS, SORTED_IDS, 4)
    op(f"SparseSegment{kind}Grad SparseSegment{kind}GradV2", positive(3, 3), ROWS, SORTED_IDS, 5)

op("Bincount", integers(0, 5, 11), 6, positive(11))
op("DenseBincount", integers(0, 5, 2, 7), code("tf.constant(6)"), positive(2, 7))
op("HistogramFixedWidth", values([-3, 0.25, 1.5, 1.25, 4.5, 9]), [-1, 7], 3, over="T")
op("TopKV2", distinct(3, 7), 3)
op("TopKV2", distinct(2, 23), 20, variant="k20")
op("ApproxTopK", distinct(3, 7), k=3, gradient=False)
op("NthElement", distinct(3, 7), 2)
op("InTopK", distinct(3, 7), integers(0, 7, 3), k=3)
op("InTopKV2", distinct(3, 7), integers(0, 7, 3), 3)
op("InTopKV2", distinct(4, 3), integers(0, 3, 4), 5, variant="large-k")
op("LowerBound UpperBound", values([[-2, 0, 3, 3, 9]]), values([[3, -5, 4, 9]]))
op("Unique UniqueWithCounts", integers(0, 4, 11))
op("UniqueV2 UniqueWithCountsV2", integers(0, 2, 7, 2), [0])
op("ListDiff", integers(0, 6, 11), values([1, 4]))
op("IsotonicRegression", normal(3, 7), gradient=False)
op("Where", integers(0, 2, 3, 5))
op("NearestNeighbors", normal(5, 3), normal(4, 3), 2)
op("KmeansPlusPlusInitialization", normal(7, 3), 2, 1, 1, judge=Shapes())
op("KMC2ChainInitialization", positive(7), 1, judge=Shapes())

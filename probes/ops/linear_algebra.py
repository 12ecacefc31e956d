"""Products, factorisations, solvers and Fourier transforms."""

from opmatrix.worker.api import Close
from opmatrix.worker.ops.entries import op
from opmatrix.worker.ops.recipes import DTYPE, RESULT, call, code, matrices, normal, numpy, prepared, uniform

# Many roundings lie between input and output.
LONG = Close(slack=10)

op("MatMul", normal(3, 7), normal(7, 5))
op("MatMul", normal(7, 3), normal(5, 7), transpose_a=True, transpose_b=True, variant="transposed")
op("SparseMatMul", normal(3, 7), normal(7, 5))
op("BatchMatMul", normal(2, 3, 7), normal(2, 7, 5))
op("BatchMatMulV2", normal(2, 1, 3, 7), normal(3, 7, 5))
op("BatchMatMulV2", normal(3, 1, 10, 13), normal(2, 13, 10), variant="unequal-ranks")
op("BatchMatMulV3", normal(2, 3, 7), normal(7, 5).of("dtype"), Tout=DTYPE)
op("Einsum", [normal(2, 3, 7), normal(5, 2, 7)], equation="bij,kbj->bik")

op("Cholesky MatrixDeterminant MatrixInverse MatrixSquareRoot", matrices(2, 3, 3), judge=LONG)
op("LogMatrixDeterminant MatrixLogarithm Lu", matrices(2, 3, 3), judge=LONG)
op("CholeskyGrad", prepared(call("Cholesky", matrices(2, 3, 3))), normal(2, 3, 3), judge=LONG)
op("MatrixSolve MatrixTriangularSolve", matrices(2, 3, 3), normal(2, 3, 5), judge=LONG)
op("MatrixSolveLs", matrices(2, 3, 3), normal(2, 3, 5), 0.125, judge=LONG)
op("BandedTriangularSolve", uniform(1, 1.5, 2, 5), normal(5, 3), judge=LONG)
op("TridiagonalMatMul", normal(2, 1, 5), normal(2, 1, 5), normal(2, 1, 5), normal(2, 5, 3))
op("TridiagonalSolve", numpy("rng.uniform(-1, 1, (3, 5)) + [[0], [4], [0]]"), normal(5, 2), judge=LONG)

# A factor's sign is free, so its size is compared.
MAGNITUDES = code("[tf.abs(factor) for factor in {}]", RESULT)
op("Qr SelfAdjointEigV2 Svd", matrices(2, 3, 3), then=MAGNITUDES, gradient=False, judge=LONG)
op("Qr", matrices(2, 3, 3), then=code("{0} * {0}", RESULT[1]), variant="gradient", judge=LONG)
op("SelfAdjointEigV2 Svd", matrices(2, 3, 3), then=RESULT[0], variant="gradient", judge=LONG)
COMPLEX = code("tf.complex128 if dtype == 'float64' else tf.complex64")
op(
    "Eig",
    matrices(2, 3, 3),
    Tout=COMPLEX,
    then=code("tf.sort(tf.abs({}))", RESULT[0]),
    gradient=False,
    judge=LONG,
)

op("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", normal(2, 3, 5), judge=LONG)
for suffix, lengths in {"": [6], "2D": [3, 6], "3D": [2, 3, 6]}.items():
    op(f"RFFT{suffix}", normal(2, 3, 6), lengths, Tcomplex=COMPLEX, judge=LONG)
    op(
        f"IRFFT{suffix}",
        numpy(f"np.fft.rfftn(rng.normal(size=(2, 3, 6)), axes=range(-{len(lengths)}, 0))"),
        lengths,
        over="Tcomplex",
        judge=LONG,
    )

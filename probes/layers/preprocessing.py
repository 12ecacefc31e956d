"""Layers that prepare numbers, categories, text and sound. Those for images are under augmentation/."""

from .._layers import ids, inner, layer

WORDS = [["fig"], ["plum"], ["sloe"]]

layer("Discretization", (5, 3), gradient=False, bin_boundaries=[-0.5, 0.0, 1.0])
layer("Normalization", (5, 3), mean=[0.5, 0.0, -1.0], variance=[1.0, 2.0, 0.5])
layer("Pipeline", (2, 3, 3, 3), layers=[inner("Rescaling", scale=0.5), inner("Rescaling", scale=3.0)])
layer("RandomFourierFeatures", (5, 3), output_dim=4)

layer("CategoryCrossing", WORDS, WORDS[::-1], gradient=False)
layer("CategoryEncoding", ids((3, 4), below=5), gradient=False, num_tokens=5, output_mode="count")
layer("HashedCrossing", ids((3, 1), below=5), ids((3, 1), below=9), gradient=False, num_bins=7)
layer("Hashing", WORDS, gradient=False, num_bins=7)
layer("IntegerLookup", ids((3, 4), below=9), gradient=False, vocabulary=[2, 3, 5])
layer("StringLookup", WORDS, gradient=False, vocabulary=["plum", "fig"])
layer("TextVectorization", [["Fig, plum"], ["sloe"]], gradient=False, vocabulary=["plum", "fig"])

layer("MelSpectrogram", (2, 64), fft_length=16, sequence_stride=8, num_mel_bins=4)
layer("STFTSpectrogram", (2, 32, 1), frame_length=8, frame_step=4, fft_length=8, window=None)

"""`keras.losses`. A class also runs its gradient, which is that of its function."""

from functools import partial

from ._calls import function, loss_class, not_called

loss = partial(function, "keras.losses")
CLASSES = "one_hot, probabilities"

loss_class("BinaryCrossentropy BinaryFocalCrossentropy CategoricalCrossentropy", CLASSES)
loss_class("CategoricalFocalCrossentropy CategoricalHinge Dice Hinge KLDivergence", CLASSES)
loss_class("Poisson SquaredHinge Tversky MeanSquaredLogarithmicError", CLASSES)
loss_class("CategoricalGeneralizedCrossEntropy Circle SparseCategoricalCrossentropy", "labels, probabilities")
loss_class("CosineSimilarity Huber LogCosh MeanAbsoluteError MeanAbsolutePercentageError", "positive, x")
loss_class("MeanSquaredError", "positive, x")
loss_class("SparseCategoricalFocalCrossentropy", "labels, probabilities")
loss_class("CTC", "transcripts, frames")

loss("binary_crossentropy binary_focal_crossentropy categorical_crossentropy", CLASSES)
loss("categorical_focal_crossentropy categorical_hinge dice hinge kl_divergence", CLASSES)
loss("poisson squared_hinge tversky mean_squared_logarithmic_error", CLASSES)
loss("circle sparse_categorical_crossentropy sparse_categorical_focal_crossentropy", "labels, probabilities")
loss("categorical_generalized_cross_entropy", "labels, probabilities, 0.5")
loss("cosine_similarity huber log_cosh mean_absolute_error mean_absolute_percentage_error", "positive, x")
loss("mean_squared_error", "positive, x")
loss("ctc", "transcripts, frames")

not_called("a base class, which computes nothing", "keras.losses", "Loss")
not_called("names the ways to sum a loss, and computes nothing", "keras.losses", "Reduction")
not_called("looks up or stores a loss, and computes nothing", "keras.losses", "deserialize get serialize")

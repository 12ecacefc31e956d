"""The optimizers outside Adam's family."""

from .._optimizers import optimizer

optimizer("Adadelta")
optimizer("Adafactor", ("", "experimental"))
optimizer("Adagrad")
optimizer("Ftrl", shrinkage={"l2_shrinkage_regularization_strength": 0.1})
optimizer("Lion", ("",))
optimizer("Muon", ("",))
optimizer("RMSprop", momentum={"momentum": 0.9}, centered={"centered": True})
optimizer("SGD", momentum={"momentum": 0.9}, nesterov={"momentum": 0.9, "nesterov": True})

"""Which versions to pin for a program that uses given layers, optimizers and ops."""

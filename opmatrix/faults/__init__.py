"""The known faults of Apple's plugin, one record each.

metalfix ships this package and `check` imports it in a stack's Python, so it uses only the standard
library of Python 3.8.
"""

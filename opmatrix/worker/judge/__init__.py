"""Run a case on the CPU and on the GPU, and decide its outcome."""

# Raise this by hand when a change of the worker or the harness can change an outcome or a script.
# Every stored result then runs again.
JUDGING_VERSION = 2

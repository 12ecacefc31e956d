"""Runs probes: plans the work, spreads it with pytest-xdist, and supervises the worker subprocesses."""

"""Generated calls of the plugin's kernels, compared with the CPU's. docs/sweep.md explains the design."""

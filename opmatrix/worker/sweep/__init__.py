"""The sweep's end in a stack's Python: it runs generated programs on the CPU and on the GPU."""

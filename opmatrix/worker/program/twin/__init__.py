"""The twin: runs sampled work of the program again on the CPU, and narrows a difference down to its op."""

"""Circuit evaluators with a forward and a backward pass: torch, Numba and Triton."""

"""The kernels of the top-down compiler, which `decision_dnnf` drives. See `native` for their rules.

Literal `2 * v + 1` says that variable v is true, and `2 * v` that it is false.
"""

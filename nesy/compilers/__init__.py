"""Knowledge compilation: from Boolean formulas to d-DNNF circuits, for weighted model counting.

A compiler takes a `gates.Problem`, calls a `gates.Watch` before each step, and returns an
`arithmetic_circuit.Compiled`: a decomposable and deterministic circuit, which need not be smooth.
`portfolio` lists the compilers and interleaves them, and `isolation` holds them to limits. See
Darwiche and Marquis (JAIR 2002) for the properties.
"""

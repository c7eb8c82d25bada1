"""Kernels that start in Python's interpreter, and go on as machine code once that pays.

A kernel is a function of one `state.State`, which does some counted work and returns whether it has
finished. It and the functions that it calls use only integers, which must fit 64 bits, and the
state's arrays, whose bounds nothing checks in machine code. It gives the same result either way.

Numba writes the machine code, once for each installation. Later processes load that through
llvmlite alone, in a tenth of the time that Numba takes to start.
"""

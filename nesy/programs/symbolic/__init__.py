"""Grounding by symbolic execution with state merging (Torlak and Bodik, PLDI 2014).

Plain grounding goes on once for each answer of a call, so a list of n digits has 10^n answers. Here
the answers of a call that exclude one another become one answer, whose values are *symbolic*: they
stand for whichever value the world gives. Arithmetic computes on them, and a goal that must see a
value splits into its cases.
"""

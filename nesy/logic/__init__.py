"""Vocabularies, formulas and theories: immutable values that need only the standard library."""

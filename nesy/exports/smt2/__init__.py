"""Rules as SMT-LIB2."""

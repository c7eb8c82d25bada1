"""Theories compiled to circuits: plain NumPy arrays, and queries on them."""

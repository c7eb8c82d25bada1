"""Results laid out for a terminal, or as CSV."""

"""Satisfiability of formulas that compare large sums, by branch and bound over a grid's cells."""

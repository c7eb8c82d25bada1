"""Rules as a ProbLog program."""

"""ProbLog and DeepProbLog programs: reading, grounding, and what a ground program means."""

"""ProbLog and DeepProbLog programs, with exact inference by weighted model counting.

The steps are those of ProbLog 2 (Fierens et al., TPLP 2015). `reader` and `database` parse,
`grounding` has `grounder` or `symbolic` find the relevant ground program, `ground_formula` makes
gates of that, and `inference` compiles and counts them.
"""

"""Sums of trees on many rows, by recursive partitioning: a test sees just the rows at its node."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nesy.logic.formula import FloatScore, Formula

Passing = Callable[[Formula, np.ndarray], np.ndarray]
"""From a test and some rows' numbers, to whether it holds of each."""


def float_totals(scores: Sequence[FloatScore], rows: int, passing: Passing) -> np.ndarray:
    """`[scores, rows]` of float64, for scores with the same formulas and the same `floats`."""
    floats = scores[0].floats
    totals = np.tile(np.array([score.constant for score in scores], floats.dtype), (rows, 1))
    weights = np.array([score.weights for score in scores], floats.dtype).T
    for place, reached in _reached(scores[0].args, rows, passing):
        totals[reached] += weights[place]
    return (totals.T / totals.dtype.type(floats.divisor)).astype(float)


def _reached(
    terms: Sequence[Formula], rows: int, passing: Passing
) -> Iterator[tuple[int, np.ndarray]]:
    """The place of each term that holds of some rows, and those rows.

    The terms may be any formulas. Where a conjunction starts as the one before it does, as a tree's
    leaves do, the shared tests are not made again.
    """
    path: list[Formula] = []
    along = [np.arange(rows)]
    for place, term in enumerate(terms):
        tests = term.args if term.op == "and" else (term,)
        shared = 0
        for test, earlier in zip(tests, path, strict=False):
            if test is not earlier:
                break
            shared += 1
        del path[shared:], along[shared + 1 :]
        for test in tests[shared:]:
            if not len(reached := along[-1]):
                break
            path.append(test)
            along.append(reached[passing(test, reached)])
        if len(along[-1]):
            yield place, along[-1]

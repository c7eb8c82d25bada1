"""The numbers that a column was seen to hold, which advice keeps to."""

from typing import NamedTuple

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.logic.numerals import LARGEST
from nesy.simplify.discretisation import decimals

MOST_DECIMALS = 330
"""No float64 has more."""
_MOST_READ = 200
"""Of a column's numbers that are not whole."""


class Range(NamedTuple):
    """From `low` to `high`, with at most so many `decimals`."""

    low: float
    high: float
    decimals: int


def range_of(cells: Cells) -> Range | None:
    """None for categories, and for a column with no finite number."""
    if isinstance(cells, Categories) or not len(numbers := cells[abs(cells) < LARGEST]):
        return None
    low, high, split = float(numbers.min()), float(numbers.max()), numbers[numbers % 1 != 0]
    if not len(split):
        return Range(low, high, 0)
    some = np.unique(split[:: -(-len(split) // _MOST_READ)])
    with np.errstate(over="ignore", under="ignore"):
        narrow = some.astype(np.float32)
    if (narrow == some).all():  # As a float32, 43.7 is 43.70000076293945.
        some = np.array([float(str(x)) for x in narrow])
    *_, second, most = sorted([0, *map(decimals, some.tolist())])
    # One long number among short ones is a mean that stands for the blanks.
    is_imputed = most > second + 2 and len(np.unique(numbers)) > 2
    return Range(low, high, second if is_imputed else most)

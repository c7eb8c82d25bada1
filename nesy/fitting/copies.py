"""Copies of a row, as oversampling or a join leaves. A model must not be measured on them."""

import numpy as np
import pandas as pd

from nesy.data.cells import Categories
from nesy.fitting.reading import LabelledTable
from nesy.training.examples import Examples

_FEWEST_DISTINCT = 100
"""Among fewer distinct rows, even one with a number of its own may well recur by chance."""


def groups_of(data: LabelledTable) -> np.ndarray:
    """`[kept rows]`: those that no split may part: the user's groups, or a row and its copies."""
    if data.roles.groups is None:
        return _originals(data.examples[data.kept])
    return data.groups()[data.kept]


def _originals(examples: Examples) -> np.ndarray:
    """`[rows]`: the first row of which each is a copy, or else the row itself.

    Equal rows are copies if they hold a number that no other row has in that column. Rows of common
    values recur among new rows too, so they may lie on both sides of a split.
    """
    own, kinds = np.arange(len(examples)), examples.labels.astype(np.int64)
    numbers = [x for x in examples.cells.values() if not isinstance(x, Categories)]
    categories = [x.codes for x in examples.cells.values() if isinstance(x, Categories)]
    for column in [*numbers, *categories]:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kinds, distinct = pd.factorize(kinds * len(values) + codes)
        if len(distinct) == len(own):
            return own
    _, first, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    if len(first) < _FEWEST_DISTINCT:
        return own
    is_marked = np.zeros(len(first), bool)
    for column in numbers:
        is_marked |= ~pd.Series(column[first]).duplicated(keep=False).to_numpy()
    return np.where(is_marked[kinds], first[kinds], own)

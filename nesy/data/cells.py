"""A column's cells, in the two forms that rules can test."""

from dataclasses import dataclass

import numpy as np

from nesy.logic.vocabulary import Value

MISSING = -1


@dataclass(frozen=True, eq=False)
class Categories:
    """Each cell is a position in `values`, or `MISSING`."""

    values: tuple[Value, ...]
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Categories":
        return Categories(self.values, self.codes[rows])


Cells = Categories | np.ndarray
"""Categories, or float64 numbers with NaN for missing."""


def blanks_in(cells: Cells) -> np.ndarray:
    return cells.codes == MISSING if isinstance(cells, Categories) else np.isnan(cells)

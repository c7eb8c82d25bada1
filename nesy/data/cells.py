"""A column's cells, in the two forms that rules can test."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nesy.errors import InputError
from nesy.logic.numerals import LARGEST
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
_Cells = TypeVar("_Cells", bound=Cells)


def blanks_in(cells: Cells) -> np.ndarray:
    return cells.codes == MISSING if isinstance(cells, Categories) else np.isnan(cells)


def finite(name: str, cells: _Cells) -> _Cells:
    """The cells, for statistics or a network, which have no use for an infinity as rules have."""
    if not isinstance(cells, Categories) and (infinite := abs(cells) == LARGEST).any():
        raise InputError(
            f"Row {infinite.argmax() + 1} of {name!r} is infinite. Give it a finite value, or "
            "leave it empty."
        )
    return cells

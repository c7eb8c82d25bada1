"""Numbers that change on their way to float64: narrow floats, and integers past 2^53."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nesy.logic.cells import cell_text
from nesy.logic.numerals import is_rounded

_EXACT = 2**53


def widened(column: pd.Series) -> np.ndarray:
    """In float64. A float32 of 0.3 stands for 0.3, and so must not be past a threshold of 0.3."""
    dtype = getattr(column.dtype, "subtype", column.dtype)  # Of a sparse column.
    if dtype.kind != "f" or dtype.itemsize > 4:
        return column.to_numpy(float, na_value=np.nan, copy=True)
    narrow = column.to_numpy(f"f{dtype.itemsize}", na_value=np.nan)
    if dtype.itemsize == 2:  # Arrow would print it with too many digits.
        return narrow.astype(str).astype(float)
    return np.array(pa.array(narrow).cast(pa.large_string()).cast(pa.float64()))


def has_long_integers(cells: Iterable[Any]) -> bool:
    """Beside one None or one float, pandas would round them."""
    return any(type(cell) is int and abs(cell) > _EXACT for cell in cells)


def rounded_rows(column: pd.Series, numbers: np.ndarray) -> np.ndarray:
    """Those whose whole number is not the one that its float64 stands for."""
    rows = np.flatnonzero(abs(numbers) >= _EXACT)
    return rows[[is_rounded(cell_text(cell)) for cell in column.iloc[rows].tolist()]]

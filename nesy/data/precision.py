"""Numbers that change on their way to float64: narrow floats, and integers past 2^53."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nesy.data.spellings import cell_text
from nesy.errors import warn

_EXACT, _ENOUGH = 2**53, 1000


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


def warn_of_rounding(column: pd.Series, numbers: np.ndarray, name: str) -> None:
    rows = np.flatnonzero(abs(numbers) >= _EXACT)[:_ENOUGH]
    for cell, number in zip(column.iloc[rows].tolist(), numbers[rows].tolist(), strict=True):
        text = cell_text(cell)
        if text.removeprefix("-").isdecimal() and Decimal(text) != Decimal(repr(number)):
            warn(
                f"{name} has whole numbers that are rounded to float64, such as {text}. Use a "
                "larger unit or, if they are identifiers, --ignore or --categorical."
            )
            return

"""A table's columns by name, with their cells as they are stored and as text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nesy.base.options import option
from nesy.data.cells import Categories
from nesy.data.marks import Marks
from nesy.errors import InputError, listed, suggestion
from nesy.logic.cells import ALWAYS_MISSING, cell_text, is_missing
from nesy.logic.numerals import is_rounded, plain_number
from nesy.logic.vocabulary import MISSING, Concept, Value, folded

_DECIMAL = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")
_PLAIN = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$"
_EXACT = 2**53


class RawTable:
    """The part of a `Table` that does not depend on what kind each column is.

    Messages count rows from 1. Paths in its cells are relative to `folder`.

    `missing`, `decimal` and `date_order` are what the user says of this table's spellings.
    """

    def __init__(
        self,
        frame: Any,
        name: str = "the table",
        *,
        missing: Iterable[str] = (),
        decimal: str | None = None,
        date_order: str | None = None,
        folder: str = "",
    ) -> None:
        self.name, self.folder, self.date_order = name, folder, date_order
        self.row_numbers = np.arange(1, len(frame) + 1)
        self.missing = tuple(dict.fromkeys(spelling.strip() for spelling in missing))
        self._blanks = {*ALWAYS_MISSING, *self.missing}
        self.trained_decimal: str | None = None
        """For columns of labels and weights: the mark of the model that reads it, if one does."""
        self._last_decimals: dict[str, np.ndarray | None] = {}
        self._columns: dict[int, pd.Series] = {}
        self._texts: dict[str, Categories] = {}
        self._typed: dict[str, set[str]] = {}
        self._named: dict[str, tuple[Value, ...]] = {}
        self._frame, self.marks = frame, Marks(frame, self._blanks, decimal)
        names = [str(column).strip() for column in frame.columns]
        _require_unicode(names, f"A column's name in {name}")
        self.unnamed = [place + 1 for place, name in enumerate(names) if not name]
        self._places = {name: place for place, name in enumerate(names) if name}
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(
                f"The column name {repeated[0]!r} is used twice in {self.name}. Rename one or, if "
                f"the file has no header, give the names with {option('names')}."
            )

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def columns(self) -> list[str]:
        """As a DataFrame's. Having them tells a table from tensors."""
        return self.names

    def has(self, name: str) -> bool:
        return len(self._matches(name)) == 1

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        self.require([name])
        return self._matches(name)[0]

    def require(self, names: Sequence[str]) -> None:
        """Name every absent column at once."""
        if absent := [name for name in names if not self.has(name)]:
            used = set(map(folded, names))
            spare = [name for name in self.names if folded(name) not in used]
            others = f" It also lacks {listed(map(repr, absent[1:]))}." if absent[1:] else ""
            hint = f" {suggestion(absent[0], spare)}" if spare else ""
            raise InputError(f"There is no column {absent[0]!r} in {self.name}.{hint}{others}")

    def _matches(self, name: str) -> list[str]:
        if name in self._places:
            return [name]
        return self._alike.get(folded(name), [])

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self._places:
            alike.setdefault(folded(name), []).append(name)
        return alike

    def column(self, name: str) -> pd.Series:
        if (place := self._places[self.find(name)]) not in self._columns:
            self._columns[place] = self._frame.iloc[:, place]
        return self._columns[place]

    def distinct(self, name: str, verbatim: bool = False) -> tuple[np.ndarray, list[Any]]:
        """Each row's place among the column's different cells, or `MISSING`, and those."""
        if (column := self.column(name)).dtype.kind not in "OU":
            if column.dtype.kind == "f":
                column = pd.Series(widened(column, verbatim))
            elif isinstance(column.dtype, np.dtype):
                column = column.astype(column.dtype.newbyteorder("="))
            codes, found = pd.factorize(column)
            return codes, found.tolist()
        # pandas would take True for 1 and, before version 3, end a text at its first NUL.
        if isinstance(column.dtype, pd.CategoricalDtype):
            if (kinds := column.cat.categories).dtype.kind == "f":
                column = column.cat.rename_categories(widened(pd.Series(kinds), verbatim))
        elif isinstance(column.dtype, pd.ArrowDtype):  # A dictionary may hold the null itself.
            column = pd.Series(column.tolist(), dtype=object)
        cells = column.tolist()
        is_text = set(map(type, cells)) == {str}
        keys = cells if is_text else list(zip(map(type, cells), cells, strict=True))
        present = ~column.isna().to_numpy()
        keys = keys if is_text else list(compress(keys, present))
        try:
            places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        except TypeError:
            raise InputError(
                f"Cells of {name!r} hold lists or objects. Flatten or ignore it."
            ) from None
        codes = np.full(len(cells), MISSING)
        codes[present] = np.fromiter(map(places.__getitem__, keys), int, len(keys))
        return codes, list(places) if is_text else [cell for _, cell in places]

    def texts(self, name: str) -> Categories:
        """The cells as text without padding, with the values in sorted order."""
        if name not in self._texts:
            codes, distinct = self.distinct(name)
            spelt = self._spelt(name, distinct)
            self._typed[name] = {
                text
                for text, x in zip(spelt, distinct, strict=True)
                if not isinstance(x, str | bytes)
            }
            blank, named = Concept(name, (), open=True, missing=self.missing), self.named(name)
            values = sorted(x for x in set(spelt) if x in named or not is_missing(blank, x))
            self._texts[name] = Categories.among(values, spelt, codes)
        return self._texts[name]

    def _spelt(self, name: str, cells: Iterable[Any]) -> list[str]:
        texts = list(map(cell_text, cells))
        _require_unicode(texts, f"A cell of {name!r} in {self.name}")
        return texts

    def typed(self, name: str) -> Collection[str]:
        """Those of the column's `texts` that were not stored as text."""
        self.texts(name)
        return self._typed[name]

    def categories(self, name: str) -> Categories:
        """The cells as values: numbers if each is a number's plain spelling, and otherwise text."""
        cells = self.texts(name)
        numbers = [plain_number(str(text)) for text in cells.values]
        if None in numbers or len(set(numbers)) < len(numbers):
            return cells
        order = np.argsort(np.array(numbers))
        codes = np.append(np.argsort(order), MISSING)[cells.codes]
        return Categories(tuple(numbers[i] or 0 for i in order), codes)

    def ordered(self, name: str) -> Categories | None:
        """The cells in their own order, if the column is an ordered pandas categorical."""
        if not getattr((column := self.column(name)).dtype, "ordered", False):
            return None
        return Categories(tuple(column.cat.categories), column.cat.codes.to_numpy(int))

    def plain_decimals(self, name: str) -> np.ndarray | None:
        """The numbers, if the column is plain decimals as programs write them, or else None.

        Nearly all such cells differ, so Arrow converts them at once. Only one column is cached.
        """
        if name not in self._last_decimals:
            self._last_decimals = {name: None}
            first = (column := self.column(name)).head(100).tolist()
            if not any(isinstance(x, str) and _DECIMAL.fullmatch(x) for x in first):
                return None
            try:
                cells = pa.array(column, pa.large_string(), from_pandas=True)
            except (pa.ArrowException, UnicodeError, OverflowError):
                return None
            cells = pc.if_else(pc.is_in(cells, pa.array([*self._blanks], cells.type)), None, cells)
            if pc.all(pc.match_substring_regex(cells, _PLAIN)).as_py():
                self._last_decimals[name] = np.array(pc.cast(cells, pa.float64()), float)
        return self._last_decimals[name]

    def keep(self, name: str, values: Iterable[Value]) -> None:
        """Keep these categories of a column as they are spelt, even NA."""
        name = self.find(name)
        self._named[name] = (*self.named(name), *values)
        self._texts.clear()

    def named(self, name: str) -> tuple[Value, ...]:
        return self._named.get(self.find(name), ())

    def empty_rows(self) -> np.ndarray:
        """The rows in which every cell is empty."""
        rows = np.arange(len(self))
        for place in range(self._frame.shape[1]):
            cells = self._frame.iloc[rows, place]
            blank = [isinstance(cell, str) and not cell.strip() for cell in cells.tolist()]
            rows = rows[cells.isna().to_numpy() | np.array(blank, bool)]
        return rows


def _require_unicode(texts: Iterable[str], what: str) -> None:
    """JSON can hold half of a character, which could be neither printed nor saved."""
    for text in texts:
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise InputError(f"{what} holds half of a character: {text!a:.80}. Correct the text.")


def widened(column: pd.Series, verbatim: bool = False) -> np.ndarray:
    """The column in float64, by its shortest decimals: a float32 of 0.3 must not be over 0.3.

    With `verbatim`, by its exact values.
    """
    dtype = getattr(column.dtype, "subtype", column.dtype)  # Of a sparse column.
    if verbatim or dtype.kind != "f" or dtype.itemsize > 4:
        return column.to_numpy(float, na_value=np.nan, copy=True)
    narrow = column.to_numpy(f"f{dtype.itemsize}", na_value=np.nan)
    if dtype.itemsize == 2:  # Arrow would print it with too many digits.
        return narrow.astype(str).astype(float)
    return np.array(pa.array(narrow).cast(pa.large_string()).cast(pa.float64()))


def has_long_integers(cells: Iterable[Any]) -> bool:
    """Whether some are past 2^53. Beside one None or one float, pandas would round those."""
    return any(type(cell) is int and abs(cell) > _EXACT for cell in cells)


def rounded_rows(column: pd.Series, numbers: np.ndarray) -> np.ndarray:
    """The rows whose whole number is not the one that its float64 stands for."""
    rows = np.flatnonzero(abs(numbers) >= _EXACT)
    return rows[[is_rounded(cell_text(cell)) for cell in column.iloc[rows].tolist()]]

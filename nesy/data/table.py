"""A table's cells as numbers and categories: what is missing, and what each column holds."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress, filterfalse
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nesy.data.cells import MISSING, Categories, Cells
from nesy.data.marks import Marks
from nesy.data.numbers import CURRENCIES, looks_numeric, parse_numbers, plain_number
from nesy.data.precision import has_long_integers, warn_of_rounding, widened
from nesy.data.spellings import ALWAYS_MISSING, MAYBE_MISSING, cell_text, reader_for
from nesy.data.unseen import check_unseen
from nesy.errors import InputError, listed, suggestion, warn
from nesy.logic.vocabulary import Concept, Value, folded

_DECIMAL = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")
_PLAIN = r"^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"


class Table:
    """Messages count rows from 1. `decimal` is "." or ",", or None to tell from the cells.

    Where they leave doubt, `trained_decimal` applies. Paths in its cells are relative to `folder`.
    """

    def __init__(
        self,
        frame: Any,
        name: str = "the table",
        *,
        missing: Iterable[str] = (),
        decimal: str | None = None,
        trained_decimal: str | None = None,
        folder: str = "",
    ) -> None:
        self.name, self.folder = name, folder
        self.row_numbers = np.arange(1, len(frame) + 1)
        self._missing = {*ALWAYS_MISSING, *(spelling.strip() for spelling in missing)}
        self._texts: dict[str, Categories] = {}
        self._plain: dict[str, np.ndarray] = {}
        self._typed: dict[str, set[str]] = {}
        self._frame, self.marks = frame, Marks(frame, self._missing, decimal, trained_decimal)
        names = [str(column).strip() for column in frame.columns]
        _require_unicode(names, f"A column's name in {name}")
        self.unnamed = [place + 1 for place, name in enumerate(names) if not name]
        self._places = {name: place for place, name in enumerate(names) if name}
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(
                f"The column name {repeated[0]!r} is used twice in {self.name}. Rename one or, if "
                "the file has no header, give the names with --names."
            )

    @staticmethod
    def of(columns: Any, name: str = "the table", **reading: Any) -> "Table":
        """From a DataFrame, or a mapping of columns by name."""
        given = columns if isinstance(columns, Mapping) else {}
        whole = {
            key: np.fromiter(cells, object)
            for key, cells in given.items()
            if isinstance(cells, list | tuple) and has_long_integers(cells)
        }
        try:
            frame = pd.DataFrame({**given, **whole} if whole else columns)
            # pandas matches Series by their index, which reorders rows or makes missing cells.
            series = (x for x in given.values() if isinstance(x, pd.Series))
            if not all(x.index.equals(frame.index) for x in series):
                raise ValueError("their indexes differ")
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"The columns of {name} must be lists of one length ({error})."
            ) from None
        return Table(frame, name, **reading)

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def columns(self) -> list[str]:
        """As a DataFrame's. Having them tells a table from tensors."""
        return self.names

    def only(self, rows: np.ndarray) -> "Table":
        part = Table(self._frame.iloc[rows], self.name, missing=self._missing, folder=self.folder)
        part.marks, part.row_numbers = self.marks, self.row_numbers[rows]
        return part

    def has(self, name: str) -> bool:
        return len(self._matches(name)) == 1

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if not self.has(name):
            raise InputError(
                f"There is no column {name!r} in {self.name}. {suggestion(name, self.names)}"
            )
        return self._matches(name)[0]

    def require(self, names: Sequence[str]) -> None:
        """Name every absent column at once."""
        if absent := [name for name in names if not self.has(name)]:
            used = set(map(folded, names))
            spare = [name for name in self.names if folded(name) not in used]
            others = f" It also lacks {listed(map(repr, absent[1:]))}." * (len(absent) > 1)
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

    def _column(self, name: str) -> pd.Series:
        return self._frame.iloc[:, self._places[self.find(name)]]

    def spelling(self, name: str, text: object) -> np.ndarray:
        """`[rows]`: where a cell has this very text, even one that means missing."""
        codes, distinct = self._distinct(name)
        return np.array([*(cell_text(value) == text for value in distinct), False])[codes]

    def _distinct(self, name: str) -> tuple[np.ndarray, list[Any]]:
        """Each row's place among the column's different cells, or -1 for a null, and those."""
        if (column := self._column(name)).dtype.kind not in "OU":
            if column.dtype.kind == "f":
                column = pd.Series(widened(column))
            elif isinstance(column.dtype, np.dtype):
                column = column.astype(column.dtype.newbyteorder("="))
            codes, found = pd.factorize(column)
            return codes, found.tolist()
        # pandas would take True for 1 and, before version 3, end a text at its first NUL.
        if isinstance(column.dtype, pd.CategoricalDtype):
            if (kinds := column.cat.categories).dtype.kind == "f":
                column = column.cat.rename_categories(widened(pd.Series(kinds)))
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
        codes = np.full(len(cells), -1)
        codes[present] = np.fromiter(map(places.__getitem__, keys), int, len(keys))
        return codes, list(places) if is_text else [cell for _, cell in places]

    def texts(self, name: str) -> Categories:
        """The cells as text without padding, with the values in sorted order."""
        if name not in self._texts:
            codes, distinct = self._distinct(name)
            spelt = [cell_text(value) for value in distinct]
            _require_unicode(spelt, f"A cell of {name!r} in {self.name}")
            self._typed[name] = {
                text
                for text, x in zip(spelt, distinct, strict=True)
                if not isinstance(x, str | bytes)
            }
            values = sorted(set(spelt) - self._missing)
            position = {text: i for i, text in enumerate(values)}
            moved = np.array([*(position.get(text, MISSING) for text in spelt), MISSING], np.int32)
            self._texts[name] = Categories(tuple(values), moved[codes])
        return self._texts[name]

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
        if not getattr((column := self._column(name)).dtype, "ordered", False):
            return None
        return Categories(tuple(column.cat.categories), column.cat.codes.to_numpy(int))

    def numbers(self, name: str) -> np.ndarray:
        column = self._column(name)
        if column.dtype.kind in "iuf":
            numbers = widened(column)
        elif (decimals := self._decimals(name)) is not None:
            numbers = decimals.copy()
        else:
            cells = self.texts(name)
            parsed = self._parsed(name)
            if len(wrong := np.flatnonzero(np.isnan(parsed))):
                row = int(np.isin(cells.codes, wrong).argmax())
                raise InputError(
                    f"The column {name!r} of {self.name} holds numbers, but row "
                    f"{self.row_numbers[row]} has {cells.values[cells.codes[row]]!r:.80}. Write it "
                    "as a plain number, or use --missing if it means no value, or --categorical if "
                    "these are categories."
                )
            self._check_currency(name)
            numbers = np.append(parsed, np.nan)[cells.codes]
        if codes := [n for n in parse_numbers(list(self._missing), ".") if not math.isnan(n)]:
            numbers[np.isin(numbers, codes)] = np.nan
        if (infinite := np.isinf(numbers)).any():
            raise InputError(
                f"Row {self.row_numbers[infinite.argmax()]} of {name!r} in {self.name} is "
                "infinite. Give it a finite value, or leave it empty."
            )
        warn_of_rounding(column, numbers, f"The column {name!r} of {self.name}")
        return numbers

    def _check_currency(self, name: str) -> None:
        texts: Sequence[Any] = self.texts(name).values
        joined = "".join(texts)
        if len(signs := [sign for sign in CURRENCIES if sign in joined]) > 1:
            one, other, *_ = (next(text for text in texts if sign in text) for sign in signs)
            raise InputError(
                f"The column {name!r} of {self.name} mixes currencies: {one!r} and {other!r}. "
                "Convert them to one, or use --categorical if these are categories."
            )

    def _decimals(self, name: str) -> np.ndarray | None:
        """A column as programs write it: plain numbers, with a point that can only be decimal.

        Nearly all its cells may differ, so it is worth not going through them one by one.
        """
        if name in self._plain:
            return self._plain[name]
        first = (column := self._column(name)).head(100).tolist()
        if not any(isinstance(x, str) and _DECIMAL.fullmatch(x) for x in first):
            return None
        try:
            cells = pa.array(column, pa.large_string(), from_pandas=True)
        except (pa.ArrowException, UnicodeError, OverflowError):
            return None
        cells = pc.if_else(pc.is_in(cells, pa.array([*self._missing], cells.type)), None, cells)
        if not pc.all(pc.match_substring_regex(cells, _PLAIN)).as_py():
            return None
        self._plain = {name: np.array(pc.cast(cells, pa.float64()), float)}
        return self._plain[name]

    def _parsed(self, name: str) -> np.ndarray:
        """The numbers of `texts(name).values`, with NaN for those that are none."""
        texts: Sequence[Any] = self.texts(name).values
        return self.marks.parse(texts, self._typed[name], f"{name!r} of {self.name}")

    def inferred(self, name: str) -> Cells:
        """Numbers if the column holds numbers, and otherwise categories."""
        dtype = self._column(name).dtype
        if dtype.kind in "iuf" or self._decimals(name) is not None:
            return self.numbers(name)
        cells = self.texts(name)
        texts: Sequence[Any] = cells.values
        if {text.casefold() for text in texts} == {"false", "true"}:
            truths = np.array([*(text.casefold() == "true" for text in texts), MISSING])
            return Categories((False, True), truths[cells.codes])
        if isinstance(dtype, pd.CategoricalDtype):
            return self.categories(name)
        counts = np.bincount(cells.codes + 1, minlength=len(texts) + 1)[1:]
        numeric = np.array([looks_numeric(text) for text in texts], bool)
        others = [text for text, fits in zip(texts, numeric, strict=True) if not fits]
        blank = [text for text in texts if text.casefold() in MAYBE_MISSING]
        # A few codes with a word among them, such as 2, 3, 4 and 5more, are categories.
        mostly = (
            numeric.sum() > 10
            and len(others) < numeric.sum() / 2
            and counts[numeric].sum() > counts.sum() / 2
        )
        only = numeric.any() and set(others) <= set(blank)
        if mostly or (only and not np.isnan(self._parsed(name)).all()):
            return self.numbers(name)
        if blank:
            warn(
                f"{blank[0]!r} in {name!r} counts as a category. If it is no value, use --missing."
            )
        elif numeric.sum() > max(len(others), 1):
            warn(
                f"{name!r} counts as categories, since {(others or texts)[0]!r} is no plain "
                "number. Correct that if these are numbers, or confirm it with --categorical."
            )
        warn_of_case(name, cells)
        return cells

    def matching(self, concept: Concept) -> Cells:
        """The column as a model's concept. A category that the concept lacks keeps its text."""
        if not concept.values:
            return self.numbers(concept.name)
        cells = self.texts(concept.name)
        values: list[Any] = list(map(reader_for(concept), cells.values))
        respelt = [
            f"{text!r} as {value!r}"
            for text, value in zip(cells.values, values, strict=True)
            if isinstance(value, str) and cell_text(value) != text
        ]
        if respelt:
            warn(
                f"In {concept.name!r}, read {listed(respelt, most=3)}: only letter case differs, "
                "or spacing or Unicode form."
            )
        check_unseen(self, concept, Categories(tuple(values), cells.codes))
        return Categories(tuple(values), cells.codes)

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
    for text in filterfalse(str.isascii, texts):
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"{what} holds half of a character: {text!a:.80}. Correct the text.")


def warn_of_case(name: str, cells: Categories) -> None:
    first: dict[str, Value] = {}
    for value in cells.values:
        if (other := first.setdefault(re.sub(r"\.0*$", "", folded(str(value))), value)) != value:
            warn(
                f"{name!r} has both {other!r} and {value!r}. They differ only in letter case, "
                "spacing, Unicode form or a final point, and are kept apart; respell one if they "
                "are the same."
            )
            return

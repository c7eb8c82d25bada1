"""A table's column as numbers: plain ones, percentages, dates or times."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

import numpy as np

from nesy.base.options import option, spelt
from nesy.data.raw_table import RawTable, widened
from nesy.errors import InputError
from nesy.logic.cells import HOLDS, as_digit, cell_text, check_scale, is_missing, missing_codes
from nesy.logic.dates import DATE_ORDERS, DAY, SPANS, Moment, count_of, moment_in, unit_of
from nesy.logic.numerals import CURRENCIES, LARGEST
from nesy.logic.vocabulary import Concept

_EITHER = re.compile(r"(?<![-/0-9])[0-9]{1,2}([-/])[0-9]{1,2}\1[0-9]{2}")


def numbers_for(table: RawTable, concept: Concept) -> np.ndarray:
    """A model's column, with NaN for a missing cell."""
    if concept.unit in SPANS:
        return counts_in(table, concept)[0]
    concept = replace(concept, missing=(*concept.missing, *table.missing))
    numbers = _numbers(table, concept, concept.decimal)
    _check_scale(table, concept, numbers)
    return numbers


def numbers_in(table: RawTable, name: str, mark: str | None = None) -> tuple[np.ndarray, str]:
    """A column that is no concept yet, and its unit. `mark` is as `trained` in `Marks.parse`."""
    concept = Concept(name, (), open=True, missing=table.missing)
    numbers = _numbers(table, concept, mark)
    if is_stored_as_numbers(table, name):
        return numbers, ""
    cells, typed = table.texts(name), table.typed(name)
    if not any("%" in str(x) for x in cells.values):
        return numbers, ""
    is_plain = cells.where(lambda x: "%" not in x and x not in typed)
    if (doubtful := is_plain & (abs(numbers) > 0) & (abs(numbers) < LARGEST)).any():
        _refuse(table, replace(concept, unit="percent"), int(doubtful.argmax()), "Write it with %")
    return numbers, "percent"


def is_stored_as_numbers(table: RawTable, name: str) -> bool:
    return table.column(name).dtype.kind in "iuf" or table.plain_decimals(name) is not None


def _numbers(table: RawTable, concept: Concept, trained: str | None) -> np.ndarray:
    name, column = concept.name, table.column(concept.name)
    if column.dtype.kind in "iuf":
        numbers = widened(column, concept.verbatim)
    elif trained != "," and (decimals := table.plain_decimals(name)) is not None:
        numbers = decimals.copy()
        table.marks.needed[name] = "."
    else:
        cells = table.texts(name)
        texts: Sequence[Any] = cells.values
        is_present = np.array([not is_missing(concept, text) for text in texts], bool)
        present = [text for text, kept in zip(texts, is_present, strict=True) if kept]
        present = list(map(as_digit, present)) if concept.verbatim else present
        parsed = np.full(len(texts) + 1, np.nan)
        parsed[:-1][is_present] = table.marks.parse(
            present, table.typed(name), name, table.name, trained
        )
        if len(wrong := np.flatnonzero(np.isnan(parsed[:-1]) & is_present)):
            row = int(np.isin(cells.codes, wrong).argmax())
            is_date = moment_in(texts[cells.codes[row]]) is not None and concept.gaps is None
            if is_date and trained == "":
                _refuse(table, concept, row, f"Add 'read {name} as date.' to rules on dates")
            _refuse(table, concept, row, "Write it as a plain number")
        _check_currency(f"{name!r} of {table.name}", present)
        numbers = parsed[cells.codes]
    numbers = numbers.clip(-LARGEST, LARGEST)
    numbers[np.isin(numbers, missing_codes(concept))] = np.nan
    return numbers


def _check_scale(table: RawTable, concept: Concept, numbers: np.ndarray) -> None:
    name = concept.name
    suspect = abs(numbers) > 1 if concept.unit == "percent" else np.zeros(len(numbers), bool)
    if not is_stored_as_numbers(table, name):
        # A spreadsheet stores the fraction and only shows the sign, so its cell fits either way.
        cells, typed = table.texts(name), table.typed(name)
        has_sign = cells.where(lambda x: x.endswith("%"))
        is_text = cells.where(lambda x: x not in typed)
        suspect = suspect & ~has_sign if concept.unit == "percent" else has_sign & is_text
    if len(rows := np.flatnonzero(suspect & (abs(numbers) < LARGEST))):
        row = rows[0]
        try:
            check_scale(concept, cell_text(table.column(name).iloc[row]), float(numbers[row]))
        except InputError as error:
            raise InputError(f"Row {table.row_numbers[row]} of {table.name}: {error}") from None


def counts_in(table: RawTable, concept: Concept) -> tuple[np.ndarray, Concept]:
    """Dates or times, and the concept with their order and, if it had none, their unit."""
    concept = replace(concept, missing=(*concept.missing, *table.missing))
    name, column = concept.name, table.column(concept.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M" and concept.unit != "time":
        stamps = column.to_numpy()
        is_daily = ((stamps == stamps.astype("datetime64[D]")) | np.isnat(stamps)).all()
        concept = replace(concept, unit=concept.unit or ("date" if is_daily else "datetime"))
        seconds = np.where(np.isnat(stamps), np.nan, stamps.astype("M8[s]").astype(np.int64))
        counts = np.floor(seconds / DAY) if concept.unit == "date" else seconds
    else:
        codes, distinct = table.distinct(name)
        texts = [str(x) if isinstance(x, datetime) else cell_text(x) for x in distinct]
        texts = ["" if is_missing(concept, text) else text for text in texts]
        where = f"{name!r} of {table.name}"
        moments, order = _moments_in(texts, table.date_order, concept.date_order, where)
        concept = replace(concept, unit=concept.unit or _unit_for(moments), date_order=order)
        parsed = np.array(
            [None if x is None else count_of(x, concept.unit) for x in moments], float
        )
        if len(wrong := np.flatnonzero(np.isnan(parsed) & np.array([*map(bool, texts)], bool))):
            example = "14:30:00" if concept.unit == "time" else "2024-01-31, with all of its year"
            _refuse(table, concept, int(np.isin(codes, wrong).argmax()), f"Write it as {example}")
        counts = np.append(parsed, np.nan)[codes]
    counts[np.isin(counts, missing_codes(concept))] = np.nan
    return counts, concept


def _refuse(table: RawTable, concept: Concept, row: int, remedy: str) -> NoReturn:
    name = concept.name
    raise InputError(
        f"The column {name!r} of {table.name} holds {HOLDS[concept.unit]}, but row "
        f"{table.row_numbers[row]} has {cell_text(table.column(name).iloc[row])!r:.80}. {remedy}, "
        f"or use {option('missing')} if it means no value. If these are categories, fit with "
        f"{option('categorical')}, or list some in the rules: read {name} as {{..}}."
    )


def _check_currency(column: str, texts: Sequence[str]) -> None:
    joined = "".join(texts)
    if len(signs := [sign for sign in CURRENCIES if sign in joined]) > 1:
        one, other, *_ = (next(text for text in texts if sign in text) for sign in signs)
        raise InputError(
            f"The column {column} mixes currencies: {one!r} and {other!r}. Convert them to one, or "
            f"use {option('categorical')} if these are categories."
        )


def is_moment(text: str) -> bool:
    return any(moment_in(text, order) is not None for order in DATE_ORDERS)


def _moments_in(
    texts: Sequence[str], given: str | None, trained: str, column: str
) -> tuple[list[Moment | None], str]:
    """Each text's moment or None, and the order of day and month if that mattered.

    It is the `given` order, or else the model's, or else that which the cells show.
    """
    readings = [
        (text, moment_in(text, "dmy"), moment_in(text, "mdy"))
        for text in texts
        if _EITHER.search(text)
    ]
    shown = {"dmy" if dmy else "mdy": text for text, dmy, mdy in readings if bool(dmy) != bool(mdy)}
    doubtful = [text for text, dmy, mdy in readings if dmy and mdy and dmy != mdy]
    if not given and len(shown) > 1:
        raise InputError(
            f"In {column}, {shown['dmy']!r} starts with the day and {shown['mdy']!r} with the "
            "month. Write the dates in one way, best as 2024-01-31."
        )
    order = given or next(iter(shown), trained)
    if doubtful and not given and trained not in ("", order):
        raise InputError(
            f"In {column}, {shown[order]!r} has day and month in another order than the model's, "
            f"so {doubtful[0]!r} is in doubt. Say which with {_orders()}."
        )
    if not given and not trained and _may_start_with_year([text for text, _, _ in readings]):
        raise InputError(
            f"In {column}, {readings[0][0]!r} could start with the year. Write years with four "
            f"digits or, if the year comes last, give {_orders()}."
        )
    if doubtful and not order:
        raise InputError(
            f"In {column}, {doubtful[0]!r} could start with the day or the month. Say which with "
            f"{_orders()}, write the dates as 2024-01-31 (in Python, convert them with "
            "pandas.to_datetime), or leave the column out."
        )
    return [moment_in(text, order or "dmy") for text in texts], order if readings else ""


def _may_start_with_year(texts: Sequence[str]) -> bool:
    """As in 22-01-31. A column has fewer different years than days."""
    fields = [re.match(r"([0-9]{2})[-/]([0-9]{2})[-/]([0-9]{2})(?![0-9])", x) for x in texts]
    dates = [found.groups() for found in fields if found]
    if not dates or len(dates) < len(texts):
        return False
    first, middle, last = map(set, zip(*dates, strict=True))
    return max(middle) <= "12" and "01" <= min(last) <= max(last) <= "31" and len(first) < len(last)


def _unit_for(moments: Sequence[Moment | None]) -> str:
    units = {unit_of(moment) for moment in moments if moment is not None}
    return next((unit for unit in ("datetime", "date", "time") if unit in units), "date")


def _orders() -> str:
    return f"{option('date_order', 'dmy')} or {spelt(repr('mdy'), 'mdy')}"

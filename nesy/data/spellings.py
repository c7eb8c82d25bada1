"""Which value a cell's text stands for."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from nesy.data.numbers import plain_number
from nesy.logic.vocabulary import Concept, Value, folded

ALWAYS_MISSING = ("", "?", "NA")
_SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MAYBE_MISSING = ("na", "n/a", "nan", "null", "-", "--", ".", "<na>", "missing", *_SHEET_ERRORS)
"""In lower case. None of these is taken as missing unasked, nor as a category without a warning."""


def cell_text(value: Any) -> str:
    """A spreadsheet's 2.0 and a CSV file's 2 are one category, as are a date and its midnight."""
    if type(value) is str:
        return value.strip()
    if isinstance(value, bytes):  # Some programs save Parquet's text without marking it as such.
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, datetime):
        return re.sub(r" 00:00:00([+-][0-9:]+)?$", "", str(value))
    if isinstance(value, float) and value % 1 == 0 and abs(value) < 2**53:
        return str(int(value))
    return str(value).strip()


def reader_for(concept: Concept, missing: Collection[str] = ()) -> Callable[[Value], Value | None]:
    """From a cell to the concept's category. One that the concept lacks stays as it is."""
    own = {cell_text(value): value for value in concept.values}
    alike = Counter(map(folded, own))
    loose = {folded(text): value for text, value in own.items() if alike[folded(text)] == 1}
    if concept.is_boolean:
        loose |= {"0": False, "1": True}

    def read(cell: Value) -> Value | None:
        text = cell_text(cell)
        if text in ALWAYS_MISSING or text in missing:
            return None
        number = plain_number(text)
        key = text if text in own or number is None else cell_text(number)
        return own.get(key, loose.get(folded(key), cell))

    return read

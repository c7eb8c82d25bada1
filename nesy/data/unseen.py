"""Cells that are none of a concept's values: an error, a warning, or just another category."""

import difflib
import re
from typing import TYPE_CHECKING

import numpy as np

from nesy.data.cells import MISSING, Categories
from nesy.errors import InputError, listed, warn
from nesy.logic.numerals import looks_numeric
from nesy.logic.vocabulary import Concept, Value

if TYPE_CHECKING:
    from nesy.data.table import Table

_INTERVAL = re.compile(r"(?:up to|over|-?[0-9.e+-]+ to) -?[0-9.e+-]+")
_MOST_COMPARED = 200


def check_unseen(table: "Table", concept: Concept, cells: Categories) -> None:
    known = set(concept.values)
    unseen = [i for i, value in enumerate(cells.values) if value not in known]
    rows = np.flatnonzero(np.isin(cells.codes, unseen if concept.open else [*unseen, MISSING]))
    if len(rows) and (concept.is_boolean or not concept.open):
        code = cells.codes[rows[0]]
        found = "empty" if code == MISSING else repr(cells.values[code])
        raise InputError(
            f"Row {table.row_numbers[rows[0]]} of {concept.name!r} in {table.name} is {found}, "
            f"but it must be one of {listed(concept.values)}."
        )
    if len(rows) and concept.gaps is None:
        _check_named(table, concept, [str(cells.values[i]) for i in unseen], set(cells.values))
    elif len(rows):
        warn(
            f"{len(rows):,} of {len(table):,} rows have a category of {concept.name!r} that is "
            f"unseen in training: {listed((repr(cells.values[i]) for i in unseen), most=5)}. "
            "Each counts as none of the known categories."
        )


def _check_named(table: "Table", concept: Concept, others: list[str], found: set[Value]) -> None:
    """Rules alone do not list a column's categories, so only a table can show a slip."""
    absent = [x for x in concept.values if isinstance(x, str) and x not in found]
    if any(map(_INTERVAL.fullmatch, absent)) and all(map(looks_numeric, others)):
        raise InputError(
            f"The rules test {concept.name!r} for intervals such as {absent[0]!r}, but "
            f"{table.name} has numbers there. Write the tests with <= and >, or list all the "
            f"intervals in order, as in: read {concept.name} as {{'up to 5', 'over 5'}}."
        )
    words = [text for text in others[:_MOST_COMPARED] if not re.search("[0-9]", text)]
    for value in absent[:_MOST_COMPARED]:
        if close := difflib.get_close_matches(value, words, 1, 0.85):
            warn(
                f"The rules test {concept.name!r} for {value!r}, which no row of {table.name} "
                f"has. Did you mean {close[0]!r}?"
            )

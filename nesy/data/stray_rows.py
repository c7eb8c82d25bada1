"""Rows of a training file that are no examples: a header that comes again, and a row of totals."""

import re

import numpy as np

from nesy.data.marks import parse_numbers
from nesy.data.table import Table
from nesy.errors import listed, warn
from nesy.logic.cells import cell_text
from nesy.logic.vocabulary import folded

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def without_stray_rows(table: Table, target: str) -> Table:
    headers = np.flatnonzero(table.column(target).isin([table.find(target)]))
    for name in table.names:
        cells = table.column(name).iloc[headers].tolist()
        headers = headers[[folded(cell_text(cell)) == folded(name) for cell in cells]]
    if len(headers) and len(table.names) > 1:
        warn(f"Row {listed(headers + 1, most=5)} of {table.name} repeats the header: left out.")
        table = table.only(np.delete(np.arange(len(table)), headers))
    if len(table) > 2 and _ends_in_totals(table):
        warn(f"The last row of {table.name} sums up the others, so it is left out.")
        table = table.only(np.arange(len(table) - 1))
    return table


def _ends_in_totals(table: Table) -> bool:
    """Whether the last row says so, and some number in it is the sum of those above."""
    if not any(_TOTAL.fullmatch(cell_text(table.column(x).iloc[-1])) for x in table.names):
        return False
    for name in table.names:
        texts = list(map(cell_text, table.column(name).tolist()))
        for numbers in (parse_numbers(texts, mark) for mark in ".,"):
            with np.errstate(all="ignore"):
                if numbers[-1] and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3):
                    return True
    return False

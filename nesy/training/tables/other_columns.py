"""What a model remembers of the columns that it does not take, and of those that are twins."""

import hashlib
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from nesy.data.cells import Categories, Cells
from nesy.data.table import Table
from nesy.errors import InputError, InputWarning
from nesy.logic.vocabulary import Concept, Vocabulary
from nesy.model.tabular import Fitted
from nesy.training.tables.features import vocabulary_of

_MOST_VALUES, _MOST_CHARACTERS, _ENOUGH_ROWS, _MOST_TWINS = 300, 10_000, 20, 20


def with_other_columns(
    fitted: Fitted,
    table: Table,
    rows: np.ndarray,
    taken: Mapping[str, Cells],
    *,
    roles: Collection[str],
    categorical: Collection[str],
) -> Fitted:
    """With `ignored` and `twins`, from the table's training `rows`.

    `taken` are the columns that the model takes, and `roles` name its target and its concepts.
    """
    forced, others = set(map(table.find, categorical)), {}
    for name in table.names:
        if name not in taken and name not in roles:
            others[name] = _cells(table, name, name in forced)
    read = {name: cells[rows] for name, cells in others.items() if cells is not None}
    ignored = Vocabulary(_concept(name, read.get(name)) for name in others)
    twins = twins_of({name: cells[rows] for name, cells in taken.items()} | read)
    return replace(fitted, ignored=ignored, twins=twins)


def _cells(table: Table, name: str, categorical: bool) -> Cells | None:
    # Being unreadable is a common reason to ignore a column, so it is no cause for complaint.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        for read in (table.categories if categorical else table.inferred, table.texts):
            try:
                return read(name)
            except InputError:
                continue
    return None


def _concept(name: str, cells: Cells | None) -> Concept:
    """Identifiers and free text are not copied into the model. Such a column may hold anything."""
    unlisted = Concept(name, ("unlisted",), open=True)
    if isinstance(cells, Categories):
        count, present = len(cells.values), int((cells.codes >= 0).sum())
        if count > _MOST_VALUES or (present >= _ENOUGH_ROWS and count > 0.9 * present):
            return unlisted
        if sum(len(str(value)) for value in cells.values) > _MOST_CHARACTERS:
            return unlisted
    try:
        return unlisted if cells is None else vocabulary_of({name: cells})[name]
    except InputError:
        return unlisted


def twins_of(columns: Mapping[str, Cells]) -> tuple[tuple[str, str], ...]:
    """Pairs of columns that split the rows alike, into parts of two rows or more on average."""
    alike: dict[bytes, list[str]] = {}
    for name, cells in columns.items():
        values = cells.codes if isinstance(cells, Categories) else cells
        parts, distinct = pd.factorize(values, use_na_sentinel=False)
        if 1 < len(distinct) <= len(values) / 2:
            alike.setdefault(hashlib.sha256(parts.tobytes()).digest(), []).append(name)
    pairs: list[tuple[str, str]] = []
    for names in alike.values():
        pairs += combinations(names[:_MOST_TWINS], 2)
        pairs += ((names[0], name) for name in names[_MOST_TWINS:])
    return tuple(pairs)

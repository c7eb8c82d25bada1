"""What a model remembers of its table's columns: the unread, the duplicates and one-hot groups."""

import hashlib
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from nesy.data.cells import Categories, Cells
from nesy.data.table import Table
from nesy.errors import InputError, InputWarning
from nesy.fitting.features import vocabulary_of
from nesy.logic.vocabulary import UNLISTED, Concept, Vocabulary, folded
from nesy.model.unread import without_cells
from nesy.records.fitted import Fitted, OneHot
from nesy.records.ranges import range_of

_MOST_TWINS = 20
_EXPECTED_OVERLAP = 7
"""Where this many shared rows are expected, chance gives none once in a thousand times."""
_MOST_COMPARED = 2000


def with_other_columns(
    fitted: Fitted,
    table: Table,
    rows: np.ndarray,
    taken: Mapping[str, Cells],
    *,
    roles: Collection[str],
    categorical: Collection[str],
) -> Fitted:
    """With `ignored`, `twins`, `one_hot`, `cased` and `ranges`, from the table's training `rows`.

    `taken` are the columns that the model takes, and `roles` name its target and its concepts.
    """
    forced, others = set(map(table.find, categorical)), {}
    table = table.apart()  # These columns have no say in how the model's own are read.
    for name in table.names:
        if name not in taken and name not in roles:
            others[name] = _cells(table, name, name in forced)
    read = {name: x[rows] for name, x in others.items() if x is not None}
    known = vocabulary_of(read, table)
    ignored = Vocabulary(
        without_cells(known[x]) if x in known else Concept(x, (UNLISTED,), open=True)
        for x in others
    )
    own = {name: cells[rows] for name, cells in taken.items()}
    settled = own | {name: x for name, x in read.items() if name in forced}
    advised = own if len(roles) == 1 else {}  # Behind an encoder, advice is about concepts.
    return replace(
        fitted,
        ignored=ignored,
        twins=twins_of(own | read),
        one_hot=one_hot_groups(own),
        cased=tuple(name for name, cells in settled.items() if _is_cased(cells)),
        ranges={name: x for name, cells in advised.items() if (x := range_of(cells)) is not None},
    )


def _is_cased(cells: Cells) -> bool:
    values = cells.values if isinstance(cells, Categories) else ()
    return len({folded(str(value)) for value in values}) < len(values)


def _cells(table: Table, name: str, categorical: bool) -> Cells | None:
    # Being unreadable is a common reason to ignore a column, so it is no cause for complaint.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        for read in (table.categories if categorical else table.inferred, table.texts):
            try:
                return read(name)
            except InputError:
                continue
    return None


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


def one_hot_groups(columns: Mapping[str, Cells]) -> tuple[OneHot, ...]:
    """Each column of 0 and 1 is in one group, perhaps alone. No row has two of a group set."""
    ones = {name: x for name, cells in columns.items() if (x := _ones(cells)) is not None}
    if not ones:
        return ()
    rows = len(next(iter(columns.values())))
    left, groups = list(ones), []
    # Encoders write a category's columns side by side, and most give them one prefix.
    for find in (_with_one_prefix, _side_by_side, _never_together):
        for name in list(left):
            if name in left and len(found := find(left[left.index(name) :], ones, rows)) > 1:
                groups.append(found)
                left = [other for other in left if other not in found]
    return tuple(
        OneHot(tuple(names), sum(ones[name].bit_count() for name in names) == rows)
        for names in [*groups, *([name] for name in left)]
    )


def _ones(cells: Cells) -> int | None:
    """A bit for each row that has a 1, or None unless the column has just 0 and 1."""
    if isinstance(cells, Categories):
        if cells.values != (0, 1):
            return None
        cells = np.where(cells.codes < 0, np.nan, cells.codes)
    is_one, is_zero = cells == 1, cells == 0
    if not (is_one.any() and is_zero.any() and (is_one | is_zero | np.isnan(cells)).all()):
        return None
    return int.from_bytes(np.packbits(is_one).tobytes())


def _with_one_prefix(names: list[str], ones: Mapping[str, int], _: int) -> list[str]:
    """The most columns that share a prefix with the first, if they exclude one another."""
    for mark in re.finditer(r"[_=:. \[-]+", names[0]):
        alike = [name for name in names if name.startswith(names[0][: mark.end()])]
        union = 0
        for name in alike:
            union |= ones[name]
        if union.bit_count() == sum(ones[name].bit_count() for name in alike):
            return alike
    return []


def _side_by_side(names: list[str], ones: Mapping[str, int], rows: int) -> list[str]:
    """The columns from the first on, if each row has just one of them."""
    union = 0
    for count, name in enumerate(names, 1):
        if union & ones[name]:
            break
        if (union := union | ones[name]).bit_count() == rows:
            return names[:count]
    return []


def _never_together(names: list[str], ones: Mapping[str, int], rows: int) -> list[str]:
    """The first, and those that share no row with it although chance would have them do so."""
    group, union = names[:1], ones[names[0]]
    for name in names[1:_MOST_COMPARED]:
        expected = union.bit_count() * ones[name].bit_count() / rows
        completes = union.bit_count() + ones[name].bit_count() == rows
        if not union & ones[name] and (expected >= _EXPECTED_OVERLAP or completes):
            group.append(name)
            union |= ones[name]
    return group

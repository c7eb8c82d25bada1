"""InterpretML's explainable boosting machine: an intercept, plus a table for each term, in float64.

Along each column of a table come the bin of blanks, the column's own bins, and that of unseen
categories. A table becomes a tree with one level for each of its columns.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nesy.conversion.columns import GivenColumns, InputColumn
from nesy.conversion.ensemble import Leaves, LibraryAnswers, TreeEnsemble, TreeSum, check_size
from nesy.conversion.rounding import below
from nesy.errors import InputError
from nesy.logic.cells import cell_text
from nesy.logic.floats import Floats
from nesy.logic.formula import TRUE, Formula, Literal, all_of, membership
from nesy.logic.numerals import LARGEST, plain_number
from nesy.logic.vocabulary import Value

_Path = tuple[Formula, ...]
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?([+-][\d:]+)?")
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_DURATION_LETTERS = 21
"""NumPy cuts the text of a duration off here."""


def read(model: Any, given: GivenColumns) -> TreeEnsemble | None:
    """None if it is another of the library's models."""
    if not (is_classifier(model) and hasattr(model, "term_scores_")):
        return None
    if model.link_ not in ("logit", "mlogit"):
        raise InputError(f"The model has the link {model.link_}, and only logits are converted.")
    check_size(sum(table.size for table in model.term_scores_))
    own = list(model.feature_names_in_)
    is_unnamed = own == [f"feature_{place:04}" for place in range(len(own))]
    names = given.names_for(len(own), None if is_unnamed else own)
    columns = [_column(name, levels) for name, levels in zip(names, model.bins_, strict=True)]

    constants = np.ravel(model.intercept_)
    sums: list[list[Leaves]] = [[] for _ in constants]
    for places, table in zip(model.term_features_, model.term_scores_, strict=True):
        # A term of several columns may have coarser bins.
        axes = [(columns[i], model.bins_[i][: len(places)][-1]) for i in places]
        vectors = table.reshape(*table.shape[: len(places)], len(constants))
        paths, values = zip(*_leaves(vectors, axes, ()), strict=True)
        leaves = [all_of(path) if path else TRUE for path in paths]
        for trees, scores in zip(sums, np.array(values).T, strict=True):
            trees.append(Leaves(leaves, scores))

    def ask(frame: pd.DataFrame) -> LibraryAnswers:
        rows = frame.set_axis(own, axis=1)
        classes = (model.predict(rows)[:, None] == model.classes_).argmax(axis=1)
        return LibraryAnswers(classes, model.predict_proba(rows), model.decision_function(rows))

    return TreeEnsemble(
        columns=columns,
        classes=model.classes_,
        sums=[TreeSum(constant, trees) for constant, trees in zip(constants, sums, strict=True)],
        floats=Floats("float64"),
        ask=ask,
    )


def _column(name: str, levels: Sequence[Any]) -> InputColumn:
    """The library keeps a category as text. Those that are all plain numbers are numbers here."""
    texts = list(dict.fromkeys(x for bins in levels if isinstance(bins, dict) for x in bins))
    numbers = [plain_number(text) for text in texts]
    is_plain = all(x is not None and not str(x).endswith(".0") for x in numbers)
    if is_plain:
        return InputColumn(name, numbers)
    own = [text.strip() for text in texts]
    read = {_as_in_table(text): text for text in texts}
    aliases: dict[Value, Value] = {text: x for x, text in read.items() if x not in own}
    return InputColumn(name, texts, aliases=aliases)


def _as_in_table(text: str) -> str:
    """How a table spells the date or the duration, if the text may be the library's for one."""
    with contextlib.suppress(ValueError, OverflowError):
        if _MOMENT.fullmatch(text):
            return cell_text(pd.Timestamp(text))
        count, _, word = text.partition(" ")
        for unit in _UNITS:
            if word and text == f"{count} {unit}"[:_DURATION_LETTERS]:
                return cell_text(pd.Timedelta(int(count), unit))
    return text.strip()


def _leaves(
    table: np.ndarray, axes: Sequence[tuple[InputColumn, Any]], path: _Path
) -> Iterator[tuple[_Path, np.ndarray]]:
    """Each cell of the table, with its scores. Bins that score alike are merged."""
    if not axes:
        yield path, table
        return
    column, bins = axes[0]
    kinds = [part.tobytes() for part in table]
    is_categorical = isinstance(bins, dict)
    if len(set(kinds if is_categorical else kinds[:-1])) == 1:
        yield from _leaves(table[0], axes[1:], path)
        return
    for tests, place in (_categories if is_categorical else _intervals)(column, bins, kinds):
        yield from _leaves(table[place], axes[1:], (*path, *tests))


def _intervals(
    column: InputColumn, cuts: np.ndarray, kinds: list[bytes]
) -> Iterator[tuple[_Path, int]]:
    """A cut is the least number of the bin above it. The last bin is for text, an error here."""
    ends = [-math.inf, *map(below, cuts.tolist()), LARGEST]
    yield (column.blank,), 0
    for _, run in groupby(range(1, len(ends)), kinds.__getitem__):
        places = list(run)
        yield tuple(column.bounds(ends[places[0] - 1], ends[places[-1]])), places[0]


def _categories(
    column: InputColumn, bins: dict[str, int], kinds: list[bytes]
) -> Iterator[tuple[_Path, int]]:
    groups: dict[bytes, list[Any]] = {}
    for value in column.values:
        if (kind := kinds[bins.get(str(value), -1)]) != kinds[-1]:
            alias = [column.aliases[value]] if value in column.aliases else []
            groups.setdefault(kind, []).extend([value, *alias])
    for kind, values in groups.items():
        yield (membership(column.name, values),), kinds.index(kind)
    named = [value for values in groups.values() for value in values]
    others = (membership(column.name, named, negated=True),) if named else ()
    if kinds[0] == kinds[-1]:
        yield others, 0
    else:
        yield (column.blank,), 0
        yield (Literal(column.name, "decided"), *others), -1

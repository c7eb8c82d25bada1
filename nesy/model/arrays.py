"""Rows that a converted model takes as its library did: by the columns' places, and not by name."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nesy.errors import InputError, counted
from nesy.logic.formula import FloatScore, score_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary, folded

if TYPE_CHECKING:
    from nesy.data.table import Table


def unnamed(count: int) -> list[str]:
    """The names of an array's columns."""
    return [f"x{place}" for place in range(count)]


def check_numbering(columns: Vocabulary, given: Iterable[Any]) -> None:
    """Refuse columns x1 to xN for a model of x0 to x(N-1). Matched by name, each would shift."""
    count, names = len(columns), {folded(str(name)) for name in given}
    if f"x{count}" in names and "x0" not in names and list(columns.names) == unnamed(count):
        raise InputError(
            f"The model names its columns from x0, as for an array, and these go up to x{count} "
            "with no x0. Give an array, or number the columns from 0."
        )


def is_converted(theory: Theory) -> bool:
    return any(isinstance(score_of(rule.body), FloatScore) for rule in theory.rules)


def by_position(theory: Theory) -> "Callable[[Any], Table]":
    """A `Model.tabulate` for a theory whose vocabulary has every column, in the array's order."""
    return partial(_table, theory.vocabulary)


def refuse_sparse(rows: Any) -> None:
    import pandas as pd

    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    is_frame = any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes)
    if is_frame or (hasattr(rows, "toarray") and not isinstance(rows, pd.DataFrame)):
        raise InputError(
            "The libraries differ on whether what a sparse matrix or DataFrame leaves out is 0 or "
            "blank. Give dense columns with the one that is meant."
        )


def _table(columns: Vocabulary, rows: Any) -> "Table":
    import pandas as pd

    from nesy.data.table import Table

    names = list(columns.names)
    is_unnamed = names == unnamed(len(names))
    if isinstance(rows, pd.DataFrame):
        if not is_unnamed and any(isinstance(name, str) for name in rows.columns):
            # LightGBM stores a name with underscores for its spaces.
            stored = {x: x.replace(" ", "_") for x in rows.columns if isinstance(x, str)}
            renamed = {x: y for x, y in stored.items() if y in columns and y not in rows.columns}
            return Table(rows.rename(columns=renamed), "X")
        if is_unnamed and any(name in columns for name in rows.columns):
            return Table(rows, "X")
    else:
        if not is_unnamed and (coded := [column.name for column in columns if column.values]):
            raise InputError(
                f"An array could hold the categories of {coded[0]!r} or their codes. Give a "
                "DataFrame with the categories."
            )
        cells = np.asarray(rows, object if isinstance(rows, list | tuple) else None)
        if cells.ndim != 2:
            raise InputError(
                "This model reads a DataFrame, a mapping of columns by name, a file's path or an "
                f"array of rows, not a {type(rows).__name__} of the shape {list(cells.shape)}."
            )
        rows = pd.DataFrame(cells).infer_objects()
    if rows.shape[1] != len(names):
        raise InputError(
            f"X has {counted(rows.shape[1], 'column')}, and the model reads {len(names)} in order."
        )
    return Table(rows.set_axis(names, axis=1), "X")

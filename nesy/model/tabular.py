"""What a model that was fitted to a table remembers besides its rules."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nesy.errors import InputError
from nesy.logic.formula import names_in
from nesy.logic.theory import Theory
from nesy.model.crisp import deciding_rules, heads_of

if TYPE_CHECKING:
    from nesy.data.table import Table


@dataclass(frozen=True, eq=False)
class Fitted:
    counts: np.ndarray
    """`[rules, classes]`: the sample weight of each class among the rows that each rule decided."""
    missing: tuple[str, ...] = ()
    """More spellings of a missing cell."""
    names: tuple[str, ...] = ()
    """The columns' names, if the file had no header."""

    def to_json(self) -> dict[str, Any]:
        return {"counts": self.counts.tolist(), "missing": self.missing, "names": self.names}

    @staticmethod
    def from_json(data: Mapping[str, Any], theory: Theory) -> "Fitted":
        [output] = theory.outputs
        counts = np.array(data["counts"], float).reshape(len(theory.rules), len(output.values))
        return Fitted(counts, tuple(map(str, data["missing"])), tuple(map(str, data["names"])))

    def statistics(self, theory: Theory) -> list[tuple[float, float | None]]:
        """For each rule: the training rows that it decided, and the share that it got right."""
        heads = heads_of(theory, theory.outputs.names[0])
        return [
            (float(row.sum()), float(row[head] / row.sum()) if row.any() else None)
            for row, head in zip(self.counts, heads, strict=False)
        ]

    def probabilities(self, theory: Theory, deciding: np.ndarray) -> np.ndarray:
        """`[rows, classes + 1]`, with abstaining last.

        They are the deciding rule's training frequencies, smoothed by one more row that is shared
        among the classes. Its own class has a little more of that row, to settle ties.
        """
        rules, classes = self.counts.shape
        extra = np.full((rules, classes), 0.99 / classes)
        extra[np.arange(rules), heads_of(theory, theory.outputs.names[0])[:-1]] += 0.01
        # The extra row must not outweigh weights that are, say, shares of one.
        smoothed = self.counts + extra * min(1, self.counts.sum() / 10 or 1)
        table = np.zeros((rules + 1, classes + 1))
        table[:-1, :-1], table[-1, -1] = smoothed / smoothed.sum(axis=1, keepdims=True), 1
        return table[deciding]


def columns_read(theory: Theory) -> list[str]:
    names = names_in([*(rule.body for rule in theory.rules), *theory.assumptions])
    return [name for name in theory.vocabulary.names if name in names]


def can_abstain(theory: Theory) -> bool:
    return bool(theory.assumptions) or not any(rule.is_default for rule in theory.rules)


def table_for(theory: Theory, fitted: Fitted | None, source: Any, **reading: Any) -> "Table":
    """A file, a DataFrame or a mapping of columns, read as the training table was."""
    import pandas as pd

    from nesy.data.table import Table
    from nesy.data.table_files import Layout, read_frame

    missing = (*(fitted.missing if fitted else ()), *reading.pop("missing", ()))
    decimal = reading.pop("decimal", None)
    if isinstance(source, str | os.PathLike):
        names = reading.pop("names", ()) or (fitted.names if fitted else ())
        namings = [names, [name for name in names if name not in theory.outputs]] if names else []
        frame = read_frame(source, Layout(columns_read(theory), namings, **reading))
        return Table(frame, str(source), missing=missing, decimal=decimal)
    if not isinstance(source, pd.DataFrame | Mapping):
        raise InputError(
            "These rules read a table: a DataFrame, a mapping of columns by name, or a file's "
            f"path, not {type(source).__name__}."
        )
    return Table(pd.DataFrame(source), missing=missing)


def decide_table(theory: Theory, table: "Table") -> dict[str, np.ndarray]:
    """For each output, which of its rules decides each row. Only the columns read are needed."""
    if theory.relation != "exact":
        raise InputError("These rules need their selector, so they cannot be applied to a table.")
    cells = {name: table.matching(theory.vocabulary[name]) for name in columns_read(theory)}
    return {name: deciding_rules(theory, name, cells, len(table)) for name in theory.outputs.names}

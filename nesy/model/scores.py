"""How well predictions match labels."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nesy.data.cells import MISSING, Categories
from nesy.errors import listed, warn
from nesy.logic.cells import read_cell
from nesy.logic.vocabulary import Concept, Value

if TYPE_CHECKING:
    from nesy.data.table import Table


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion[i, j]` is the weight of the rows of class i that were given class j.

    Its last column is abstaining. Classes that the model does not know come after the others.
    """

    classes: tuple[Value, ...]
    confusion: np.ndarray
    rows: int

    @staticmethod
    def of(
        labels: Categories, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> "Scores":
        known, size = labels.codes != MISSING, len(labels.values)
        confusion = np.zeros((size, size + 1))
        cells = labels.codes[known], predicted[known]
        np.add.at(confusion, cells, 1 if weights is None else weights[known])
        return Scores(labels.values, confusion, int(known.sum()))

    def of_always(self, position: int) -> "Scores":
        """The scores of giving one class to all of the same rows."""
        confusion = np.zeros_like(self.confusion)
        confusion[:, position] = self.confusion.sum(axis=1)
        return Scores(self.classes, confusion, self.rows)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean, over the classes present, of the share of each that was found."""
        totals = self.confusion.sum(axis=1)
        return float((self.confusion.diagonal()[totals > 0] / totals[totals > 0]).mean())

    def to_json(self) -> dict[str, Any]:
        figures = {"accuracy": self.accuracy, "balanced_accuracy": self.balanced_accuracy}
        return figures | {
            "rows": self.rows,
            "classes": self.classes,
            "confusion": self.confusion.tolist(),
        }


def as_classes(labels: Categories, target: Concept) -> Categories:
    """Labels as the model's classes. One spelt a little differently is matched, with a warning."""

    def loosely(value: Value) -> str:
        return re.sub(r"\s+|\.0*$", "", str(value).casefold())

    exact = {str(value): value for value in target.values}
    near = [loosely(value) for value in target.values]
    values, positions, respelt = list(target.values), [], []
    for label in labels.values:
        value = exact.get(str(label), label)
        if value not in target.values and near.count(loosely(label)) == 1:
            value = target.values[near.index(loosely(label))]
            respelt.append(f"{label!r} as {value!r}")
        if value not in values:
            values.append(value)
        positions.append(values.index(value))
    if respelt:
        warn(f"Labels are spelt otherwise than in training. Read {listed(respelt, most=5)}.")
    if unknown := values[len(target.values) :]:
        warn(
            f"The model never gives the label {listed(map(repr, unknown), most=5)}, so those rows "
            f"count as wrong. Its labels are {listed(map(repr, target.values))}."
        )
    return Categories(tuple(values), np.array([*positions, MISSING])[labels.codes])


def classes_in(table: "Table", output: Concept) -> Categories:
    cells = table.texts(output.name)
    if output.is_boolean:  # A truth may be spelt 1 or true.
        values: list[Any] = [read_cell(output, text) for text in cells.values]
        cells = Categories(tuple(values), cells.codes)
    return as_classes(cells, output)

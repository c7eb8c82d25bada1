"""A table's labelled rows, as the rule learners take them, and their sample weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nesy.data.cells import Cells
from nesy.data.crisp import deciding_rules, heads_of
from nesy.errors import InputError
from nesy.logic.theory import Theory

_MOST_REPEATS = 10
"""The largest mean of weights that count as repeated rows."""
_MOST_BY_CLASS = 4
"""How many times a whole class's rows may be taken as repeated."""


@dataclass(frozen=True, eq=False)
class Examples:
    """`labels` are positions among the output's values, and `weights` are sample weights."""

    cells: Mapping[str, Cells]
    labels: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        cells = {name: column[rows] for name, column in self.cells.items()}
        return Examples(cells, self.labels[rows], self.weights[rows])

    @cached_property
    def evidence(self) -> np.ndarray:
        return evidence_of(self.weights, self.labels)

    def witnesses(self, classes: int) -> np.ndarray:
        """`[classes]`: how many rows a unit of each class's evidence rests on.

        Weights that favour a class add nothing to what is known of it. So unless they are repeated
        rows, each class is put on the scale of its own effective sample.
        """
        if repeats_in(self.weights, self.labels) is not None:
            return np.ones(classes)
        totals, squares = (np.bincount(self.labels, self.evidence**x, classes) for x in (1, 2))
        return np.divide(totals, squares, out=np.ones(classes), where=squares > 0)

    def deciding(self, theory: Theory) -> np.ndarray:
        return deciding_rules(theory, theory.outputs.names[0], self.cells, len(self))

    def predicted(self, theory: Theory) -> np.ndarray:
        return heads_of(theory, theory.outputs.names[0])[self.deciding(theory)]

    def counts(self, theory: Theory) -> np.ndarray:
        """`[rules, classes]`: the weight of each class among the rows that each rule decides."""
        [output] = theory.outputs
        counts = np.zeros((len(theory.rules) + 1, len(output.values)))
        np.add.at(counts, (self.deciding(theory), self.labels), self.weights)
        return counts[:-1]


def evidence_of(sample_weights: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """How many rows each one counts as. Rescaling all the weights leaves it as it is.

    Small whole multiples of one unit count as repeated rows. Other weights are put on the scale of
    Kish's effective sample, on which a heavy row is still about one witness.
    """
    repeats = repeats_in(sample_weights, labels)
    if repeats is not None:
        return repeats
    ratios = relative(sample_weights)
    return ratios * (ratios.sum() / (ratios**2).sum())


def repeats_in(sample_weights: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray | None:
    """The weights as counts of rows, in the largest unit that they share, if they look like counts.

    Weights that follow from the `labels` alone, and are far apart, are class weights.
    """
    used = sample_weights > 0
    if not used.any():
        return np.zeros(len(sample_weights))
    weights = sample_weights[used]
    if weights.min() == weights.max():
        return used.astype(float)
    if labels is not None and weights.max() > _MOST_BY_CLASS * (1 + 1e-6) * weights.min():
        _, first, place = np.unique(labels[used], return_index=True, return_inverse=True)
        if len(first) < len(weights) and (weights == weights[first][place]).all():
            return None
    if weights.mean() > 2 * _MOST_REPEATS * weights.min():
        return None
    for least in range(1, _MOST_REPEATS + 1):
        counts = sample_weights / weights.min() * least
        whole = counts.round()
        if np.allclose(counts, whole, rtol=1e-6, atol=0):
            return whole if whole[used].mean() <= _MOST_REPEATS else None
    return None


def relative(weights: np.ndarray) -> np.ndarray:
    """As shares of the largest, less the last bits, in which rescaled weights would differ."""
    fractions, exponents = np.frexp(weights / weights.max())
    return np.ldexp((fractions * 2.0**36).round(), exponents - 36)


def checked_weights(weights: np.ndarray, rows: int) -> np.ndarray:
    if weights.shape != (rows,):
        raise InputError(f"Expected a sample weight for each of {rows} rows, not {weights.shape}.")
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights < 1e100)))):
        raise InputError(
            f"The sample weight of row {wrong[0] + 1} is {weights[wrong[0]]}. Each must be a "
            "finite number from 0 up."
        )
    if not weights.any():
        raise InputError("All sample weights are zero. At least one weight must be above zero.")
    return weights

"""Predicted probabilities against outcomes: discrimination (ROC, AUC) and calibration (Brier)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_ROWS_IN_A_BIN = 15


@dataclass(frozen=True)
class RiskBand:
    """Rows with probabilities from `low` to `high`: their mean, and the rate that was observed."""

    low: float
    high: float
    rows: int
    predicted: float
    observed: float


@dataclass(frozen=True, eq=False)
class Forecast:
    """For each row, the probability of an event, whether it happened, and a weight above 0."""

    probs: np.ndarray
    happened: np.ndarray
    weights: np.ndarray

    @property
    def predicted(self) -> float:
        return float(np.average(self.probs, weights=self.weights))

    @property
    def observed(self) -> float:
        return float(np.average(self.happened, weights=self.weights))

    @property
    def brier(self) -> float:
        """The mean squared error of the probabilities."""
        return float(np.average((self.probs - self.happened) ** 2, weights=self.weights))

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct probabilities, from the lowest, and which one each row has."""
        return np.unique(self.probs, return_inverse=True)

    @cached_property
    def roc(self) -> np.ndarray | None:
        """`[points, 2]`: the false and the true positive rate as the cut-off falls, from (0, 0).

        It is None unless there are rows of both outcomes.
        """
        if self.happened.all() or not self.happened.any():
            return None
        places = self._levels[1]
        sides = [np.bincount(places, self.weights * x) for x in (~self.happened, self.happened)]
        sums = np.stack(sides, axis=1)[::-1].cumsum(axis=0)
        return np.vstack([[0, 0], sums / sums[-1]])

    @property
    def auc(self) -> float | None:
        """The chance that a row with the event outranks one without. A tie counts as half."""
        if self.roc is None:
            return None
        false, true = self.roc.T
        return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)

    def calibration(self, most: int) -> list[RiskBand]:
        """At most so many bands. Rows with the same probability are never parted.

        Each holds an equal share of the rows and the expected events taken together. Quantiles
        alone would put nearly all of a rare event into the last.
        """
        levels, places = self._levels
        count = max(1, min(most, len(places) // _ROWS_IN_A_BIN))
        band_of = np.arange(len(levels))
        if len(levels) > count:
            mass = np.bincount(places, self.weights) * (levels + self.predicted)
            band_of = np.minimum((mass.cumsum() - mass / 2) / mass.sum() * count, count - 1) // 1
        bands = []
        for rows in (band_of[places] == band for band in np.unique(band_of)):
            part = Forecast(self.probs[rows], self.happened[rows], self.weights[rows])
            low, high = float(part.probs.min()), float(part.probs.max())
            bands.append(RiskBand(low, high, int(rows.sum()), part.predicted, part.observed))
        return bands


@dataclass(frozen=True, eq=False)
class ClassForecasts:
    """`probs` is `[rows, classes]`, and `labels` has the position of each row's true class."""

    probs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @cached_property
    def each(self) -> list[Forecast]:
        """Each class against the rest."""
        return [Forecast(x, self.labels == k, self.weights) for k, x in enumerate(self.probs.T)]

    def of_likeliest(self) -> Forecast:
        """That the likeliest class is the true one."""
        is_right = self.probs.argmax(axis=1) == self.labels
        return Forecast(self.probs.max(axis=1), is_right, self.weights)

    @property
    def auc(self) -> float | None:
        """The mean of each class against the rest, over the classes that are present."""
        areas = [self.each[k].auc for k in np.unique(self.labels)]
        return None if len(areas) < 2 else float(np.mean([x for x in areas if x is not None]))

    @property
    def brier(self) -> float:
        """The sum over the classes, as Brier defined it (1950). It runs from 0 to 2."""
        return sum(forecast.brier for forecast in self.each)

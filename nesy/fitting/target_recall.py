"""The cut-off at which a model finds a given share of the positives among new rows.

A model ranks the positives that it learnt from higher than it will rank new ones. Cross-validation
measures by how much, and the recall that is asked of the training rows is raised to make up for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from functools import cached_property

import numpy as np

_ROUNDING = 1e-9
_SHORTFALL = 3
"""How much worse it is to fall short of a recall than to pass it by as much."""


@dataclass(frozen=True, eq=False)
class PositiveRows:
    """The probability that a model gives to each positive row, and the row's weight.

    It is infinite, up or down, where a rule decides the row whatever the cut-off.
    """

    probs: np.ndarray
    weights: np.ndarray

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.probs)
        above = np.append(self.weights[order][::-1].cumsum()[::-1], 0)
        return self.probs[order], above / above[0]

    def recall(self, cutoffs: np.ndarray | float, *, inclusive: bool = True) -> np.ndarray:
        probs, above = self._ranked
        return above[np.searchsorted(probs, cutoffs, "left" if inclusive else "right")]

    def cutoff(self, recall: float) -> float:
        """The highest with at least this recall, or else with as much as there can be."""
        probs, above = self._ranked
        highest = probs[above[:-1] >= recall - _ROUNDING][-1]
        return float(np.clip(highest, probs[probs >= 0].min(initial=1), 1))


def cutoff_for(
    recall: float, own: PositiveRows, folds: Sequence[tuple[PositiveRows, PositiveRows]]
) -> float:
    """Each of `folds` has the rows that one model learnt from, and those that it did not see.

    Folds are compared by rank and not by probability, since each model has its own few levels.
    """
    if not folds:
        return own.cutoff(recall)
    # An unseen row is found once the training recall passes its rank, and by degrees in a tie.
    starts = np.concatenate([seen.recall(new.probs, inclusive=False) for seen, new in folds])
    ends = np.concatenate([seen.recall(new.probs) for seen, new in folds])
    weights = np.concatenate([new.weights for _, new in folds])
    # A new row is as likely to fall in any of the n + 1 gaps among n others.
    count = weights.sum() ** 2 / (weights**2).sum()
    wanted = min(1, recall * (count + 1) / count) - _ROUNDING

    def found(level: float) -> float:
        shares = (level - starts) / np.maximum(ends - starts, _ROUNDING)
        return float(np.average(shares.clip(0, 1), weights=weights))

    if found(1) < wanted:  # Too many unseen positives rank below all that were learnt from.
        unseen = PositiveRows(np.concatenate([new.probs for _, new in folds]), weights)
        safe = min(own.cutoff(1), unseen.cutoff(wanted))
        expected = float(unseen.recall(safe))
    else:
        low, high = recall, 1.0
        while high - low > _ROUNDING / 10:
            middle = (low + high) / 2
            low, high = (low, middle) if found(middle) >= wanted else (middle, high)
        safe = own.cutoff(high)
        expected = found(float(own.recall(safe)))
    # With few levels the last step may be a long one, even to flagging every row.
    bold = float(own.probs[own.probs > safe].min(initial=np.inf))
    if bold > 1 or own.recall(bold) < recall - _ROUNDING:
        return safe
    shortfall = recall - found(float(own.recall(bold)))
    return bold if _SHORTFALL * shortfall < expected - recall else safe


def roundest(cutoff: float, probs: np.ndarray) -> float:
    """The shortest decimal, of two digits or more, that parts these probabilities as it does."""
    below = probs[probs < cutoff].max(initial=0)
    for digits in range(2, 17):
        shorter = float(Context(digits, ROUND_FLOOR).create_decimal(repr(cutoff)))
        if below < shorter <= cutoff:
            return shorter
    return cutoff

"""A literal's price in errors, by minimum description length (MDL; Rissanen, Automatica 1978).

In a two-part code, naming a literal takes the logarithm of the number on offer, and naming an error
takes that of the rows for each error. So a literal must mend several rows where labels are noisy or
columns are many, and a single row where they are clean. By that alone, a large table would earn
hundreds of literals. So past `_MANY_ERRORS` the price grows with the standard error of the count,
and a literal that gains less than chance would shift is left out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nesy.training.decision_lists.conditions import compiled

_MANY_ERRORS = 130
_NEAR = 10
"""Errors gather near a rare class, where they are easier to name. So the rows that count are at
most this many times those outside the commonest class."""
_STEPS = 32
"""Points of a curve for each factor of e in the errors."""


def dearness(errors: Any) -> Any:
    """By how much a literal's price is raised, in a table with this many errors."""
    return np.sqrt(np.maximum(errors / _MANY_ERRORS, 1))


@dataclass(frozen=True)
class Pricing:
    totals: np.ndarray
    """The weight of each class."""
    choices: int
    """How many literals are on offer."""
    flat: float | None = None
    """A price to charge in place of all that, where the labels are known to have no noise."""

    def literal(self, errors: Any) -> Any:
        """The errors that a literal must mend, in a book that makes this many."""
        if self.flat is not None:
            return np.full_like(errors, self.flat, float)
        naming = np.log(max(self.choices, 4))
        rows = min(self.totals.sum(), _NEAR * (self.totals.sum() - self.totals.max()))
        others = max(np.count_nonzero(self.totals) - 1, 1)
        saving = np.log(np.maximum((rows + 1) / (errors + 1), 2) * others)
        return naming / saving * dearness(errors)

    def curve(self) -> np.ndarray:
        """`[points, 2]`, for `priced`: what the errors cost in literals, and `literal`."""
        errors = np.expm1(np.arange(int(_STEPS * np.log1p(self.totals.sum())) + 3) / _STEPS)
        steps = np.diff(errors) / self.literal((errors[1:] + errors[:-1]) / 2)
        return np.column_stack([np.append(0, steps.cumsum()), self.literal(errors)])


@compiled
def priced(curve: Any, errors: float) -> tuple[float, float]:
    """The curve at this count of errors."""
    place = _STEPS * np.log1p(errors)
    point = min(int(place), len(curve) - 2)
    cost = curve[point, 0] + (place - point) * (curve[point + 1, 0] - curve[point, 0])
    return cost, curve[point, 1]

"""Inequalities between scores. Each bounds a quantity in a box, and says that it is at least 0."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from nesy.logic.formula import MILLION, ClassShare
from nesy.proofs.scores.boxes import Box
from nesy.proofs.scores.sums import Margin, Split, Sum

_MARGIN = 1e-9
"""A relative allowance for the rounding of exponentials, far above what it is."""


class Inequality(ABC):
    sums: Sequence[Sum] = ()
    """Once each of these has one value, `settled` can tell."""

    @abstractmethod
    def bounds(self, box: Box) -> tuple[float, float]: ...

    @abstractmethod
    def directions(self) -> Sequence[tuple[Margin, bool]]:
        """What the quantity is made of, and whether it rises with each."""

    def settled(self, totals: Sequence[float]) -> bool | None:
        """None for one that only helps to prune."""
        return None

    def split(self, box: Box, upward: bool) -> Split | None:
        def width(part: tuple[Margin, bool]) -> float:
            low, high = part[0].bounds(box)
            return high - low

        parts = self.directions()
        for difference, rises in sorted(parts, key=width, reverse=True) if parts[1:] else parts:
            if split := difference.split(box, upward == rises):
                return split
        # Only rounding is left to tell, and that depends on every term.
        return next(filter(None, (x.table.split(box, upward) for x in self.sums)), None)


class Lead(Inequality):
    """One score is at least another. With `rivals`, the library compares the softmax of them all,
    and it also holds where rounding makes the first the highest.
    """

    def __init__(self, difference: Margin, rivals: Sequence[Sum] = ()) -> None:
        self.difference = difference
        self.sums = difference.own, difference.other, *rivals
        floats = difference.own.floats
        self.tolerance = floats.error(0, 0) if floats and floats.softmax else 0

    def bounds(self, box: Box) -> tuple[float, float]:
        low, high = self.difference.bounds(box)
        return low, high + self.tolerance

    def directions(self) -> Sequence[tuple[Margin, bool]]:
        return [(self.difference, True)]

    def settled(self, totals: Sequence[float]) -> bool:
        floats = self.difference.own.floats
        compared = floats.compared(totals) if floats else totals
        return totals[0] >= totals[1] or compared[0] == max(compared)


class Gain(Inequality):
    """A lead is no smaller in a second row, given how each of its two scores rises.

    Where a lead holds of one row and not of the other, this is false. Most terms cancel in it.
    """

    def __init__(self, own: Margin, other: Margin, tolerance: float) -> None:
        self._own, self._other, self._tolerance = own, other, tolerance

    def bounds(self, box: Box) -> tuple[float, float]:
        (low, high), (under, over) = self._own.bounds(box), self._other.bounds(box)
        return low - over - self._tolerance, high - under

    def directions(self) -> Sequence[tuple[Margin, bool]]:
        return [(self._own, True), (self._other, False)]


class Odds:
    """The odds against the first class of a softmax, as a term for each of the others."""

    def __init__(self, softmax: ClassShare, sums: Sequence[Sum], leads: Sequence[Margin]) -> None:
        """`leads` are the other classes' scores, less the first's."""
        self.softmax, self.sums, self.leads = softmax, sums, leads
        self.slope = float(softmax.slope) / (1 if sums[0].floats else MILLION)
        self._offsets = np.array([x - softmax.intercepts[0] for x in softmax.intercepts[1:]], float)

    def terms(self, box: Box, known: np.ndarray | None = None) -> np.ndarray:
        """`[2, classes - 1]`: the least and the greatest of each. `known` is so for the leads."""
        leads = np.array([lead.bounds(box) for lead in self.leads]).T
        scaled = self.slope * (leads if known is None else leads.clip(*known))
        room = _MARGIN * (1 + abs(scaled) + abs(self._offsets)) * [[-1], [1]]
        with np.errstate(over="ignore"):
            return np.exp(scaled + self._offsets + room)


class Likely(Inequality):
    """A softmax is at least `bound` or, unless `above`, at most."""

    def __init__(self, odds: Odds, bound: float, above: bool) -> None:
        self._odds, self._bound, self._above, self.sums = odds, bound, above, odds.sums

    def bounds(self, box: Box, known: np.ndarray | None = None) -> tuple[float, float]:
        most, least = 1 / (1 + self._odds.terms(box, known).sum(axis=1))
        low, high = least * (1 - _MARGIN) - self._bound, min(most * (1 + _MARGIN), 1) - self._bound
        return (low, high) if self._above else (-high, -low)

    def directions(self) -> Sequence[tuple[Margin, bool]]:
        return [(lead, not self._above) for lead in self._odds.leads]

    def settled(self, totals: Sequence[float]) -> bool:
        probability = self._odds.softmax.predicted(totals)
        return probability >= self._bound if self._above else probability <= self._bound


class Likelier(Inequality):
    """A softmax is at least the same one in another row.

    `rises` are the other row's scores, less this one's. Each term of the odds against the class is
    multiplied by the exponential of a difference of those, and the quantity is the change in odds.
    """

    def __init__(self, odds: Odds, others: Sequence[Sum], rises: Sequence[Margin]) -> None:
        self._odds, self._rises, self.sums = odds, rises, (*odds.sums, *others)

    def bounds(self, box: Box) -> tuple[float, float]:
        rises = np.array([rise.bounds(box) for rise in self._rises]).T
        shifts = self._odds.slope * (rises[:, 1:] - rises[::-1, :1])
        if (shifts[0] >= 0).all():
            return 0, np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            changes = np.expm1(shifts)[:, None] * self._odds.terms(box)
            lows, highs = changes[0].min(axis=0), changes[1].max(axis=0)
            low, high = (
                lows.sum() - _MARGIN * abs(lows).sum(),
                highs.sum() + _MARGIN * abs(highs).sum(),
            )
        # An overflow leaves the sign open, and so does a term too small for a float64.
        return -np.inf if np.isnan(low) or low == 0 else low, np.inf if np.isnan(high) else high

    def directions(self) -> Sequence[tuple[Margin, bool]]:
        return [(rise, place > 0) for place, rise in enumerate(self._rises)]

    def split(self, box: Box, upward: bool) -> Split | None:
        for rise, is_rival in self.directions():
            if split := rise.split(box, upward == is_rival):
                return split
        # The odds move toward the class whose change is in the wanted direction.
        gains = [sum(rise.bounds(box)) for rise in self._rises]
        splits = (
            lead.split(box, upward == (gain > gains[0]))
            for lead, gain in zip(self._odds.leads, gains[1:], strict=True)
        )
        return next(filter(None, splits), None) or super().split(box, upward)

    def settled(self, totals: Sequence[float]) -> bool:
        softmax, count = self._odds.softmax, len(self._odds.sums)
        return softmax.of(totals[:count]) >= softmax.of(totals[count:])

"""Shortlists of terms that might improve a score, from histograms of the loss's derivatives.

Every literal that is tried is a range of a column's bins, so its sums are differences of running
totals. Categories are put in the order of their effects first, as boosted trees do. A term's merit
is its score statistic (Rao's test).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nesy.training.scorecards.binning import BinnedRows, BinTest, CategoryBins, Column, NumberBins
from nesy.training.scorecards.stepwise import DOWN, EITHER, UP, allows

Term = tuple[BinTest, ...]
"""Tests that must all hold, in order."""

_PAIR, _EACH_VALUE, _ONE_NUMBER, _EACH_PLACE = 4, 0.25, 5, 0.1
"""What a term must gain besides, in nats. The more there were to choose from, the more is luck."""
_MOST_SINGLES, _MOST_PAIRS, _MOST_PARENTS = 30, 20, 16


def _price(column: Column, low: int, count: int) -> float:
    """For `count` of the column's bins, from `low`."""
    place = _EACH_PLACE * math.log(max(column.size - 2, 1))
    if isinstance(column, NumberBins):
        return place + _ONE_NUMBER * (1 < low < column.size - count)
    listed = 1 if column.ordered else max(min(count, column.size - count), 1)
    return place + _EACH_VALUE * max(1, 2.2 * math.log(column.size / 5)) * (listed - 1)


def _ranges(column: Column, has_blank: bool) -> list[tuple[int, int]]:
    """The first bin of each, and the one after its last."""
    size = column.size
    if isinstance(column, NumberBins):
        first, alone = 1, (np.flatnonzero(column.least == column.most) + 1).tolist()
        found = [(0, 1), (1, size)] if has_blank and size > 1 else []
    else:
        first, alone = size - (column.ordered or size), list(range(size)) if size > 1 else []
        found = [(first, size)] if first else []
    found += (x for b in range(first + 1, size) for x in ((b, size), (first, b)))
    if isinstance(column, NumberBins) and size == 2:
        alone = []
    return list(dict.fromkeys([*found, *((b, b + 1) for b in alone)]))


@dataclass(frozen=True, eq=False)
class Expansion:
    """A score, and the loss to second order around it.

    `design` (`[terms, rows]`), `points` and `inverse`, of the Hessian, have the constant first
    and then `terms`. `pull` and `curvature` are `[rows]`.
    A new term meets the `ridge`, and must gain `scale` times the sum of `entry` and its own price.
    """

    terms: tuple[Term, ...]
    design: np.ndarray
    points: np.ndarray
    inverse: np.ndarray
    pull: np.ndarray
    curvature: np.ndarray
    ridge: float
    entry: float
    scale: float
    signs_of: Callable[[BinTest], int]


class Ranges:
    """Every literal that is tried on a grid. Only the `bound` columns limit the signs of points."""

    def __init__(self, grid: BinnedRows, bound: Sequence[int]) -> None:
        self.grid, self.bound = grid, bound
        own = [_ranges(x, not row.all()) for x, row in zip(grid.columns, grid.bins, strict=True)]
        self.column = np.repeat(np.arange(len(own)), [len(x) for x in own])
        firsts = np.searchsorted(self.column, np.arange(len(own) + 1)).tolist()
        self.of_column = [slice(*x) for x in pairwise(firsts)]
        ends = np.array([x for ranges in own for x in ranges], int).reshape(-1, 2)
        self.low, self.high = ends.T + grid.starts[self.column]
        prices = [
            _price(column, low, high - low)
            for column, ranges in zip(grid.columns, own, strict=True)
            for low, high in ranges
        ]
        self.prices = np.array(prices, np.float32)
        # Neighbouring thresholds are nearly the same test, so a column counts as only a few.
        self.choices = sum(1 + math.log(max(x.size - 1, 1)) for x in grid.columns)

    def price(self, term: Term) -> float:
        prices = (_price(self.grid.columns[x.column], x.bins[0], len(x.bins)) for x in term)
        return sum(prices) + _PAIR * (len(term) - 1)


def shortlist(ranges: Ranges, at: Expansion, turn: int) -> list[Term]:
    """Terms that the score lacks. Pairs start from other tests in each `turn`."""
    if not len(ranges.low):
        return []
    scan = _Scan(ranges, at)
    best, found = scan.singles()
    used = list(dict.fromkeys(test for term in at.terms for test in term))
    start = turn * _MOST_PARENTS % max(len(used), 1)
    found += scan.pairs(list(dict.fromkeys([*used[start:], *used[:start], *best]))[:_MOST_PARENTS])
    for term in at.terms:
        if len(term) == 2:
            test, other = term if turn % 2 else term[::-1]
            moved = ranges.grid.neighbours(test, 1 + turn // 2 % 2)
            found += [(test,), (other,), *(tuple(sorted([x, other])) for x in moved)]
    known = set(at.terms)
    return [x for x in dict.fromkeys(found) if x not in known and all(test.bins for test in x)]


class _Scan:
    def __init__(self, ranges: Ranges, at: Expansion) -> None:
        self._ranges, self._grid, self._at = ranges, ranges.grid, at
        values = np.empty((len(at.pull), len(at.design) + 1), np.float32)
        np.multiply(at.design.T, at.curvature[:, None], out=values[:, 1:])
        values[:, 0] = at.pull
        by_bin = self._grid.histograms(values)
        self._order = self._ordered(by_bin[:, 0] / (by_bin[:, 1] + 4 * at.ridge))
        # For each range: its pull, its curvature, and the curvature that it shares with each term.
        self._sums = self._over_ranges(by_bin)
        self._prices = at.scale * (ranges.prices + np.float32(at.entry))
        self._signs = np.full(len(self._prices), EITHER, np.uint8)
        for own in (ranges.of_column[c] for c in ranges.bound):
            self._signs[own] = [at.signs_of(self._test(r)) for r in range(own.start, own.stop)]

    def singles(self) -> tuple[list[BinTest], list[Term]]:
        """Each column's best test given the terms, best first, and those worth a trial.

        The latter include, for each term of one test, the best that could take its place.
        """
        at, sums = self._at, self._sums
        along = sums[:, 1:] @ at.inverse.astype(np.float32)
        spreads = np.maximum(sums[:, 1] - np.einsum("rt,rt->r", along, sums[:, 1:]), 0)
        merits = self._merits(sums[:, 0], spreads, self._signs, self._prices)
        columns = (own for own in self._ranges.of_column if own.start < own.stop)
        best = sorted(
            (x.start + int(merits[x].argmax()) for x in columns), key=lambda r: -merits[r]
        )
        tests = [self._test(r) for r in best[:_MOST_SINGLES]]
        found: list[Term] = [(x,) for x, r in zip(tests, best, strict=False) if merits[r] > -1]
        for place, (test, *more) in enumerate(at.terms, 1):
            if not more:
                own = self._ranges.of_column[test.column]
                slopes = sums[own, 0] + along[own, place] * at.points[place]
                spread = spreads[own] + along[own, place] ** 2 / at.inverse[place, place]
                instead = self._merits(slopes, spread, self._signs[own], self._prices[own])
                found.append((self._test(own.start + int(instead.argmax())),))
        return tests, found

    def pairs(self, parents: list[BinTest]) -> list[Term]:
        """The best literal within the rows of each parent, and within those of its opposite.

        Its merit allows for the parent alone, which is quick but only a guide.
        """
        at, grid, count = self._at, self._grid, len(parents)
        inside = np.array([grid.holds(test) for test in parents])
        values = np.concatenate([inside * at.pull, inside * at.curvature])
        sums = self._over_ranges(grid.histograms(np.ascontiguousarray(values.T))).T
        totals = values[count:].sum(axis=1, keepdims=True)
        pulls = np.concatenate([sums[:count], self._sums[:, 0] - sums[:count]])
        spreads = np.concatenate([sums[count:], self._sums[:, 1] - sums[count:]])
        spreads *= 1 - spreads / np.maximum(np.vstack([totals, at.curvature.sum() - totals]), 1e-9)
        sides = [*parents, *map(grid.opposite, parents)]
        signs = np.array([at.signs_of(x) if x.bins else 0 for x in sides], np.uint8)[:, None]
        merits = self._merits(pulls, np.maximum(spreads, 0), signs & self._signs, self._prices)
        for side, row in zip(sides, merits, strict=True):
            row[self._ranges.of_column[side.column]] = -np.inf
        best, found = merits.max(axis=1), list[Term]()
        for side in np.argsort(-best, kind="stable")[: min(_MOST_PAIRS, (best > 0).sum())]:
            test = self._test(int(merits[side].argmax()))
            found += (tuple(sorted([sides[side], x])) for x in (test, grid.opposite(test)))
        return found

    def _merits(
        self, slopes: np.ndarray, spreads: np.ndarray, signs: np.ndarray, prices: np.ndarray
    ) -> np.ndarray:
        merits = slopes**2 / (2 * (spreads + np.float32(self._at.ridge))) - prices
        return np.where(allows(signs, slopes), merits, -np.inf) if self._ranges.bound else merits

    def _ordered(self, effects: np.ndarray) -> np.ndarray:
        """All the bins, with free categories by their points and the `effects` that they lack."""
        at, starts = self._at, self._grid.starts
        order = np.arange(starts[-1])
        for (test, *more), points in zip(at.terms, at.points[1:], strict=True):
            if not more:
                effects[starts[test.column] + np.array(test.bins)] += points
        for c, column in enumerate(self._grid.columns):
            if isinstance(column, CategoryBins) and column.size > 2 and not column.ordered:
                own = effects[starts[c] : starts[c + 1]]
                if column.has_blank and c in self._ranges.bound:
                    own[0] = {UP: np.inf, DOWN: -np.inf}.get(at.signs_of(BinTest(c, (0,))), own[0])
                order[starts[c] : starts[c + 1]] = starts[c] + own.argsort(kind="stable")
        return order

    def _over_ranges(self, sums: np.ndarray) -> np.ndarray:
        """From `[bins, k]` to `[ranges, k]`."""
        running = np.zeros((len(sums) + 1, sums.shape[1]))
        np.cumsum(sums[self._order], axis=0, dtype=float, out=running[1:])
        return (running[self._ranges.high] - running[self._ranges.low]).astype(np.float32)

    def _test(self, r: int) -> BinTest:
        ranges, c = self._ranges, int(self._ranges.column[r])
        bins = (self._order[ranges.low[r] : ranges.high[r]] - self._grid.starts[c]).tolist()
        column = self._grid.columns[c]
        return BinTest(c, column.closed(bins) if isinstance(column, CategoryBins) else tuple(bins))

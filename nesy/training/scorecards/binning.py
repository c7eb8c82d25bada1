"""A table's columns cut into bins, on which a literal is a set of one column's bins."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nesy.data.cells import Categories, Cells
from nesy.logic.formula import Literal, membership
from nesy.logic.vocabulary import Value, tidy
from nesy.training.decision_lists.conditions import MOST_BINS
from nesy.training.decision_lists.thresholds import roundest

_TAILS = np.array([0.002, 0.005, 0.01, 0.02])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 32) / 32, 1 - _TAILS])
_MOST_SPIKES, _SPIKE = 48, 15
"""A number that has this many rows may get a bin of its own."""


@dataclass(frozen=True, eq=False)
class NumberBins:
    """Bin 0 is for blanks. Bin `b` holds the numbers from `least[b - 1]` to `most[b - 1]`."""

    name: str
    least: np.ndarray
    most: np.ndarray

    @cached_property
    def size(self) -> int:
        return len(self.least) + 1

    def literal(self, bins: Sequence[int]) -> Literal:
        """For the blanks, all other bins, the bins at one end, or a bin of one number."""
        low, high = bins[0], bins[-1]
        if low == 0 or len(bins) == self.size - 1:
            return Literal(self.name, "decided" if low else "missing")
        if high == self.size - 1:
            return Literal(self.name, ">", roundest(self.most[low - 2], self.least[low - 1]))
        if low == 1:
            return Literal(self.name, "<=", roundest(self.most[high - 1], self.least[high]))
        return Literal(self.name, "=", tidy(float(self.least[low - 1])))


@dataclass(frozen=True, eq=False)
class CategoryBins:
    """The last bins are one for each of `values`. The last `ordered` of those keep their order.

    Before them come a bin for blanks, if `has_blank`, and one for all rarer categories, if
    `has_rest`.
    """

    name: str
    values: tuple[Value, ...]
    has_blank: bool
    has_rest: bool
    ordered: int

    @cached_property
    def size(self) -> int:
        return self.has_blank + self.has_rest + len(self.values)

    def closed(self, bins: Sequence[int]) -> tuple[int, ...]:
        """The nearest set that one literal can say: `not in` holds of blanks and rarer alike."""
        start = self.has_blank + self.has_rest
        named = sorted(b for b in bins if b >= start)
        if self.has_blank and len(named) in (0, len(self.values)):
            return tuple(sorted(bins))
        return (*range(start), *named) if start and 0 in bins else tuple(named)

    def literal(self, bins: Sequence[int]) -> Literal:
        start = self.has_blank + self.has_rest
        if self.has_blank and tuple(bins) in ((0,), tuple(range(1, self.size))):
            return Literal(self.name, "decided" if bins[0] else "missing")
        negated = bins[0] < start
        listed = [x for b, x in enumerate(self.values, start) if (b in bins) != negated]
        return membership(self.name, listed, negated=negated)


Column = NumberBins | CategoryBins


class BinTest(NamedTuple):
    """That a column's cell is in one of these bins, which are in order."""

    column: int
    bins: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """The binned rows, with equal ones merged, in an order that the table's does not affect.

    `bins` is `[columns, rows]`. `place` says where each of the table's rows went.
    """

    columns: tuple[Column, ...]
    bins: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    place: np.ndarray

    @staticmethod
    def of(
        cells: Mapping[str, Cells],
        labels: np.ndarray,
        weights: np.ndarray,
        orders: Mapping[str, Sequence[Value]],
        blanks: Collection[str],
    ) -> "BinnedRows":
        """`orders` ranks some columns' categories, and those in `blanks` get a bin for blanks."""
        columns, bins = list[Column](), np.empty((len(cells), len(labels)), np.uint8)
        for row, (name, x) in zip(bins, cells.items(), strict=True):
            column: Column
            if isinstance(x, Categories):
                column, row[:] = _categories(name, x, weights, orders.get(name, ()), name in blanks)
            else:
                column, row[:] = _numbers(name, x, weights)
            columns.append(column)
        kept, place = distinct_rows(bins, labels)
        merged = np.ascontiguousarray(bins[:, kept])
        return BinnedRows(tuple(columns), merged, labels[kept], np.bincount(place, weights), place)

    @cached_property
    def starts(self) -> np.ndarray:
        """`[columns + 1]`: where each column's bins start among those of all."""
        return np.cumsum([0, *(column.size for column in self.columns)])

    @cached_property
    def _indicators(self) -> tuple[sparse.csc_array, np.ndarray]:
        """`[bins, rows]`, less the fullest bin of each column, and which those are."""
        fullest = np.array([np.bincount(row).argmax() for row in self.bins], np.uint8)
        by_row = np.ascontiguousarray(self.bins.T)
        kept = by_row != fullest
        indices = (by_row + self.starts[:-1].astype(np.int32))[kept]
        ends = np.concatenate([[0], kept.sum(axis=1).cumsum()]).astype(np.int32)
        shape = self.starts[-1], len(by_row)
        matrix = sparse.csc_array((np.ones(len(indices), np.float32), indices, ends), shape)
        return matrix, self.starts[:-1] + fullest

    def histograms(self, values: np.ndarray) -> np.ndarray:
        """From `[rows, k]` of float32 to `[bins, k]`: the sums over each bin's rows."""
        matrix, fullest = self._indicators
        sums = matrix @ values
        totals = np.ones(len(values), np.float32) @ values
        sums[fullest] = totals - np.add.reduceat(sums, self.starts[:-1])
        return sums

    def holds(self, test: BinTest) -> np.ndarray:
        """`[rows]`."""
        bins, low, count = self.bins[test.column], test.bins[0], len(test.bins)
        if test.bins[-1] - low < count:
            return bins - np.uint8(low) < count
        table = np.zeros(256, bool)
        table[list(test.bins)] = True
        return table.take(bins)

    def literal(self, test: BinTest) -> Literal:
        return self.columns[test.column].literal(test.bins)

    def opposite(self, test: BinTest) -> BinTest:
        """Of the other rows, or of none if no literal says that. A threshold leaves blanks out."""
        column, bins = self.columns[test.column], test.bins
        if isinstance(column, CategoryBins):
            bins = column.closed([b for b in range(column.size) if b not in bins]) if bins else ()
        elif bins[-1] == column.size - 1:
            bins = tuple(range(1, bins[0])) or (0,)
        else:
            bins = tuple(range(bins[-1] + 1, column.size)) if bins[0] <= 1 else ()
        return BinTest(test.column, bins)

    def neighbours(self, test: BinTest, step: int) -> list[BinTest]:
        """A threshold moved so many bins either way. Other tests have none."""
        column, low, high = self.columns[test.column], test.bins[0], test.bins[-1] + 1
        if isinstance(column, CategoryBins) or not low or (low == 1) == (high == column.size):
            return []
        cuts = (cut + (high if low == 1 else low) for cut in (-step, step))
        ends = ((1, cut) if low == 1 else (cut, high) for cut in cuts if 1 < cut < column.size)
        return [BinTest(test.column, tuple(range(*x))) for x in ends]


def distinct_rows(table: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `[columns, rows]` of bytes: one row of each kind, and each row's place among those.

    The kinds are told apart and ordered by a 64-bit hash.
    """
    factors = np.random.default_rng(0).integers(2**64, size=len(table) + 1, dtype=np.uint64)
    keys = labels.astype(np.uint64) * factors[-1]
    for row, factor in zip(table, factors, strict=False):
        keys += row * factor
    distinct, place = np.unique(keys, return_inverse=True)
    kept = np.empty(len(distinct), int)
    kept[place] = np.arange(len(place))
    return kept, place


def _numbers(name: str, cells: np.ndarray, weights: np.ndarray) -> tuple[NumberBins, np.ndarray]:
    present = ~np.isnan(cells)
    distinct, place = np.unique(cells[present], return_inverse=True)
    begins = np.ones(len(distinct) + 1, bool)
    if len(distinct) > MOST_BINS:
        # Rounded, so that the order in which weights were added moves no cut.
        totals = np.bincount(place, weights[present]).round(6)
        below = totals.cumsum()
        marks = np.searchsorted(below, below[-1] * _QUANTILES)
        spikes = np.flatnonzero(totals >= _SPIKE)
        spikes = spikes[np.argsort(-totals[spikes], kind="stable")[:_MOST_SPIKES]]
        begins[1:-1] = False
        begins[np.concatenate([marks + 1, spikes, spikes + 1])] = True
    bins = np.zeros(len(cells), np.uint8)
    bins[present] = begins.cumsum()[place]
    return NumberBins(name, distinct[begins[:-1]], distinct[begins[1:]]), bins


def _categories(
    name: str, cells: Categories, weights: np.ndarray, order: Sequence[Value], may_be_blank: bool
) -> tuple[CategoryBins, np.ndarray]:
    totals = np.bincount(cells.codes + 1, weights, len(cells.values) + 1).round(6)
    seen = sorted(np.flatnonzero(totals[1:]), key=lambda k: (-totals[k + 1], str(cells.values[k])))
    common = {cells.values[k] for k in seen[:MOST_BINS]}
    ordered = order[: 250 - MOST_BINS]  # Unseen ones too, so that a set can have no gap.
    values = (*sorted(common.difference(order), key=str), *ordered)
    has_blank, has_rest = bool(may_be_blank or totals[0]), len(seen) > MOST_BINS
    places = {value: b for b, value in enumerate(values, has_blank + has_rest)}
    table = np.array([*(places.get(value, has_blank) for value in cells.values), 0], np.uint8)
    return CategoryBins(name, values, has_blank, has_rest, len(ordered)), table[cells.codes]

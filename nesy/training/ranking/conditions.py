"""The conditions that a ranking rule may have, with the rows of each class that pass each one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nesy.logic.formula import Formula, negation
from nesy.training.decision_lists.binning import Bins, bins_of
from nesy.training.decision_lists.conditions import CATEGORIES, CODES, EACH_VALUE, NUMBERS
from nesy.training.examples import Examples
from nesy.training.ranking.trends import Trend

_MOST_TESTS = 25
"""Of one number. Thresholds that are closer than that tell nearly the same."""
_PLAINER = 0.01
"""Among conditions that do equally well, this prefers the one that is plainer to read."""


class Condition(NamedTuple):
    """One literal: a column's place, a bit mask of its bins, and what it costs in literals."""

    column: int
    mask: int
    cost: float


class Offers(NamedTuple):
    """Many conditions as arrays. `passing` is `[conditions, groups, classes]`, in evidence."""

    columns: np.ndarray
    masks: np.ndarray
    costs: np.ndarray
    passing: np.ndarray

    def condition(self, place: int) -> Condition:
        return Condition(int(self.columns[place]), int(self.masks[place]), float(self.costs[place]))


@dataclass(frozen=True, eq=False)
class BinnedColumns:
    """The binned columns that ranking rules may read."""

    bins: list[Bins]
    trends: Sequence[Trend]
    fixed: list[tuple[np.ndarray, np.ndarray]]
    """For each, the masks and costs of the conditions that are on offer whatever the rows."""
    _polarities: dict[tuple[int, int], list[int]] = field(default_factory=dict)

    @staticmethod
    def of(examples: Examples, unread: Collection[str], trends: Sequence[Trend]) -> "BinnedColumns":
        moving, bins = {trend.column.name for trend in trends}, []
        for name, cells in examples.cells.items():
            if name not in unread:
                column = bins_of(name, cells, examples.labels, examples.evidence)
                is_ordered = name in moving and column.kind == CODES
                bins.append(replace(column, kind=NUMBERS) if is_ordered else column)
        bins = [column for column in bins if column.rows.min() < column.rows.max()]
        return BinnedColumns(bins, trends, [_fixed_masks(column, trends) for column in bins])

    @property
    def choices(self) -> int:
        """About how many independent tests the conditions amount to."""
        return sum(c.size if c.kind == CATEGORIES else min(c.size, _MOST_TESTS) for c in self.bins)

    def formula(self, column: int, mask: int) -> Formula:
        bins = self.bins[column]
        every = (4 << bins.size) - 1
        if bins.kind == NUMBERS and mask >> bins.size + 1 and mask & every >> 2:
            return negation(bins.literals(every ^ mask)[0])
        return bins.literals(mask)[0]

    def passes(self, condition: Condition) -> np.ndarray:
        """`[rows]`."""
        bins = self.bins[condition.column]
        return (condition.mask >> np.arange(bins.size + 2) & 1).astype(bool)[bins.rows]

    def polarities(self, column: int, mask: int) -> list[int]:
        """One for each trend."""
        if (column, mask) not in self._polarities:
            name = self.bins[column].name
            self._polarities[column, mask] = [
                trend.polarity(self.formula(column, mask)) if trend.column.name == name else 0
                for trend in self.trends
            ]
        return self._polarities[column, mask]

    def offers(
        self, rows: np.ndarray, cells: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
    ) -> Offers:
        """For the `rows`, which lie in these `cells` of a `[groups, classes]` table."""
        size, found = shape[0] * shape[1], []
        for place, (column, (masks, costs)) in enumerate(zip(self.bins, self.fixed, strict=True)):
            width = column.size + 2
            keys = column.rows[rows].astype(np.intp) * size + cells
            table = np.bincount(keys, weights, width * size).reshape(width, size)
            if column.kind == CATEGORIES and column.size > 3:
                sets, prices = _telling_sets(table.reshape(width, *shape))
                masks, costs = np.append(masks, sets), np.append(costs, prices)
            passing = (masks[:, None] >> np.arange(width) & 1) @ table
            found.append((np.full(len(masks), place), masks, costs, passing.reshape(-1, *shape)))
        return Offers(*map(np.concatenate, zip(*found, strict=True)))


def _fixed_masks(column: Bins, trends: Sequence[Trend]) -> tuple[np.ndarray, np.ndarray]:
    size, own = column.size, [trend for trend in trends if trend.column.name == column.name]
    values, every = (1 << size) - 1, (4 << size) - 1
    costs: dict[int, float] = {}
    if (column.rows > size).any():
        costs |= dict.fromkeys([2 << size, every >> 1], 1 + 2 * _PLAINER)
    if column.kind != NUMBERS:
        costs |= {1 << b: 1 + 2 * _PLAINER * (column.kind == CODES) for b in range(size)}
    if column.kind == CATEGORIES:
        costs |= {every ^ 1 << b: 1 + _PLAINER for b in range(size) if size > 1}
        for trend in own:
            bits = [1 << column.values.index(x) for x in trend.order if x in column.values]
            for cut in range(1, len(bits)):
                for side in (bits[:cut], bits[cut:]):
                    costs[sum(side)] = 1 + EACH_VALUE * (len(side) - 1)
                    costs[every ^ sum(side)] = costs[sum(side)] + _PLAINER
    else:
        sides = [side for b in range(1, size) for side in ((1 << b) - 1, values + 1 - (1 << b))]
        costs |= dict.fromkeys(sides, 1.0)
        if any(trend.from_blank for trend in own):  # These let a blank go with either side.
            costs |= {every ^ side: 1 + _PLAINER for side in sides}
    return np.array(list(costs), np.int64), np.array(list(costs.values()))


def _telling_sets(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sets of categories and their costs, from `[bins, groups, classes]`.

    With two classes the best set is a run of categories in order of risk (Breiman et al., 1984).
    Here the order is by how far the commonest class is above its share in each group.
    """
    size, totals = len(table) - 2, table.sum(axis=0)
    common, weights = totals.sum(axis=0).argmax(), table[:size].sum(axis=2)
    shares = totals[:, common] / np.maximum(totals.sum(axis=1), 1e-300)
    seen = np.flatnonzero(weights.sum(axis=1))
    excess = table[seen, :, common].sum(axis=1) - weights[seen] @ shares
    # One more row keeps a rare category from the ends, where it would lengthen every set.
    bits = 1 << seen[np.argsort(excess / (weights[seen].sum(axis=1) + 1), kind="stable")]
    listed = np.append(bits.cumsum()[1:-1], bits[::-1].cumsum()[1:-1])
    costs = 1 + EACH_VALUE * (np.bitwise_count(listed) - 1.0)
    return np.append(listed, listed ^ (4 << size) - 1), np.append(costs, costs + _PLAINER)

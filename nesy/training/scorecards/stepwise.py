"""Stepwise selection on a quadratic loss, by the sweep operator (Goodnight, 1979).

Once the chosen terms are swept, each term's last entry is its coefficient, if it is chosen, and
otherwise the slope of the loss along it given the chosen ones. Its square over twice the diagonal
entry is what dropping the term loses, or what adding it gains.
"""

from dataclasses import dataclass

import numpy as np

UP, DOWN, EITHER = 1, 2, 3
"""The signs that a term's points may have, as bits."""
_WORTH_A_SWAP = 0.1


def flipped(signs: int) -> int:
    return (signs & UP) * DOWN + (signs & DOWN) // DOWN


def allows(signs: np.ndarray | int, points: np.ndarray | float) -> np.ndarray:
    """Points of 0 count as negative."""
    return np.where(np.greater(points, 0), signs & UP, signs & DOWN) > 0


@dataclass(frozen=True, eq=False)
class Pool:
    """For each term: what it must gain, its literals and its signs. A constant is first."""

    prices: np.ndarray
    sizes: np.ndarray
    signs: np.ndarray


class Stepwise:
    """The loss is `x @ hessian @ x / 2 - target @ x`. The first `count` terms start chosen."""

    def __init__(self, hessian: np.ndarray, target: np.ndarray, pool: Pool, count: int) -> None:
        whole = np.zeros((len(target) + 1, len(target) + 1))
        whole[:-1, :-1], whole[-1, :-1], whole[:-1, -1] = hessian, target, target
        inverse = np.linalg.inv(whole[:count, :count])
        across = inverse @ whole[:count, count:]
        whole[count:, count:] -= whole[count:, :count] @ across
        whole[:count, :count] = -inverse
        whole[:count, count:], whole[count:, :count] = across, across.T
        self._table, self._pool, self.chosen = whole, pool, np.arange(len(target)) < count

    @property
    def points(self) -> np.ndarray:
        return self._table[-1, :-1][self.chosen]

    def improve(self, moves: int, most_literals: int, most_terms: int) -> None:
        """Add up to `moves` terms, prune back to the budgets, and then make as many swaps."""
        pool, before = self._pool, (self._table.copy(), self.chosen.copy())
        cost = self._cost()
        for _ in range(moves):
            worth = self._worth() * (~self.chosen & allows(pool.signs, self._table[-1, :-1]))
            if worth.max() <= 0:
                break
            self._sweep(int(worth.argmax()))
        self._prune(most_literals, most_terms)
        if self._cost() > cost:
            self._table, self.chosen = before
            self._prune(most_literals, most_terms)
        for _ in range(moves):
            if not self._swap(most_literals):
                break

    def _cost(self) -> float:
        return float(self._table[-1, -1] / 2 + self._pool.prices @ self.chosen)

    def _worth(self) -> np.ndarray:
        """What each term gains beyond its price, for each literal."""
        gains = self._table[-1, :-1] ** 2 / abs(2 * self._table.diagonal()[:-1])
        return (gains - self._pool.prices) / np.maximum(self._pool.sizes, 1)

    def _prune(self, most_literals: int, most_terms: int) -> None:
        pool = self._pool
        while (free := self.chosen & (pool.sizes > 0)).any():
            worth = np.where(allows(pool.signs, self._table[-1, :-1]), self._worth(), -1e9)
            worst = int(np.where(free, worth, np.inf).argmin())
            fits = pool.sizes @ self.chosen <= most_literals and self.chosen.sum() <= most_terms + 1
            if fits and worth[worst] > 0:
                break
            self._sweep(worst)

    def _swap(self, most_literals: int) -> bool:
        pool, table = self._pool, self._table
        old, new = np.flatnonzero(self.chosen & (pool.sizes > 0)), np.flatnonzero(~self.chosen)
        if not len(old) or not len(new):
            return False
        last, diagonal, across = table[-1], table.diagonal(), table[old][:, new]
        ratios = across / diagonal[old, None]
        slopes = last[new] - ratios * last[old, None]
        gains = slopes**2 / (2 * (diagonal[new] - ratios * across)) - pool.prices[new]
        gains += (last[old] ** 2 / (2 * diagonal[old]) + pool.prices[old])[:, None]
        room = most_literals - pool.sizes @ self.chosen + pool.sizes[old, None]
        gains *= (pool.sizes[new] <= room) & allows(pool.signs[new], slopes)
        i, j = divmod(int(gains.argmax()), len(new))
        if gains[i, j] < _WORTH_A_SWAP:
            return False
        self._sweep(old[i])
        self._sweep(new[j])
        return True

    def _sweep(self, k: int) -> None:
        table = self._table
        row, pivot = table[k].copy(), table[k, k]
        table -= row[:, None] * (row / pivot)
        table[k] = table[:, k] = row / abs(pivot)
        table[k, k] = -1 / pivot
        self.chosen[k] ^= True

"""Smoothing a decomposable circuit, so that every term of a sum mentions the same variables.

A compiler leaves out a variable wherever it does not matter. That is right only while the
variable's weights sum to one. Smoothing multiplies each such term by the weights' total.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from nesy.compilers.arithmetic_circuit import (
    LONG_SUM,
    ONE,
    WEIGHTS,
    ZERO,
    ArithmeticCircuit,
    Compiled,
    Pair,
    offsets,
)


def smooth(
    sums: ArithmeticCircuit, roots: np.ndarray, sizes: Sequence[int], variables: Sequence[int]
) -> Compiled:
    """The circuit, smooth in `variables`. Variable v has `sizes[v]` values."""
    if not variables:
        return sums, roots
    sums, roots = sums.pruned(roots)
    firsts = (WEIGHTS + offsets(sizes)).tolist()
    # A scope is a bit mask. With the bits in order of first use, most gaps are unbroken runs.
    first_use = np.full(sums.first, len(sums.left))
    for side in (sums.left, sums.right):
        inputs = np.flatnonzero(side < sums.first)
        np.minimum.at(first_use, side[inputs], inputs)
    order = sorted(variables, key=lambda v: first_use[firsts[v] : firsts[v + 1]].min())
    padding = _Padding(sums, [range(firsts[v], firsts[v + 1]) for v in order])
    is_read = first_use < len(sums.left)
    is_read[roots[roots < sums.first]] = True
    # Nodes of one scope share a number, so that NumPy can see that a long sum has no gaps.
    scopes, numbers, numbered = [0], {0: 0}, np.zeros(sums.size, np.int64)
    for bit, weights in enumerate(padding.weights):
        if is_read[weights.start : weights.stop].any():
            numbered[weights.start : weights.stop] = numbers[1 << bit] = len(scopes)
            scopes.append(1 << bit)

    number, (starts, left, right) = numbered.data, sums.views()
    for n in range(sums.sum_count):
        low, high = starts[n], starts[n + 1]
        if high - low >= LONG_SUM and not (
            np.ptp(numbered[sums.left[low:high]]) or np.ptp(numbered[sums.right[low:high]])
        ):
            high = low + 1
        terms = [scopes[number[left[k]]] | scopes[number[right[k]]] for k in range(low, high)]
        scope = reduce(or_, terms)
        for k, term in enumerate(terms, low):
            if term != scope:
                padding.pad(n, k, right[k], scope ^ term)
        number[sums.first + n] = numbers.setdefault(scope, len(scopes))
        if len(numbers) > len(scopes):
            scopes.append(scope)
    everything = (1 << len(order)) - 1
    return padding.finish([(root, everything ^ scopes[number[root]]) for root in roots.tolist()])


class _Padding:
    """The nodes that fill gaps. Bit b of a gap is the variable with the nodes `weights[b]`."""

    def __init__(self, sums: ArithmeticCircuit, weights: Sequence[range]) -> None:
        self._sums, self.weights = sums, weights
        self._added: dict[tuple[Pair, ...], int] = {}
        self._readers: list[int] = []  # The old sum that each new one must come before.
        self._reader = 0
        self._padded: dict[int, int] = {}
        self._gaps: dict[tuple[int, int], int] = {}

    def pad(self, reader: int, pair: int, right: int, gap: int) -> None:
        self._reader = reader
        self._padded[pair] = self._filled(right, gap)

    def finish(self, roots: Sequence[tuple[int, int]]) -> Compiled:
        """Each root comes with its gap."""
        sums = self._sums
        self._reader = sums.sum_count
        filled = np.array([self._filled(root, gap) for root, gap in roots], np.int64)
        flat = np.array([pair for pairs in self._added for pair in pairs], np.int64).reshape(-1, 2)
        left, right = np.append(sums.left, flat[:, 0]), np.append(sums.right, flat[:, 1])
        right[list(self._padded)] = list(self._padded.values())
        starts = offsets(np.append(sums.fan_in, np.fromiter(map(len, self._added), np.int64)))
        places = np.append(2 * np.arange(sums.sum_count) + 1, 2 * np.array(self._readers, np.int64))
        longer = ArithmeticCircuit(sums.first, starts, left, right)
        longer, moved = longer.select(np.argsort(places, kind="stable"))
        return longer, moved[filled]

    def _filled(self, node: int, gap: int) -> int:
        if not gap or node == ZERO:
            return node
        total = self._totals(0, gap)
        return total if node == ONE else self._add((max(node, total), min(node, total)))

    def _totals(self, low: int, gap: int) -> int:
        """The product of the totals of the variables in `gap << low`."""
        if (low, gap) not in self._gaps:
            self._gaps[low, gap] = self._product(low, gap)
        return self._gaps[low, gap]

    def _product(self, low: int, gap: int) -> int:
        if not gap & 1:
            skip = (gap & -gap).bit_length() - 1
            return self._totals(low + skip, gap >> skip)
        if gap == 1:
            weights = self.weights[low]
            return weights[0] if len(weights) == 1 else self._add(*((x, ONE) for x in weights))
        # Cutting at the roundest position lets different gaps share their halves.
        high = low + gap.bit_length() - 1
        shift = (low ^ high).bit_length() - 1
        cut = (high >> shift << shift) - low
        halves = self._totals(low, gap & ((1 << cut) - 1)), self._totals(low + cut, gap >> cut)
        return self._add((max(halves), min(halves)))

    def _add(self, *pairs: Pair) -> int:
        if pairs not in self._added:
            self._added[pairs] = self._sums.size + len(self._added)
            self._readers.append(self._reader)
        return self._added[pairs]

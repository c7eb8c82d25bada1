"""Bounds on a score, and on a difference of two, within a box.

A sum is at least the sum of its factors' least values, which is the bound of Veritas (Devos, Meert
and Davis, ICML 2021). Two scores are subtracted factor by factor, so that what they share cancels.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np

from nesy.base.budget import Budget
from nesy.logic.floats import Floats
from nesy.logic.formula import AnyScore, FloatScore
from nesy.proofs.scores.boxes import Box, Cells
from nesy.proofs.scores.factors import Piecewise, by_column, subtracted
from nesy.simplify.cubes import Cube

Split = tuple[int, int]
"""An axis, and the cells of it to search first."""
_TINY = math.ulp(0.0)
_MOST_BITS = 10**9
"""Of the sets of cubes that a table remembers."""
_MOST_TRIED, _MOST_ENTRIES = 16, 100_000
"""Candidate splits at a step, and those times the entries."""


class FactorTable:
    """Factors as arrays, which give each one's least and greatest value in a box."""

    def __init__(self, factors: Sequence[Piecewise]) -> None:
        factors = factors or [Piecewise.of([(Cube(), 0)])]
        self._cubes = [cube for factor in factors for cube in factor.cubes]
        offsets = np.cumsum([0, *(len(factor.cubes) for factor in factors)])
        self._places = np.hstack([x.places + at for x, at in zip(factors, offsets, strict=False)])
        self._values = np.concatenate([factor.values for factor in factors])
        self._starts = np.cumsum([0, *(len(factor.values) for factor in factors)])
        sides: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, cube in enumerate(self._cubes):
            for axis, mask in cube.items():
                sides[axis][mask].append(place)
        self._sides = {a: {m: np.array(x) for m, x in own.items()} for a, own in sides.items()}
        self._apart: dict[Split, int] = {}
        self._box: Box | None = None

    def extremes(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        if box is not self._box:
            apart, starts = 0, self._starts[:-1]
            for axis in self._sides:
                apart |= self._apart_from(axis, box[axis])
            self._box, [self._gone] = box, self._outside([apart], self._places)
            self._lows = np.minimum.reduceat(np.where(self._gone, np.inf, self._values), starts)
            self._highs = np.maximum.reduceat(np.where(self._gone, -np.inf, self._values), starts)
        return self._lows, self._highs

    def _apart_from(self, axis: int, mask: int) -> int:
        """As bits, the cubes that have none of these cells."""
        if (axis, mask) not in self._apart:
            if len(self._apart) * len(self._cubes) > _MOST_BITS:
                self._apart.clear()
            flags = np.zeros(len(self._cubes), bool)
            if apart := [x for own, x in self._sides[axis].items() if not own & mask]:
                flags[np.concatenate(apart)] = True
            packed = np.packbits(flags, bitorder="little").tobytes()
            self._apart[axis, mask] = int.from_bytes(packed, "little")
        return self._apart[axis, mask]

    def _outside(self, sets: Sequence[int], places: np.ndarray) -> np.ndarray:
        """`[sets, entries]`: whether either cube of the entry is in the set."""
        size = (len(self._cubes) + 7) // 8
        packed = np.frombuffer(b"".join(x.to_bytes(size, "little") for x in sets), np.uint8)
        flags = np.unpackbits(packed.reshape(-1, size), axis=1, bitorder="little").view(bool)
        return flags.take(places[0], axis=1) | flags.take(places[1], axis=1)

    def split(self, box: Box, upward: bool) -> Split | None:
        """By strong branching: the split that takes most from the bound of both halves.

        The candidates are the sides of the best entries of the factors that vary most. It is None
        if no factor varies.
        """
        lows, highs = self.extremes(box)
        gains = np.where(self._gone, -np.inf, self._values if upward else -self._values)
        alive = np.flatnonzero(~self._gone)
        most = max(1, min(_MOST_TRIED, _MOST_ENTRIES // len(alive)))
        splits: dict[Split, None] = {}
        for factor in np.argsort(lows - highs, kind="stable").tolist():
            if lows[factor] == highs[factor] or len(splits) >= most:
                break
            start, end = self._starts[factor : factor + 2]
            for place in self._places[:, start + gains[start:end].argmax()]:
                sides = self._cubes[place].items()
                splits |= dict.fromkeys((a, box[a] & mask) for a, mask in sides if box[a] & ~mask)
        if len(tried := list(splits)[:most]) < 2:
            return next(iter(tried), None)
        halves = [self._apart_from(a, x) for a, mask in tried for x in (mask, box[a] ^ mask)]
        left = np.where(self._outside(halves, self._places[:, alive]), -np.inf, gains[alive])
        best = np.maximum.reduceat(left, np.searchsorted(alive, self._starts[:-1]), axis=1)
        losses = ((highs if upward else -lows) - best).sum(axis=1).reshape(-1, 2)
        place = int((losses + 0.01 * losses.max()).prod(axis=1).argmax())
        axis, mask = tried[place]
        return axis, mask if losses[place, 0] <= losses[place, 1] else box[axis] ^ mask


class Sum:
    """A score on a grid. Its numbers are those of the score: millionths, or floats."""

    def __init__(self, score: AnyScore, factors: list[Piecewise]) -> None:
        self.constant, self.factors = score.constant, factors
        self.floats: Floats | None = score.floats if isinstance(score, FloatScore) else None
        self.divisor = self.floats.divisor if self.floats else 1

    @cached_property
    def table(self) -> FactorTable:
        return FactorTable(self.factors)

    @cached_property
    def error(self) -> float:
        """The library's rounding, and that of the float64 sums which bound it."""
        size = abs(self.constant) + sum(float(abs(x.values).max()) for x in self.factors)
        return 3 * self.floats.error(len(self.factors), size) if self.floats else 0

    def range(self, box: Box) -> tuple[float, float]:
        """Rounding keeps order, so the rounded sums of the extremes bound the rounded sum."""
        dtype = np.dtype(self.floats.dtype if self.floats else float)
        low, high = (
            float(np.append(self.constant, x).astype(dtype).cumsum()[-1] / dtype.type(self.divisor))
            for x in self.table.extremes(box)
        )
        return low, high

    def is_like(self, other: "Sum") -> bool:
        """Whether the two start with the same values, as a score and its copy do."""
        if not self.factors or not other.factors:
            return not self.factors and not other.factors
        return self.factors[0].is_like(other.factors[0])


class Margin:
    """`own` less `other`. Its bounds are of the sums as they are rounded."""

    def __init__(self, own: Sum, other: Sum, cells: Cells, budget: Budget) -> None:
        self.own, self.other = own, other
        self._constant = own.constant / own.divisor - other.constant / other.divisor
        self._error = 0 if own is other else own.error + other.error
        # If each addition is of a number no smaller, so is the rounded total.
        self._is_paired = own.floats == other.floats and own.constant == other.constant
        factors: list[Piecewise] = []
        for first, second in zip_longest(own.factors, other.factors):
            budget.check()
            is_alike = first and second and own.floats == other.floats
            if is_alike and (paired := subtracted(first, second)):
                factors.append(paired.divided(own.divisor))
                continue
            self._is_paired = False
            sides = (first, own.divisor), (second, -other.divisor)
            factors += (factor.divided(divisor) for factor, divisor in sides if factor)
        factors = [factor for factor in factors if factor.values.any()]
        self._table = FactorTable(factors if self._is_paired else by_column(factors, cells))

    def bounds(self, box: Box) -> tuple[float, float]:
        lows, highs = self._table.extremes(box)
        low, high = self._constant + float(lows.sum()), self._constant + float(highs.sum())
        if not self._error:
            return low, high
        is_near = min(abs(low), abs(high)) <= self._error
        low, high = low - self._error, high + self._error
        if self._is_paired:
            low = max(low, 0) if lows.min() >= 0 else low
            high = min(high, 0) if highs.max() <= 0 else high
        if is_near and low < high:
            (least, most), (under, over) = self.own.range(box), self.other.range(box)
            low = max(low, _TINY if least > over else 0) if least >= over else low
            high = min(high, -_TINY if most < under else 0) if most <= under else high
        return low, high

    def split(self, box: Box, upward: bool) -> Split | None:
        return self._table.split(box, upward)

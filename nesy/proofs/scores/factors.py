"""A score as a sum of factors, each of which takes one value on each of some disjoint cubes.

A tree is a factor, and so are the points of one column. Within a box a score is at least the sum of
its factors' least values, which is the bound of Veritas (Devos, Meert and Davis, ICML 2021). Two
scores are subtracted factor by factor, so that what they share cancels.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np

from nesy.base.bitset import bits
from nesy.base.budget import Budget
from nesy.logic.floats import Floats
from nesy.logic.formula import AnyScore, FloatScore
from nesy.proofs.scores.boxes import Box, Cells, meet
from nesy.simplify.cubes import Cube

Factor = list[tuple[Cube, float]]
"""Every input is in just one of the cubes."""
Split = tuple[int, int]
"""An axis, and the cells of it to search first."""
_TINY = math.ulp(0.0)
_MOST_REMEMBERED = 20_000


class _CubeIndex:
    """Numbered cubes. It finds, as bits, those that have no cell of a mask."""

    def __init__(self) -> None:
        self.members: dict[int, dict[int, int]] = defaultdict(dict)
        self.count = 0

    def add(self, cube: Cube) -> None:
        bit, self.count = 1 << self.count, self.count + 1
        for axis, mask in cube.items():
            self.members[axis][mask] = self.members[axis].get(mask, 0) | bit

    def missing(self, axis: int, mask: int) -> int:
        found = 0
        for own, members in self.members.get(axis, {}).items():
            if not own & mask:
                found |= members
        return found

    def meeting(self, cube: Cube) -> int:
        found = (1 << self.count) - 1
        for axis, mask in cube.items():
            found &= ~self.missing(axis, mask)
        return found


def factors_of(score: AnyScore, cells: Cells, budget: Budget) -> list[Factor]:
    """One for each run of terms that exclude one another, so that each is one addition."""
    runs: list[Factor] = []
    index = _CubeIndex()
    for formula, weight in zip(score.args, score.weights, strict=True):
        budget.check()
        if (cube := cells.cube(formula)) is None:
            continue
        if not runs or index.meeting(cube):
            runs.append([])
            index = _CubeIndex()
        runs[-1].append((cube, weight))
        index.add(cube)
    fulls = [axis.full for axis in cells.grid.axes]
    return [run + [(cube, 0.0) for cube in _rest(run, fulls, budget)] for run in runs]


def _rest(run: Factor, fulls: Sequence[int], budget: Budget) -> Iterator[Cube]:
    """Disjoint cubes of the inputs that are in none of the run's."""
    sizes = {axis: fulls[axis].bit_count() for cube, _ in run for axis in cube}
    whole = math.prod(sizes.values())
    volumes = (
        whole
        // math.prod(map(sizes.__getitem__, cube))
        * math.prod(map(int.bit_count, cube.values()))
        for cube, _ in run
    )
    stack = [] if sum(volumes) == whole else [(Cube(), [cube for cube, _ in run])]
    while stack:
        budget.check()
        part, cubes = stack.pop()
        if not cubes:
            yield part
            continue
        for axis, mask in cubes[0].items():
            if (held := part.get(axis, fulls[axis])) & ~mask:
                for side in (held & mask, held & ~mask):
                    stack.append(
                        (part | {axis: side}, [x for x in cubes if x.get(axis, -1) & side])
                    )
                break


class FactorTable:
    """Factors as arrays, which give each one's least and greatest value in a box."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        factors = factors or [[(Cube(), 0.0)]]
        self._cubes = [cube for factor in factors for cube, _ in factor]
        self._values = np.array([value for factor in factors for _, value in factor], float)
        self._starts = np.cumsum([0, *map(len, factors)])
        self._index = _CubeIndex()
        for cube in self._cubes:
            self._index.add(cube)
        self._missing: dict[Split, int] = {}
        self._box: Box | None = None

    def extremes(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        if box is not self._box:
            self._box, self._gone = box, self._outside(box)
            starts = self._starts[:-1]
            self._lows = np.minimum.reduceat(np.where(self._gone, np.inf, self._values), starts)
            self._highs = np.maximum.reduceat(np.where(self._gone, -np.inf, self._values), starts)
        return self._lows, self._highs

    def _outside(self, box: Box) -> np.ndarray:
        if len(self._missing) > _MOST_REMEMBERED:
            self._missing.clear()
        gone, count = 0, len(self._cubes)
        for axis in self._index.members:
            if (missing := self._missing.get(key := (axis, box[axis]))) is None:
                missing = self._missing[key] = self._index.missing(*key)
            gone |= missing
        packed = np.frombuffer(gone.to_bytes((count + 7) // 8, "little"), np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").view(bool)

    def split(self, box: Box, upward: bool) -> Split | None:
        """Toward the best cube of the factor that varies most, or None if none varies."""
        lows, highs = self.extremes(box)
        factor = int((highs - lows).argmax())
        if lows[factor] == highs[factor]:
            return None
        own = slice(self._starts[factor], self._starts[factor + 1])
        is_best = (self._values[own] == (highs if upward else lows)[factor]) & ~self._gone[own]
        cube = self._cubes[own.start + int(is_best.argmax())]
        return next((axis, mask) for axis, mask in cube.items() if box[axis] & ~mask)


class Sum:
    """A score on a grid. Its numbers are those of the score: millionths, or floats."""

    def __init__(self, score: AnyScore, factors: list[Factor]) -> None:
        self.constant, self.factors = score.constant, factors
        self.floats: Floats | None = score.floats if isinstance(score, FloatScore) else None
        self.divisor = self.floats.divisor if self.floats else 1

    @cached_property
    def table(self) -> FactorTable:
        return FactorTable(self.factors)

    @cached_property
    def error(self) -> float:
        """The library's rounding, and that of the float64 sums which bound it."""
        size = abs(self.constant) + sum(max(abs(x) for _, x in factor) for factor in self.factors)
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
        return _have_same_values(*(next(iter(x.factors), []) for x in (self, other)))


class Difference:
    """`own` less `other`. Its bounds are of the sums as they are rounded."""

    def __init__(self, own: Sum, other: Sum, cells: Cells, budget: Budget) -> None:
        self.own, self.other = own, other
        self._constant = own.constant / own.divisor - other.constant / other.divisor
        self._error = 0 if own is other else own.error + other.error
        # If each addition is of a number no smaller, so is the rounded total.
        self._is_paired = own.floats == other.floats and own.constant == other.constant
        factors: list[Factor] = []
        for first, second in zip_longest(own.factors, other.factors, fillvalue=Factor()):
            budget.check()
            if own.floats == other.floats and (paired := _subtracted(first, second)):
                factors.append([(cube, x / own.divisor) for cube, x in paired])
            else:
                self._is_paired = False
                factors.append([(cube, x / own.divisor) for cube, x in first])
                factors.append([(cube, -x / other.divisor) for cube, x in second])
        factors = [factor for factor in factors if any(x for _, x in factor)]
        self._table = FactorTable(factors if self._is_paired else _by_column(factors, cells))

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


def _have_same_values(first: Factor, second: Factor) -> bool:
    return [x for _, x in first] == [x for _, x in second]


def _subtracted(first: Factor, second: Factor) -> Factor | None:
    """As one factor, if they have the same cubes, or are one tree on two rows."""
    if [cube for cube, _ in first] == [cube for cube, _ in second]:
        return [(cube, x - y) for (cube, x), (_, y) in zip(first, second, strict=True)]
    if not _have_same_values(first, second):
        return None
    index = _CubeIndex()
    for cube, _ in second:
        index.add(cube)
    return [
        (meet([cube, second[place][0]]) or Cube(), x - second[place][1])
        for cube, x in first
        for place in bits(index.meeting(cube))
    ]


def _by_column(factors: Sequence[Factor], cells: Cells) -> list[Factor]:
    """Those that read one column alone are added up, so that the bound on them is exact."""
    merged, by_axis = [], dict[int, list[float]]()
    for factor in factors:
        axes = {axis for cube, _ in factor for axis in cube}
        if len(axes) != 1:
            merged.append(factor)
            continue
        [axis] = axes
        values = by_axis.setdefault(axis, [0.0] * cells.grid.axes[axis].full.bit_length())
        for cube, value in factor:
            for cell in bits(cube[axis]):
                values[cell] += value
    for axis, values in by_axis.items():
        masks: dict[float, int] = defaultdict(int)
        for cell, value in enumerate(values):
            masks[value] |= 1 << cell
        merged.append([({axis: mask}, value) for value, mask in masks.items()])
    return merged

"""A score as a sum of factors, each of which takes one value on each of some disjoint cubes.

A tree is a factor, and so are the points of one column.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nesy.base.bitset import bits
from nesy.base.budget import Budget
from nesy.logic.formula import AnyScore
from nesy.proofs.scores.boxes import Cells
from nesy.simplify.cubes import Cube


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Entry `i` has `values[i]` where the two cubes at `places[:, i]` meet. They may be one cube.

    Every input is in just one entry.
    """

    cubes: list[Cube]
    places: np.ndarray
    values: np.ndarray

    @staticmethod
    def of(entries: Sequence[tuple[Cube, float]]) -> "Piecewise":
        places = np.tile(np.arange(len(entries)), (2, 1))
        return Piecewise(
            [cube for cube, _ in entries], places, np.array([x for _, x in entries], float)
        )

    def divided(self, divisor: int) -> "Piecewise":
        return replace(self, values=self.values / divisor)

    def is_like(self, other: "Piecewise") -> bool:
        """Whether they have the same values, as a tree and its copy for a second row do."""
        return np.array_equal(self.values, other.values)


class _CubeIndex:
    """Numbered cubes. It finds, as bits, those that meet another."""

    def __init__(self) -> None:
        self._members: dict[int, dict[int, int]] = defaultdict(dict)
        self._count = 0

    def add(self, cube: Cube) -> None:
        bit, self._count = 1 << self._count, self._count + 1
        for axis, mask in cube.items():
            self._members[axis][mask] = self._members[axis].get(mask, 0) | bit

    def meeting(self, cube: Cube) -> int:
        apart = 0
        for axis, mask in cube.items():
            for own, members in self._members[axis].items():
                if not own & mask:
                    apart |= members
        return (1 << self._count) - 1 ^ apart


def factors_of(score: AnyScore, cells: Cells, budget: Budget) -> list[Piecewise]:
    """One for each run of terms that exclude one another, so that each is one addition."""
    runs: list[list[tuple[Cube, float]]] = []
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
    rests = (_rest([cube for cube, _ in run], fulls, budget) for run in runs)
    return [
        Piecewise.of(run + [(x, 0) for x in rest]) for run, rest in zip(runs, rests, strict=True)
    ]


def _rest(cubes: list[Cube], fulls: Sequence[int], budget: Budget) -> Iterator[Cube]:
    """Disjoint cubes of the inputs that are in none of these, which are disjoint too."""
    sizes = {axis: fulls[axis].bit_count() for cube in cubes for axis in cube}
    left = whole = math.prod(sizes.values())
    for cube in cubes:
        others = whole // math.prod(map(sizes.__getitem__, cube))
        left -= others * math.prod(map(int.bit_count, cube.values()))
    stack = [(Cube(), cubes)] if left else []
    while stack:
        budget.check()
        part, meeting = stack.pop()
        if not meeting:
            yield part
            continue
        for axis, mask in meeting[0].items():
            if (held := part.get(axis, fulls[axis])) & ~mask:
                for side in (held & mask, held & ~mask):
                    stack.append(
                        (part | {axis: side}, [x for x in meeting if x.get(axis, -1) & side])
                    )
                break


def subtracted(first: Piecewise, second: Piecewise) -> Piecewise | None:
    """Two of `factors_of` as one, if they have the same cubes, or are one tree on two rows."""
    if first.cubes == second.cubes:
        return replace(first, values=first.values - second.values)
    if not first.is_like(second):
        return None
    # A cube that both have meets no other of either.
    alike = [one == two for one, two in zip(first.cubes, second.cubes, strict=True)]
    moved, index = [place for place, is_alike in enumerate(alike) if not is_alike], _CubeIndex()
    for place in moved:
        index.add(second.cubes[place])
    pairs = [(place, place) for place, is_alike in enumerate(alike) if is_alike]
    pairs += ((i, moved[j]) for i in moved for j in bits(index.meeting(first.cubes[i])))
    own, other = np.array(pairs).T
    places = np.stack([own, other + len(first.cubes)])
    return Piecewise(first.cubes + second.cubes, places, first.values[own] - second.values[other])


def by_column(factors: Sequence[Piecewise], cells: Cells) -> list[Piecewise]:
    """Those that read one column alone are added up, so that the bound on them is exact."""
    merged, by_axis = [], dict[int, list[float]]()
    for factor in factors:
        axes = {axis for cube in factor.cubes for axis in cube}
        if len(axes) != 1:
            merged.append(factor)
            continue
        [axis] = axes
        values = by_axis.setdefault(axis, [0.0] * cells.grid.axes[axis].full.bit_length())
        for i, j, value in zip(*factor.places.tolist(), factor.values.tolist(), strict=True):
            for cell in bits(factor.cubes[i][axis] & factor.cubes[j][axis]):
                values[cell] += value
    for axis, values in by_axis.items():
        masks: dict[float, int] = defaultdict(int)
        for cell, value in enumerate(values):
            masks[value] |= 1 << cell
        merged.append(Piecewise.of([({axis: mask}, value) for value, mask in masks.items()]))
    return merged

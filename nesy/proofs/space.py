"""A satisfiability oracle for sets of inputs: simulation first, and z3 where that finds nothing.

Each set carries the sample inputs that lie in it as bits, so a common input costs one `&`.
"""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice, pairwise

import numpy as np

from nesy.base.bitset import bits
from nesy.base.budget import Budget
from nesy.data.cells import Categories, Cells
from nesy.data.crisp import holding, row_of
from nesy.errors import LimitError
from nesy.logic.formula import (
    TRUE,
    Count,
    Formula,
    Literal,
    all_of,
    any_of,
    describing,
    evaluate,
    fold,
    negation,
)
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value, World
from nesy.simplify.cubes import Cube
from nesy.simplify.discretisation import CategoryAxis, Grid, NumberAxis
from nesy.solvers.smt import Oracle

_MOST_LISTED, _SAMPLES, _NEAR_EACH = 2**17, 2**11, 6
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.xor}


@dataclass(eq=False)
class Region:
    """A formula, and as `bits` the sample inputs where it holds.

    With `rest`, it also lies in that region, and with `unless` only where that one does not hold.
    """

    bits: int
    formula: Formula
    rest: "Region | None" = None
    unless: "Region | None" = None

    @staticmethod
    def of_all(regions: Sequence["Region"]) -> "Region":
        bits = reduce(operator.and_, (region.bits for region in regions), -1)
        return Region(bits, all_of(region.formula for region in regions))

    def __invert__(self) -> "Region":
        assert self.rest is None
        return Region(~self.bits, negation(self.formula))

    def within(self, rest: "Region") -> "Region":
        return Region(self.bits & rest.bits, self.formula, rest)

    def or_else(self, rest: "Region") -> "Region":
        return Region(self.bits | rest.bits, TRUE, rest, self)


EVERYWHERE = Region(-1, TRUE)


class Space:
    """The inputs where `assumed` holds. The theory's rules are read in order.

    If the grid is small, the samples are all its cells, and z3 is never needed.
    """

    def __init__(
        self, theory: Theory, grid: Grid, assumed: Sequence[Formula], budget: Budget
    ) -> None:
        self.grid, self.budget, self._theory = grid, budget, theory
        self._assumed = [*assumed, *map(_on_axis, grid.columns)]
        sizes = [len(axis.points) for axis in grid.columns]
        # A range between two close thresholds may hold no float64, and so have no point in it.
        has_points = (a.cell(x) == cell for a in grid.columns for cell, x in enumerate(a.points))
        self._is_listed = not grid.sums and math.prod(sizes) <= _MOST_LISTED and all(has_points)
        if self._is_listed:
            codes = np.indices(sizes[::-1]).reshape(len(sizes), math.prod(sizes))[::-1]
        else:
            codes = self._sampled(sizes)
        self._count, self._cells = codes.shape[1], dict[str, Cells]()
        for axis, column in zip(grid.columns, codes, strict=True):
            present = [point for point in axis.points if point is not None]
            self._cells[axis.concept.name] = (
                np.array(axis.points, float)[column]
                if isinstance(axis, NumberAxis)
                else Categories(tuple(present), np.where(column < len(present), column, -1))
            )
        self._tests: dict[Formula, int] = {}
        self._allowed = self.region(all_of(assumed)).bits & (1 << self._count) - 1
        self._sides: dict[tuple[int, int], Region] = {}
        self._switches: dict[Region, Literal] = {}

    def _sampled(self, sizes: list[int]) -> np.ndarray:
        """Random inputs, and some that meet each rule or just miss it."""
        rng, grid = np.random.default_rng(0), self.grid
        cubes = [grid.cube(rule.body) or {} for rule in self._theory.rules]
        sides = [[(a, list(bits(m))) for a, m in cube.items() if a < len(sizes)] for cube in cubes]
        room = 2 * 10**7 // max(len(sizes), 1)
        near = [(own, missed) for own in sides for missed in range(-1, len(own))]
        near = list(islice(near, room // _NEAR_EACH))
        count = _SAMPLES + _NEAR_EACH * len(near)
        codes = np.array([rng.integers(size, size=count, dtype=np.int32) for size in sizes])
        draws = rng.random(_NEAR_EACH)
        for start, (own, missed) in zip(range(_SAMPLES, count, _NEAR_EACH), near, strict=True):
            for place, (axis, cells) in enumerate(own):
                if place == missed:
                    beside = {cells[0] - 1, cells[-1] + 1, 0, sizes[axis] - 1}
                    cells = sorted(beside - {*cells, -1, sizes[axis]}) or cells
                if len(cells) > 1:
                    cells = [cells[int(x * len(cells))] for x in rng.permutation(draws)]
                codes[axis, start : start + _NEAR_EACH] = cells
        return codes.reshape(len(sizes), count)

    def region(self, formula: Formula) -> Region:
        """Where a formula over the concepts holds."""
        return Region(self._bits([formula])[0], formula)

    def answering(self, output: str) -> dict[Value | None, Region]:
        """Where the output has each value, or None."""
        rules, left = self._theory.rules_for(output), -1
        bits: dict[Value | None, int] = dict.fromkeys(self._theory.outputs[output].values, 0)
        for rule, holds in zip(rules, self._bits([rule.body for rule in rules]), strict=True):
            bits[rule.value] |= holds & left
            left &= ~holds
        bits[None] = left
        return {x: Region(some, describing({output: x})) for x, some in bits.items()}

    def _bits(self, formulas: Sequence[Formula]) -> list[int]:
        def bits(node: Formula, args: list[int]) -> int:
            if node.op in ("->", "<->"):
                return ~args[0] | args[1] if node.op == "->" else ~args[0] ^ args[1]
            if isinstance(node, Count):
                return _counted(node, args)
            if node.op in _BITWISE:
                return reduce(_BITWISE[node.op], args, -1 if node.op in ("and", "not") else 0)
            if node not in self._tests and node.op != "score":
                holds = np.packbits(holding(node, self._cells, self._count), bitorder="little")
                self._tests[node] = int.from_bytes(holds.tobytes(), "little")
            return self._tests.get(node, 0)

        return fold(formulas, bits)

    def sides(self, cube: Cube) -> list[Region]:
        """A region for each axis that the cube narrows."""
        for side in cube.items():
            if side not in self._sides:
                self._sides[side] = self.region(all_of(self.grid.tests(dict([side]))))
        return [self._sides[side] for side in cube.items()]

    def inside(self, cube: Cube) -> Region:
        return Region.of_all(self.sides(cube))

    def meets(self, cube: Cube, *regions: Region) -> bool:
        """Whether some input is in them all. Raises `LimitError` once the budget is spent."""
        return self.core([*self.sides(cube), *regions]) is None

    def core(self, regions: Sequence[Region]) -> Collection[Region] | None:
        """An unsatisfiable core of the regions, or None if they have an input in common."""
        if self._common(regions):
            return None
        if self._is_listed:
            return set(regions)
        switches = [self._switch(region) for region in regions]
        if (core := self._oracle.conflict(switches, self.budget)) is None:
            return None
        return {region for region, switch in zip(regions, switches, strict=True) if switch in core}

    def world(self, regions: Sequence[Region]) -> World | None:
        """Some input that is in them all."""
        if common := self._common(regions):
            return row_of(self._cells, list(self.grid.places), next(bits(common)))
        if self.core(regions) is not None:
            return None
        return self._oracle.world([self._switch(region) for region in regions], self.budget)

    def point(self, cube: Cube, *regions: Region) -> Cube | None:
        """The cell on each axis of some input that is in them all."""
        every, grid = [*self.sides(cube), *regions], self.grid
        if (world := self.world(every)) is None:
            return None
        cells = [axis.cell(world[axis.concept.name]) for axis in grid.columns]
        cells += map(int, evaluate(grid.sums, world))
        point = {a: 1 << cell for a, cell in enumerate(cells) if grid.axes[a].full > 1}
        if any(isinstance(x, float) for x in world.values()) and not self.meets(point, *every):
            raise LimitError("z3 chose a number that no float64 holds")
        return point

    def refresh(self) -> None:
        """Drop what old questions left in z3, once there is enough to slow new ones."""
        if len(self._switches) > 100 + 4 * len(self.grid.axes):
            self._switches = {}
            if len(self._tests) >= 10**4:
                self._tests = {}
            del self._oracle

    def _common(self, regions: Iterable[Region]) -> int:
        if self.budget.is_spent:
            raise LimitError("Time ran out")
        bits = self._allowed
        for region in regions:
            bits &= region.bits
        return bits

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self._theory, self._assumed)

    def _switch(self, region: Region) -> Literal:
        chain, switches = list[Region](), self._switches
        link: Region | None = region
        while link is not None and link not in switches:
            chain.append(link)
            link = link.rest
        for link in reversed(chain):
            parts = [] if link.formula is TRUE else [link.formula]
            if link.rest is not None:
                either = [link.unless.formula] if link.unless else []
                parts.append(any_of([*either, switches[link.rest]]))
            switches[link] = self._oracle.switch(all_of(parts))
        return switches[region]


def _counted(node: Count, args: list[int]) -> int:
    bound = min(node.bound, len(args) + 1)
    least = [-1, *[0] * (bound + 1)]
    for arg in args:
        least = [-1, *(has | fewer & arg for fewer, has in pairwise(least))]
    enough, not_more = least[bound], ~least[bound + 1]
    return {">=": enough, "<=": not_more, "=": enough & not_more}[node.op]


def _on_axis(axis: CategoryAxis | NumberAxis) -> Formula:
    """That a column holds no value that its axis leaves out."""
    concept = axis.concept
    gap = [Literal(concept.name, "missing")] if None in axis.points else []
    if not concept.open:
        return TRUE
    if isinstance(axis, NumberAxis) or axis.has_other:
        present = any_of([Literal(concept.name, "decided"), *gap])
        if isinstance(axis, NumberAxis) or not axis.alike:
            return present
        merged = tuple(x for x, first in axis.alike.items() if x != first)
        return all_of([present, Literal(concept.name, "not in", merged)])
    return any_of([Literal(concept.name, "in", concept.values), *gap])

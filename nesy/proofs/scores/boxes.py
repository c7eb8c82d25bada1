"""Boxes: a set of cells on each axis of a grid, and inputs that lie in one."""

import math
from collections.abc import Iterator, Sequence

from nesy.base.bitset import bits, mask_of
from nesy.logic.cells import can_hold, missing_codes
from nesy.logic.dates import SPANS
from nesy.logic.formula import Formula, walk
from nesy.logic.vocabulary import Value, Vocabulary, tidy
from nesy.simplify.cubes import Cube
from nesy.simplify.discretisation import Axis, CategoryAxis, Grid, NumberAxis

Box = tuple[int, ...]
"""For each axis, the mask of its cells."""


def narrowed(box: Box, axis: int, mask: int) -> Box:
    return (*box[:axis], box[axis] & mask, *box[axis + 1 :])


class Cells:
    """A grid with a blank in every open column, and the cubes of formulas on it."""

    def __init__(self, vocabulary: Vocabulary, formulas: Sequence[Formula]) -> None:
        self._vocabulary, self.grid = vocabulary, Grid(vocabulary, formulas, ())
        self._occupied = [occupied(axis) for axis in self.grid.columns]
        self._cubes: dict[Formula, Cube | None] = {}

    def fits(self, formulas: Sequence[Formula]) -> bool:
        """Whether each test in the formulas holds of whole cells."""
        for axis in Grid(self._vocabulary, formulas, ()).columns:
            if (place := self.grid.places.get(axis.concept.name)) is None:
                return False
            if not _marks(axis) <= _marks(self.grid.columns[place]):
                return False
        return True

    def whole(self) -> Box:
        """Every input. Asking for a cube may add an axis, so that comes first."""
        return (*self._occupied, *(axis.full for axis in self.grid.axes[len(self._occupied) :]))

    def cube(self, formula: Formula) -> Cube | None:
        """As `Grid.cube`, with the work shared among paths that start alike."""
        cubes, stack = self._cubes, [formula]
        while stack:
            if (node := stack[-1]) in cubes:
                stack.pop()
            elif node.op != "and":
                cubes[node] = self.grid.cube(node)
            elif waiting := [arg for arg in node.args if arg not in cubes]:
                stack += waiting
            else:
                cubes[node] = meet([cubes[arg] for arg in node.args])
        return cubes[formula]

    def unsettled(self, box: Box) -> Cube:
        """The box, if it narrows an axis that is no column, so that it may hold no input."""
        cube = {a: mask for a, mask in enumerate(box) if mask != self.grid.axes[a].full}
        return cube if max(cube, default=-1) >= len(self.grid.columns) else {}

    def point(self, box: Box) -> dict[str, Value | None]:
        """An input of the box, with round numbers, and a blank only where the box has no other."""
        found: dict[str, Value | None] = {c.name: (*c.values, 0)[0] for c in self._vocabulary}
        for axis, mask in zip(self.grid.columns, box, strict=False):
            if isinstance(axis, NumberAxis) and mask & axis.present:
                found[axis.concept.name] = _round_number(axis, mask & axis.present)
            else:
                found[axis.concept.name] = axis.points[next(bits(mask))]
        return found


def meet(cubes: Sequence[Cube | None]) -> Cube | None:
    """Their intersection, or None if it is empty."""
    both = Cube()
    for cube in cubes:
        if cube is None:
            return None
        for axis, mask in cube.items():
            both[axis] = both.get(axis, mask) & mask
    return both if all(both.values()) else None


def tests_in(formulas: Sequence[Formula]) -> list[Formula]:
    """The distinct literals and comparisons, which are all that a grid depends on."""
    return list(dict.fromkeys(node for node in walk(formulas) if not node.args))


def occupied(axis: Axis) -> int:
    """The cells that hold a value. Between two close thresholds there may be no float64."""
    if not isinstance(axis, NumberAxis):
        return axis.full
    empty = (cell for cell in bits(axis.present) if _number_in(axis, cell) is None)
    return axis.full ^ mask_of(empty)


def _marks(axis: CategoryAxis | NumberAxis) -> set[object]:
    return {*axis.edges} if isinstance(axis, NumberAxis) else {*axis.concept.values}


def _number_in(axis: NumberAxis, cell: int) -> int | float | None:
    """The cell's number that is nearest to an edge."""
    upward = cell > 0
    number = axis.edges[max(cell - 1, 0)][0] if axis.edges else 0
    for _ in range(len(missing_codes(axis.concept)) + 2):
        if axis.cell(number) == cell and can_hold(axis.concept, number):
            return number
        if axis.concept.unit in SPANS:
            number = math.floor(number) + 1 if upward or not axis.edges else math.ceil(number) - 1
        else:
            number = math.nextafter(number, math.inf if upward else -math.inf)
    return None


def _round_number(axis: NumberAxis, mask: int) -> int | float:
    cells = list(bits(mask))
    anchor = _number_in(axis, cells[len(cells) // 2])
    assert anchor is not None
    fitting = (
        number
        for number in _roundings(anchor)
        if mask >> axis.cell(number) & 1 and can_hold(axis.concept, number)
    )
    return tidy(next(fitting, anchor))


def _roundings(number: float) -> Iterator[float]:
    for digits in range(16):
        near, step = round(number, digits), 10.0**-digits
        yield from (near, round(near + step, digits), round(near - step, digits))

"""An elimination order by min-fill (Kjærulff, 1990), which gives a tree decomposition."""

import numpy as np

from nesy.compilers.native.state import Int8s, Int32s, Int64s
from nesy.compilers.top_down.heap import Heap, pop, push, sink

TIES = 2**20
"""Of vertices with equal fill, the one with the highest `tie`, a number below this, goes first."""
_MOST_FILL = 2**40


class Elimination(Heap):
    """A graph, in which each vertex has a range of `neighbours` with room to grow.

    With `sweeps`, a neighbour of what has been eliminated always goes next, so the decomposition is
    nearly a path. `order` lists the vertices that are gone, and each keeps its last neighbours: its
    bag. The kernel gives up at a bag of over `widest`.
    """

    vertices: int
    neighbours: Int32s
    neighbours_top: int
    neighbours_limit: int
    list_start: Int32s
    list_end: Int32s
    list_stop: Int32s
    fill: Int64s
    tie: Int32s
    is_reached: Int8s
    mark: Int64s
    marks: int
    sweeps: int
    widest: int
    counted: int
    order: Int32s
    eliminated: int

    def __init__(self, starts: np.ndarray, neighbours: np.ndarray, tie: np.ndarray) -> None:
        super().__init__(len(tie))
        self.vertices, self.neighbours_top = len(tie), len(neighbours)
        self.put(neighbours=neighbours, tie=tie)
        self.put(list_start=starts[:-1], list_end=starts[1:], list_stop=starts[1:])
        self.allocate(len(tie), "fill", "is_reached", "mark", "order")

    def make_room(self) -> None:
        # One step may move the list of every vertex in a bag, more than once.
        self.neighbours_limit = 2 * self.neighbours_top
        most = 5 * self.neighbours_limit + 4 * min(self.widest, self.vertices) ** 2
        self.reserve("neighbours", self.neighbours_top, most)


def eliminate(s: Elimination) -> bool:
    """The kernel."""
    while s.ticks <= s.until and s.neighbours_top <= s.neighbours_limit:
        if s.counted < s.vertices:
            _count_fill(s, s.counted)
            s.counted += 1
        elif s.heap_size == 0 or _degree(s, s.heap[1]) > s.widest:
            return True
        else:
            _remove(s, pop(s))
    return False


def _degree(s: Elimination, vertex: int) -> int:
    return s.list_end[vertex] - s.list_start[vertex]


def _mark_neighbours(s: Elimination, vertex: int) -> None:
    s.marks += 1
    for at in range(s.list_start[vertex], s.list_end[vertex]):
        s.mark[s.neighbours[at]] = s.marks
    s.ticks += 4 + _degree(s, vertex)


def _count_fill(s: Elimination, vertex: int) -> None:
    _mark_neighbours(s, vertex)
    neighbours, mark, marks = s.neighbours, s.mark, s.marks
    missing = _degree(s, vertex) * (_degree(s, vertex) - 1)
    for at in range(s.list_start[vertex], s.list_end[vertex]):
        for place in range(s.list_start[neighbours[at]], s.list_end[neighbours[at]]):
            missing -= mark[neighbours[place]] == marks
        s.ticks += _degree(s, neighbours[at])
    _add_fill(s, vertex, missing >> 1)


def _add_fill(s: Elimination, vertex: int, change: int) -> None:
    s.fill[vertex] += change
    cost = min(s.fill[vertex], _MOST_FILL - 1) - _MOST_FILL * s.is_reached[vertex]
    s.priority[vertex] = s.tie[vertex] - cost * TIES
    push(s, vertex)
    sink(s, vertex)
    s.ticks += 4


def _remove(s: Elimination, vertex: int) -> None:
    """Make a clique of the vertex's neighbours, and keep every count of missing edges exact."""
    neighbours, start, end = s.neighbours, s.list_start[vertex], s.list_end[vertex]
    s.order[s.eliminated] = vertex
    s.eliminated += 1
    for at in range(start, end):
        one = neighbours[at]
        if s.fill[vertex] > 0:
            _mark_neighbours(s, one)
            for place in range(at + 1, end):
                if s.mark[neighbours[place]] != s.marks:
                    _join(s, one, neighbours[place], vertex)
    for at in range(start, end):
        one = neighbours[at]
        place = s.list_start[one]
        while neighbours[place] != vertex:
            place += 1
        s.ticks += place - s.list_start[one]
        s.is_reached[one] = s.sweeps
        _add_fill(s, one, end - start - _degree(s, one))
        s.list_end[one] -= 1
        neighbours[place] = neighbours[s.list_end[one]]


def _join(s: Elimination, one: int, other: int, leaving: int) -> None:
    """Add an edge. The neighbours of `one` are marked."""
    common = 1
    for at in range(s.list_start[other], s.list_end[other]):
        if s.mark[s.neighbours[at]] == s.marks and s.neighbours[at] != leaving:
            common += 1
            _add_fill(s, s.neighbours[at], -1)
    s.ticks += _degree(s, other)
    s.fill[leaving] -= 1
    s.mark[other] = s.marks
    _append(s, one, other, common)
    _append(s, other, one, common)


def _append(s: Elimination, vertex: int, other: int, common: int) -> None:
    degree, start, top = _degree(s, vertex), s.list_start[vertex], s.neighbours_top
    _add_fill(s, vertex, degree - common)
    if s.list_end[vertex] == s.list_stop[vertex]:
        for offset in range(degree):
            s.neighbours[top + offset] = s.neighbours[start + offset]
        s.list_start[vertex], s.list_end[vertex] = top, top + degree
        s.list_stop[vertex] = s.neighbours_top = top + 2 * degree
    s.neighbours[s.list_end[vertex]] = other
    s.list_end[vertex] += 1

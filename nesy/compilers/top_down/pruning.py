"""Dropping from a circuit its copies, its zero terms, and the sums that no root needs."""

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, ZERO, ArithmeticCircuit, Compiled
from nesy.compilers.native.state import Int8s, Int32s, State


class Pruning(State):
    """A pass up finds the `source` that each node equals, and a pass down what is needed."""

    first: int
    sum_count: int
    starts: Int32s
    left: Int32s
    right: Int32s
    source: Int32s
    roots: Int32s
    root_count: int
    is_needed: Int8s
    cursor: int

    def __init__(self, sums: ArithmeticCircuit, roots: np.ndarray, kept: int) -> None:
        """The inputs from node `kept` on are set to one."""
        super().__init__()
        self.first, self.sum_count, self.root_count = sums.first, sums.sum_count, len(roots)
        self.put(starts=sums.starts, left=sums.left, right=sums.right, roots=roots)
        self.put(source=np.arange(sums.size))
        np.asarray(self.source)[kept : sums.first] = ONE
        self.allocate(sums.size, "is_needed")
        self._kept = kept

    def result(self) -> Compiled:
        starts, left, right = map(np.asarray, (self.starts, self.left, self.right))
        is_needed = np.asarray(self.is_needed)[self.first :] > 0
        stays = np.repeat(is_needed, np.diff(starts)) & (right != ZERO)
        moved = np.concatenate([np.arange(self.first), self._kept - 1 + np.cumsum(is_needed)])
        ends = np.cumsum(stays)[starts[1:][is_needed] - 1]
        sums = ArithmeticCircuit(
            self._kept, np.concatenate([[0], ends]), moved[left[stays]], moved[right[stays]]
        )
        return sums, moved[np.asarray(self.roots)]


def prune(s: Pruning) -> bool:
    """The kernel."""
    while s.cursor < s.sum_count and s.ticks <= s.until:
        terms = last = 0
        for pair in range(s.starts[s.cursor], s.starts[s.cursor + 1]):
            one, other = s.source[s.left[pair]], s.source[s.right[pair]]
            s.left[pair], s.right[pair] = max(one, other), min(one, other)
            s.ticks += 4
            if s.right[pair] != ZERO:
                terms, last = terms + 1, pair
        if terms == 0:
            s.source[s.first + s.cursor] = ZERO
        elif terms == 1 and s.right[last] == ONE:
            s.source[s.first + s.cursor] = s.left[last]
        s.cursor += 1
    if s.cursor == s.sum_count:
        for at in range(s.root_count):
            s.roots[at] = s.source[s.roots[at]]
            s.is_needed[s.roots[at]] = 1
    while s.cursor < 2 * s.sum_count and s.ticks <= s.until:
        s.cursor += 1
        number = 2 * s.sum_count - s.cursor
        s.ticks += 2
        if s.is_needed[s.first + number]:
            for pair in range(s.starts[number], s.starts[number + 1]):
                if s.right[pair] != ZERO:
                    s.is_needed[s.left[pair]] = s.is_needed[s.right[pair]] = 1
    return s.cursor == 2 * s.sum_count

"""Top-down compilation in the program's own order, by bit-parallel simulation of its gates.

A sorting network reads a different choice at each step, depending on the earlier ones. No fixed
order of variables suits that, so this builds a free decision diagram (Gergov and Meinel, IEEE
Transactions on Computers 1994). A *state* is the set of undecided gates that the root still reads,
which fixes what is left of the formula. It decides the variable that evaluation from left to right
would read next. Equal states are merged.

Sets of gates in many states are a bit matrix `[gates, words]`, so a layer of gates is a few array
operations. It takes no cycle, "xor" or "sum".
"""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, ZERO, CircuitBuilder, Compiled, offsets
from nesy.compilers.gates import Gate, Problem, Watch

MOST_ROOTS = 4
"""Each root is a search of its own."""
_WORDS = 2**20
"""A batch has about this many words in all its wires."""
_FALSE, _TRUE = 0, 1


def compile_by_simulation(problem: Problem, watch: Watch) -> Compiled:
    simulator = _Simulator(problem)
    numbers: dict[bytes, int] = {}
    pending = deque[bytes]()

    def numbered(states: np.ndarray, outcomes: np.ndarray) -> list[int]:
        found = outcomes.tolist()
        for row in np.flatnonzero(outcomes < 0).tolist():
            if (key := states[row].tobytes()) not in numbers:
                numbers[key] = len(numbers) + 2
                pending.append(key)
            found[row] = numbers[key]
        return found

    nothing = np.full(len(simulator.roots), -1)
    roots = numbered(*simulator.decide(simulator.first_states(), nothing, nothing))
    decisions: list[tuple[int, int, int, list[tuple[tuple[int, ...], int]]]] = []
    effort = edges = 0
    while pending:
        keys = [pending.popleft() for _ in range(min(simulator.batch, len(pending)))]
        states = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        variables = simulator.choose(states)
        classes = simulator.classes(states, variables)
        owners = np.repeat(np.arange(len(keys)), [len(some) for some in classes])
        values, children = np.array([own[0] for some in classes for own in some]), list[int]()
        for low in range(0, len(owners), 2 * simulator.batch):
            part = slice(low, low + 2 * simulator.batch)
            some = owners[part]
            effort, edges = effort + simulator.effort(len(some)), edges + len(some)
            watch(effort, 2 * edges, 0)
            children += numbered(*simulator.decide(states[some], variables[some], values[part]))
        sizes, rest = np.bitwise_count(states).sum(axis=1).tolist(), iter(children)
        for key, size, variable, own in zip(keys, sizes, variables.tolist(), classes, strict=True):
            decisions.append((size, numbers[key], variable, list(zip(own, rest, strict=False))))

    builder, nodes = CircuitBuilder(problem.sizes), {_FALSE: ZERO, _TRUE: ONE}
    weight_of = cache(builder.weight_of)
    for _, state, variable, ways in sorted(decisions):  # A child has fewer gates than its parent.
        watch(effort, 2 * edges, 0)
        alike: dict[int, tuple[int, ...]] = {}
        for group, child in ways:
            alike[nodes[child]] = alike.get(nodes[child], ()) + group
        pairs = ((weight_of(variable, some), node) for node, some in alike.items() if node)
        nodes[state] = builder.add(pairs) if len(alike) > 1 else nodes[ways[0][1]]
    return builder.finish(nodes[root] for root in roots)


class _Union:
    """For each of several lists of rows, the bitwise or of those rows."""

    def __init__(self, lists: Iterable[Sequence[int]]) -> None:
        lists = list(lists)
        by_length: dict[int, list[int]] = {}
        for number, rows in enumerate(lists):
            by_length.setdefault(len(rows), []).append(number)
        self._count = len(lists)
        self._groups = [
            (np.array(some), np.array([lists[number] for number in some], np.int64).T)
            for some in by_length.values()
        ]

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        unions = np.empty((self._count, *matrix.shape[1:]), matrix.dtype)
        for numbers, rows in self._groups:
            unions[numbers] = np.bitwise_or.reduce(matrix[rows])
        return unions


class _Stratum(NamedTuple):
    """Gates of one depth. Each is a conjunction of literals, and is itself one of `results`.

    A literal is twice a gate's number, plus one if it is negated.
    """

    gates: slice
    results: np.ndarray
    args: _Union
    readers: _Union


class _Simulator:
    """A batch of states is `[states, bytes]`. Gates are numbered by depth, with the tests first."""

    def __init__(self, problem: Problem) -> None:
        given = () if problem.given is None else (problem.given,)
        old = [*problem.gates, *(Gate("and", (root, *given)) for root in problem.wanted)]
        depths: list[int] = []
        for op, args, _ in old:
            depths.append(0 if op == "in" else 1 + max([0, *(depths[arg] for arg in args)]))
        order = sorted(range(len(old)), key=depths.__getitem__)
        new = np.argsort(order).tolist()
        gates = [old[n]._replace(args=tuple(new[arg] for arg in old[n].args)) for n in order]
        self._count, self._tests, self.roots = len(old), depths.count(0), new[len(problem.gates) :]
        readers = [[number] if number in self.roots else [] for number in range(len(gates))]
        for number, gate in enumerate(gates):
            for arg in gate.args:
                readers[arg].append(number)
        self._layers = []
        for low, high in pairwise(offsets(np.bincount(depths)).tolist()):
            own = gates[low:high]
            results = 2 * np.arange(low, high) + np.array([x.op == "or" for x in own], bool)
            literals = _Union([2 * arg + (x.op != "and") for arg in x.args] for x in own)
            above = _Union(readers[low:high])
            self._layers.append(_Stratum(slice(low, high), results, literals, above))

        self._sizes, self._firsts = problem.sizes, offsets(problem.sizes)
        self._details = [gate.detail for gate in gates[: self._tests]]
        self._holding = _Union([self._firsts[v] + at for at in some] for v, some in self._details)
        self._variables = np.array([variable for variable, _ in self._details], np.int64)
        self._tests_of: list[list[int]] = [[] for _ in problem.sizes]
        for number, (variable, _) in enumerate(self._details):
            self._tests_of[variable].append(number)
        self._starts = offsets(len(gate.args) for gate in gates)
        self._args = np.array([*(arg for gate in gates for arg in gate.args), *self.roots])
        self._size = sum(len(gate.args) + 2 for gate in gates) + int(self._firsts[-1])
        self.batch = 64 * max(1, _WORDS // 2 // self._size)

    def effort(self, states: int) -> int:
        return 30 * len(self._layers) + self._size * (1 + states // 64) // 200 + states

    def first_states(self) -> np.ndarray:
        states = np.ones((len(self.roots), self._count), bool)
        states[:, self.roots] = np.eye(len(self.roots), dtype=bool)
        return np.packbits(states, axis=1, bitorder="little")

    def choose(self, states: np.ndarray) -> np.ndarray:
        """The variable that each state needs next, if each gate reads its arguments in order."""
        variables, rows = np.empty(len(states), np.int64), np.arange(len(states))
        wires = np.full(len(states), self._starts[-1])
        while len(rows):
            gates = self._args[wires]
            is_alive = states[rows, gates // 8] >> gates % 8 & 1 > 0
            wires = np.where(is_alive, self._starts[gates], wires + 1)
            if (is_found := is_alive & (gates < self._tests)).any():
                variables[rows[is_found]] = self._variables[gates[is_found]]
                rows, wires = rows[~is_found], wires[~is_found]
        return variables

    def classes(self, states: np.ndarray, variables: np.ndarray) -> list[list[tuple[int, ...]]]:
        """For each state, its variable's values in the groups that its tests tell apart."""
        found: list[list[tuple[int, ...]]] = [[] for _ in states]
        for variable in np.unique(variables).tolist():
            rows, tests = np.flatnonzero(variables == variable), np.array(self._tests_of[variable])
            alive = states[rows[:, None], tests // 8] >> (tests % 8).astype(np.uint8) & 1
            known: dict[bytes, list[tuple[int, ...]]] = {}
            for row, flags in zip(rows.tolist(), alive, strict=True):
                if (key := flags.tobytes()) not in known:
                    known[key] = self._partition(variable, tests[flags > 0].tolist())
                found[row] = known[key]
        return found

    def _partition(self, variable: int, tests: list[int]) -> list[tuple[int, ...]]:
        passed: list[list[int]] = [[] for _ in range(self._sizes[variable])]
        for test in tests:
            for value in self._details[test][1]:
                passed[value].append(test)
        groups: dict[tuple[int, ...], list[int]] = {}
        for value, own in enumerate(passed):
            groups.setdefault(tuple(own), []).append(value)
        return [tuple(group) for group in groups.values()]

    def decide(
        self, states: np.ndarray, variables: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The states once each variable has its value, and `_FALSE`, `_TRUE` or -1 for each root.

        A variable of -1 is none.
        """
        alive, layers = self._by_gate(states)
        words = alive.shape[1]
        # For each literal, where it is alive but not true, and where it is alive and false.
        literals = np.zeros((2 * len(alive), 2, words), np.uint64)
        for gates, results, args, _ in layers:
            here = alive[gates, None]
            is_tests = gates.stop <= self._tests
            found = here & (self._tested(variables, values, words) if is_tests else args(literals))
            literals[results], literals[results ^ 1] = found, here & ~found[:, ::-1]
        kept = np.zeros_like(alive)
        for gates, _, _, readers in reversed(layers):
            untrue, false = literals[::2][gates].transpose(1, 0, 2)
            kept[gates] = untrue & ~false  # First, since a root counts as its own reader.
            kept[gates] &= readers(kept)
        ends = np.bitwise_or.reduce([kept[self.roots], literals[::2][self.roots, 1]], axis=1)
        is_open, is_false = np.unpackbits(ends.view(np.uint8), 1, len(states), "little")
        blocks = np.flatnonzero(states.any(axis=0))
        rows = kept.view(np.uint8).reshape(states.shape[1], 8, -1)[blocks].reshape(-1, 8 * words)
        after = np.zeros_like(states)
        after[:, blocks] = _transposed(rows)[: len(states), : len(blocks)]
        return after, np.where(is_open, -1, np.where(is_false, _FALSE, _TRUE))

    def _by_gate(self, states: np.ndarray) -> tuple[np.ndarray, list[_Stratum]]:
        """`[gates, words]`, and the layers that any of the states has a gate of."""
        blocks, words = np.flatnonzero(states.any(axis=0)), -(-len(states) // 64)
        by_block = np.zeros((states.shape[1], 8, words), np.uint64)
        by_block[blocks] = _transposed(states[:, blocks]).view(np.uint64).reshape(-1, 8, words)
        alive = by_block.reshape(-1, words)
        return alive, [layer for layer in self._layers if alive[layer.gates].any()]

    def _tested(self, variables: np.ndarray, values: np.ndarray, words: int) -> np.ndarray:
        """`[tests, 2, words]`: where each test is not true, and where it is false."""
        rows = np.flatnonzero(variables >= 0)
        taken = np.zeros((self._firsts[-1], words), np.uint64)
        cells = self._firsts[variables[rows]] + values[rows], rows // 64
        np.bitwise_or.at(taken, cells, np.uint64(1) << (rows % 64).astype(np.uint64))
        true, decided = self._holding(taken), np.bitwise_or.reduceat(taken, self._firsts[:-1])
        return np.stack([~true, decided[self._variables] & ~true], axis=1)


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """A bit matrix `[rows, bytes]` as `[8 * bytes, bytes]`, with rows padded to whole words."""
    rows, width = matrix.shape
    padded = np.zeros((-(-rows // 64) * 64, width), np.uint8)
    padded[:rows] = matrix
    blocks = padded.reshape(-1, 8, width).transpose(2, 0, 1).copy().view(np.uint64)
    # An 8 x 8 block is transposed by swapping its off-diagonal bits, then 2 x 2s, then 4 x 4s.
    for shift, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0xF0F0F0F0)):
        moved = (blocks ^ blocks >> shift) & mask
        blocks ^= moved ^ moved << shift
    return np.ascontiguousarray(blocks.view(np.uint8).transpose(0, 2, 1)).reshape(8 * width, -1)

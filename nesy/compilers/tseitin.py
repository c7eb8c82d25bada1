"""The Tseitin encoding (Tseitin, 1968) of a problem as clauses, whose literals have weights.

Each gate becomes a variable that its arguments define, which for an acyclic program is the Clark
completion (Clark, 1978). The search can then branch on a gate, which splits a Bayesian network into
components. The inputs define every gate, so the gates' variables weigh one and leave no trace.
What must hold needs no variable, so a CNF is its own encoding.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, WEIGHTS
from nesy.compilers.clauses import NO_OWNER, ClauseList
from nesy.compilers.gates import Problem

_LONGEST, _GROUP = 256, 16
_MOST_PAIRWISE = 12
"""More values than this exclude one another through groups, in a linear number of clauses."""


class WeightedCnf(NamedTuple):
    """Variable v's literals weigh the nodes `weights[v]`. It is hidden if both are ONE.

    A root that is not asserted has a `marker`: an input after the problem's own, which is a factor
    of just the models in which that root holds.
    """

    clauses: ClauseList
    weights: np.ndarray
    markers: list[int]
    inputs: int


def can_encode(problem: Problem) -> bool:
    return all(gate.op not in ("sum", "feedback") for gate in problem.gates)


def is_cnf(problem: Problem) -> bool:
    """Whether the problem is one conjunction of clauses over Booleans, with nothing hidden."""
    if len(problem.wanted) != 1 or problem.hidden or not set(problem.sizes) <= {2}:
        return False
    *parts, root = problem.gates
    return root.op in ("in", "or", "and") and all(gate.op in ("in", "or") for gate in parts)


def encode(
    problem: Problem, asserted: Sequence[int], marked: Sequence[int], spend: Callable[[int], None]
) -> WeightedCnf:
    """Clauses that say that the gates `asserted` hold, with a marker for each of those `marked`.

    `spend` is told of the steps taken.
    """
    gates, encoder = problem.gates, _Encoder(problem)
    is_read = bytearray(len(gates))
    for number in marked:
        is_read[number] = True
    # Bit 1 of a gate's claim says that it holds, and bit 0 that it fails.
    claims = bytearray(len(gates))
    for number in asserted:
        claims[number] = 2
    demands: list[tuple[Sequence[int], bool]] = []
    for number in reversed(range(len(gates))):
        if not number % 1000:
            spend(0)
        (op, args, _), claim = gates[number], claims[number]
        if is_read[number] or claim == 3 or (claim and op in ("in", "xor")):
            is_read[number] = True
            demands += [([number], bit == 1) for bit in (1, 2) if claim & bit]
        elif op == "not" and claim:
            claims[args[0]] |= 3 - claim
            continue
        elif claim == (2 if op == "and" else 1):
            for arg in args:
                claims[arg] |= claim
            continue
        elif claim:
            demands.append((args, claim == 1))
        else:
            continue
        for arg in args:
            is_read[arg] = True

    literals = [0] * len(gates)
    for number, (op, args, detail) in enumerate(gates):
        if is_read[number]:
            literals[number] = encoder.gate(op, [literals[arg] for arg in args], detail)
            spend(2 + 2 * len(args))
    for options, negated in reversed(demands):
        encoder.clauses.append(encoder.shortened([literals[x] ^ negated for x in options]))
        spend(1)
    markers = [encoder.marker(literals[number]) for number in marked]
    return encoder.finish(markers)


class _Encoder:
    def __init__(self, problem: Problem) -> None:
        self.clauses: list[list[int]] = []
        self._definitions: dict[int, list[list[int]]] = {}
        self._weights: list[int] = []
        self._values: list[list[int]] = []
        self._next_input = WEIGHTS
        self._marked: dict[int, int] = {}
        for size in problem.sizes[: problem.shown]:
            start, self._next_input = self._next_input, self._next_input + size
            if size == 2:
                true = self._variable(start, start + 1)
                self._values.append([true ^ 1, true])
            else:
                self._values.append([self._variable(ONE, start + i) for i in range(size)])
                self._exactly_one(self._values[-1])
        for _ in range(problem.hidden):
            true = self._variable()
            self._values.append([true ^ 1, true])

    def _variable(self, false: int = ONE, true: int = ONE) -> int:
        self._weights += (false, true)
        return len(self._weights) - 1

    def _exactly_one(self, literals: list[int]) -> None:
        while len(literals) > _MOST_PAIRWISE:
            groups = [literals[start : start + 4] for start in range(0, len(literals), 4)]
            self.clauses += [[a ^ 1, b ^ 1] for group in groups for a, b in combinations(group, 2)]
            literals = [self._either(group) for group in groups]
        self.clauses += [literals, *([a ^ 1, b ^ 1] for a, b in combinations(literals, 2))]

    def gate(self, op: str, args: list[int], detail: tuple[int, Sequence[int]]) -> int:
        """A literal that equals the gate."""
        if op == "in":
            return self._either([self._values[detail[0]][i] for i in detail[1]])
        if op == "not":
            return args[0] ^ 1
        if op == "and":
            return self._either([arg ^ 1 for arg in args]) ^ 1
        if op == "or" or not args:
            return self._either(args)
        a = args[0]
        for b in args[1:]:
            c = self._variable()
            self._definitions[c >> 1] = [
                [c ^ 1, a, b],
                [c ^ 1, a ^ 1, b ^ 1],
                [c, a ^ 1, b],
                [c, a, b ^ 1],
            ]
            a = c
        return a

    def shortened(self, literals: list[int]) -> list[int]:
        """Literals with the same disjunction, and few enough for the search to take one by one."""
        while len(literals) > _LONGEST:
            starts = range(0, len(literals), _GROUP)
            literals = [self._either(literals[start : start + _GROUP]) for start in starts]
        return literals

    def _either(self, args: list[int]) -> int:
        return args[0] if len(args) == 1 else self._new_either(self.shortened(args))

    def _new_either(self, args: list[int]) -> int:
        gate = self._variable()
        self._definitions[gate >> 1] = [[gate ^ 1, *args], *([gate, arg ^ 1] for arg in args)]
        return gate

    def marker(self, literal: int) -> int:
        if literal not in self._marked:
            own = literal if literal >> 1 in self._definitions else self._new_either([literal])
            self._marked[literal] = self._weights[own] = self._next_input
            self._next_input += 1
        return self._marked[literal]

    def finish(self, markers: list[int]) -> WeightedCnf:
        lists, owners = self.clauses, [NO_OWNER] * len(self.clauses)
        for gate, own in reversed(self._definitions.items()):
            is_hidden = self._weights[2 * gate] == self._weights[2 * gate + 1]
            lists += own
            owners += [gate if is_hidden else NO_OWNER] * len(own)
        weights = np.array(self._weights, np.int64).reshape(-1, 2)
        return WeightedCnf(
            ClauseList.of(lists, owners).normalised(), weights, markers, self._next_input
        )

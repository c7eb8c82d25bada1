"""Cycle breaking: an acyclic Boolean circuit that equals the least fixed point of a cyclic one.

Cycles must be positive. A linear one, in which no "and" reads two of its members, is solved by
Gaussian elimination in the Boolean semiring. Any other can be unrolled, a round for each atom.
"""

import heapq
import math
from typing import NamedTuple

from nesy.compilers.gates import GateBuilder, Problem
from nesy.errors import LimitError

_MOST_UNROLLED = 2_000_000


class Cycle(NamedTuple):
    """A run of gates to be solved together. `members` depend on a "feedback" gate within it."""

    span: range
    members: set[int]


def cycles_of(problem: Problem) -> list[Cycle]:
    cycles, start, end, members = [], 0, -1, set[int]()
    for number, gate in enumerate(problem.gates):
        if gate.op == "feedback" and gate.args[0] >= number:
            if end < number:
                start, members = number, set()
            end = max(end, gate.args[0])
            members.add(number)
        elif number <= end and not members.isdisjoint(gate.args):
            members.add(number)
        if number == end:
            cycles.append(Cycle(range(start, end + 1), members))
    return cycles


def break_cycles(problem: Problem, *, unroll: bool, most: float = math.inf) -> Problem:
    """The problem with its linear cycles of at most `most` gates solved.

    The others are unrolled, or else kept.
    """
    cycles = cycles_of(problem)
    if not any(unroll or len(cycle.members) <= most for cycle in cycles):
        return problem
    gates, new = GateBuilder(problem.sizes), dict[int, int]()
    last_use = {arg: number for number, gate in enumerate(problem.gates) for arg in gate.args}
    last_use |= dict.fromkeys(problem.wanted, len(problem.gates))

    def copy(number: int) -> None:
        gate = problem.gates[number]
        args = [new.get(arg, gates.false) for arg in gate.args]
        if gate.op in ("and", "or", "feedback"):
            new[number] = gates.all_of(args) if gate.op == "and" else gates.any_of(args)
        else:
            new[number] = gates.add(gate.op, args, gate.detail)

    done = 0
    for span, members in cycles:
        for number in range(done, span.stop):
            if number not in members:
                copy(number)
        done, order = span.stop, sorted(members)
        feedback = [number for number in order if problem.gates[number].op == "feedback"]
        wanted = {number for number in members if last_use[number] >= span.stop}
        solved = _eliminated(problem, members, wanted, gates, new) if len(order) <= most else None
        if solved is not None:
            new |= solved
        elif unroll:
            if len(feedback) * sum(len(problem.gates[n].args) for n in order) > _MOST_UNROLLED:
                raise LimitError(
                    f"A recursion over {len(feedback):,} atoms is too large to write as a formula. "
                    "Give each recursive clause one recursive goal."
                )
            for _ in range(len(feedback) + 1):  # Each round that changes anything adds an atom.
                for number in order:
                    copy(number)
        else:
            for number in order:
                if problem.gates[number].op == "feedback":
                    new[number] = gates.feedback()
                else:
                    copy(number)
            for number in feedback:
                gates.close(new[number], new[problem.gates[number].args[0]])
    for number in range(done, len(problem.gates)):
        copy(number)
    given = None if problem.given is None else new[problem.given]
    return gates.problem(range(len(problem.sizes)), [new[root] for root in problem.roots], given)


def _eliminated(
    problem: Problem, members: set[int], wanted: set[int], gates: GateBuilder, new: dict[int, int]
) -> dict[int, int] | None:
    """Gates for the `wanted` members, or None if the cycle is not linear or is too dense.

    Elimination builds paths through a growing region, which stay small as circuits. Iterating to a
    fixed point builds paths of bounded length, which do not.
    """
    # A row is a member's equation: the terms of each coefficient, with the constant under None.
    rows: dict[int, dict[int | None, list[int]]] = {}
    readers: dict[int | None, set[int]] = {number: set() for number in (None, *members)}
    for number in sorted(members):
        gate = problem.gates[number]
        inner = [arg for arg in gate.args if arg in members]
        outer = [new[arg] for arg in gate.args if arg not in members]
        if gate.op == "and" and len(inner) > 1:
            return None
        factor = gates.all_of(outer if gate.op == "and" else [])
        rows[number] = {arg: [factor] for arg in inner} | {None: [] if gate.op == "and" else outer}
        for arg in inner:
            readers[arg].add(number)

    def cost(number: int) -> tuple[bool, int, int]:
        return number in wanted, len(rows[number]) * len(readers[number]), number  # Least fill-in.

    heap, budget = sorted(map(cost, members)), 100_000 + 30 * len(members)
    solved: dict[int, dict[int | None, int]] = {}
    while heap:
        entry = heapq.heappop(heap)
        if (number := entry[2]) in solved or entry != cost(number):
            continue
        if (budget := budget - entry[1]) < 0:
            return None
        # In a least fixed point, x = a or (b and x) is x = a.
        row = solved[number] = {x: gates.any_of(t) for x, t in rows[number].items() if x != number}
        for reader in sorted(readers[number] - {number}):
            factor = gates.any_of(rows[reader].pop(number))
            for other, term in row.items():
                rows[reader].setdefault(other, []).append(gates.all_of([factor, term]))
                readers[other].add(reader)
        for other in row:
            readers[other].discard(number)
        for other in {*row, *readers[number]} - {None, number}:
            heapq.heappush(heap, cost(other))  # type: ignore[arg-type]
    values: dict[int | None, int] = {None: gates.true}
    for number, row in reversed(solved.items()):
        if number in wanted:
            values[number] = gates.any_of([gates.all_of([c, values[x]]) for x, c in row.items()])
    return {number: values[number] for number in wanted}

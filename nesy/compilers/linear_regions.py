"""Finding the parts of a ground program that are graphs, in which each rule reads one atom.

A strongly connected component is too small a unit: one-way arcs cut a graph into many, or leave it
with no cycle at all. So a region grows from gate to gate in order, until something reads it that
is not linear, such as a negation.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nesy.compilers.cycles import cycles_of
from nesy.compilers.gates import Problem

MOST_LOCAL = 8
"""So many variables, arcs or vertices can belong to one spot of a sparse graph, and no more."""
_SHALLOW = 3
"""The depth up to which a gate may be taken for an arc's condition, and so never for a vertex."""
_LEAST_VERTICES = 12
"""A smaller region with no cycle is not worth a search."""


class Part(NamedTuple):
    """Gates to be taken together. Unless they are to be `solved` as one, they have no cycle."""

    numbers: list[int]
    solved: bool


@dataclass(eq=False)
class _Region:
    members: list[int] = field(default_factory=list)
    conditions: set[int] = field(default_factory=set)


def parts_of(problem: Problem, spend: Callable[[int], None]) -> Iterator[Part]:
    """All the gates, each part after those that it reads.

    A part to be solved is a linear region, or else one cycle that is not linear.
    """
    regions = _Regions(problem)
    ends = {cycle.span.stop - 1: cycle.members for cycle in regions.cycles}
    for number, gate in enumerate(problem.gates):
        spend(4 + 4 * len(gate.args))
        if number not in regions.cyclic:
            yield from regions.add({number})
        if number in ends:
            yield from regions.add(ends[number])
    yield from regions.close(list(regions.open))


def _arc_conditions(problem: Problem) -> set[int]:
    """The shallow gates that some "and" joins to one as deep or deeper."""
    depths: list[int] = []
    conditions = set()
    for op, args, _ in problem.gates:
        below = [_SHALLOW] if op == "feedback" else [depths[arg] for arg in args]
        deepest = max(below, default=-1)
        depths.append(deepest + 1)
        if op == "and":
            most = min(_SHALLOW, deepest if below.count(deepest) > 1 else deepest - 1)
            conditions.update([arg for arg in args if depths[arg] <= most])
    return conditions


class _Regions:
    def __init__(self, problem: Problem) -> None:
        self.gates, self.cycles = problem.gates, cycles_of(problem)
        self.cyclic = {number for cycle in self.cycles for number in cycle.members}
        self.conditions = _arc_conditions(problem)
        self.open: dict[int, _Region] = {}

    def add(self, members: set[int]) -> Iterator[Part]:
        """Take in a cycle or one gate, and give the parts that this finishes."""
        gates, numbers = self.gates, sorted(members)
        is_cycle = numbers[0] in self.cyclic
        inputs = [arg for number in numbers for arg in gates[number].args if arg not in members]
        if is_cycle:
            products = [gates[number].args for number in numbers if gates[number].op == "and"]
            is_linear = all(len(members.intersection(args)) == 1 for args in products)
            conditions = {arg for args in products for arg in args} - members
            yield from self.close(sorted(conditions))
        else:
            op, read = gates[numbers[0]].op, sum(arg in self.open for arg in inputs)
            is_linear = read <= 1 if op == "and" else op == "or" and len(inputs) <= MOST_LOCAL
            is_linear, conditions = is_linear and numbers[0] not in self.conditions, set()
        if not is_linear:
            yield from self.close(inputs)
            yield Part(numbers, solved=is_cycle)
            return
        own = _Region(numbers, conditions)
        joined = list(dict.fromkeys(self.open[arg] for arg in inputs if arg in self.open))
        if _overlap([own, *joined]):
            yield from self.close(inputs)
            joined = []
        self.open.update(dict.fromkeys(numbers, own))
        # An "and" becomes an arc only once a vertex reads it.
        if is_cycle or gates[numbers[0]].op == "or":
            terms = [
                gates[arg].args for arg in inputs if arg in self.open and gates[arg].op == "and"
            ]
            own.conditions.update(x for args in terms for x in args if x not in self.open)
        *others, largest = sorted([own, *joined], key=lambda region: len(region.members))
        for region in others:
            largest.members += region.members
            largest.conditions |= region.conditions
            self.open.update(dict.fromkeys(region.members, largest))

    def close(self, numbers: list[int]) -> Iterator[Part]:
        """End the regions that hold any of these gates."""
        for number in numbers:
            if region := self.open.get(number):
                for member in region.members:
                    del self.open[member]
                yield from self._parts(region)

    def _parts(self, region: _Region) -> Iterator[Part]:
        """The graph, if it is worth a search, and then the gates that only ask questions of it."""
        members, gates = sorted(region.members), self.gates
        below_or, kept = set[int](), set[int]()
        for number in reversed(members):
            op, args, _ = gates[number]
            if number in self.cyclic or (op == "or" and number in below_or):
                kept.add(number)
            if number in kept:
                kept.update(args)
            if op == "or" or number in below_or:
                below_or.update(args)
        kept.intersection_update(members)
        # With more vertices than conditions, as in a sum's table, the frontier would be very wide.
        vertices = sum(gates[number].op == "or" for number in kept)
        if self.cyclic.isdisjoint(kept) and not _LEAST_VERTICES <= vertices <= len(
            region.conditions
        ):
            kept = set()
        if kept:
            yield Part(sorted(kept), solved=True)
        yield Part([number for number in members if number not in kept], solved=False)


def _overlap(regions: list[_Region]) -> bool:
    """Whether some look like copies of one graph, which side by side would widen the frontier."""
    *others, largest = sorted((region.conditions for region in regions), key=len)
    return sum(len(conditions & largest) for conditions in others) > MOST_LOCAL

"""Pseudo-Boolean constraints as plain gates, which the Tseitin encoding takes.

A small cardinality constraint becomes clauses, which leave the search no gate to keep track of.
Any other becomes a decision diagram (Eén and Sörensson, JSAT 2006).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, combinations, islice

from nesy.compilers.gates import GateBuilder, Problem

_MOST_BRANCHES = 30_000
"""Past this many in all, the sums are the hard part of a problem, and suit an SDD better."""
_MOST_CLAUSES = 500


def without_sums(problem: Problem) -> Problem:
    """The problem with no "sum" gate or, if that would be too large, as it is."""
    ops = {gate.op for gate in problem.gates}
    if "sum" not in ops or "feedback" in ops:
        return problem
    gates, new, room = GateBuilder(problem.sizes), list[int](), _MOST_BRANCHES
    for op, old, detail in problem.gates:
        args = [new[arg] for arg in old]
        if op != "sum":
            new.append(gates.add(op, args, detail))
            continue
        terms, low, high = detail
        made = _clauses(gates, args, terms, low, high)
        made = made or _diagram(gates, args, terms, low, high, room)
        if made is None or (room := room - made[1]) < 0:
            return problem
        new.append(made[0])
    given = None if problem.given is None else new[problem.given]
    plain = gates.problem(range(len(problem.sizes)), [new[root] for root in problem.roots], given)
    return replace(plain, hidden=problem.hidden)


def _clauses(
    gates: GateBuilder,
    args: Sequence[int],
    weights: Sequence[Sequence[int]],
    low: float,
    high: float,
) -> tuple[int, int] | None:
    """A cardinality constraint's gate and its number of clauses, one for each way to break it."""
    count = len(args)
    if any(tuple(term) != (1,) for term in weights):
        return None
    too_many_false, too_many_true = (
        int(min(max(x + 1, 0), count + 1)) for x in (count - low, high)
    )
    if math.comb(count, too_many_false) + math.comb(count, too_many_true) > _MOST_CLAUSES:
        return None
    clauses = [
        *combinations(args, too_many_false),
        *combinations(map(gates.negation, args), too_many_true),
    ]
    return gates.all_of([gates.any_of(clause) for clause in clauses]), len(clauses)


def _diagram(
    gates: GateBuilder,
    args: Sequence[int],
    weights: Sequence[Sequence[int]],
    low: float,
    high: float,
    room: int,
) -> tuple[int, int] | None:
    """The constraint's gate, and how many branches it took. Each node is an undecided total."""
    rest = iter(args)
    terms = [list(zip(islice(rest, len(term)), term, strict=True)) for term in weights]
    for term in terms:
        none = gates.negation(gates.any_of([test for test, _ in term]))
        if none != gates.false:
            term.append((none, 0))
    least, most = (
        [*accumulate((pick(w for _, w in term) for term in terms[::-1]), initial=0)][::-1]
        for pick in (min, max)
    )

    def settled(step: int, total: int) -> int | None:
        if total + most[step] < low or total + least[step] > high:
            return gates.false
        return gates.true if low <= total + least[step] and total + most[step] <= high else None

    layers, branches = [{0}], 0
    for step, term in enumerate(terms):
        undecided = [total for total in layers[-1] if settled(step, total) is None]
        if (branches := branches + len(undecided) * len(term)) > room:
            return None
        layers.append({total + weight for total in undecided for _, weight in term})
    later: dict[int, int] = {}
    for step in reversed(range(len(layers))):
        nodes = {}
        for total in sorted(layers[step]):
            if (node := settled(step, total)) is None:
                node = _choice(gates, [(test, later[total + w]) for test, w in terms[step]])
            nodes[total] = node
        later = nodes
    return later[0], branches


def _choice(gates: GateBuilder, branches: list[tuple[int, int]]) -> int:
    """The gate that follows the one test that holds."""
    tests: dict[int, list[int]] = {}
    for test, onward in branches:
        tests.setdefault(onward, []).append(test)
    if len(tests) == 1:
        return branches[0][1]
    return gates.any_of([gates.all_of([gates.any_of(own), x]) for x, own in tests.items()])

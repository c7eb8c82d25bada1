"""Hash consing for gates on and above cycles: merging those that are bisimilar.

An atom that is called in several ways, as `path(a, _)` and as `path(a, _-_)`, is ground once for
each. The copies have the same rules over copies of the same atoms, and so the same least fixed
point. Partition refinement (Moore's algorithm) finds the coarsest such grouping.
"""

from collections import Counter
from collections.abc import Callable, Hashable

from nesy.compilers.cycles import cycles_of
from nesy.compilers.gates import GateBuilder, Problem

_MOST_FACTORS = 16
"""Writing a longer conjunction out in each of its readers could take quadratic space."""

_Term = tuple[frozenset[int], tuple[int, ...]]
"""A conjunction: its factors that depend on no cycle, and in order those that do."""


def merge_bisimilar(problem: Problem, spend: Callable[[int], None]) -> Problem:
    """The problem with one gate for each class. `spend` hears of the work, in wires."""
    firsts = _first_equivalents(problem, spend)
    if firsts == list(range(len(firsts))):
        return problem
    gates, new, unclosed = GateBuilder(problem.sizes), list[int](), dict[int, int]()
    for number, (op, args, detail) in enumerate(problem.gates):
        spend(1 + len(args))
        if firsts[number] != number:
            new.append(new[firsts[number]])
        elif op == "feedback":
            target = firsts[args[0]]
            if target >= number and target not in unclosed:
                unclosed[target] = gates.feedback()
            new.append(unclosed[target] if target >= number else new[target])
        else:
            own = [new[arg] for arg in args]
            new.append(gates.add(op, list(dict.fromkeys(own)), detail))
    for target, feedback in unclosed.items():
        gates.close(feedback, new[target])
    given = None if problem.given is None else new[problem.given]
    return gates.problem(range(len(problem.sizes)), [new[root] for root in problem.roots], given)


def _first_equivalents(problem: Problem, spend: Callable[[int], None]) -> list[int]:
    """For each gate, the one to stand for it, which is no later and stands for itself."""
    terms = _sums_of_products(problem, spend)
    firsts, kinds = list(range(len(problem.gates))), dict[bool, int]()
    for number in terms:
        firsts[number] = kinds.setdefault(problem.gates[number].op == "not", number)
    coarse = _refined(firsts, terms, frozenset, spend)
    cycle = {number: span.start for span, members in cycles_of(problem) for number in members}
    if all(coarse[n] == n or cycle.get(coarse[n]) != start for n, start in cycle.items()):
        return coarse
    # Within a cycle, `linearised` must still tell a rule's first goal from its second. Merging
    # path(a,b) with path(b,a) would lose that.
    fine = _refined(coarse, terms, lambda atoms: tuple(dict.fromkeys(atoms)), spend)
    return [
        own if own in cycle and cycle[own] == cycle.get(first) else first
        for first, own in zip(coarse, fine, strict=True)
    ]


def _sums_of_products(problem: Problem, spend: Callable[[int], None]) -> dict[int, list[_Term]]:
    """The terms of each gate on or above a cycle, reading through feedback and nested "and" gates.

    So two copies of a rule are alike, however its goals were grouped.
    """
    products: list[_Term] = []  # What each gate is as a factor.
    terms: dict[int, list[_Term]] = {}
    for number, (op, args, _) in enumerate(problem.gates):
        spend(1 + 2 * len(args))
        if op == "feedback":
            products.append((frozenset(), args))
            continue
        own = [products[arg] for arg in args]
        if op != "or":
            inputs = frozenset[int]().union(*(inputs for inputs, _ in own))
            own = [(inputs, tuple([atom for _, atoms in own for atom in atoms]))]
        if any(atoms for _, atoms in own):
            terms[number] = own
        if op == "and" and sum(map(len, own[0])) <= _MOST_FACTORS:
            products.append(own[0])
        else:
            products.append(
                (frozenset(), (number,)) if number in terms else (frozenset([number]), ())
            )
    return terms


def _refined(
    firsts: list[int],
    terms: dict[int, list[_Term]],
    joined: Callable[[list[int]], Hashable],
    spend: Callable[[int], None],
) -> list[int]:
    """Split the classes, each named by its first gate, until all in one have the same terms."""
    sizes = Counter(firsts[number] for number in terms)
    while True:
        classes: dict[Hashable, int] = {}
        earlier, firsts = firsts, firsts[:]
        spend(len(firsts) // 4)
        for number, own in terms.items():
            if sizes[earlier[number]] > 1:
                spend(2 + 2 * len(own))
                rules = frozenset([(x, joined([earlier[a] for a in atoms])) for x, atoms in own])
                firsts[number] = classes.setdefault((earlier[number], rules), number)
        if firsts == earlier:
            return firsts
        sizes = Counter(firsts[number] for number in terms)

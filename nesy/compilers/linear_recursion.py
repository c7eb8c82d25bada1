"""Linear recursion as reachability in a graph.

Where no rule of a cycle reads two of its atoms, the atoms are vertices, each rule is an arc, and
the least fixed point is what a path leads to. Three more kinds of gate say so. Each has one
condition among its `args` for each item of its `detail`.

- "graph": `detail` is the arcs, as pairs of vertices. It has no value.
- "sources": its first argument is a graph, and `detail` is the vertices at which a path may start.
  It has no value.
- "path": its first argument is a "sources", and `detail` is the vertices at which a path may end.
  It holds if there is a path whose start, arcs and end all meet their conditions.

A table for each start, as `path(Start, _)` has, grounds to many cycles over the same arcs. These
get the same "graph" gate.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from nesy.compilers.bisimulation import merge_bisimilar
from nesy.compilers.cycles import break_cycles, cycles_of
from nesy.compilers.gates import GateBuilder, Problem
from nesy.compilers.linear_regions import MOST_LOCAL, parts_of
from nesy.compilers.linearisation import Rules, linearised, rules_of

FIRST_VERTEX = 2
"""Lower numbers are left for the two ends of a search."""
_MOST_APART = 2000
"""The most paths that a graph may be split into, one for each start and end."""

_End = tuple[int, set[int]]
"""A vertex, and the gates that must hold for a path to end there."""


def with_paths(problem: Problem, spend: Callable[[int], None]) -> Problem:
    """The problem with "path" gates for its linear cycles. `spend` hears of the work, in wires."""
    if cycles_of(problem):
        # A small cycle, as of `edge(X,Y) :- edge(Y,X)`, is better as a condition on arcs.
        problem = break_cycles(merge_bisimilar(problem, spend), unroll=False, most=MOST_LOCAL)
    parts = list(parts_of(problem, spend))
    if not any(part.solved for part in parts):
        return problem
    rewriter, reads = _Rewriter(problem, spend), Counter(problem.wanted)
    reads.update(arg for gate in problem.gates for arg in gate.args)
    for numbers, solved in parts:
        if solved:
            within = Counter(arg for number in numbers for arg in problem.gates[number].args)
            wanted = {number for number in numbers if reads[number] > within[number]}
            rules = rules_of(problem, set(numbers), wanted, rewriter.new, spend)
            if (linear := linearised(rules, rewriter.gates, spend)) is not None:
                for own in _connected_parts(linear):
                    rewriter.add_graph(own, wanted)
                continue
        rewriter.copy(numbers)
    roots = [rewriter.new[root] for root in problem.roots]
    given = None if problem.given is None else rewriter.new[problem.given]
    return rewriter.gates.problem(range(len(problem.sizes)), roots, given)


class _Rewriter:
    def __init__(self, problem: Problem, spend: Callable[[int], None]) -> None:
        self.problem, self.spend = problem, spend
        self.gates, self.new = GateBuilder(problem.sizes), dict[int, int]()
        self._recursive: set[int] = set()  # The copies that depend on a cycle.

    def copy(self, numbers: list[int]) -> None:
        """Copy these gates, which hold all of a cycle or none of it."""
        gates, new, unclosed = self.gates, self.new, []
        for number in numbers:
            op, old, detail = self.problem.gates[number]
            self.spend(1 + len(old))
            if op == "feedback" and old[0] >= number:
                new[number] = gates.feedback()
                self._recursive.add(new[number])
                unclosed.append((new[number], old[0]))
                continue
            args = [new[arg] for arg in old]
            if op in ("or", "feedback"):
                new[number] = gates.any_of(self._joined_paths(args))
            else:
                new[number] = gates.all_of(args) if op == "and" else gates.add(op, args, detail)
            if not self._recursive.isdisjoint(args):
                self._recursive.add(new[number])
        for feedback, target in unclosed:
            gates.close(feedback, new[target])

    def add_graph(self, rules: Rules, wanted: set[int]) -> None:
        gates = self.gates
        arcs, starts, apart = [], list[tuple[int, int]](), list[tuple[int, int]]()
        for head, own in rules.items():
            self.spend(4 * len(own))
            for factors, body in own:
                condition = gates.all_of(sorted(factors))
                if body:
                    arcs.append((body[0], head, condition))
                else:
                    (starts if self._recursive.isdisjoint(factors) else apart).append(
                        (head, condition)
                    )
        asked = sorted(wanted.intersection(rules))
        if len(apart) * len(asked) > _MOST_APART:
            starts, apart = starts + apart, []
        # Vertices are numbered by their arcs' conditions, so that copies of a graph come out equal.
        around: dict[int, list[tuple[int, bool]]] = {atom: [] for atom in rules}
        for tail, head, condition in arcs:
            around[tail].append((condition, False))
            around[head].append((condition, True))
        ranked = sorted(rules, key=lambda atom: sorted(around[atom]))
        vertex = {atom: number for number, atom in enumerate(ranked, FIRST_VERTEX)}
        graph = self._add("graph", [], [((vertex[a], vertex[b]), x) for a, b, x in arcs])
        # A start that depends on another recursion is decided late, and till then would keep its
        # vertex on the frontier. So it gets a search of its own, and is joined to the result.
        groups = [(gates.true, starts)] if starts else []
        groups += [(condition, [(atom, gates.true)]) for atom, condition in apart]
        searches = [
            (condition, self._add("sources", [graph], [(vertex[atom], x) for atom, x in own]))
            for condition, own in groups
        ]
        for atom in asked:
            self.spend(8 * len(searches))
            end = [(vertex[atom], gates.true)]
            terms = [
                gates.all_of([x, self._add("path", [sources], end)]) for x, sources in searches
            ]
            self.new[atom] = gates.any_of(terms)
            self._recursive.add(self.new[atom])

    def _add(self, op: str, first: list[int], items: list) -> int:
        items = sorted(set(items))
        return self.gates.add(op, [*first, *(x for _, x in items)], tuple(x for x, _ in items))

    def _joined_paths(self, terms: list[int]) -> list[int]:
        """Terms with the same disjunction, where paths from the same sources are one gate.

        One search then does for them all, and need not tell their ends apart.
        """
        gates, others = self.gates, []
        groups: dict[int, list[int]] = {}
        ends: dict[int, list[_End]] = {}
        for term in terms:
            factors = set(gates[term].args) if gates[term].op == "and" else {term}
            recursive = factors & self._recursive
            op, args, vertices = gates[min(recursive, default=gates.false)]
            if len(recursive) == 1 and op == "path":
                groups.setdefault(args[0], []).append(term)
                for vertex, condition in zip(vertices, args[1:], strict=True):
                    own = (factors - recursive | {condition}) - {gates.true}
                    ends.setdefault(args[0], []).append((vertex, own))
            else:
                others.append(term)
        for sources, group in groups.items():
            others += group if len(group) == 1 else self._factored(sources, ends[sources])
        return others if groups else terms

    def _factored(self, sources: int, ends: list[_End]) -> list[int]:
        """Terms for a path to one of the ends, with widespread factors taken out of the search.

        Such a factor would keep all its vertices on the frontier until it is decided.
        """
        gates, terms = self.gates, []
        while ends:
            self.spend(8 * len(ends))
            spread = Counter(x for _, x in {(vertex, x) for vertex, own in ends for x in own})
            widest = max(sorted(spread), key=spread.__getitem__, default=gates.true)
            is_wide = spread[widest] > MOST_LOCAL
            taken = [(vertex, own) for vertex, own in ends if widest in own or not is_wide]
            ends = [(vertex, own) for vertex, own in ends if widest not in own and is_wide]
            common = set.intersection(*(own for _, own in taken))
            items = [(vertex, gates.all_of(sorted(own - common))) for vertex, own in taken]
            terms.append(gates.all_of([*sorted(common), self._add("path", [sources], items)]))
        return terms


def _connected_parts(rules: Rules) -> Iterator[Rules]:
    """The rules in groups that share no atom."""
    near = {head: {atom for rule in own for atom in rule.body} for head, own in rules.items()}
    for head, own in rules.items():
        for atom in (atom for rule in own for atom in rule.body):
            near[atom].add(head)
    seen: set[int] = set()
    for first in rules:
        if first not in seen:
            part = [first]
            seen.add(first)
            for atom in part:
                part += near[atom] - seen
                seen |= near[atom]
            yield {atom: rules[atom] for atom in sorted(part)}

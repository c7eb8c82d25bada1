"""A variable order under which the graphs of "path" gates have a small frontier.

A vertex is on the frontier from the first to the last of the variables around it. So each vertex
is a *net* of variables, and the order should cut few nets at once: a linear arrangement of low
cutwidth. Greedy sweeps from several starts are compared by an estimate of the states they lead to.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal

from nesy.compilers.gates import Gate, Problem
from nesy.compilers.linear_regions import MOST_LOCAL

_MOST_STARTS, _SWEPT = 7, 2000
"""Sweeps start from at most so many nets, and from fewer if starts times variables pass this."""
_NARROW = range(5, 25)
"""With fewer nets cut at once any compiler will do, and with more a search is unlikely to end."""

Shape = Literal["narrow", "dense", "other"]
"""Whether a problem is largely graphs with a small frontier, or with most vertices on it."""

_Net = frozenset[int]
_NOTHING: _Net = frozenset()
_Spend = Callable[[int], None]


def path_order(problem: Problem, fallback: Sequence[int], spend: _Spend) -> tuple[list[int], Shape]:
    """The variables of `fallback`, whose order settles whatever the graphs do not."""
    gates, scopes = problem.gates, _local_scopes(problem, spend)
    nets, first = _nets(problem, scopes, spend)
    last = _read_afterwards(problem)
    rank = {variable: place for place, variable in enumerate(fallback)}
    ranked = {frozenset(rank[v] for v in net - first - last) for net in nets}
    maximal = _maximal({net for net in ranked if len(net) > 1}, spend)
    graph = max((x for x in gates if x.op == "graph"), key=lambda x: len(x.args))

    def states(sweep: tuple[list[int], list[int]]) -> int:
        spend(4 * len(graph.args))
        places = {fallback[v]: place for place, v in enumerate(sweep[0])}
        both_ways = _crossed_both_ways(graph, scopes, places)
        return sum(1 << cut + 2 * both for cut, both in zip(sweep[1], both_ways, strict=True))

    path = next(gate for gate in reversed(gates) if gate.op == "path")
    ends = [
        {rank[v] for arg in gate.args for v in scopes.get(arg, ())}
        for gate in (gates[path.args[0]], path)
    ]
    best, cuts = min(_sweeps(maximal, ends, spend), key=states, default=([], []))
    swept, others = [fallback[v] for v in best], [v for v in fallback if v not in last]
    order = list(dict.fromkeys([*sorted(first - last), *swept, *others, *sorted(last)]))
    conditions = {arg for gate in gates if gate.op == "graph" for arg in gate.args}
    on_arcs = {v for arg in conditions for v in scopes.get(arg, ())}
    is_local = 2 * sum(arg in scopes for arg in conditions) > len(conditions)
    if not cuts or not is_local or 4 * len(on_arcs) < len(order):
        return order, "other"
    if 2 * max(cuts) > len(maximal):
        return order, "dense"
    return order, "narrow" if max(cuts) in _NARROW else "other"


def _local_scopes(problem: Problem, spend: _Spend) -> dict[int, _Net]:
    """The variables of each gate that has few, and depends on no cycle."""
    scopes: dict[int, _Net] = {}
    for number, (op, args, detail) in enumerate(problem.gates):
        spend(1 + len(args))
        if op == "in":
            scopes[number] = frozenset(detail[:1])
        elif op in ("and", "or", "not") and all(arg in scopes for arg in args):
            scope = _NOTHING.union(*[scopes[arg] for arg in args])
            if len(scope) <= MOST_LOCAL:
                scopes[number] = scope
    return scopes


def _nets(problem: Problem, scopes: dict[int, _Net], spend: _Spend) -> tuple[list[_Net], set[int]]:
    """The nets, and the variables that are in so many as to go first."""
    gates = problem.gates
    nets: dict[tuple[int, int | None], set[int]] = defaultdict(set)
    # A gate may stand at a vertex as reached from some sources, or at those sources (None).
    stands: dict[int, tuple[int, int | None]] = {}
    beside: dict[int, set[tuple[int | None, int]]] = defaultdict(set)
    for number, (op, args, detail) in enumerate(gates):
        spend(2 + 2 * len(args))
        own = [scopes.get(arg, _NOTHING) for arg in args]
        if op == "graph":
            for ends, scope, arg in zip(detail, own, args, strict=True):
                tail, head = (nets[number, vertex] for vertex in ends)
                if gates[arg] == Gate("and") and tail is not head:  # A certain arc makes one net.
                    tail |= head
                    nets.update({key: tail for key, net in nets.items() if net is head})
                    spend(len(nets) // 8)
                for vertex in ends:
                    nets[number, vertex] |= scope
        elif op == "sources":
            for vertex, scope in zip(detail, own[1:], strict=True):
                nets[args[0], vertex] |= scope
        elif op == "path":
            exits = zip(detail, own[1:], strict=True)
            beside[args[0]].update((vertex, v) for vertex, scope in exits for v in scope)
            stands[number] = args[0], detail[0] if len(detail) == 1 else None
        else:
            spots = {stands.get(arg) for arg in args if arg not in scopes}
            if len(spots) == 1 and (spot := spots.pop()):
                stands[number] = spot
                beside[spot[0]].update((spot[1], v) for scope in own for v in scope)

    first: set[int] = set()
    for sources, pairs in beside.items():
        graph, *conditions = gates[sources].args
        starts = _NOTHING.union(*(scopes.get(arg, _NOTHING) for arg in conditions))
        counts = Counter(v for _, v in pairs)
        most = max(2, len({vertex for vertex, _ in pairs}) // 2)
        for vertex, v in pairs:
            if vertex is not None and counts[v] <= most:
                nets[graph, vertex].add(v)
            elif vertex is not None and len(beside) == 1:
                first.add(v)
            else:  # What is read with every end belongs with the start.
                nets[sources, None] |= {v, *starts}
    placed = first.union(*nets.values())
    others = [scope for scope in scopes.values() if not scope <= placed]
    return [*map(frozenset, nets.values()), *others], first


def _read_afterwards(problem: Problem) -> set[int]:
    """If there is just one search, the variables that it does not read, such as a query's label.

    They go last, where all that they need of it is one bit.
    """
    gates = problem.gates
    below = {number for number, gate in enumerate(gates) if gate.op == "path"}
    if len(below) > 1:
        return set()
    for number in reversed(range(len(gates))):
        if number in below:
            below.update(gates[number].args)
    tests = [(gate.detail[0], n in below) for n, gate in enumerate(gates) if gate.op == "in"]
    return {v for v, _ in tests} - {v for v, is_below in tests if is_below}


def _maximal(nets: set[_Net], spend: _Spend) -> list[list[int]]:
    """The nets that lie within no other, which leaves one for all the copies of a vertex."""
    kept: list[_Net] = []
    holding: dict[int, list[_Net]] = defaultdict(list)
    for net in sorted(nets, key=lambda net: (-len(net), sorted(net))):
        spend(len(net) + len(holding[min(net)]) // 8)
        if not any(net <= other for other in holding[min(net)]):
            kept.append(net)
            for variable in net:
                holding[variable].append(net)
    return sorted(map(sorted, kept), key=lambda net: net[::-1])


def _crossed_both_ways(graph: Gate, scopes: dict[int, _Net], places: dict[int, int]) -> list[int]:
    """After each place, the fewer of the vertices by which a path may leave the past or enter it.

    Where paths only leave, a state is a set of vertices. Otherwise it is a relation.
    """
    ins, outs = (defaultdict[int, list[int]](list) for _ in range(2))
    for (tail, head), arg in zip(graph.detail, graph.args, strict=True):
        own = [places[v] for v in scopes.get(arg, ()) if v in places]
        outs[tail] += own
        ins[head] += own

    def crossed(past: dict[int, list[int]], future: dict[int, list[int]]) -> Iterable[int]:
        changes = [0] * len(places)
        for vertex, own in past.items():
            if own and min(own) < (stop := max(future.get(vertex, ()), default=0)):
                changes[min(own)] += 1
                changes[stop] -= 1
        return accumulate(changes)

    return list(map(min, crossed(ins, outs), crossed(outs, ins)))


def _sweeps(
    nets: list[list[int]], ends: list[set[int]], spend: _Spend
) -> Iterator[tuple[list[int], list[int]]]:
    """Sweeps of each kind: from the `ends` of paths, from where a sweep stops, from small nets."""
    if not nets:
        return
    around: dict[int, list[int]] = defaultdict(list)
    for number, net in enumerate(nets):
        for variable in net:
            around[variable].append(number)
    seeds = sorted(range(len(nets)), key=lambda number: len(nets[number]))
    starts = [
        max(seeds, key=lambda n: len(end.intersection(nets[n])) / len(nets[n])) for end in ends
    ]
    starts, tried = [*starts, 0, seeds[0]], set[int]()
    for start in starts:
        if start not in tried and len(tried) < max(3, min(_MOST_STARTS, _SWEPT // len(around))):
            tried.add(start)
            for kind in ("first", "greedy", "oldest"):
                order, cuts = _sweep(nets, around, [start, *seeds], kind, spend)
                yield order, cuts
            starts += [around[order[-1]][0], seeds[len(tried) % len(seeds)]]


def _sweep(
    nets: list[list[int]], around: dict[int, list[int]], seeds: list[int], kind: str, spend: _Spend
) -> tuple[list[int], list[int]]:
    """An order that finishes one net at a time, and how many are cut after each variable.

    Of the cut nets, the next is the "first" in `nets`, the "oldest", or if "greedy" the one whose
    finishing cuts fewest more.
    """
    left = [set(net) for net in nets]
    cut: dict[int, None] = {}
    order, cuts = [], []

    def newly_cut(variables: set[int]) -> int:
        spend(2 + len(variables))
        return len({net for v in variables for net in around[v] if net not in cut})

    def urgency(variable: int) -> tuple[int, ...]:
        return newly_cut({variable}), sum(len(left[net]) for net in around[variable]), variable

    for seed in seeds:
        if left[seed]:
            cut[seed] = None
        while cut:
            if kind == "greedy":
                net = min(cut, key=lambda net: newly_cut(left[net]))
            else:
                net = min(cut) if kind == "first" else next(iter(cut))
            for variable in sorted(left[net], key=urgency):
                for other in around[variable]:
                    cut[other] = None
                    left[other].remove(variable)
                    if not left[other]:
                        del cut[other]
                order.append(variable)
                cuts.append(len(cut))
    return order, cuts

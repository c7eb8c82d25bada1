"""Vtrees and variable orders from a formula's structure.

A vtree is a binary tree over the variables. It fixes how an SDD decomposes, and so its size.
"""

import heapq
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations, product

from nesy.compilers.gates import Problem

Tree = list[int]
"""A binary tree of variables in postfix order, where `JOIN` joins the two trees before it."""
JOIN = -2

Graph = dict[int, set[int]]

_WIDEST = 48
"""Past this many neighbours, choosing well what to eliminate next no longer pays."""


class Vtrees:
    """Vtrees over the variables that a problem reads. Each suits some formulas."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    @cached_property
    def by_use(self) -> Tree:
        """Right-linear, as a walk from the roots meets the variables, shallow arguments first.

        In a chain of carries, counters or rules, each new link then lands on top of what is built.
        """
        depths: list[int] = []
        for gate in self._problem.gates:
            args = () if gate.op == "feedback" else gate.args
            depths.append(max((depths[arg] for arg in args), default=0) + (len(args) > 1))
        order: dict[int, None] = {}
        seen: set[int] = set()
        stack = sorted(self._problem.wanted, key=depths.__getitem__)
        while stack:
            if (number := stack.pop()) not in seen:
                seen.add(number)
                gate = self._problem.gates[number]
                if gate.op == "in":
                    order[gate.detail[0]] = None
                stack += sorted(gate.args, key=depths.__getitem__)[::-1]
        return _chain(list(order))

    @cached_property
    def by_declaration(self) -> Tree:
        """Right-linear, as declared: for formulas whose author numbered the variables with care."""
        return _chain(sorted(leaves(self.by_use)))

    @cached_property
    def by_elimination(self) -> Tree:
        """From a min-fill elimination tree: for low treewidth, as in many Bayesian networks."""
        return _by_elimination(self._graph, len(self._problem.sizes))

    @cached_property
    def by_frontier(self) -> Tree:
        """Right-linear, with few placed vertices waiting for a neighbour: for low pathwidth."""
        graph = self._graph
        order: dict[int, None] = {}
        waiting = {vertex: len(near) for vertex, near in graph.items()}
        closes = dict.fromkeys(graph, 0)
        touched: dict[int, int] = {}

        def cost(vertex: int) -> tuple[int, ...]:
            growth = (waiting[vertex] > 0) - closes[vertex]
            return growth, waiting[vertex] - len(graph[vertex]), touched[vertex], vertex

        for seed in sorted(graph, key=lambda vertex: (len(graph[vertex]), vertex)):
            if seed in order:
                continue
            start = _farthest(graph, _farthest(graph, seed))
            touched[start] = len(order)
            heap = [cost(start)]
            while heap:
                entry = heapq.heappop(heap)
                vertex = entry[-1]
                if vertex in order or entry != cost(vertex):
                    continue
                order[vertex] = None
                changed = {other for other in graph[vertex] if other not in order}
                for other in graph[vertex]:
                    waiting[other] -= 1
                    touched.setdefault(other, len(order))
                for other in (vertex, *graph[vertex]):
                    if other in order and waiting[other] == 1:
                        last = next(v for v in graph[other] if v not in order)
                        closes[last] += 1
                        changed.add(last)
                for other in changed:
                    heapq.heappush(heap, cost(other))
        return _chain([vertex for vertex in order if vertex < len(self._problem.sizes)])

    @cached_property
    def _graph(self) -> Graph:
        """The primal graph. Its vertices are the variables, then the gates that join several."""
        gates, variables = self._problem.gates, len(self._problem.sizes)
        targets = {gate.args[0] for gate in gates if gate.op == "feedback"}
        # A conjunction at the top ties nothing together, since its parts can be met one by one.
        inner = set(targets)
        for number in reversed(range(len(gates))):
            if number in inner or gates[number].op != "and":
                inner.update(gates[number].args)
        graph: Graph = {}
        vertices: list[set[int]] = []
        for number, gate in enumerate(gates):
            if gate.op == "feedback":
                vertices.append({variables + gate.args[0]})
                continue
            parts = {vertex for arg in gate.args for vertex in vertices[arg]}
            if gate.op == "in" and number not in targets:
                parts = {gate.detail[0]}
                graph.setdefault(gate.detail[0], set())
            elif number in targets or (len(parts) > 1 and (number in inner or gate.op != "and")):
                own = variables + number
                parts = {gate.detail[0]} if gate.op == "in" else parts - {own}
                clique = number not in inner and len(parts) <= _WIDEST // 2
                _connect(graph, own, parts, clique=clique)
                parts = {own}
            vertices.append(parts if len(parts) == 1 else set())
        return graph


def _connect(graph: Graph, hub: int, scope: Iterable[int], *, clique: bool) -> None:
    """Join the vertices to one another or, where a clique would be too large, each to a hub."""
    edges = combinations(scope, 2) if clique else product([hub], scope)
    for a, b in edges:
        graph.setdefault(a, set()).add(b)
        graph.setdefault(b, set()).add(a)


def leaves(tree: Tree) -> list[int]:
    return [item for item in tree if item != JOIN]


def vtree_lines(tree: Tree, bits: dict[int, range]) -> tuple[list[str], dict[int, tuple[int, int]]]:
    """The lines of a vtree file, with each variable spread over its bits.

    Nodes are numbered from left to right. Also gives the first and last number under each.
    """
    lines: list[str] = []
    spans: dict[int, tuple[int, int]] = {}
    stack: list[int] = []
    count = 0
    subtrees = {JOIN: [JOIN]} | {variable: _chain(own) for variable, own in bits.items()}
    for item in tree:
        for part in subtrees[item]:
            if part == JOIN:
                right, left = stack.pop(), stack.pop()
                node, span = spans[left][1] + 1, (spans[left][0], spans[right][1])
                lines.append(f"I {node} {left} {right}")
            else:
                node, span, count = 2 * count, (2 * count, 2 * count), count + 1
                lines.append(f"L {node} {part}")
            spans[node] = span
            stack.append(node)
    return lines, spans


def _chain(order: Sequence[int]) -> Tree:
    """The right-linear vtree, under which an SDD is an OBDD."""
    return [*order, *[JOIN] * (len(order) - 1)]


def _by_elimination(graph: Graph, variables: int) -> Tree:
    """The vtree of an elimination tree, by min-fill: separators first, then each part apart."""
    graph = {vertex: set(near) for vertex, near in graph.items()}

    def cost(vertex: int) -> tuple[int, int, int]:
        near = graph[vertex]
        if len(near) > _WIDEST:
            return len(near) ** 2, len(near), vertex
        return sum(len(near - graph[other]) - 1 for other in near), len(near), vertex

    costs = {vertex: cost(vertex) for vertex in graph}
    heap = sorted(costs.values())
    bags: dict[int, set[int]] = {}
    while heap:
        entry = heapq.heappop(heap)
        vertex = entry[2]
        if vertex in bags or entry != costs[vertex]:
            continue
        if entry[1] > _WIDEST:
            rest = sorted(graph, key=costs.__getitem__)
            bags |= {one: set(rest[i + 1 : i + 2]) for i, one in enumerate(rest)}
            break
        near = bags[vertex] = graph.pop(vertex)
        changed = set(near)
        for other in near:
            graph[other].discard(vertex)
            for new in near - graph[other] - {other}:
                changed |= graph[other] & graph[new]
                graph[other].add(new)
        for other in changed - {vertex}:
            costs[other] = cost(other)
            heapq.heappush(heap, costs[other])

    rank = {vertex: position for position, vertex in enumerate(bags)}
    children: dict[int | None, list[int]] = {}
    weight = {vertex: int(vertex < variables) for vertex in bags}
    for vertex, near in bags.items():
        if weight[vertex]:
            parent = min(near, key=rank.__getitem__, default=None)
            children.setdefault(parent, []).append(vertex)
            if parent is not None:
                weight[parent] += weight[vertex]
    tree: Tree = []
    stack: list[int | None] = [None]
    while stack:
        item = stack.pop()
        if item == JOIN:
            tree.append(JOIN)
            continue
        below = sorted(children.get(item, []), key=weight.__getitem__)
        here = [item] if item is not None and item < variables else []
        tree += here
        stack += [*[JOIN] * (len(here) + len(below) - 1), *below[::-1]]
    return tree


def _farthest(graph: Graph, start: int) -> int:
    """A vertex far from `start`. Asking twice gives a pseudo-peripheral one."""
    seen, ring = {start}, {start}
    while outer := {other for vertex in ring for other in graph[vertex]} - seen:
        seen |= outer
        ring = outer
    return min(ring, key=lambda vertex: (len(graph[vertex]), vertex))

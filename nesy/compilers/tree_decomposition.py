"""Orders for branching, from tree decompositions of the clauses' primal graph.

Once a bag's variables are decided, the subtrees below it are components. Ranking variables by
their depth in the tree so bounds the search by the treewidth (Korhonen and Järvisalo, CP 2021).
"""

from typing import NamedTuple

import numpy as np

from nesy.compilers.arithmetic_circuit import offsets
from nesy.compilers.clauses import ClauseList
from nesy.compilers.native.library import Run
from nesy.compilers.top_down.elimination import TIES, Elimination, eliminate

_LONGEST_CLIQUE = 24
"""A longer clause is one more vertex, joined to its variables."""
_MOST_PAIRS = 3_000_000
"""So is a shorter one, where the cliques would have more edges than this in all."""
_WIDEST = 128
"""Past this width, choosing well what to eliminate next no longer pays."""
_MOST_NEIGHBOURS = 1000
"""A vertex with more is left for last, which spares the others from reading its list."""
_TALLEST, _PIECE = 16_000, 64
"""A chain this tall takes a few seconds whole. One that is cut, is cut into pieces this short."""
_MOST_TRIES = 8
_SWEEP_PENALTY = 2
_LOW = 2**32 - 1


class Ranking(NamedTuple):
    """Each variable's `depth`, and the variables in an `order` that keeps each subtree together.

    `cost` is the binary logarithm of a bound on the search's work.
    """

    depth: np.ndarray
    order: np.ndarray
    width: int
    cost: float


class _Tree(NamedTuple):
    """An elimination tree. Vertex v is node `turns[v]`, and all that were left over are the root.

    The root is the last node, and has no `parent`. `bags[k]` is in the bag of `holders[k]`.
    """

    turns: np.ndarray
    parent: list[int]
    sizes: list[int]
    widths: np.ndarray
    bags: np.ndarray
    holders: np.ndarray

    @property
    def width(self) -> int:
        return int(self.widths.max())

    @property
    def cost(self) -> float:
        return float(np.logaddexp2.reduce(self.widths + np.log2(np.array(self.sizes) + 16)))


def best_ranking(variables: int, clauses: ClauseList, run: Run) -> Ranking:
    """From the cheapest of a few decompositions. It tries more while the search looks costlier."""
    starts, neighbours, is_dense = _primal_graph(variables, clauses)
    best, cost, spent = None, np.inf, 0
    for seed in range(_MOST_TRIES):
        state = Elimination(starts, neighbours, _ties(len(is_dense), seed))
        # A sweep finds the narrowest decomposition of a grid, but is tall and splits late.
        state.sweeps, state.widest = seed % 4 == 1, _WIDEST if best is None else best.width
        run(eliminate, state)
        spent += state.ticks + 1000 * len(is_dense)
        if best is None or state.eliminated == len(is_dense):
            tree = _tree_of(state)
            if (own := tree.cost + _SWEEP_PENALTY * state.sweeps) < cost:
                best, cost = tree, own
        assert best is not None
        if cost < np.log2(spent + 1) + 4 or spent > 2e7 or 2 * best.width > variables:
            break
    assert best is not None
    depth = _depths(best)[best.turns]
    depth[is_dense] = depth.min(initial=0) - 1
    order = np.argsort(_preorder(best)[best.turns[:variables]], kind="stable")
    return Ranking(depth[:variables], order, best.width + int(is_dense.sum()), cost)


def _ties(count: int, seed: int) -> np.ndarray:
    """An order in which to break ties: as declared, and then scrambled."""
    numbers = np.arange(count)
    return (~numbers if seed < 2 else (numbers * (seed * 0x9E3779B1 & _LOW)) >> 12) % TIES


def _primal_graph(variables: int, clauses: ClauseList) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adjacency lists, in which the variables come first, and which vertices are left out."""
    sizes, scopes = clauses.sizes, clauses.literals >> 1
    lengths = np.arange(_LONGEST_CLIQUE + 1)
    pairs = np.bincount(sizes, minlength=len(lengths))[lengths] * lengths * (lengths - 1) // 2
    is_long = sizes > max(3, lengths[np.cumsum(pairs) <= _MOST_PAIRS][-1])
    hubs = variables + np.repeat(np.arange(is_long.sum()), sizes[is_long])
    edges = [scopes[np.repeat(is_long, sizes)] << 32 | hubs]
    for size in np.flatnonzero(np.bincount(sizes[~is_long])).tolist():
        rows = scopes[clauses.starts[:-1][sizes == size, None] + np.arange(size)]
        edges += [_distinct(rows[:, :gap] << 32 | rows[:, -gap:]) for gap in range(1, size)]
    keys = _distinct(np.concatenate(edges))
    keys = _distinct(np.concatenate([keys, (keys & _LOW) << 32 | keys >> 32]))
    one, other, count = keys >> 32, keys & _LOW, variables + int(is_long.sum())
    is_dense = np.bincount(one, minlength=count) > _MOST_NEIGHBOURS
    kept = ~is_dense[one] & ~is_dense[other]
    return offsets(np.bincount(one[kept], minlength=count)), other[kept], is_dense


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) != 0]


def _tree_of(state: Elimination) -> _Tree:
    gone, root = np.asarray(state.order)[: state.eliminated], state.eliminated
    turns = np.full(state.vertices, root)
    turns[gone] = np.arange(root)
    starts = np.asarray(state.list_start)[gone]
    widths = np.asarray(state.list_end)[gone] - starts
    bounds = offsets(widths)
    places = np.repeat(starts - bounds[:-1], widths) + np.arange(bounds[-1])
    bags, holders = turns[np.asarray(state.neighbours)[places]], np.repeat(np.arange(root), widths)
    parents = np.full(root, root)
    np.minimum.at(parents, holders, bags)
    parent, sizes = parents.tolist(), [1] * root + [state.vertices - root]
    for node, above in enumerate(parent):
        sizes[above] += sizes[node]
    return _Tree(turns, parent, sizes, np.append(widths, state.vertices - root), bags, holders)


def _preorder(tree: _Tree) -> np.ndarray:
    root = len(tree.parent)
    place, free = [0] * (root + 1), [0] * root + [int(tree.widths[root])]
    for node in reversed(range(root)):
        place[node] = free[tree.parent[node]]
        free[node] = place[node] + 1
        free[tree.parent[node]] += tree.sizes[node]
    return np.array(place)


def _depths(tree: _Tree) -> np.ndarray:
    """For each node, how far the nearest bag that holds it is from its tree's centroid."""
    parent, root = tree.parent, len(tree.parent)
    # A bag that holds all of its parent's is the same bag of the decomposition.
    nested = np.flatnonzero(tree.widths[:-1] > tree.widths[parent])
    heirs = {parent[node]: node for node in nested.tolist()}
    steps = [int(heirs.get(above) != node) for node, above in enumerate(parent)]
    distance = [-1] * root + [0]
    for node in () if tree.widths[root] else _centroids(parent, tree.sizes):
        far = 0
        while node != root:
            distance[node], far, node = far, far + steps[node], parent[node]
    for node in reversed(range(root)):
        if distance[node] < 0:
            distance[node] = distance[parent[node]] + steps[node]
    depth = np.array(distance)
    np.minimum.at(depth, tree.bags, depth[tree.holders])
    for level, cuts in enumerate(_dissection(parent, tree.width)[::-1], 1):
        depth[cuts] = depth[tree.bags[np.isin(tree.holders, cuts)]] = -level
    return depth


def _centroids(parent: list[int], sizes: list[int]) -> list[int]:
    """For each tree under the root, the lowest node that has more than half of it."""
    root = len(parent)
    top, found = list(range(root)), {}
    for node in reversed(range(root)):
        if parent[node] != root:
            top[node] = top[parent[node]]
        if 2 * sizes[node] > sizes[top[node]]:
            found[top[node]] = node
    return list(found.values())


def _dissection(parent: list[int], width: int) -> list[list[int]]:
    """Rounds of bags that halve the trees that are tall for their width (nested dissection).

    Each step of the search reads its whole component, so a long chain would take quadratic time.
    But a piece between two cuts is compiled for the values of both, which makes a larger circuit.
    """
    root, tallest = len(parent), max(_TALLEST >> width // 2, _PIECE << width)
    rounds: list[list[int]] = []
    while root > tallest:
        sizes, heights = [1] * (root + 1), [1] * (root + 1)
        for node, above in enumerate(parent):
            sizes[above] += sizes[node]
            heights[above] = max(heights[above], heights[node] + 1)
        for node in reversed(range(root)):
            if parent[node] != root:
                heights[node] = heights[parent[node]]
        cuts = [node for node in _centroids(parent, sizes) if heights[node] > tallest]
        if not cuts:
            break
        rounds.append(cuts)
        gone, tallest = set(cuts), _PIECE << width
        parent = [root if node in gone or up in gone else up for node, up in enumerate(parent)]
    return rounds

"""Reduced ordered multi-valued decision diagrams (MDDs), worked on a level at a time with NumPy.

Breadth-first manipulation (Ochi, Yasuoka and Yajima, ICCAD 1993) expands all pending operations at
one variable together, and then reduces them from the bottom up. So a batch of operations is a few
array operations for each level, and needs neither recursion nor a cache of results.

A function is a *reference*: twice a node's number, plus one if it is complemented. Arrays of
children are `[values, nodes]`.
"""

from collections.abc import Sequence

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, ZERO, CircuitBuilder, Compiled
from nesy.compilers.gates import Watch

FALSE, TRUE = 0, 1

_STEP, _CELLS = 40, 16
"""A level costs this much effort however little it holds, and one more for so many cells."""
_LEAST_COLLECTED = 200_000


class Diagrams:
    """Diagrams over variables in this `order`, of which variable v has `sizes[v]` values.

    The constants stand on one more level, as if of a variable with one value.
    """

    def __init__(self, sizes: Sequence[int], order: Sequence[int], watch: Watch) -> None:
        self._sizes, self._order, self._watch = sizes, order, watch
        self.widths = [*(sizes[variable] for variable in order), 1]
        self._effort = 0
        self._levels = np.full(1, len(order), np.int32)
        self._starts = np.zeros(1, np.int64)
        self._children = np.zeros(1, np.int32)
        self._nodes = self._cells = self._live = 1
        # The unique table: for each level its nodes' hashes, sorted, and the nodes in that order.
        self._tables = [(np.zeros(0, np.uint64), np.zeros(0, np.int32))] * len(self.widths)

    def spend(self, cells: int, steps: int = 1) -> None:
        """Report work that is about to be done."""
        self._effort += steps * _STEP + cells // _CELLS
        self._watch(self._effort, self._cells, 0)

    def levels(self, functions: np.ndarray) -> np.ndarray:
        """The level of each function's first variable."""
        return self._levels[functions >> 1]

    def cofactors(self, functions: np.ndarray, level: int) -> np.ndarray:
        """`[values, *shape]`: the functions, of which none starts above, given each value."""
        nodes = functions >> 1
        values = np.arange(self.widths[level]).reshape(-1, *[1] * functions.ndim)
        children = self._children.take(self._starts[nodes] + values, mode="clip")
        return np.where(self._levels[nodes] == level, children ^ (functions & 1), functions)

    def decisions(self, level: int, children: np.ndarray) -> np.ndarray:
        """For each column of `children`, the function that picks one by this level's variable."""
        found = children[0].copy()
        needed = np.flatnonzero((children != found).any(axis=0))
        if len(needed):
            signs = found[needed] & 1  # No node's first child is complemented.
            found[needed] = 2 * self._unique(level, children.take(needed, axis=1) ^ signs) + signs
        return found

    def _unique(self, level: int, children: np.ndarray) -> np.ndarray:
        """The node with each column of children. A clash of hashes costs only a duplicate."""
        firsts, groups, hashes = distinct(children)
        children = children.take(firsts, axis=1)
        known, members = self._tables[level]
        places = np.searchsorted(known, hashes)
        nodes = np.zeros(len(hashes), np.int32)
        if len(known):
            alike = np.flatnonzero(known.take(places, mode="clip") == hashes)
            old = members[places[alike]]
            is_same = (self.cofactors(2 * old, level) == children.take(alike, axis=1)).all(axis=0)
            nodes[alike] = old * is_same
        if len(new := np.flatnonzero(nodes == 0)):
            nodes[new] = self._store(level, children.take(new, axis=1))
            known = np.insert(known, places[new], hashes[new])
            self._tables[level] = known, np.insert(members, places[new], nodes[new])
        return nodes[groups]

    def _store(self, level: int, children: np.ndarray) -> np.ndarray:
        width, count = children.shape
        nodes, cells = self._nodes, self._cells
        self._levels = _written(self._levels, nodes, np.full(count, level))
        self._starts = _written(self._starts, nodes, cells + width * np.arange(count))
        self._children = _written(self._children, cells, children.T.ravel())
        self._nodes, self._cells = nodes + count, cells + children.size
        return np.arange(nodes, self._nodes, dtype=np.int32)

    def conjunctions(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left[i] and right[i]`, for each i."""
        # Each request has a slot for its result. Those that are not trivial wait for their level.
        results: list[np.ndarray] = []
        pairs, slots, levels = (np.zeros(0, kind) for kind in (np.int64, np.int64, np.int32))
        expanded, used = [], 0
        while True:
            low, high = np.minimum(left, right), np.maximum(left, right)
            is_opposed = (low == FALSE) | (low ^ high == 1)
            results.append(np.where(is_opposed, FALSE, high))
            waiting = np.flatnonzero(~is_opposed & (low != TRUE) & (low != high))
            low, high = low[waiting], high[waiting]
            pairs = np.concatenate([pairs, low.astype(np.int64) << 32 | high])
            slots = np.concatenate([slots, used + waiting])
            levels = np.concatenate([levels, np.minimum(self.levels(low), self.levels(high))])
            used += len(left)
            if not len(pairs):
                break
            level = int(levels.min())
            is_due = levels == level
            due, groups = np.unique(pairs[is_due], return_inverse=True)
            self.spend(len(due) * (2 + self.widths[level]) + len(pairs) // 16)
            expanded.append((level, slots[is_due], groups.astype(np.int32), used, len(due)))
            pairs, slots, levels = pairs[~is_due], slots[~is_due], levels[~is_due]
            left = self.cofactors((due >> 32).astype(np.int32), level).ravel()
            right = self.cofactors(due.astype(np.int32), level).ravel()
        count, found = len(results[0]), np.concatenate(results)
        for level, slots, groups, start, nodes in reversed(expanded):
            self.spend(nodes * self.widths[level], steps=0)
            children = found[start : start + nodes * self.widths[level]].reshape(-1, nodes)
            found[slots] = self.decisions(level, children)[groups]
        return found[:count].copy()

    def collect(self, *kept: np.ndarray) -> None:
        """If there may be much garbage, keep only what `kept` needs, and renumber that in place."""
        if self._cells < _LEAST_COLLECTED + 3 * self._live:
            return
        self.spend(self._cells // 4, steps=len(self.widths))
        layers = self._layers(np.concatenate(kept) & ~1, signed=False)
        moved = np.zeros(self._nodes, np.int32)
        self._nodes = self._cells = 1
        self._tables = [(known[:0].copy(), members[:0].copy()) for known, members in self._tables]
        for level, functions, children in reversed(layers):
            moved[functions >> 1] = self.decisions(level, moved[children >> 1] ^ (children & 1))
        for functions in kept:
            functions[:] = moved[functions >> 1] ^ (functions & 1)
        self._live = self._cells

    def _layers(
        self, roots: np.ndarray, *, signed: bool
    ) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """From the top down: a level, the functions there that the roots need, and their children.

        Unless `signed`, a function stands for its complement too.
        """
        is_needed, layers = np.zeros(2 * self._nodes, bool), []
        is_needed[roots] = True
        for level, (_, members) in enumerate(self._tables):
            functions = np.sort(np.concatenate([2 * members, 2 * members + 1]))
            if len(functions := functions[is_needed[functions]]):
                children = self.cofactors(functions, level)
                is_needed[children if signed else children & ~1] = True
                layers.append((level, functions, children))
        return layers

    def circuit(self, roots: np.ndarray) -> Compiled:
        """A node is a sum over its children, each times the weight of the values leading there."""
        builder = CircuitBuilder(self._sizes)
        built = np.full(2 * self._nodes, ZERO)
        built[TRUE] = ONE
        for level, functions, children in reversed(self._layers(roots, signed=True)):
            self.spend(children.size * _CELLS, steps=0)
            weights: dict[tuple[int, ...], int] = {}
            nodes = []
            for row in built[children.T].tolist():
                leading: dict[int, tuple[int, ...]] = {}
                for value, child in enumerate(row):
                    if child != ZERO:
                        leading[child] = (*leading.get(child, ()), value)
                for values in leading.values():
                    if values not in weights:
                        weights[values] = builder.weight_of(self._order[level], values)
                nodes.append(builder.add([(x, weights[values]) for x, values in leading.items()]))
            built[functions] = nodes
        return builder.finish(built[roots].tolist())


def distinct(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group equal columns of whole numbers: one column of each group, each column's group, and
    the groups' hashes, which ascend. Unequal columns never share a group.
    """
    hashes = _hashes(table)
    order = np.argsort(hashes)
    hashes, table = hashes[order], table.take(order, axis=1)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (table[:, 1:] != table[:, :-1]).any(axis=0)
    groups = np.empty(len(order), np.int32)
    groups[order] = np.cumsum(is_first) - 1
    return order[is_first], groups, hashes[is_first]


def _hashes(table: np.ndarray) -> np.ndarray:
    """A hash of each column. Rows are salted, and mixed as in SplitMix64."""
    words = (table % (2**61 - 1) if table.dtype == object else table).astype(np.uint64)
    words += np.arange(1, len(table) + 1, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words *= np.uint64(factor)
        words ^= words >> np.uint64(31)
    return words.sum(axis=0)


def _written(array: np.ndarray, start: int, values: np.ndarray) -> np.ndarray:
    """The array, or a longer copy of it, with these values from `start` on."""
    stop = start + len(values)
    if stop > len(array):
        array, old = np.zeros(2 * stop, array.dtype), array
        array[:start] = old[:start]
    array[start:stop] = values
    return array

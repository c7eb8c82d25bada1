"""Arithmetic circuits as index arrays, in which every inner node is a sum of binary products."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise

import numpy as np

ZERO, ONE, WEIGHTS = 0, 1, 2
"""The nodes of the two constants, and of the first weight. Each value of each variable has one."""

LONG_SUM = 48
"""From this many pairs on, NumPy reads a sum faster than a loop does."""

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class ArithmeticCircuit:
    """An arithmetic circuit. Nodes below `first` are inputs, and node `first + n` is sum n.

    Sum n adds `node[left[k]] * node[right[k]]` for `starts[n] <= k < starts[n + 1]`. It has at
    least one such pair, and reads only earlier nodes.
    """

    first: int
    starts: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @property
    def sum_count(self) -> int:
        return len(self.starts) - 1

    @property
    def size(self) -> int:
        return self.first + self.sum_count

    @property
    def fan_in(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The sum that each pair belongs to."""
        return np.repeat(np.arange(self.sum_count), self.fan_in)

    def __iter__(self) -> Iterator[list[Pair]]:
        """Each sum's pairs."""
        pairs = list(zip(self.left.tolist(), self.right.tolist(), strict=True))
        return (pairs[start:stop] for start, stop in pairwise(self.starts.tolist()))

    def depths(self, *, after: int = 0) -> np.ndarray:
        """Each sum's distance from the inputs. Those from `after` on lie below all before it."""
        depths = np.zeros(self.size, np.int64)
        depth, (starts, left, right), floor = depths.data, self.views(), 0
        for n in range(self.sum_count):
            if n == after:
                floor = int(depths.max())
            deepest, low, high = floor, starts[n], starts[n + 1]
            if high - low >= LONG_SUM:
                below = depths[self.left[low:high]].max(), depths[self.right[low:high]].max()
                deepest = int(max(floor, *below))
            else:
                for k in range(low, high):
                    if depth[left[k]] > deepest:
                        deepest = depth[left[k]]
                    if depth[right[k]] > deepest:
                        deepest = depth[right[k]]
            depth[self.first + n] = deepest + 1
        return depths[self.first :]

    def views(self) -> tuple[Sequence[int], ...]:
        """`starts`, `left` and `right`, to be read an item at a time without a copy."""
        return self.starts.data, self.left.data, self.right.data

    def pruned(self, roots: np.ndarray) -> "Compiled":
        """The part of the circuit that the roots need."""
        needed = np.zeros(self.size, bool)
        needed[roots] = True
        flags, (starts, left, right) = needed.data, self.views()
        for n in reversed(range(self.sum_count)):
            if flags[self.first + n]:
                low, high = starts[n], starts[n + 1]
                if high - low >= LONG_SUM:
                    needed[self.left[low:high]] = needed[self.right[low:high]] = True
                else:
                    for k in range(low, high):
                        flags[left[k]] = flags[right[k]] = True
        if needed[self.first :].all():
            return self, roots
        sums, moved = self.select(np.flatnonzero(needed[self.first :]))
        return sums, moved[roots]

    def select(self, kept: np.ndarray) -> tuple["ArithmeticCircuit", np.ndarray]:
        """The circuit of these sums in this order, and each old node's new number."""
        moved = np.arange(self.size)
        moved[self.first + kept] = self.first + np.arange(len(kept))
        fan_in = self.fan_in[kept]
        starts = offsets(fan_in)
        pairs = np.repeat(self.starts[kept] - starts[:-1], fan_in) + np.arange(starts[-1])
        left, right = moved[self.left[pairs]], moved[self.right[pairs]]
        return ArithmeticCircuit(self.first, starts, left, right), moved

    def split(self, most: int) -> tuple["ArithmeticCircuit", np.ndarray]:
        """The circuit with sums of over `most` pairs cut up, and each old node's new number."""
        parts, owners = np.where(self.fan_in > most, -(-self.fan_in // most), 0), self.owners
        own = np.cumsum(parts + 1) - 1  # A sum comes right after its partial sums.
        moved = np.concatenate([np.arange(self.first), self.first + own])
        part = (np.arange(len(owners)) - self.starts[owners]) // most
        partial = np.setdiff1d(np.arange(self.sum_count + parts.sum()), own)
        nodes = np.concatenate([(own - parts)[owners] + part, np.repeat(own, parts)])
        left = np.concatenate([moved[self.left], self.first + partial])
        right = np.concatenate([moved[self.right], np.full_like(partial, ONE)])
        order = np.argsort(nodes, kind="stable")
        starts = offsets(np.bincount(nodes))
        return ArithmeticCircuit(self.first, starts, left[order], right[order]), moved

    def in_layers(self, *, after: int = 0) -> tuple["Layers", np.ndarray]:
        """The sums sorted by `depths`, then by fan-in, and each old node's new number."""
        depths = self.depths(after=after)
        sums, moved = self.select(np.lexsort((self.fan_in, depths)))
        return Layers(sums, offsets(np.bincount(depths)[1:])), moved


Compiled = tuple[ArithmeticCircuit, np.ndarray]
"""A circuit, and the node of each of its roots."""


@dataclass(frozen=True, eq=False)
class Layers:
    """A circuit whose sums from `bounds[i]` up to `bounds[i + 1]` do not read one another."""

    sums: ArithmeticCircuit
    bounds: np.ndarray

    @cached_property
    def steps(self) -> list["Layer"]:
        sums, owners = self.sums, self.sums.owners
        steps = []
        for low, high in pairwise(self.bounds.tolist()):
            pairs = slice(sums.starts[low], sums.starts[high])
            nodes = slice(sums.first + low, sums.first + high)
            starts = sums.starts[low:high] - pairs.start
            steps.append(
                Layer(nodes, starts, owners[pairs] - low, sums.left[pairs], sums.right[pairs])
            )
        return steps


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer. `starts` and `owners` count from the layer's own first pair and sum."""

    nodes: slice
    starts: np.ndarray
    owners: np.ndarray
    left: np.ndarray
    right: np.ndarray


def offsets(counts: Iterable[int] | np.ndarray) -> np.ndarray:
    """Where each of several runs starts, and where the last one ends."""
    counts = counts if isinstance(counts, np.ndarray) else np.fromiter(counts, np.int64)
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


class CircuitBuilder:
    """Builds a circuit in which variable v has `sizes[v]` weights, from node `starts[v]` on.

    Equal sums are one node (hash consing), and zero terms and copies are left out.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.starts: list[int] = (WEIGHTS + offsets(sizes)).tolist()
        self._first = self._size = self.starts[-1]
        self._sums: dict[tuple[Pair, ...], int] = {}
        # The sums made by `add_many`, each lot with the number of those that `add` made before.
        self._blocks: list[tuple[int, ArithmeticCircuit]] = []

    @property
    def sum_count(self) -> int:
        return self._size - self._first

    def add(self, pairs: Iterable[Pair]) -> int:
        """The node of this sum of products."""
        # The larger node goes left, so a constant factor is always on the right.
        terms = tuple(sorted((a, b) if a > b else (b, a) for a, b in pairs if a and b))
        if not terms:
            return ZERO
        if len(terms) == 1 and terms[0][1] == ONE:
            return terms[0][0]
        node = self._sums.setdefault(terms, self._size)
        self._size += node == self._size
        return node

    def add_many(
        self, left: np.ndarray, right: np.ndarray, owners: np.ndarray, count: int
    ) -> np.ndarray:
        """The nodes of `count` sums, where pair k belongs to the sum `owners[k]`."""
        if not (kept := (left != ZERO) & (right != ZERO)).all():
            left, right, owners = left[kept], right[kept], owners[kept]
        # NumPy sorts 16-bit keys by radix, in linear time.
        order = np.argsort(owners.astype(np.min_scalar_type(count)), kind="stable")
        left, right, fan_in = left[order], right[order], np.bincount(owners, minlength=count)
        if len(left) < 2 * count:  # Most are single products or copies, which `add` can share.
            return np.array([*map(self.add, ArithmeticCircuit(0, offsets(fan_in), left, right))])
        left, right = np.maximum(left, right), np.minimum(left, right)
        block = ArithmeticCircuit(self._size, offsets(fan_in[fan_in > 0]), left, right)
        self._blocks.append((len(self._sums), block))
        self._size = block.size
        return np.where(fan_in > 0, block.first - 1 + np.cumsum(fan_in > 0), ZERO)

    def weight_of(self, variable: int, positions: Iterable[int]) -> int:
        """The node of the total weight of some of a variable's values."""
        return self.add((self.starts[variable] + position, ONE) for position in positions)

    def finish(self, roots: Iterable[int]) -> Compiled:
        """The part of the circuit that the roots need."""
        singles, parts, done = iter(self._sums), [], 0
        for before, block in [*self._blocks, (len(self._sums), None)]:
            some, done = list(islice(singles, before - done)), before
            flat = np.fromiter(chain.from_iterable(chain.from_iterable(some)), np.int64)
            parts.append((np.fromiter(map(len, some), np.int64), flat[0::2], flat[1::2]))
            if block is not None:
                parts.append((block.fan_in, block.left, block.right))
        fan_in, left, right = map(np.concatenate, zip(*parts, strict=True))
        whole = ArithmeticCircuit(self._first, offsets(fan_in), left, right)
        return whole.pruned(np.fromiter(roots, np.int64))

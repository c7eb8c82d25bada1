"""The nodes of a decision-DNNF, of which equal ones are one (hash consing)."""

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, ZERO, ArithmeticCircuit
from nesy.compilers.native.state import Int32s, State

WIDTH = 5
"""A node is `a * b + c * d`, and then the next node in its bucket. In a product, c is ZERO."""


class Nodes(State):
    """Nodes are numbered from `first`. `factors` is a stack of them, to be multiplied."""

    first: int
    nodes: Int32s
    nodes_top: int
    nodes_limit: int
    node_buckets: Int32s
    node_mask: int
    nodes_hashed: int
    factors: Int32s
    factor_keys: Int32s
    factor_count: int

    @property
    def edges(self) -> int:
        """An estimate, since a node has two or four."""
        return 3 * self.nodes_top // WIDTH

    def circuit(self) -> ArithmeticCircuit:
        """With two terms in every sum, of which pruning drops those that are zero."""
        nodes = np.asarray(self.nodes)[: self.nodes_top].reshape(-1, WIDTH)
        left, right = (np.stack([nodes[:, i], nodes[:, i + 2]], axis=1).ravel() for i in (0, 1))
        return ArithmeticCircuit(self.first, np.arange(0, len(left) + 1, 2), left, right)


def mix(digest: int, word: int) -> int:
    """A hash of 32 bits, extended by a word of as many."""
    digest = (digest ^ word) * 0x2C1B3C6D
    return (digest ^ (digest >> 29)) & 0xFFFFFFFF


def _bucket(s: Nodes, a: int, b: int, c: int, d: int) -> int:
    return mix(mix(mix(mix(0, a), b), c), d) & s.node_mask


def rehash_nodes(s: Nodes) -> None:
    """Enter the nodes that the buckets lack, which is all of them once those have been replaced."""
    nodes = s.nodes
    while s.nodes_hashed < s.nodes_top:
        at = s.nodes_hashed
        bucket = _bucket(s, nodes[at], nodes[at + 1], nodes[at + 2], nodes[at + 3])
        nodes[at + 4] = s.node_buckets[bucket]
        s.node_buckets[bucket] = at + 1
        s.nodes_hashed += WIDTH


def node_of(s: Nodes, a: int, b: int, c: int, d: int) -> int:
    """The node of `a * b + c * d`, where neither a nor b is ZERO."""
    a, b, c, d = max(a, b), min(a, b), max(c, d), min(c, d)
    if c == ZERO and b == ONE:
        return a
    if c > a:
        a, b, c, d = c, d, a, b
    nodes, bucket = s.nodes, _bucket(s, a, b, c, d)
    s.ticks += 12
    at = s.node_buckets[bucket] - 1
    while at >= 0:
        if nodes[at] == a and nodes[at + 1] == b and nodes[at + 2] == c and nodes[at + 3] == d:
            return s.first + at // WIDTH
        at = nodes[at + 4] - 1
    at = s.nodes_top
    nodes[at], nodes[at + 1], nodes[at + 2], nodes[at + 3] = a, b, c, d
    nodes[at + 4] = s.node_buckets[bucket]
    s.node_buckets[bucket] = at + 1
    s.nodes_top = s.nodes_hashed = at + WIDTH
    return s.first + at // WIDTH


def push_factor(s: Nodes, node: int, key: int) -> None:
    """Add a factor. Keys must rise.

    Factors are multiplied along the binary trie of their keys. So a product is shallow, and shares
    nodes with every other that has the same factors in some range of keys.
    """
    keys = s.factor_keys
    while s.factor_count > 1:
        last = keys[s.factor_count - 1]
        if keys[s.factor_count - 2] ^ last > last ^ key:
            break
        _join_last(s)
    s.factors[s.factor_count], keys[s.factor_count] = node, key
    s.factor_count += 1


def _join_last(s: Nodes) -> None:
    s.factor_count -= 1
    at = s.factor_count
    s.factors[at - 1] = node_of(s, s.factors[at - 1], s.factors[at], ZERO, ZERO)


def pop_product(s: Nodes, left_over: int) -> int:
    """Take off the product of all factors but the first few."""
    while s.factor_count > left_over + 1:
        _join_last(s)
    if s.factor_count <= left_over:
        return ONE
    s.factor_count -= 1
    return s.factors[s.factor_count]

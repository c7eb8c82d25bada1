"""A theory's crisp rules on tensors of value positions, on any device.

Every connective is a threshold gate or a parity gate on a weighted sum of integers, so a formula
graph runs a layer at a time, exactly, and with no value read back. The concepts must be closed.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from nesy.compilers.arithmetic_circuit import offsets
from nesy.data.crisp import ABSTAIN, decide_rows
from nesy.kernels.constants import Constant
from nesy.logic.formula import (
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
    all_of,
    fold,
    refuse_floats,
)
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary, exact

_MOST_CELLS = 2**25
"""Rows are taken in chunks of about this many nodes in all."""
_LARGEST = 2**62
_SUM, _THRESHOLD, _PARITY, _MAXIMUM = range(4)
"""A node gives its sum, whether that is at least 0, whether it is odd, or its largest term."""

_Terms = Sequence[tuple[int, int]]
"""Nodes, each with its weight."""


@dataclass(frozen=True)
class _Layer:
    """Nodes of one kind that do not read one another. Term k belongs to the node `owners[k]`."""

    kind: int
    nodes: slice
    constants: Constant
    owners: Constant
    sources: Constant
    weights: Constant


class ThresholdCircuit:
    """From `[rows, concepts]` of positions to `[rows, outputs]`, with `ABSTAIN` for no answer."""

    def __init__(self, theory: Theory) -> None:
        graph = _Graph(theory.vocabulary)
        assumed, *bodies = fold([all_of(theory.assumptions), *theory.formulas], graph.node)
        count, answers = len(theory.rules), []
        by_output: dict[str, list[tuple[int, int]]] = {name: [] for name in theory.outputs.names}
        for number, (rule, body) in enumerate(zip(theory.rules, bodies, strict=False)):
            by_output[rule.output].append((body, count - number))
        for terms in by_output.values():  # The first rule that holds has the greatest weight.
            answers.append(graph.gate(_MAXIMUM, 0, terms))
        heads = [theory.outputs[rule.output].position(rule.value) for rule in theory.rules]
        self._heads = Constant([ABSTAIN, *heads[::-1]])
        # Sums that pass 64 bits, such as of 1e300 and 0.1, need Python's own integers. They get a
        # copy of the theory, since `decisions_for` must not keep the original alive.
        self._on_host = None if graph.largest < _LARGEST else replace(theory)
        if self._on_host is None:
            self._lay_out(graph, [assumed, *answers])

    def _lay_out(self, graph: "_Graph", roots: list[int]) -> None:
        keys = list(zip(graph.depths, graph.kinds, strict=True))
        order = sorted(range(len(keys)), key=keys.__getitem__)
        moved, leaves = np.argsort(order), len(graph.tables)
        self._dtype = torch.int32 if graph.largest < 2**31 else torch.int64
        self._concepts = Constant([concept for concept, _ in graph.tables], torch.long)
        self._starts = Constant(offsets(len(table) for _, table in graph.tables)[:-1, None])
        self._table = Constant([x for _, table in graph.tables for x in table], self._dtype)
        self._roots, self._size, self._layers = Constant(moved[roots]), len(order), []
        starts = [
            n for n in range(leaves, len(order)) if not n or keys[order[n]] != keys[order[n - 1]]
        ]
        for low, high in pairwise([*starts, len(order)]):
            nodes = order[low:high]
            terms = [(n, *term) for n, node in enumerate(nodes) for term in graph.terms[node]]
            owners, sources, weights = np.array(terms, np.int64).reshape(-1, 3).T
            constants = [[graph.constants[node]] for node in nodes]
            tables = (
                *(Constant(constants, self._dtype), Constant(owners), Constant(moved[sources])),
                Constant(weights[:, None], self._dtype),
            )
            self._layers.append(_Layer(graph.kinds[nodes[0]], slice(low, high), *tables))
        self._chunk = max(1, _MOST_CELLS // (self._size + sum(map(len, graph.terms))))

    def __call__(self, positions: Tensor) -> Tensor:
        if self._on_host is not None:
            decided = decide_rows(self._on_host, positions.cpu().numpy())
            return torch.from_numpy(decided).to(positions.device)
        return torch.cat([self._decide(part) for part in positions.split(self._chunk)])

    def _decide(self, positions: Tensor) -> Tensor:
        device = positions.device
        values = positions.new_empty(self._size, len(positions), dtype=self._dtype)
        cells = positions.T.index_select(0, self._concepts.on(device)) + self._starts.on(device)
        values[: len(cells)] = self._table.on(device)[cells]
        for layer in self._layers:
            terms = values.index_select(0, layer.sources.on(device)).mul_(layer.weights.on(device))
            totals, owners = values[layer.nodes], layer.owners.on(device)
            totals.copy_(layer.constants.on(device))
            if layer.kind == _MAXIMUM:
                totals.scatter_reduce_(0, owners[:, None].expand_as(terms), terms, "amax")
                continue
            totals.index_add_(0, owners, terms)
            if layer.kind == _THRESHOLD:
                totals.ge_(0)
            elif layer.kind == _PARITY:
                totals.bitwise_and_(1)
        roots = values.index_select(0, self._roots.on(device)).long()
        return self._heads.on(device)[(roots[1:] * roots[:1]).T]


_DECISIONS: weakref.WeakKeyDictionary[Theory, ThresholdCircuit] = weakref.WeakKeyDictionary()


def decisions_for(theory: Theory) -> ThresholdCircuit:
    """They are laid out once, and last as long as the theory."""
    if theory not in _DECISIONS:
        _DECISIONS[theory] = ThresholdCircuit(theory)
    return _DECISIONS[theory]


class _Graph:
    """Integer nodes. A leaf looks a concept's position up in its table. Equal nodes are one."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._nodes = vocabulary, dict[object, int]()
        self.tables: list[tuple[int, tuple[int, ...]]] = []
        self.kinds: list[int] = []
        self.constants: list[int] = []
        self.terms: list[_Terms] = []
        self.depths: list[int] = []
        self._bounds: list[int] = []
        self.largest = 0
        """No sum or partial sum is larger than this in size."""

    def node(self, formula: Formula, args: list[int]) -> int:
        ones = [(arg, 1) for arg in args]
        if isinstance(formula, Literal):
            values = self._vocabulary[formula.concept].values
            return self._leaf(formula.concept, [formula.holds(value) for value in values])
        if isinstance(formula, Comparison):
            return self._compared(formula)
        if isinstance(formula, FloatScore):
            refuse_floats([formula], "A torch layer")
        if isinstance(formula, Score):
            return self.gate(_SUM, formula.constant, [*zip(args, formula.weights, strict=True)])
        if isinstance(formula, Count):
            return self._signed(formula.op, -formula.bound, ones)
        match formula.op:
            case "and" | "or":
                return self.gate(_THRESHOLD, -len(args) if formula.op == "and" else -1, ones)
            case "not":
                return self.gate(_THRESHOLD, 0, [(args[0], -1)])
            case "->":
                return self.gate(_THRESHOLD, 0, [(args[0], -1), (args[1], 1)])
            case "highest":
                top = self.gate(_MAXIMUM, -self._bounds[args[0]], ones)
                return self.gate(_THRESHOLD, 0, [(args[0], 1), (top, -1)])
        return self.gate(_PARITY, int(formula.op == "<->"), ones)

    def gate(self, kind: int, constant: int, terms: _Terms) -> int:
        if (key := (kind, constant, *terms)) not in self._nodes:
            sizes = [abs(constant), *(self._bounds[node] * abs(weight) for node, weight in terms)]
            bound = max(sizes) if kind == _MAXIMUM else sum(sizes)
            self.largest = max(self.largest, bound, *(abs(weight) for _, weight in terms))
            depth = 1 + max((self.depths[node] for node, _ in terms), default=0)
            self._add(key, kind, constant, terms, depth, bound if kind in (_SUM, _MAXIMUM) else 1)
        return self._nodes[key]

    def _leaf(self, name: str, table: Sequence[int]) -> int:
        if (key := (self._vocabulary.index(name), tuple(map(int, table)))) not in self._nodes:
            self.tables.append(key)
            self._add(key, _SUM, 0, (), 0, max(map(abs, key[1])))
        return self._nodes[key]

    def _add(
        self, key: object, kind: int, constant: int, terms: _Terms, depth: int, bound: int
    ) -> None:
        self._nodes[key] = len(self.kinds)
        self.kinds.append(kind)
        self.constants.append(constant)
        self.terms.append(terms)
        self.depths.append(depth)
        self._bounds.append(bound)
        self.largest = max(self.largest, bound)

    def _signed(self, op: str, constant: int, terms: _Terms) -> int:
        """Whether the sum stands in this order to 0."""
        if op == "=":
            sides = [(self._signed(side, constant, terms), 1) for side in ("<=", ">=")]
            return self.gate(_THRESHOLD, -2, sides)
        sign, is_strict = 1 if op.startswith(">") else -1, not op.endswith("=")
        return self.gate(_THRESHOLD, sign * constant - is_strict, [(n, sign * w) for n, w in terms])

    def _compared(self, comparison: Comparison) -> int:
        """Decimals are scaled to whole numbers, so that the arithmetic is exact."""
        coefficients, constant = comparison.difference()
        numbers = {n: [exact(float(x)) for x in self._vocabulary[n].values] for n in coefficients}
        denominators = (x.denominator for own in numbers.values() for x in own)
        scale = math.lcm(constant.denominator, *denominators)
        terms = [
            (self._leaf(name, [int(x * scale) for x in numbers[name]]), coefficient)
            for name, coefficient in coefficients.items()
        ]
        return self._signed(comparison.op, int(constant * scale), terms)

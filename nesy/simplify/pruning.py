"""From a selector's crisp rules to a short rulebook that needs no selector."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nesy.errors import InputError
from nesy.language.printing import rule_text
from nesy.logic.formula import all_of, allowed_positions, conjuncts, literal_for
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Vocabulary


@dataclass(frozen=True)
class _Box:
    """A rule as its head's position and, by concept index, the positions that it allows."""

    head: int
    allowed: Mapping[int, frozenset[int]]

    def covers(self, rows: np.ndarray) -> np.ndarray:
        covered = np.ones(len(rows), bool)
        for concept, positions in self.allowed.items():
            covered &= np.isin(rows[:, concept], list(positions))
        return covered

    def conflicts(self, other: "_Box") -> bool:
        shared = self.allowed.keys() & other.allowed.keys()
        return self.head != other.head and all(self.allowed[c] & other.allowed[c] for c in shared)

    def rule(self, output: Concept, vocabulary: Vocabulary) -> Rule:
        concepts = list(vocabulary)
        body = all_of(literal_for(concepts[c], self.allowed[c]) for c in sorted(self.allowed))
        return Rule(output.name, output.values[self.head], body)


def prune(theory: Theory, rows: np.ndarray, labels: np.ndarray) -> Theory:
    """An exact theory from conjunctive rules, judged on examples. No two of its rules conflict.

    `rows` is `[rows, concepts]` and `labels` is `[rows, outputs]`, both of value positions; a
    negative label is unknown. A rule is kept if it is right on most rows that it covers and
    the others leave some of them uncovered. A literal is dropped if that adds no error.
    """
    rules: list[Rule] = []
    for column, output in enumerate(theory.outputs):
        known = labels[:, column] >= 0
        table = np.column_stack([rows[known], labels[known, column]])
        table, counts = np.unique(table, axis=0, return_counts=True)
        examples = _Examples(table[:, :-1], table[:, -1], counts)
        boxes = [_box(rule, output, theory.vocabulary) for rule in theory.rules_for(output.name)]
        boxes = examples.cover(boxes)
        for one, other in combinations(boxes, 2):
            if one.conflicts(other):
                texts = [rule_text(box.rule(output, theory.vocabulary)) for box in (one, other)]
                raise InputError(
                    f"The selector cannot be dropped, because these rules can both hold:\n"
                    f"    {texts[0]}\n    {texts[1]}\n"
                    "Train longer or with more rules, or check that the concepts settle the task."
                )
        for index in range(len(boxes)):
            boxes[index] = examples.shorten(boxes[index], boxes)
        boxes = examples.cover(boxes)
        boxes.sort(
            key=lambda box: (box.head, sorted((c, sorted(p)) for c, p in box.allowed.items()))
        )
        rules += [box.rule(output, theory.vocabulary) for box in boxes]
    return Theory(theory.vocabulary, theory.outputs, tuple(rules), theory.assumptions)


def _box(rule: Rule, output: Concept, vocabulary: Vocabulary) -> _Box:
    literals = conjuncts(rule.body)
    if literals is None:
        raise InputError(f"Only conjunctions can be pruned, not: {rule_text(rule)}")
    allowed = allowed_positions(literals, vocabulary)
    narrowed = {
        vocabulary.index(n): p for n, p in allowed.items() if len(p) < len(vocabulary[n].values)
    }
    return _Box(output.position(rule.value), narrowed)


@dataclass(frozen=True)
class _Examples:
    rows: np.ndarray
    labels: np.ndarray
    counts: np.ndarray

    def errors(self, box: _Box) -> int:
        return int(self.counts[box.covers(self.rows) & (self.labels != box.head)].sum())

    def cover(self, boxes: list[_Box]) -> list[_Box]:
        """The rules that are mostly right, less those that others make needless, worst first."""
        scored = []
        for box in boxes:
            right = box.covers(self.rows) & (self.labels == box.head)
            hits, errors = int(self.counts[right].sum()), self.errors(box)
            if hits > errors:
                scored.append(((hits / (hits + errors), hits, -len(box.allowed)), box, right))
        scored.sort(key=lambda entry: entry[0])
        times = sum((right for *_, right in scored), np.zeros(len(self.rows), int))
        kept = []
        for _, box, right in scored:
            if (times[right] > 1).all():
                times = times - right
            else:
                kept.append(box)
        return kept

    def shorten(self, box: _Box, others: list[_Box]) -> _Box:
        errors = self.errors(box)
        for concept in list(box.allowed):
            wider = _Box(box.head, {c: p for c, p in box.allowed.items() if c != concept})
            if self.errors(wider) == errors and not any(map(wider.conflicts, others)):
                box = wider
        return box

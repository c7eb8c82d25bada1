"""Applying crisp rules to many rows at once.

A row gives the position of each concept's value, so rows are `[rows, concepts]` of integers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nesy.logic.formula import ORDERS, Comparison, Count, Formula, Literal, fold
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary

ABSTAIN = -1

_CONNECTIVES: dict[str, Callable[[np.ndarray], Any]] = {
    "not": lambda args: ~args[0],
    "and": lambda args: args.all(axis=0),
    "or": lambda args: args.any(axis=0),
    "xor": lambda args: args.sum(axis=0) % 2 == 1,
    "->": lambda args: ~args[0] | args[1],
    "<->": lambda args: args[0] == args[1],
}


def holding(formulas: Sequence[Formula], vocabulary: Vocabulary, rows: np.ndarray) -> np.ndarray:
    """`[formulas, rows]`: where each formula holds."""

    def stacked(parts: list[np.ndarray]) -> np.ndarray:
        return np.array(parts, bool).reshape(len(parts), len(rows))

    def truth(node: Formula, args: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Literal):
            table = np.array([node.holds(value) for value in vocabulary[node.concept].values])
            return table[rows[:, vocabulary.index(node.concept)]]
        if isinstance(node, Comparison):
            # Exact arithmetic is slow, so it is done once for each distinct case.
            concepts = [vocabulary[name] for name in node.difference()[0]]
            read = rows[:, [vocabulary.index(concept.name) for concept in concepts]]
            cases, case_of = np.unique(read, axis=0, return_inverse=True)
            worlds = (
                {c.name: c.values[i] for c, i in zip(concepts, x, strict=True)} for x in cases
            )
            return np.array([node.holds(world) for world in worlds], bool)[case_of.ravel()]
        if isinstance(node, Count):
            return ORDERS[node.op](stacked(args).sum(axis=0), node.bound)
        return _CONNECTIVES[node.op](stacked(args))

    return stacked(fold(formulas, truth))


def decide_rows(theory: Theory, rows: np.ndarray) -> np.ndarray:
    """`[rows, outputs]`: the position of each output's value, or `ABSTAIN`.

    A row holds the theory's concepts and then its choices.
    """
    variables = theory.vocabulary + theory.choices
    decided = np.full((len(rows), len(theory.outputs)), ABSTAIN)
    assumed = holding(theory.assumptions, variables, rows).all(axis=0)
    for column, conditions in enumerate(theory.definitions.values()):
        cases = holding(conditions, variables, rows) & assumed
        decided[:, column] = np.where(cases.any(axis=0), cases.argmax(axis=0), ABSTAIN)
    return decided

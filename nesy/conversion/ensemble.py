"""`TreeEnsemble`: a sum of trees for each class. Every library's model is read into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nesy.conversion.columns import InputColumn, Split
from nesy.errors import LimitError
from nesy.logic.floats import Floats
from nesy.logic.formula import FALSE, TRUE, FloatScore, Formula, all_of, highest
from nesy.logic.links import Link
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary

MOST_LEAVES = 500_000
"""A leaf with a value for each class counts once for each. More would not fit in a model file."""


class Leaves(NamedTuple):
    """A tree. Just one of `leaves` holds of any row, and it adds its value."""

    leaves: Sequence[Formula]
    values: np.ndarray


class TreeSum(NamedTuple):
    constant: float
    trees: Sequence[Leaves]


class LibraryAnswers(NamedTuple):
    """What the library says of some rows."""

    classes: np.ndarray
    """`[rows]` of positions."""
    probs: np.ndarray
    """`[rows, classes]`."""
    sums: np.ndarray | None
    """`[rows, sums]` to the last bit, if it gives them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeEnsemble:
    """There is a sum for each class, or with two classes perhaps just one, for the second.

    A lone sum wins if it is over `cutoff`, or also equal to it if `wins_tie`. `slope` times a sum
    is its class's logit or its probability, as `kind` says. `ask` runs the library's own model on
    the columns, in order. Its numbers are at most `largest` in size.
    """

    columns: Sequence[InputColumn]
    classes: Sequence[Any]
    sums: Sequence[TreeSum]
    floats: Floats
    ask: Callable[[pd.DataFrame], LibraryAnswers]
    kind: str = "logit"
    slope: float = 1
    cutoff: float = 0
    wins_tie: bool = False
    largest: float = np.inf

    def theory(self, output: Concept, labels: Sequence[Value]) -> Theory:
        """`labels` are the output's values, in the order of `classes`."""
        scored = labels[-len(self.sums) :]
        scores = {label: self._score(own) for label, own in zip(scored, self.sums, strict=True)}
        if len(self.sums) == 1:
            other = {labels[0]: self._score(TreeSum(self.cutoff, ()))}
            scores = scores | other if self.wins_tie else other | scores
        bodies = zip(scores, highest(list(scores.values())), strict=True)
        return Theory(
            Vocabulary(column.concept for column in self.columns),
            Vocabulary([output]),
            tuple(Rule(output.name, label, body) for label, body in bodies),
            tuple(x for column in self.columns if column.is_read for x in column.assumptions()),
            links=tuple(Link(output.name, label, self.kind, self.slope) for label in scored),
        )

    def _score(self, own: TreeSum) -> FloatScore:
        weights = tuple(value for tree in own.trees for value in tree.values.tolist())
        leaves = tuple(leaf for tree in own.trees for leaf in tree.leaves)
        return FloatScore(float(own.constant), weights, leaves, self.floats)


def leaves_of(
    left: Sequence[int], right: Sequence[int], split: Callable[[int], Split]
) -> tuple[list[Formula], list[int]]:
    """The path to each leaf of a binary tree, from left to right, and each leaf's node.

    The root is node 0, and a leaf's left child is negative. A branch that no cell takes is dropped.
    """
    paths, nodes = [], []
    waiting: list[tuple[int, tuple[Formula, ...]]] = [(0, ())]
    while waiting:
        node, path = waiting.pop()
        if left[node] < 0:
            paths.append(all_of(path) if path else TRUE)
            nodes.append(node)
            continue
        goes_left, goes_right = split(node)
        for child, test in ((right[node], goes_right), (left[node], goes_left)):
            if test is not FALSE:
                waiting.append((child, path if test is TRUE else (*path, test)))
    return paths, nodes


def check_size(leaves: int) -> None:
    if leaves > MOST_LEAVES:
        raise LimitError(
            f"The model has {leaves:,} values in its leaves, and at most {MOST_LEAVES:,} are "
            "converted. Fit fewer or smaller trees, as with a greater min_samples_leaf."
        )

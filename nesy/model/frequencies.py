"""What a rulebook's training counts say: each rule's support, precision and class probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nesy.data.crisp import heads_of
from nesy.language.printing import amount_text, value_text
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value
from nesy.records.fitted import Fitted

_ROUNDING = 1e-9
"""Sums of weights that differ by less than this share are tied."""
_LEAD = 1e-5
"""What settles a tie. It survives float32, and printing to six digits."""


@dataclass(frozen=True)
class Statistics:
    """Of the training rows that one rule decided. Each counts once, whatever its weight."""

    support: float
    precision: float | None
    likelier: Value | None
    """The likeliest class, if the rule gives another."""
    weights: str | None
    """Which weights, "class" or "sample", the rule's class needs in order to be the likeliest."""

    def text(self) -> str:
        text = f"support {amount_text(self.support)}"
        if self.precision is not None:
            # Rounding must not pass a rule with errors off as one with none.
            shown = self.precision if self.precision == 1 else min(self.precision, 0.999)
            text += f", precision {shown:.1%}"
        if self.likelier is not None:
            text += f", against the frequencies: {value_text(self.likelier)} is likelier"
        if self.weights is not None:
            text += f", by the {self.weights} weights"
        return text

    def to_json(self) -> dict[str, Any]:
        figures = {"support": self.support, "precision": self.precision}
        return figures if self.likelier is None else figures | {"likelier": self.likelier}


def statistics(theory: Theory, fitted: Fitted | None) -> list[Statistics]:
    """One for each rule, or none if the model has no counts."""
    if fitted is None or fitted.counts is None:
        return []
    [output], counts, weighted = (
        theory.outputs,
        fitted.counts,
        _weighted(fitted.counts, fitted.class_weights),
    )
    heads = heads_of(theory, output.name)[:-1]
    rows = counts if fitted.rows is None else fitted.rows
    is_likeliest, is_commonest = _is_largest(weighted, heads), _is_largest(rows, heads)
    kinds = np.where(_is_largest(counts, heads), "sample", "class").tolist()
    return [
        Statistics(
            float(row.sum()),
            float(row[head] / row.sum()) if row.any() else None,
            None if is_likeliest[place] else output.values[weighted[place].argmax()],
            kinds[place] if is_likeliest[place] and not is_commonest[place] else None,
        )
        for place, (row, head) in enumerate(zip(rows, heads, strict=True))
    ]


def probabilities(theory: Theory, fitted: Fitted, deciding: np.ndarray) -> np.ndarray:
    """`[rows, classes + 1]`, with abstaining last, given the place of each row's deciding rule.

    They are the rule's training frequencies under the sample and class weights, smoothed by one
    row that all classes share equally, which keeps their order. A tie goes to the class that
    the rule had before any cut-off.
    """
    assert fitted.counts is not None
    (rules, classes), weighted = fitted.counts.shape, _weighted(fitted.counts, fitted.class_weights)
    heads = heads_of(theory, theory.outputs.names[0])[:-1]
    heads = np.where(np.isin(np.arange(rules), fitted.turned), 1 - heads, heads)
    # A file that does not say what a row weighs is taken to have ten rows at the least.
    row_weight = fitted.row_weight or min(1, fitted.counts.sum() / 10) or 1
    probs = smoothed(fitted.counts / row_weight, fitted.class_weights)

    own = probs[np.arange(rules), heads]
    has_rival = (probs > own[:, None] - _LEAD).sum(axis=1) > 1
    tied = has_rival & _is_largest(weighted, heads)
    probs[tied, heads[tied]] += _LEAD
    table = np.zeros((rules + 1, classes + 1))
    table[:-1, :-1], table[-1, -1] = probs / probs.sum(axis=1, keepdims=True), 1
    return table[deciding]


def smoothed(counts: np.ndarray, class_weights: np.ndarray | None) -> np.ndarray:
    """Probabilities from `[.., classes]` counts, in which 1 is one row."""
    weighted, classes = _weighted(counts, class_weights), counts.shape[-1]
    totals, rows = weighted.sum(axis=-1, keepdims=True), counts.sum(axis=-1, keepdims=True)
    shares = np.divide(weighted, totals, out=np.full_like(weighted, 1 / classes), where=totals > 0)
    return (rows * shares + 1 / classes) / (rows + 1)


def _weighted(counts: np.ndarray, class_weights: np.ndarray | None) -> np.ndarray:
    return counts if class_weights is None else counts * (class_weights / class_weights.max())


def _is_largest(counts: np.ndarray, heads: np.ndarray) -> np.ndarray:
    return counts[np.arange(len(heads)), heads] >= counts.max(axis=1) * (1 - _ROUNDING)

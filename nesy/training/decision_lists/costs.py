"""What an error on each row costs the search, under sample weights and class weights.

Literals are priced in errors, so an error on a row of the heaviest class costs one, and the other
classes cost less. If it cost much more, a literal would pay for leaving out a single such row.
Rules would be cut to miss each one in training, and print a precision that new rows do not keep.
"""

from dataclasses import dataclass, replace

import numpy as np

from nesy.training.examples import Examples, relative

_FEW, _MOST_COST = 20, 100


@dataclass(frozen=True, eq=False)
class Costs:
    labels: np.ndarray
    witnesses: np.ndarray
    """`[rows]`: how many rows each counts as within its class."""
    by_class: np.ndarray
    """`[classes]`, of which the largest is 1."""

    @staticmethod
    def of(examples: Examples, class_weights: np.ndarray | None, classes: int) -> "Costs":
        labels, factors = examples.labels, examples.witnesses(classes)
        by_class = (1 if class_weights is None else class_weights) / factors
        by_class *= np.bincount(labels, minlength=classes) > 0
        by_class = relative(by_class) if by_class.any() else np.ones(classes)
        return Costs(labels, examples.evidence * factors[labels], by_class)

    @property
    def by_row(self) -> np.ndarray:
        """The lighter classes keep the weight of a few rows, so that one broad rule can pay."""
        others, even = self._balance()
        scale = np.clip(min(even, _FEW) / others, 1, _MOST_COST) if others else 1
        return self.witnesses * self.by_class[self.labels] * scale

    @property
    def lightest(self) -> float:
        return float(self.by_class[self.by_class > 0].min())

    def tempered(self) -> "Costs | None":
        """If the heaviest class far outweighs all the others, costs under which it does not."""
        others, even = self._balance()
        if not 0 < others < even / 2:
            return None
        return replace(self, by_class=np.minimum(self.by_class * (even / others), 1))

    def _balance(self) -> tuple[float, float]:
        """What the lighter classes weigh together, and what would make them even with the rest."""
        weights = self.by_class[self.labels]
        light, heavy = self.witnesses[weights < 1], self.witnesses[weights == 1]
        return float(light @ weights[weights < 1]), float(min(light.sum(), heavy.sum()))

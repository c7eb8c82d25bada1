"""What an error on each row costs the search, under sample weights and class weights.

Literals are priced in errors, so an error on a row of the heaviest class costs one, and the other
classes cost less. If it cost more, a literal would pay for leaving out a single such row. Rules
would then be cut to miss every one in training, and print a precision that new rows do not keep.
"""

from dataclasses import dataclass, replace

import numpy as np

from nesy.training.examples import Examples, relative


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
        return self.witnesses * self.by_class[self.labels]

    @property
    def lightest(self) -> float:
        return float(self.by_class[self.by_class > 0].min())

    def tempered(self) -> "Costs | None":
        """If the heaviest class outweighs all others together, costs under which it does not."""
        costs, is_light = self.by_row, self.by_class[self.labels] < 1
        enough = min(self.witnesses[is_light].sum(), costs[~is_light].sum())
        if not 0 < (others := costs[is_light].sum()) < enough / 2:
            return None
        return replace(self, by_class=np.minimum(self.by_class * (enough / others), 1))

"""How many independent rows stand behind the weights, as a test of significance must know."""

import numpy as np

from nesy.training.decision_lists.binning import Bins
from nesy.training.examples import Examples

_FEWEST_DISAGREEMENTS = 0.25


def witnesses_of(
    examples: Examples, columns: list[Bins], groups: np.ndarray, classes: int
) -> np.ndarray:
    """`[classes]`: the independent rows for each unit of evidence.

    Rows that are alike by chance disagree on the label about as often as others in their group.
    If they hardly ever do, they are copies, as after oversampling, and count once.
    """
    labels, evidence = examples.labels, examples.evidence
    factors = examples.witnesses(classes)
    if not columns or (evidence % 1).any():
        return factors
    keys = np.stack([column.rows for column in columns], axis=1)
    cells = np.unique(keys.view(f"V{len(columns)}").ravel(), return_inverse=True)[1]
    cells = np.unique(cells * (groups.max() + 2) + groups + 1, return_inverse=True)[1]
    _, first, merged = np.unique(cells * classes + labels, return_index=True, return_inverse=True)
    alike, agreeing = np.bincount(cells, evidence), np.bincount(merged, evidence)
    counts = np.zeros((groups.max() + 2, classes))
    np.add.at(counts, (groups, labels), evidence)
    impurity = 1 - ((counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)) ** 2).sum(axis=1)
    expected = (evidence * (alike[cells] - 1) * impurity[groups]).sum()
    if (alike**2).sum() - (agreeing**2).sum() >= _FEWEST_DISAGREEMENTS * expected:
        return factors
    distinct = np.bincount(labels[first], minlength=classes)
    return np.maximum(distinct, 1) / np.maximum(counts.sum(axis=0), 1)

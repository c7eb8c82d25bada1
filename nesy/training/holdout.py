"""Setting rows aside to measure a model on."""

import numpy as np

FEWEST_TO_SPLIT = 25


def held_out(labels: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """A mask of about a fifth of the rows, with each class in proportion. No group is split."""
    folds = folds_of(labels, groups, seed, 5)
    last = folds.max(initial=0)
    return (folds == min(2, last)) & (last > 0)


def folds_of(labels: np.ndarray, groups: np.ndarray | None, seed: int, count: int) -> np.ndarray:
    """`[rows]`: each row's fold, for stratified cross-validation. No group is split."""
    _, first, group = np.unique(
        np.arange(len(labels)) if groups is None else groups, return_index=True, return_inverse=True
    )
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[first]))
    return np.argsort(order)[group] % count


def last_labels(known: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The held rows that label a concept with a value which no other row labels it with."""
    last = np.zeros(len(held), bool)
    for column in known.T:
        last |= held & (column >= 0) & ~np.isin(column, column[~held])
    return last

"""Boolean functions and their tables, for the tests of learners."""

from itertools import product

import numpy as np


def every_row(*sizes):
    return np.array([*product(*map(range, sizes))])


def random_rows(rows, columns, seed=0):
    return np.random.default_rng(seed).integers(2, size=(rows, columns))


def parity(count):
    return lambda X: X[:, :count].sum(axis=1) % 2


def majority(X):
    return (X[:, :5].sum(axis=1) > 2).astype(int)


def multiplexer(X):
    return X[np.arange(len(X)), 2 + 2 * X[:, 0] + X[:, 1]]


def all_five(X):
    return X[:, :5].all(axis=1).astype(int)


def two_terms(X):
    return X[:, 0] & X[:, 1] & (1 - X[:, 2]) | X[:, 3] & X[:, 4]


def drawn(count, seed):
    """A random function of the first `count` columns, true on half of their combinations."""
    values = np.random.default_rng(seed).permutation(2**count) % 2
    return lambda X: values[X[:, :count] @ 2 ** np.arange(count)]


def flipped(labels, share, seed=0):
    return labels ^ (np.random.default_rng(seed).random(len(labels)) < share)

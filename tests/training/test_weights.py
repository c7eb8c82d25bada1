"""Sample weights: their scale means nothing, and a heavy row is not many witnesses."""

import numpy as np
import pytest

from nesy.training.examples import evidence_of

RNG = np.random.default_rng(0)
WEIGHTS = {
    "uniform": np.ones(300),
    "counts": RNG.integers(0, 5, 300).astype(float),
    "twos and threes": RNG.integers(2, 4, 300).astype(float),
    "large counts": RNG.integers(1, 200, 300).astype(float),
    "real": RNG.uniform(0.5, 2, 300),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_evidence_has_no_scale(name):
    for scale in (1e-200, 0.1, 1 / 3, 10, 11, 1e30):
        assert (evidence_of(scale * WEIGHTS[name]) == evidence_of(WEIGHTS[name])).all()


@pytest.mark.parametrize("name", ["uniform", "counts", "twos and threes"])
def test_small_whole_weights_are_repeated_rows(name):
    assert (evidence_of(WEIGHTS[name], np.arange(300) % 2) == WEIGHTS[name]).all()


def test_weights_that_follow_the_class_are_not_repeated_rows():
    labels = (np.arange(1000) < 20).astype(int)
    assert evidence_of(np.where(labels, 49.0, 1), labels).max() < 2

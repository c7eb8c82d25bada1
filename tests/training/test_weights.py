"""Sample weights: their scale means nothing, and a heavy row is not many witnesses."""

import numpy as np
import pytest

import nesy
from nesy.training.examples import evidence_of

pytestmark = [
    pytest.mark.filterwarnings("ignore::nesy.InputWarning"),
    pytest.mark.usefixtures("brief_search"),
]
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


def test_heavy_weights_that_follow_the_class_are_not_repeated_rows():
    labels = (np.arange(1000) < 20).astype(int)
    assert evidence_of(np.where(labels, 49.0, 1), labels).max() < 2
    assert evidence_of(np.where(labels, 3.0, 1), labels).max() == 3


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, rng.random(rows) < 1 / (1 + np.exp(2 - X[:, 0] - X[:, 1]))


@pytest.mark.parametrize("name", ["uniform", "counts", "real"])
def test_rescaling_changes_no_rule_figure_or_probability(name):
    X, y = table(300, 0)
    first, *others = (
        nesy.RuleClassifier(class_weight="balanced").fit(X, y, scale * WEIGHTS[name])
        for scale in (10, 11, 1 / 3)
    )
    for other in others:
        assert other.rules_ == first.rules_
        np.testing.assert_allclose(other.predict_proba(X), first.predict_proba(X), rtol=1e-9)


def test_support_and_precision_are_of_real_rows():
    X, y = np.zeros((4000, 1)), np.arange(4000) < 1
    options = {"rules": "class = false otherwise.", "learn": False}
    light = nesy.RuleClassifier(**options).fit(X, y, np.where(y, 1e-9, 7))
    assert "support 4,000, precision 99.9%" in light.rules_
    heavy = nesy.RuleClassifier(max_rules=0).fit(X, y, np.where(y, 1e9, 7))
    assert "support 4,000, precision 0.0%, by the sample weights" in heavy.rules_


@pytest.mark.parametrize("is_by_row", [False, True])
def test_rules_are_not_cut_around_each_heavy_row(is_by_row):
    """Missing a positive costs 200. A rule must not clear rows that only happen to have none."""
    (X, y), (new, labels) = table(1500, 1), table(20_000, 2)
    classifier = nesy.RuleClassifier(class_weight=None if is_by_row else {True: 200})
    classifier.fit(X, y, np.where(y, 200, 1) if is_by_row else None)
    cost = np.where(labels, 200, 1) @ (classifier.predict(new) != labels)
    assert cost < 1.1 * (~labels).sum()

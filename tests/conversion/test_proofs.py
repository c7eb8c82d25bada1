"""Verdicts on a converted model, against the library's own answers in every cell of its columns."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree

import nesy

GRID = pd.DataFrame(product([-99, 0, 1, 2, 3, 99, np.nan], repeat=3), columns=["a", "b", "c"])
"""The models are fitted to 0 to 3 and to blanks, so each of their cells has one of these rows."""


def estimator_of(library, seed, is_monotone):
    signs = [int(is_monotone), 0, 0]
    if library == "forest":
        return ensemble.RandomForestClassifier(3, max_depth=2, random_state=seed)
    if library == "histogram":
        options = {"max_iter": 4, "max_depth": 2, "learning_rate": 0.5, "monotonic_cst": signs}
        return ensemble.HistGradientBoostingClassifier(**options)
    options = {"n_estimators": 4, "max_depth": 2, "learning_rate": 0.5, "n_jobs": 1}
    module = pytest.importorskip(library)
    if library == "xgboost":
        return module.XGBClassifier(**options, monotone_constraints=tuple(signs))
    return module.LGBMClassifier(**options, monotone_constraints=signs, verbose=-1)


def fitted(library, seed):
    generator = np.random.default_rng(seed)
    X = pd.concat([GRID[~(abs(GRID) > 3).any(axis=1)]] * 2)
    risk = sum(generator.normal(size=5)[X[x].fillna(4).astype(int)] for x in X) + X.a.fillna(0)
    y = risk + generator.normal(size=len(X)) > risk.median()
    return estimator_of(library, seed, is_monotone=seed % 2).fit(X, y.astype(int))


def check_verdicts(estimator):
    """The set of verdicts, once each has been compared with the library's answers."""
    probs = estimator.predict_proba(GRID)[:, 1].reshape(7, 7, 7)
    answers = estimator.predict(GRID).reshape(7, 7, 7)
    truths = {
        "monotone(probability(y = 1), a)": (np.diff(probs[:-1], axis=0) >= 0).all(),
        "monotone(y = 1, a)": (np.diff(answers[:-1], axis=0) >= 0).all(),
        "monotone(y = 1, b, decreasing)": (np.diff(answers[:, :-1], axis=1) <= 0).all(),
        "independent(y, c)": (answers == answers[..., :1]).all(),
        "independent(probability(y = 1), c)": (probs == probs[..., :1]).all(),
        "a >= 3 and a < 1000 -> probability(y = 1) >= 0.3": (probs[4:6] >= 0.3).all(),
        "missing(a) -> y = 0": not answers[-1].any(),
    }
    text = " ".join(f"property p{place}: {claim}." for place, claim in enumerate(truths))
    found = [verdict.verdict for verdict in nesy.verify(nesy.convert(estimator), text)]
    assert dict(zip(truths, found, strict=True)) == {
        claim: "proved" if holds else "refuted" for claim, holds in truths.items()
    }
    return set(found)


@pytest.mark.parametrize("library", ["forest", "histogram", "xgboost", "lightgbm"])
def test_verdicts_are_those_of_enumerating_the_library(library):
    found = set().union(*(check_verdicts(fitted(library, seed)) for seed in range(3)))
    assert found == {"proved", "refuted"}


def test_a_difference_is_one_between_the_estimators():
    first, second = fitted("forest", 0), fitted("histogram", 0)
    row = pd.DataFrame([nesy.diff(nesy.convert(first), nesy.convert(second)).example], dtype=float)
    row = row.reindex(columns=GRID.columns)
    assert first.predict(row) != second.predict(row)


def test_diff_reads_a_converted_models_numbers_as_a_rulebooks_truths():
    X = pd.DataFrame({"a": [False, True] * 60, "b": [False, False, True, True] * 30})
    y = pd.Series(np.where(X.a & X.b, "p", "q"), name="y")
    rules = nesy.RuleClassifier(strict=True).fit(X, y)
    same, other = (
        nesy.convert(tree.DecisionTreeClassifier(random_state=0).fit(X, labels))
        for labels in (y, y.where(X.a, "p"))
    )
    assert None in nesy.diff(same, rules).example.values()  # The tree sends a blank its own way.
    for found in (nesy.diff(rules, other), nesy.diff(other, rules)):
        assert found.example["a"] is False
        assert found.answers[0] != found.answers[1]

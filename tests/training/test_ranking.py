"""Ranking rules: groups of different risk get rules, noise gets none, and requirements hold."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import nesy
from nesy.errors import LimitError
from nesy.training.decision_lists.learning import literal_count

pytestmark = [
    pytest.mark.filterwarnings("ignore::nesy.InputWarning"),
    pytest.mark.usefixtures("brief_search"),
]
BAD = "probability(y = bad)"


def labelled(rng, risks):
    return pd.Series(np.where(rng.random(len(risks)) < risks, "bad", "good"), name="y")


def borrowers(rows, seed=0, shift=0.0):
    """Risk rises with debt but for a dip, and is higher for men. A blank debt is a good sign."""
    rng = np.random.default_rng(seed)
    debt, late = rng.integers(0, 20, rows), rng.integers(0, 6, rows)
    sex, job = rng.choice(["f", "m"], rows), rng.choice(["a", "b", "c"], rows)
    is_blank = rng.random(rows) < 0.1
    logits = np.where(is_blank, -1, 0.15 * debt - 2.0 * ((debt > 10) & (debt < 15)))
    logits += 0.6 * late + (sex == "m") + 0.8 * (job == "c") - 4 + shift
    X = pd.DataFrame(
        {"debt": np.where(is_blank, np.nan, debt), "late": late, "sex": sex, "job": job}
    )
    return X, labelled(rng, 1 / (1 + np.exp(-logits)))


X, Y = borrowers(2000)
AXES = {"debt": [np.nan, *range(-1, 22)], "late": range(-1, 12), "sex": "fm", "job": "abc"}
GRID = pd.DataFrame(itertools.product(*AXES.values()), columns=list(AXES))


def on_grid(values):
    return np.reshape(values, [len(axis) for axis in AXES.values()])


def risks_of(classifier):
    return on_grid(classifier.predict_proba(GRID)[:, 0])


def assert_unbent(classifier):
    deciding, is_bad = classifier.apply(X), (Y == "bad").to_numpy()
    shares = (np.bincount(deciding, is_bad) + 0.5) / (np.bincount(deciding) + 1)
    np.testing.assert_allclose(classifier.predict_proba(X)[:, 0], shares[deciding], atol=2e-5)


def test_groups_with_one_majority_get_a_rule_that_is_no_fault():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 100, (2000, 5)), columns=list("abcde"))
    classifier = nesy.RuleClassifier().fit(table, labelled(rng, np.where(table.a > 70, 0.4, 0.02)))
    assert literal_count(classifier.theory().rules) == 1
    risks = classifier.predict_proba(table[:2].assign(a=[60, 80]))[:, 0]
    np.testing.assert_allclose(risks, [0.02, 0.4], atol=0.04)
    assert "redundant" not in {finding.kind for finding in nesy.check_rules(classifier)}
    assert "redundant" in {finding.kind for finding in nesy.check_rules(classifier.theory())}
    with pytest.warns(nesy.InputWarning, match="decisions, but not its probabilities"):
        assert len(nesy.shorten(classifier).theory().rules) == 1


def test_distilled_rules_only_decide():
    table, labels = borrowers(2000, shift=-3)
    ranked, distilled = (
        nesy.RuleClassifier().fit(table, labels),
        nesy.distil(lambda _: labels, table),
    )
    assert "redundant" in {finding.kind for finding in nesy.check_rules(ranked.theory())}
    assert "redundant" not in {finding.kind for finding in nesy.check_rules(distilled.theory())}


@pytest.mark.parametrize("shift", [0, -4.4])
def test_it_ranks_like_a_tree_also_where_positives_are_rare(shift):
    (train, y), (test, labels) = borrowers(12_000, 1, shift), borrowers(20_000, 2, shift)
    assert not shift or (y == "bad").mean() < 0.02
    classifier = nesy.RuleClassifier().fit(train, y)
    tree = DecisionTreeClassifier(max_leaf_nodes=12, random_state=0).fit(pd.get_dummies(train), y)
    own, peer = classifier.predict_proba(test), tree.predict_proba(pd.get_dummies(test))
    is_bad = labels == "bad"
    assert roc_auc_score(is_bad, own[:, 0]) > roc_auc_score(is_bad, peer[:, 0]) - 0.015
    assert (classifier.classes_[own.argmax(axis=1)] == classifier.predict(test)).all()


@pytest.mark.parametrize("kind", ["plain", "counted", "oversampled", "by class", "uneven"])
def test_noise_earns_no_ranking_rule(kind):
    rng = np.random.default_rng(1)
    table, y = rng.normal(size=(1500, 6)), rng.random(1500) < 0.02
    weights = {
        "counted": rng.integers(1, 5, 1500),
        "by class": np.where(y, 8, 1),
        "uneven": rng.exponential(size=1500),
    }.get(kind)
    if kind == "oversampled":
        table, y = (np.repeat(x, np.where(y, 3, 1), axis=0) for x in (table, y))
    assert len(nesy.RuleClassifier().fit(table, y, weights).theory().rules) == 1


@pytest.mark.parametrize("options", [{"max_rules": 3}, {"max_literals": 4}, {"max_literals": 0}])
def test_budgets_hold(options):
    rules = nesy.RuleClassifier(**options).fit(*borrowers(2000, shift=-2)).theory().rules
    assert len(rules) - 1 == options.get("max_rules", len(rules) - 1)
    assert literal_count(rules) == options.get("max_literals", literal_count(rules))


def test_written_rules_stay_first_and_whole():
    written = "y = bad if late > 2. y = good otherwise."
    lines = nesy.RuleClassifier(rules=written).fit(X, Y).rules_.splitlines()
    assert lines[0].startswith("y = bad if late > 2. ")
    assert any(line.startswith("y = good otherwise.") for line in lines[2:])


def test_requirements_on_probabilities_hold_on_every_row_and_bend_nothing():
    required = f"""
        property debt: monotone({BAD}, debt).
        property job: monotone({BAD}, job, a, b, c).
        property blank: blank_never_helps(probability(y = good), debt).
        property blind: independent({BAD}, sex).
        property late: late > 9 -> {BAD} >= 0.5."""
    classifier = nesy.RuleClassifier(require=required).fit(X, Y)
    risks = risks_of(classifier)
    assert (np.diff(risks[1:], axis=0) >= 0).all()
    assert (np.diff(risks, axis=3) >= 0).all()
    assert (risks[0] >= risks).all()
    assert not np.diff(risks, axis=2).any()
    assert risks[:, -2:].min() >= 0.5
    assert roc_auc_score(Y == "bad", classifier.predict_proba(X)[:, 0]) > 0.7
    assert_unbent(classifier)


def test_scores_follow_requirements_on_the_decision():
    required = "property debt: monotone(y = bad, debt). property blind: independent(y, sex)."
    classifier = nesy.RuleClassifier(require=required).fit(X, Y)
    risks = risks_of(classifier)
    assert len(np.unique(risks[risks < 0.5])) > 2
    assert (np.diff(risks[1:], axis=0) >= 0).all()
    assert not np.diff(risks, axis=2).any()


def test_a_blank_never_helps_the_decision_even_if_training_had_none():
    required = "property blank: blank_never_helps(y = good, debt, late, job)."
    classifier = nesy.RuleClassifier(require=required).fit(X, Y)
    is_good = classifier.predict(GRID) == "good"
    assert 0 < is_good.mean() < 1
    for column in ("debt", "late", "job"):
        assert (is_good >= (classifier.predict(GRID.assign(**{column: np.nan})) == "good")).all()


def test_a_probability_that_the_rows_deny_is_refused():
    with pytest.raises(LimitError, match=r"No rulebook .* meets 'high'.*reasoner='linear'"):
        nesy.RuleClassifier(require=f"property high: late < 2 -> {BAD} >= 0.9.").fit(X, Y)
